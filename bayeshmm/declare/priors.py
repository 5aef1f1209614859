"""Priors as plain records: a NumPyro class by name and its arguments, built only while tracing."""

import inspect
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bayeshmm.errors import ModelError
from bayeshmm.kernels.records import record, static

# NumPyro builds these from other distributions, under names that are not their attributes.
_TRUNCATED = (dist.LeftTruncatedDistribution, dist.RightTruncatedDistribution, dist.TwoSidedTruncatedDistribution)
_TRUNCATABLE = {"Normal": "TruncatedNormal", "Cauchy": "TruncatedCauchy"}


@record
class Prior:
    kind: str = static()
    arguments: dict[str, Any]
    custom: dist.Distribution | None = None  # a distribution that no name and arguments describe

    def build(self) -> dist.Distribution:
        if self.custom is not None:
            return self.custom
        return getattr(dist, self.kind)(**self.arguments, validate_args=False)

    def bounds(self) -> tuple[Any, Any]:
        """The ends of the support, or None where it is open."""
        if "low" in self.arguments or "high" in self.arguments:
            return self.arguments.get("low"), self.arguments.get("high")
        support = self.custom.support if self.custom is not None else getattr(dist, self.kind).support
        if isinstance(support, property) or dist.constraints.is_dependent(support):  # it follows from the arguments
            support = self.build().support
        while hasattr(support, "base_constraint"):
            support = support.base_constraint
        return getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)

    def arrays(self) -> list[np.ndarray]:
        return [np.asarray(leaf) for leaf in jax.tree.leaves(self)]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(f'{name}={brief(value)}' for name, value in self.arguments.items())})"


def brief(values: Any) -> str:
    array = np.asarray(values, float)
    array = array.ravel()[0] if array.size and (array == array.ravel()[0]).all() else array
    text = np.array2string(array, separator=", ", threshold=16, formatter={"float": "{:.4g}".format})
    return " ".join(text.split())


def named(kind: str, **arguments: Any) -> Prior:
    return Prior(kind, {name: np.asarray(value, float) for name, value in arguments.items()})


def is_standard(kind: str) -> bool:
    found = getattr(dist, kind, None)
    return kind in _TRUNCATABLE.values() or (isinstance(found, type) and issubclass(found, dist.Distribution))


def as_prior(given: Any) -> Prior:
    if isinstance(given, Prior):
        return given
    if not isinstance(given, dist.Distribution):
        raise ModelError(f"A prior must be a NumPyro distribution, but it is {given!r}.")
    while isinstance(given, dist.Independent | dist.ExpandedDistribution):
        given = given.base_dist
    kind = type(given).__name__
    if isinstance(given, _TRUNCATED) and (base := _TRUNCATABLE.get(type(given.base_dist).__name__)):
        ends = {end: getattr(given, end) for end in ("low", "high") if hasattr(given, end)}
        return named(base, loc=given.base_dist.loc, scale=given.base_dist.scale, **ends)
    if getattr(dist, kind, None) is type(given):
        signature = inspect.signature(type(given).__init__).parameters
        stored = {name: vars(given).get(name) for name in signature if name not in ("self", "validate_args")}
        if "scale_tril" in stored:  # every way to give the matrix is kept as this one
            stored = {name: value for name, value in stored.items() if "matrix" not in name}
        if all(
            isinstance(value, int | float | list | tuple | np.ndarray | np.number | jax.Array)
            for value in stored.values()
        ):
            return named(kind, **stored)
    return Prior(kind, {}, given)
