"""Joining models end to start, as phonemes make a word."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.api.front import from_params
from bayeshmm.api.result import Fit
from bayeshmm.data.table import listed
from bayeshmm.declare.blocks.build import state_index
from bayeshmm.declare.families.family import Family
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.outputs import Output
from bayeshmm.declare.problem import Params
from bayeshmm.declare.transitions import Transitions
from bayeshmm.errors import ModelError


class _Part(NamedTuple):
    initial: np.ndarray
    transition: np.ndarray
    leaving: np.ndarray  # each state's chance of going on to the next part


def join(*fits: Fit) -> Fit:
    """One model whose sequences are one from each of these in turn, as a `Fit` with known parameters.

    P(x) is the sum, over the ways to cut x, of the product of each part's probability of its piece.
    Parts end by `final="stop"` or, with outputs on arcs, as soon as they reach a final state. State s of
    part n is called "n:s", and a part that is given twice gets two sets of states.
    """
    _check(fits)
    model = fits[0].model
    names = [f"{number}:{state}" for number, fit in enumerate(fits) for state in fit.states]
    parts = [_part(fit, is_last=number == len(fits) - 1) for number, fit in enumerate(fits)]
    params, origin = _joined_moves(parts, model.on_arcs)
    leaving = params.pop("stop")
    emissions = {}
    for key, name in zip(model.emissions, model.outputs, strict=True):
        emissions[key], own = _joined_output(fits, name, origin if model.on_arcs else None)
        params |= own
    last = fits[-1]
    final = "stop" if model.stops else [f"{len(fits) - 1}:{last.states[i]}" for i in _final_states(last)]
    joined = HMM(
        names,
        emissions,
        transitions=Transitions(allowed=params["transition"] > 0),
        initial=params["initial"],
        final=final,
        emit_on=model.emit_on,
        sequence=model.sequence,
        time=model.time,
    )
    return from_params(joined, params | ({"stop": leaving} if model.stops else {}))


def _check(fits: tuple[Any, ...]) -> None:
    if not fits or not all(isinstance(fit, Fit) and isinstance(fit.model, HMM) for fit in fits):
        raise ModelError("join takes the Fit of a bh.HMM for each part: join(first, second, ...).")
    first = fits[0].model
    for number, fit in enumerate(fits):
        model = fit.model
        if model.formulas or max(model.order, model.memory) > 1 or type(model.transitions) is not Transitions:
            raise ModelError(
                f"Part {number} has formulas, lags, a higher order, durations or continuous time. "
                "Only plain first-order models can be joined."
            )
        if not model.stops and not (model.on_arcs and model.final):
            raise ModelError(
                f"Part {number} does not say when it ends. Give it final='stop' or, on arcs, a final state."
            )
        if (model.emit_on, model.stops, set(model.emissions)) != (
            first.emit_on,
            first.stops,
            set(first.emissions),
        ):
            raise ModelError(
                f"Part {number} differs from part 0 in its columns, in emit_on or in its kind of final. "
                "Declare the parts alike."
            )
        if model.on_arcs:
            _check_ends_on_arcs(fit, number)


def _check_ends_on_arcs(fit: Fit, number: int) -> None:
    initial, transition = fit.params["initial"], fit.params["transition"]
    if number and np.count_nonzero(initial) > 1:
        raise ModelError(
            f"Part {number} can start in several states, but on arcs the part before it must know which arcs "
            "come next. Give it one start, such as initial=[1, 0, ...]."
        )
    for state in () if fit.model.stops else _final_states(fit):
        if initial[state] or np.delete(transition[state], state).any():
            raise ModelError(
                f"Part {number} can start in, or move on from, its final state {fit.states[state]!r}, "
                "so reaching it does not end the part. Let that state only stay put, or use final='stop'."
            )


def _final_states(fit: Fit) -> list[int]:
    return [state_index(state, fit.states, "final") for state in fit.model.final]


def _part(fit: Fit, is_last: bool) -> _Part:
    params = fit.params
    if fit.model.stops:
        return _Part(params["initial"], params["transition"], params["stop"])
    leaving = np.isin(np.arange(len(fit.states)), [] if is_last else _final_states(fit))
    return _Part(params["initial"], params["transition"] * ~leaving[:, None], leaving.astype(float))


def _joined_moves(parts: list[_Part], on_arcs: bool) -> tuple[Params, np.ndarray]:
    """The joined moves and, for each arc i -> j, the state whose arc to j lends it its outputs.

    On arcs no row is spent on entering a part, so leaving one takes an arc out of the next one's start.
    That part may also stop at once, and is then passed over.
    """
    ends = np.cumsum([len(part.initial) for part in parts])
    transition, stop = np.zeros((ends[-1], ends[-1])), np.zeros(0)
    origin = np.zeros(transition.shape, int)
    for part, end in zip(parts, ends, strict=True):
        first = end - len(part.initial)
        entering = part.initial @ part.transition if on_arcs else part.initial
        transition[:first, first:end] = np.outer(stop, entering)
        transition[first:end, first:end] = part.transition
        origin[:, first:end] = first + part.initial.argmax()
        origin[first:end, first:end] = np.arange(first, end)[:, None]
        stop = np.concatenate([stop * (part.initial @ part.leaving) * on_arcs, part.leaving])
    initial = np.pad(parts[0].initial, (0, ends[-1] - ends[0]))
    return {"initial": initial, "transition": transition, "stop": stop}, origin


def _joined_output(fits: tuple[Fit, ...], name: str, origin: np.ndarray | None) -> tuple[Family, Params]:
    outputs = [fit._knowledge.declared("join").outputs[name] for fit in fits]
    family = _common_family(outputs)
    symbols = family.options.get("symbols")
    params = {}
    for key in (f"{name}_{parameter}" for parameter in family.parameters):
        values = [fit.params[key] for fit in fits]
        if symbols is not None:
            values = [_respelled(value, own, symbols) for value, own in zip(values, outputs, strict=True)]
        params[key] = np.concatenate(values) if origin is None else _by_arc(values, origin)
    return family, params


def _common_family(outputs: list[Output]) -> Family:
    """The parts' family, with nothing fixed or shared, and an alphabet and covariance that cover them all."""
    shared: dict[str, Any] = {}
    if outputs[0].symbols is not None:
        shared["symbols"] = list(dict.fromkeys(symbol for own in outputs for symbol in own.symbols or ()))
    if "covariance" in outputs[0].family.options:
        shared["covariance"] = "full" if any(getattr(own.family, "correlated", 0) for own in outputs) else "diag"
    kinds = {
        (
            type(own.family),
            own.width,
            *own.family.parameters,
            *(value for option, value in own.family.options.items() if option not in shared),
        )
        for own in outputs
    }
    if len(kinds) > 1:
        found = listed(dict.fromkeys(f"{own.family.bare()} of width {own.width}" for own in outputs))
        raise ModelError(f"The parts need one family for {outputs[0].name!r}, but they have {found}.")
    return replace(outputs[0].family.bare(), **shared)  # type: ignore[type-var]


def _respelled(probs: np.ndarray, output: Output, symbols: tuple[Any, ...]) -> np.ndarray:
    position = {symbol: index for index, symbol in enumerate(symbols)}
    wide = np.zeros((*probs.shape[:-1], len(symbols)))
    wide[..., [position[symbol] for symbol in output.symbols or ()]] = probs
    return wide


def _by_arc(values: list[np.ndarray], origin: np.ndarray) -> np.ndarray:
    ends = np.cumsum([len(value) for value in values])
    columns = [
        value[origin[:, end - len(value) : end] - (end - len(value)), np.arange(len(value))]
        for value, end in zip(values, ends, strict=True)
    ]
    return np.concatenate(columns, 1)
