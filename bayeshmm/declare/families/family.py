"""The base of every emission family."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from bayeshmm.data.columns import refuse
from bayeshmm.data.table import Table
from bayeshmm.declare.param import Param, as_param
from bayeshmm.declare.roles import ROLES, Summary
from bayeshmm.distributions.missing import cdf_bounds
from bayeshmm.errors import ModelError

# Parameters and per-row inputs by name. A parameter has shape (1 or rows, cells, ...), where a cell is a
# state, or an arc for outputs on arcs.
Arrays = Mapping[str, Array]


def parameter(role: str, *, axes: tuple[str, ...] = ("column",), default: Any = None) -> Any:
    """Declare a family's parameter. Its role sets its range, link and default prior; see `ROLES`.

    With a default of False the parameter is left out unless the user asks for it.
    """
    if role not in ROLES:
        raise ModelError(f"There is no role {role!r}. Choose from {', '.join(ROLES)}.")
    return dataclasses.field(default=default, metadata={"role": role, "axes": axes})


class Update(Protocol):
    """Receives a family's sufficient statistics, a parameter at a time, and keeps `params` current."""

    params: Arrays
    statistics: Arrays  # from `Family.compute_statistics`

    def __call__(self, name: str, above: Array, below: Any = None, combine: Callable[..., Array] = ...) -> None: ...


class Residuals(NamedTuple):
    """The terms of a weighted least-squares step on a family's mean."""

    residual: Array  # (rows, cells, columns), zero where missing
    observed: Array  # (rows, columns), or (rows, 1) where a row is observed whole or not at all
    precision: Array  # (1 or rows, cells, columns), or (1, cells, columns, columns) for correlated columns


@dataclass_transform(frozen_default=True)
class Family:
    """A distribution for one column; over several columns, each gets its own parameters.

    A subclass declares its fields with `parameter(role)`, and defines `distribution`.
    """

    support: ClassVar[constraints.Constraint | None] = None  # by default, that of `distribution`
    expects: ClassVar[str] = ""
    multivariate: ClassVar[bool] = False
    centred: ClassVar[bool] = False  # whether shifting the data only shifts the "location" parameters
    # Parameters that `estimate` maximises exactly, each with the prior, if any, under which it still does.
    closed_forms: ClassVar[dict[str, str | None]] = {}
    quadratic: ClassVar[tuple[str, ...]] = ()  # parameters in which the log density is quadratic

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)

    def __post_init__(self) -> None:
        for field in self._fields():
            setting = getattr(self, field.name)
            if setting is not False or field.default is not False:
                asked = setting is True and field.default is False
                object.__setattr__(self, field.name, _DEFAULT if asked or setting is None else as_param(setting))

    def _fields(self) -> list[dataclasses.Field[Any]]:
        return [field for field in dataclasses.fields(self) if "role" in field.metadata]  # type: ignore[arg-type]

    @property
    def parameters(self) -> dict[str, tuple[Param, str, tuple[str, ...]]]:
        """Each parameter's setting, role and axes."""
        return {
            field.name: (getattr(self, field.name), field.metadata["role"], field.metadata["axes"])
            for field in self._fields()
            if getattr(self, field.name) is not False
        }

    @property
    def options(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if "role" not in field.metadata}

    def bare(self) -> Self:
        """The family without the user's settings: all that a compiled program depends on."""
        return dataclasses.replace(self, **dict.fromkeys(self.parameters, _DEFAULT))  # type: ignore[type-var]

    def __repr__(self) -> str:
        settings: dict[str, Any] = {
            name: setting for name, (setting, *_) in self.parameters.items() if repr(setting) != repr(_DEFAULT)
        }
        settings |= {
            field.name: True
            for field in self._fields()
            if field.default is False and field.name in self.parameters.keys() - settings
        }
        shown = {name: value for name, value in (self.options | settings).items() if value is not None}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def distribution(self, *args: Any, **params: Any) -> dist.Distribution:
        raise ModelError(f"{type(self).__name__} must define distribution(), which returns a NumPyro distribution.")

    # On the host.

    @property
    def num_lags(self) -> int:
        return 0

    @property
    def input_columns(self) -> tuple[str, ...]:
        return ()

    def labels(self, axis: str) -> list[Any]:
        """The coordinates of an axis that is the family's own."""
        raise ModelError(f"{type(self).__name__} must define labels() for its axis {axis!r}.")

    def domain(self) -> constraints.Constraint:
        if self.support is not None:
            return self.support
        found = []
        params = dict.fromkeys(self.parameters, 0.5)
        jax.eval_shape(lambda values: found.append(self.distribution(**values).support), params)
        return constraints.real if _is_traced(found[0]) else found[0]

    def check(self, table: Table, column: str, values: np.ndarray) -> None:
        support = self.domain()
        if support is not constraints.real:
            with np.errstate(invalid="ignore"):
                outside = ~np.isnan(values) & ~np.asarray(support.check(values))
            refuse(table, column, outside, f"{type(self).__name__} takes {self.expects or support}")

    def summarize(self, values: np.ndarray) -> Summary:
        return Summary(values)

    def row_inputs(self, table: Table, values: np.ndarray, needed: np.ndarray) -> dict[str, np.ndarray]:
        """Further arrays, one row each, that the density reads."""
        return {}

    def exact_steps(self, partial: bool) -> Mapping[str, str | None]:
        """`closed_forms`, given whether any row is partly missing."""
        return self.closed_forms

    # Traced. `values` is (rows, columns), with NaN where missing.

    def filled(self, values: Array) -> tuple[Array, Array]:
        """The values, made harmless where missing, and which are observed: both (rows, 1, columns)."""
        observed = ~jnp.isnan(values)
        return jnp.where(observed, values, self.domain().feasible_like(values))[:, None], observed[:, None]

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        """Return the terms of the density that depend on the data alone, which `log_density` gets among its `params`.

        `values` is a NumPy array where the terms are computed once for many evaluations, and otherwise traced.
        """
        return {}

    def compute_residuals(self, values: Array, params: Arrays) -> Residuals | None:
        """Return the residuals from `mean`, for a family whose log density is minus half their weighted square."""
        return None

    def log_density(self, values: Array, params: Arrays) -> Array:
        """Of shape (rows, cells)."""
        y, observed = self.filled(values)
        # With rows on the last axis XLA vectorises the density, and the sums over rows in its gradient.
        distribution = self.distribution(**{name: value.T for name, value in params.items()})
        return jnp.where(observed.T, distribution.log_prob(y.T), 0).sum(0).T

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        """Pass on the statistics of the values under weights of shape (rows, cells)."""
        y, observed = self.filled(values)
        self.estimate_columns(update, y, weights[:, :, None] * observed)

    def estimate_columns(self, update: Update, y: Array, weights: Array) -> None:
        """`estimate` for independent columns, where `y * weights` has shape (rows, cells, columns)."""

    def sample(self, key: Array, values: Array, params: Arrays) -> Array:
        """A draw for every row and cell, given the observed part of the row: (rows, cells, columns)."""
        distribution = self.distribution(**params)
        return distribution.expand((len(values), *distribution.batch_shape[1:])).sample(key)

    def cdfs(self, values: Array, params: Arrays) -> tuple[Array, Array]:
        """P(Y < y) and P(Y <= y), of shape (rows, cells, columns)."""
        bounds = cdf_bounds(self.distribution(**params), self.filled(values)[0])[..., 0, :]
        return bounds[..., 0], bounds[..., 1]


_DEFAULT = Param()


def _is_traced(support: constraints.Constraint) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(support))


def over_rows(terms: Array) -> Array:
    """`terms.sum(0)` as a matrix product, which XLA runs several times faster when the other axes are short."""
    total = jnp.matmul(jnp.ones(len(terms), terms.dtype), terms.reshape(len(terms), -1), precision="highest")
    return total.reshape(terms.shape[1:])


def root_of_ratio(above: Array, below: Array) -> Array:
    return jnp.sqrt(above / below)
