"""What a user may say about how the state moves."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayeshmm.declare.families.categorical import Categorical
from bayeshmm.declare.families.counts import NegativeBinomial, Poisson
from bayeshmm.declare.families.family import Family
from bayeshmm.declare.param import Param, frozen_numbers
from bayeshmm.declare.priors import Prior, brief, named
from bayeshmm.errors import ModelError, check_count

_DURATIONS = {
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "geometric": NegativeBinomial(concentration=1.0),
    "free": Categorical(),
}


class _Moves:
    allowed: Any
    formula: str | None
    prior: Any
    fixed: Any

    def __post_init__(self) -> None:
        if self.allowed is not None:
            allowed = frozen_numbers(self.allowed, "allowed")
            if allowed.ndim != 2 or not np.isin(allowed, (0, 1)).all():
                raise ModelError(f"allowed must be a K x K array of booleans, but it is {brief(allowed)}.")
            object.__setattr__(self, "allowed", allowed)
        prior = self.prior
        if prior is not None and not isinstance(prior, dist.Distribution | Prior):
            prior = named("Dirichlet", concentration=frozen_numbers(prior, "A prior on transitions"))
            if not (prior.arguments["concentration"] > 0).all():
                raise ModelError("The concentrations of a prior on transitions must be above zero.")
        checked = Param(prior, self.formula, fixed=self.fixed)
        object.__setattr__(self, "prior", checked.prior)
        object.__setattr__(self, "fixed", checked.fixed)

    @property
    def param(self) -> Param:
        return Param(self.prior, self.formula, fixed=self.fixed)

    def mask(self, num_states: int) -> np.ndarray:
        if self.allowed is None:
            return np.ones((num_states, num_states), bool)
        if self.allowed.shape != (num_states, num_states):
            raise ModelError(f"allowed has shape {self.allowed.shape}, but the model has {num_states} states.")
        return self.allowed.astype(bool)

    def __repr__(self) -> str:
        shown = []
        for item in fields(self):  # type: ignore[arg-type]
            value = getattr(self, item.name)
            if isinstance(value, np.ndarray | Prior):
                shown.append(f"{item.name}={value if isinstance(value, Prior) else brief(value)}")
            elif value != item.default:
                shown.append(f"{item.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False)
class Transitions(_Moves):
    """Moves in discrete steps.

    Args:
        allowed: K x K booleans; a forbidden move has probability exactly zero.
        formula: drives the log odds of each move against staying put.
        prior: a Dirichlet, or its concentrations, for each row; with a formula, a prior on the coefficients.
        sticky: added to the concentration of staying put.
        fixed: probabilities, or coefficients, that are not estimated. NaN entries stay free.
    """

    allowed: Any = None
    formula: str | None = None
    prior: Any = None
    sticky: float = 0.0
    _: KW_ONLY
    fixed: Any = None
    max_skip: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.sticky, int | float) or not 0 <= self.sticky < np.inf:
            raise ModelError(f"sticky is {self.sticky!r}, but it must be a number of 0 or more.")
        if self.max_skip is not None:
            check_count("max_skip", self.max_skip, 0)

    def mask(self, num_states: int) -> np.ndarray:
        allowed = super().mask(num_states)
        return allowed if self.max_skip is None else np.tril(np.triu(allowed), 1 + self.max_skip)


def left_to_right(max_skip: int = 0) -> Transitions:
    """Start in the first state; then stay, or move on, jumping over at most `max_skip` states."""
    return Transitions(max_skip=max_skip)


@dataclass(frozen=True, eq=False, repr=False)
class ContinuousTime(_Moves):
    """A rate matrix, per unit of the model's `time` column (per day for dates).

    Args:
        allowed: K x K booleans for the direct moves. A state with none is absorbing.
        formula: drives the logarithm of each rate.
        exact_entry: absorbing states, such as death, whose first row gives the very moment of entry.
    """

    allowed: Any = None
    formula: str | None = None
    exact_entry: Any = ()
    _: KW_ONLY
    prior: Any = None
    fixed: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        single = isinstance(self.exact_entry, str | int)
        object.__setattr__(self, "exact_entry", (self.exact_entry,) if single else tuple(self.exact_entry))


@dataclass(frozen=True, eq=False, repr=False)
class SemiMarkov(_Moves):
    """Stays of any length distribution, after each of which the state changes.

    Args:
        durations: "poisson", "negative_binomial", "geometric" or "free"; or a count family, with its own
            priors and formulas. It describes a stay's length less one.
        max_duration: the longest stay that is tracked exactly. By default it grows until it does not matter.
    """

    durations: Any = "poisson"
    max_duration: int | None = None
    allowed: Any = None
    formula: str | None = None
    prior: Any = None
    fixed: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        family = _DURATIONS.get(self.durations) if isinstance(self.durations, str) else self.durations
        if not isinstance(family, Family) or not family.domain().is_discrete or family.input_columns:
            raise ModelError(
                f"durations is {self.durations!r}, but it must be a count family or one of {list(_DURATIONS)}."
            )
        object.__setattr__(self, "durations", family)
        if self.max_duration is not None:
            check_count("max_duration", self.max_duration, 2)
