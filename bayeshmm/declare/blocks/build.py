"""From what the user said of a parameter, and the size of the data, to a block."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayeshmm.data.table import listed
from bayeshmm.declare.blocks.block import broadcasts, leading_units
from bayeshmm.declare.blocks.covariances import Covariances, coordinates_per_matrix
from bayeshmm.declare.blocks.scalars import Scalars
from bayeshmm.declare.blocks.simplexes import Simplexes
from bayeshmm.declare.collinearity import Dependence
from bayeshmm.declare.param import Param
from bayeshmm.declare.priors import Prior, brief, named
from bayeshmm.declare.problem import Scale, Site
from bayeshmm.declare.roles import Role, Summary
from bayeshmm.errors import ModelError
from bayeshmm.kernels.records import Frozen

SUM_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Slot:
    """Where a parameter sits in a model. Masks broadcast against its leading axes."""

    name: str
    axes: dict[str, list[Any]]  # the labels along each dimension, state axes first
    num_state_axes: int
    zero: Any = False  # entries that are exactly zero; with a formula, those that it leaves out
    inactive: Any = False  # entries that nothing uses, such as the outputs of forbidden arcs
    groups: Any = None  # for each state, a number that it has in common with those it shares values with
    shared_entries: Any = field(default=True)  # along the last axis, the entries that `groups` applies to

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def site(self, size: int, scale: Scale) -> Site:
        return Site(self.name, self.shape, int(size), scale, tuple(range(self.num_state_axes)))

    def spread_out(self, mask: Any) -> np.ndarray:
        return np.broadcast_to(np.reshape(mask, np.shape(mask) + (1,) * (len(self.shape) - np.ndim(mask))), self.shape)

    def fitted(self, values: Any, what: str) -> np.ndarray:
        if not broadcasts(np.shape(values), self.shape):
            raise ModelError(
                f"{what} {self.name} has shape {np.shape(values)}, but it must be {self.shape}: {', '.join(self.axes)}."
            )
        return np.broadcast_to(values, self.shape)

    def fixed(self, param: Param, scale: Scale, idle: Any) -> np.ndarray:
        given = self.fitted(np.nan if param.fixed is None else param.fixed, "The fixed value of")
        given = np.where(self.spread_out(self.inactive), idle, given)
        check_range(self.name, given, scale)
        zero = self.spread_out(self.zero)
        if (zero & (given != 0) & ~np.isnan(given)).any():
            raise ModelError(
                f"{self.name} is fixed above zero on an entry that must be zero, such as a forbidden move."
            )
        return np.where(zero, 0.0, given)

    def leader(self, settled: np.ndarray) -> Frozen:
        """For units of the given shape, some of which are fixed: the first free one that each shares with."""
        units = np.arange(settled.size).reshape(settled.shape)
        key = units
        if self.groups is not None:
            index = list(np.indices(settled.shape))
            index[: self.num_state_axes] = [self.groups[axis] for axis in index[: self.num_state_axes]]
            key = np.where(self.shared_entries, np.ravel_multi_index(index, settled.shape), units + settled.size)
        _, first, group = np.unique(np.where(settled, -1, key), return_index=True, return_inverse=True)
        return Frozen(np.where(settled, -1, first[group].reshape(settled.shape)))


def check_range(name: str, values: np.ndarray, scale: Scale) -> None:
    """Refuse given numbers that are out of range. NaN passes."""
    if scale == "covariance":
        whole = values[~np.isnan(values).any((-2, -1))]
        sds = np.sqrt(np.abs(np.diagonal(whole, 0, 1, 2))) + np.finfo(float).tiny ** 0.25
        scaled = whole / sds[:, None] / sds[:, :, None]
        if not np.allclose(scaled, scaled.mT) or (np.linalg.eigvalsh(scaled) <= 0).any():
            raise ModelError(f"{name} must hold symmetric, positive definite matrices, but it is {brief(values)}.")
        return
    outside = {"positive": values < 0, "probability": (values < 0) | (values > 1 + SUM_TOLERANCE)}.get(scale)
    if outside is not None and outside.any():
        expected = "above zero" if scale == "positive" else "between 0 and 1"
        raise ModelError(f"{name} holds {values[outside][0]:g}, but it must be {expected}.")


def check_sums(name: str, values: np.ndarray) -> None:
    total, whole = np.nansum(values, -1), ~np.isnan(values).any(-1)
    wrong = (total > 1 + SUM_TOLERANCE) | (whole & (total < 1 - SUM_TOLERANCE))
    if wrong.any():
        row = "".join(f"[{index}]" for index in np.argwhere(wrong)[0])
        raise ModelError(f"{name}{row} adds up to {total[wrong].flat[0]:g}, but probabilities must add up to 1.")


def _check_prior_shape(slot: Slot, prior: Prior) -> None:
    for name, argument in prior.arguments.items():
        if name != "scale_tril":
            slot.fitted(argument, f"The {name} of the prior on")
    kind = getattr(dist, prior.kind, None) if prior.custom is None else prior.custom
    if getattr(getattr(kind, "support", None), "is_discrete", False) is True:
        raise ModelError(f"The prior on {slot.name} is {prior.kind}, which is discrete. Use a continuous distribution.")


def _get_finite_bounds(prior: Prior) -> list[Any]:
    return [None if end is None or np.isinf(end).all() else np.asarray(end, float) for end in prior.bounds()]


def _intersect_bounds(slot: Slot, prior: Prior, first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, Any]:
    (lower, upper), (low, high) = first, second
    lower = lower if low is None else low if lower is None else np.maximum(lower, low)
    upper = upper if high is None else high if upper is None else np.minimum(upper, high)
    if lower is not None and upper is not None and np.any(lower >= upper):
        raise ModelError(f"The prior {prior} on {slot.name} leaves no value that {slot.name} can take.")
    return lower, upper


def build_scalars(
    slot: Slot,
    param: Param,
    scale: Scale,
    default: Prior,
    typical: Any,
    unit: Any,
    *,
    offset: Any = None,
    floor: Any = None,
    ceiling: Any = None,
    sharpens: bool = False,
    kind: type[Scalars] = Scalars,
) -> Scalars:
    """`typical` and `default` are for centred data; what the user gave is in the data's own units."""
    shift = 0.0 if offset is None else offset
    lower: Any
    upper: Any
    lower, upper = {"positive": (0.0, ceiling), "probability": (0.0, 1.0)}.get(scale, (None, None))
    lower = lower if floor is None else floor
    if param.prior is not None:
        _check_prior_shape(slot, param.prior)
    if param.prior is not None and scale == "circle":
        low, high = _get_finite_bounds(param.prior)
        low, high = -np.pi if low is None else low, np.pi if high is None else high
        if np.any(high - low < 2 * np.pi - 1e-3):  # an angle that is confined to an arc is an ordinary bounded number
            scale, lower, upper = "real", low, high
    if param.prior is not None and scale != "circle":
        low, high = (None if end is None else end - shift for end in _get_finite_bounds(param.prior))
        lower, upper = _intersect_bounds(slot, param.prior, (lower, upper), (low, high))
        if low is not None or high is not None:
            typical, unit = _inside(typical, unit, lower, upper), 1.0
    fixed = slot.fixed(param, scale, typical + shift)
    if floor is not None and (fixed == 0).any():
        raise ModelError(f"{slot.name} is fixed at 0, but it must be above zero.")
    leader = slot.leader(~np.isnan(fixed))
    collapses = "lower" if floor is not None and np.array_equal(lower, floor) else None
    return kind(
        slot.site(len(leading_units(leader.array)), scale),
        leader,
        fixed - shift,
        param.prior or default,
        _floats(typical),
        _floats(unit),
        _floats(lower),
        _floats(upper),
        _floats(offset),
        ordered=param.ordered,
        collapses="upper" if sharpens and np.all(upper == ceiling) else collapses,
        default_prior=param.prior is None,
    )


def _floats(array: Any) -> np.ndarray | None:
    return None if array is None else np.asarray(array, float)


def _inside(typical: Any, unit: Any, lower: Any, upper: Any) -> Any:
    if lower is not None and upper is not None:
        return np.where((lower < typical) & (typical < upper), typical, (lower + upper) / 2)
    if upper is None:
        return np.where(typical > lower, typical, lower + unit)
    return np.where(typical < upper, typical, upper - unit)


def build_simplexes(slot: Slot, param: Param, sticky: Any = None) -> Simplexes:
    prior = param.prior or named("Dirichlet", concentration=1)
    if param.ordered:
        raise ModelError(f"{slot.name} is a vector of probabilities, which cannot be ordered. Use order_by=.")
    fixed = slot.fixed(param, "probability", 1 / slot.shape[-1])
    check_sums(slot.name, fixed)
    left = 1 - np.nansum(fixed, -1, keepdims=True)
    determined = (np.isnan(fixed).sum(-1, keepdims=True) == 1) | (left <= SUM_TOLERANCE)
    fixed = np.where(np.isnan(fixed) & determined, np.where(left > SUM_TOLERANCE, left, 0), fixed)
    free = np.isnan(fixed)
    if prior.kind == "Dirichlet":
        _check_prior_shape(slot, prior)
    elif prior.custom is None or prior.custom.event_shape != slot.shape[-1:] or not free.all():
        raise ModelError(f"The prior on {slot.name} is {prior.kind}, but vectors of probabilities take a Dirichlet.")
    leader = slot.leader(~free.any(-1))
    rows = fixed.reshape(-1, slot.shape[-1])
    if slot.groups is not None and not np.array_equal(
        rows[leader.array.ravel()][free.any(-1).ravel()], rows[free.any(-1).ravel()], equal_nan=True
    ):
        raise ModelError(f"States that share {slot.name} must have the same fixed entries.")
    mask = np.isnan(rows)[leading_units(leader.array)]
    return Simplexes(slot.site(mask.sum() - len(mask), "probability"), leader, fixed, prior, Frozen(mask), sticky)


def build_covariances(
    slot: Slot, param: Param, role: Role, summary: Summary, form: str, dependence: Dependence | None
) -> Covariances:
    centre, width = role.guess(summary)
    floor, typical, basis = summary.floor, np.exp(centre), None
    if dependence is not None:
        floor, basis = np.minimum(floor, dependence.floor), dependence.basis
        typical = typical * dependence.residual_fractions
    if form == "spherical":
        centre, width, floor = (np.full_like(centre, value) for value in (centre.mean(), width.max(), floor.min()))
        typical = np.exp(centre)
    on_sds = param.prior is None or "Wishart" not in param.prior.kind
    if param.ordered or (not on_sds and form != "full"):
        raise ModelError(f"{slot.name} cannot be ordered, and takes a Wishart prior only when it is full or tied.")
    count = 1 if form == "spherical" else len(centre)
    prior = param.prior or named("LogNormal", loc=centre[:count], scale=width[:count])
    fixed = slot.fixed(param, "covariance", np.diag(np.exp(2 * centre)))
    settled = ~np.isnan(fixed).any((-2, -1))
    if not np.isnan(fixed[~settled]).all():
        raise ModelError(f"Each matrix of {slot.name} is fixed whole or not at all. For zeros use covariance='diag'.")
    leader = slot.leader(settled)
    size = len(leading_units(leader.array)) * coordinates_per_matrix(form, len(centre))
    sd_bounds = None
    if param.prior is not None and on_sds:
        low, high = _get_finite_bounds(prior)
        if high is not None or (low is not None and (low > 0).any()):
            sd_bounds = _intersect_bounds(slot, prior, (floor[:count], None), (low, high))
    site = slot.site(size, "covariance")
    return Covariances(site, leader, fixed, prior, form, typical, floor, on_sds, param.prior is None, basis, sd_bounds)


def state_index(state: Any, states: list[Any], argument: str) -> int:
    """A state by its name or, where names are text, by its number."""
    if state in states:
        return states.index(state)
    if type(state) is int and 0 <= state < len(states) and all(isinstance(name, str) for name in states):
        return state
    raise ModelError(f"{argument} names the state {state!r}, but the states are {listed(states)}.")
