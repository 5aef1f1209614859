"""What a user may say about one parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayeshmm.declare.formulas.parse import parse_formula
from bayeshmm.declare.priors import as_prior, brief
from bayeshmm.errors import ModelError

# None for the default prior, a NumPyro distribution, fixed numbers, a formula, or a `Param`.
Setting = Any


def frozen_numbers(values: Any, what: str) -> np.ndarray:
    try:
        array = np.array(values, float)
    except TypeError, ValueError:
        raise ModelError(f"{what} must be numbers, but it is {values!r}.") from None
    if np.isinf(array).any():
        raise ModelError(f"{what} holds an infinity, but it must be finite.")
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class Param:
    """The full description of a parameter.

    Args:
        prior: a NumPyro distribution, in the data's units; with a formula, on its coefficients.
        formula: such as "~ x + (1 | id)", acting through the parameter's link.
        shared: True for one value in all states; lists of states, such as [[0, 1]], for one value a list;
            or, with a formula, the names of the terms that all states share.
        fixed: numbers that are not estimated. NaN entries stay free.
        ordered: True to make the parameter rise with the state number.
    """

    prior: Any = None
    formula: str | None = None
    shared: Any = False
    fixed: Any = None
    ordered: bool = False

    def __post_init__(self) -> None:
        if self.prior is not None:
            object.__setattr__(self, "prior", as_prior(self.prior))
        if self.fixed is not None:
            object.__setattr__(self, "fixed", frozen_numbers(self.fixed, "A fixed parameter"))
        if self.formula is not None:
            parse_formula(self.formula)
        if not isinstance(self.shared, bool):
            if isinstance(self.shared, str) or not isinstance(self.shared, Sequence):
                raise ModelError(
                    f"shared is {self.shared!r}, but it must be True, lists of states, or a list of terms."
                )
            groups = tuple(tuple(group) if isinstance(group, list | tuple | set) else group for group in self.shared)
            object.__setattr__(self, "shared", groups)
        if self.ordered and (self.shared or self.fixed is not None or self.formula):
            raise ModelError("An ordered parameter cannot also be shared, fixed or given a formula.")

    def __repr__(self) -> str:
        parts = {
            "prior": self.prior and str(self.prior),
            "formula": self.formula and repr(self.formula),
            "shared": self.shared,
            "fixed": self.fixed is not None and brief(self.fixed),
            "ordered": self.ordered,
        }
        return f"Param({', '.join(f'{name}={value}' for name, value in parts.items() if value)})"


def as_param(setting: Setting) -> Param:
    if isinstance(setting, Param):
        return setting
    if setting is None:
        return Param()
    if isinstance(setting, dist.Distribution):
        return Param(prior=setting)
    return Param(formula=setting) if isinstance(setting, str) else Param(fixed=setting)
