"""From a declaration's start, transitions and final states to its dynamics."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeshmm.data.limits import check_memory
from bayeshmm.data.times import gaps
from bayeshmm.declare.blocks.build import Slot, build_scalars, state_index
from bayeshmm.declare.blocks.scalars import Contrasts
from bayeshmm.declare.builder import Builder
from bayeshmm.declare.dynamics.base import Dynamics, has_one_closed_class
from bayeshmm.declare.dynamics.markov import Markov
from bayeshmm.declare.dynamics.rates import Rates
from bayeshmm.declare.dynamics.stays import Stays
from bayeshmm.declare.formulas.predictor import Parameter
from bayeshmm.declare.param import Param
from bayeshmm.declare.priors import named
from bayeshmm.declare.problem import Reported
from bayeshmm.declare.roles import ROLES, Summary
from bayeshmm.declare.stream import Stream
from bayeshmm.declare.transitions import ContinuousTime, SemiMarkov
from bayeshmm.errors import ModelError
from bayeshmm.kernels.records import Frozen

_DEFAULT_STICKINESS = 4.0
_PLAUSIBLE_STAYS = np.array([[1.0], [3.0], [10.0], [30.0]])  # what priors on durations are scaled to


def build_dynamics(model: Any, builder: Builder, longest_stay: int) -> tuple[Dynamics, np.ndarray]:
    """The dynamics, and the K x K moves that they allow."""
    check_memory(
        20 * float(model.num_states) ** 2, f"Transitions among {model.num_states:,} states", "Use fewer states"
    )
    final = None
    if model.final is not None and not model.stops:
        final = Frozen(_flags(model.final, builder, "final"))
        if not final.array.any():
            raise ModelError("final is empty, so no sequence could end. List at least one state.")
    initial = _initial(model, builder)
    if isinstance(model.transitions, ContinuousTime):
        dynamics, allowed = _rates(model, builder, initial, final)
    elif isinstance(model.transitions, SemiMarkov):
        dynamics, allowed = _stays(model, builder, initial, final, longest_stay)
    else:
        dynamics, allowed = _markov(model, builder, initial, final)
    if initial is None:
        if not has_one_closed_class(allowed):
            raise ModelError(
                "initial='stationary' needs one long-run distribution, but the allowed moves can trap the chain in "
                "several separate sets of states. Use initial='estimated', or allow more moves."
            )
        builder.coords["state"] = builder.states
        if not dynamics.varies:
            builder.reported = {"initial": Reported(("state",), "probability")} | builder.reported
    return dynamics, allowed


def _flags(states: tuple[Any, ...], builder: Builder, argument: str) -> np.ndarray:
    return np.isin(np.arange(len(builder.states)), [state_index(state, builder.states, argument) for state in states])


def _initial(model: Any, builder: Builder) -> Parameter | None:
    size, slot = model.num_states, builder.slot("initial", 1)
    if model.initial == "stationary":
        builder.priors["initial"] = "stationary"
        return None
    if model.initial == "uniform":
        return builder.simplex(slot, Param(fixed=np.full(size, 1 / size)))
    if model.initial == "estimated":
        left_to_right = getattr(model.transitions, "max_skip", None) is not None
        return builder.simplex(slot, Param(fixed=np.eye(size)[0]) if left_to_right else Param())
    if not model.initial.formula:
        return builder.simplex(slot, model.initial)
    predictor = builder.predictor(
        replace(slot, zero=np.arange(size) == 0), model.initial, "first", 0.0, 1.5, kind=Contrasts
    )
    return replace(predictor, scale="probability", allowed=Frozen(np.ones(size, bool)))


def _rows_of_probabilities(
    builder: Builder, slot: Slot, param: Param, stay: np.ndarray, sticky: Any = None
) -> tuple[Parameter, np.ndarray]:
    """The transition parameter, and which of its entries can be above zero."""
    allowed = ~slot.spread_out(slot.zero)
    if not allowed.any(-1).all():
        state = builder.states[np.argwhere(~allowed.any(-1))[0, -1]]
        raise ModelError(f"allowed leaves state {state!r} no move. Allow it to stay put, or use final='stop'.")
    if not param.formula:
        block = builder.simplex(slot, param, sticky)
        return block, block.fixed != 0
    can_stay = (stay & allowed).any(-1, keepdims=True)
    reference = np.where(can_stay, stay, allowed & (allowed.cumsum(-1) == 1))
    centre = np.where(can_stay, -1 - np.log(np.maximum(allowed.sum(-1, keepdims=True) - 1, 1)), 0)
    return builder.softmax(slot, param, "moves", reference, centre, 1.5), allowed


def _markov(
    model: Any, builder: Builder, initial: Parameter | None, final: Frozen | None
) -> tuple[Dynamics, np.ndarray]:
    size, order, moves = model.num_states, model.order, model.transitions
    span = max(order, model.memory)
    check_memory(
        20 * float(size) ** (span + 1),
        f"{size:,} states with a memory of {span}",
        "Use fewer states or a shorter memory",
    )
    slot = builder.slot("transition", order + 1)
    stay, mask, param = np.eye(size, dtype=bool), moves.mask(size), moves.param
    if model.stops:
        slot = replace(slot, axes=slot.axes | {"to_state": [*builder.states, "STOP"]})
        stay, mask = np.pad(stay, ((0, 0), (0, 1))), np.pad(mask, ((0, 0), (0, 1)), constant_values=True)
        if param.fixed is not None and param.fixed.shape[-1:] == (size,):
            param = replace(param, fixed=np.concatenate([param.fixed, np.full_like(param.fixed[..., :1], np.nan)], -1))
    slot = replace(slot, zero=np.broadcast_to(~mask, slot.shape))

    sticky = None
    if moves.sticky:
        prior = param.prior or named("Dirichlet", concentration=1)
        if param.formula or prior.kind != "Dirichlet":
            raise ModelError("sticky= adds to a Dirichlet prior, so it cannot go with a formula or another prior.")
        concentration = slot.fitted(prior.arguments["concentration"], "The prior on") + moves.sticky * stay
        param = replace(param, prior=named("Dirichlet", concentration=concentration))
    elif param.prior is None and model.known_states is None:
        sticky = _DEFAULT_STICKINESS * stay
    transition, possible = _rows_of_probabilities(builder, slot, param, stay, sticky)
    if model.stops:
        builder.coords["to_state"] = builder.states
        builder.reported["stop"] = Reported(tuple(slot.axes)[:-1], "probability")

    possible = possible[..., :size].reshape(-1, size)
    allowed = possible.reshape(-1, size, size).max(0)
    sparse = size > 4 and possible.sum() <= min(max(3 * size, size**2 // 16), size**2 // 2)
    listed = not possible.all() and (span > 1 or sparse or model.on_arcs)
    arcs = Frozen(np.tile(possible, (size ** (span - order), 1))) if listed else None
    return Markov(size, initial, transition, final, order, model.memory, model.stops, arcs), allowed


def _stays(
    model: Any, builder: Builder, initial: Parameter | None, final: Frozen | None, longest: int
) -> tuple[Dynamics, np.ndarray]:
    size, moves = model.num_states, model.transitions
    check_memory(20.0 * size**2 * longest, f"{size:,} states with durations up to {longest:,}", "Lower max_duration=")
    stay = np.eye(size, dtype=bool)
    allowed = moves.mask(size) & ~stay
    slot = builder.slot("transition", 2, zero=~np.where(allowed.any(1, keepdims=True), allowed, stay))
    transition, possible = _rows_of_probabilities(builder, slot, moves.param, stay)
    parameters = {}
    for name, (param, role, _) in moves.durations.parameters.items():
        if ROLES[role].is_simplex:
            given = builder.given.get(f"duration_{name}", param.fixed)
            longest = longest if given is None else given.shape[-1]
        more = {"duration": list(range(1, longest + 1))} if ROLES[role].is_simplex else {}
        duration = builder.slot(f"duration_{name}", 1, more)
        parameters[name] = builder.emission(duration, param, ROLES[role], Summary(_PLAUSIBLE_STAYS), "moves", None, "")
    durations = Stream("duration", moves.durations.bare(), parameters)
    return Stays(size, initial, transition, final, durations, longest, Frozen(possible & ~stay)), possible


def _rates(
    model: Any, builder: Builder, initial: Parameter | None, final: Frozen | None
) -> tuple[Dynamics, np.ndarray]:
    size, moves = model.num_states, model.transitions
    slot = builder.pinned(builder.slot("transition_rate", 2, zero=~moves.mask(size) | np.eye(size, dtype=bool)))
    spans = gaps(builder.table, model.time)
    # A typical state lasts some five gaps.
    centre = -np.log(5 * (spans[spans > 0].mean() if spans.any() else 1) * max(size - 1, 1))
    param = moves.param
    transition: Parameter
    if param.formula:
        transition = replace(builder.predictor(slot, param, "moves", centre, 1.5), scale="positive")
        allowed = ~slot.spread_out(slot.zero)
    else:
        if param.fixed is not None:
            param = replace(param, fixed=np.where(np.eye(size), 0, slot.fitted(param.fixed, "The fixed value of")))
        default = named("LogNormal", loc=centre, scale=2)
        transition = builder.register(
            build_scalars(slot, builder.effective(param), "positive", default, np.exp(centre), 1.0), slot
        )
        allowed = transition.fixed != 0  # type: ignore[union-attr]
    exact = _flags(moves.exact_entry, builder, "exact_entry")
    if allowed[exact].any():
        raise ModelError("A state in exact_entry must be absorbing. Forbid every move out of it with allowed=.")
    return Rates(size, initial, transition, final, Frozen(allowed), Frozen(exact)), allowed
