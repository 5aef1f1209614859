"""Families for counts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from bayeshmm.data.columns import numbers, refuse
from bayeshmm.data.table import Table
from bayeshmm.declare.families.exponential import ExponentialFamily, pack_statistics
from bayeshmm.declare.families.family import Arrays, Family, Update, over_rows, parameter
from bayeshmm.declare.param import Setting
from bayeshmm.distributions import densities
from bayeshmm.errors import DataError, ModelError
from bayeshmm.kernels.semirings import safe_log


def _compute_log_factorial(counts: Any) -> Any:
    return (scipy.special.gammaln if isinstance(counts, np.ndarray) else gammaln)(counts + 1)


def _fill_missing(values: Any) -> Any:
    return values.__array_namespace__().nan_to_num(values)


class _Counts(ExponentialFamily):
    support = constraints.nonnegative_integer
    expects = "whole numbers from 0 up"


class Poisson(_Counts):
    rate: Setting = parameter("rate")

    closed_forms: ClassVar = {"rate": "Gamma"}

    def distribution(self, rate: Array) -> dist.Distribution:
        return densities.Poisson(rate, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        counts = _fill_missing(values)
        return pack_statistics(counts, values >= 0, log_base=-_compute_log_factorial(counts).sum(1))

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        return [params["log_rate"], -params["rate"]]

    def estimate_from_totals(self, update: Update, totals: Array) -> None:
        update("rate", *totals)


class NegativeBinomial(Family):
    """The variance is `mean + mean^2 / concentration`."""

    mean: Setting = parameter("rate")
    concentration: Setting = parameter("dispersion")

    support = _Counts.support
    expects = _Counts.expects

    def distribution(self, mean: Array, concentration: Array) -> dist.Distribution:
        return densities.NegativeBinomial(mean, concentration, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        return {"log_base": -_compute_log_factorial(_fill_missing(values)).sum(1)}

    def log_density(self, values: Array, params: Arrays) -> Array:
        counts, observed = (array.T for array in self.filled(values))
        kernel = densities.compute_negative_binomial_kernel(counts, params["mean"].T, params["concentration"].T)
        if "zero_inflation" in params:
            kernel += safe_log(1 - params["zero_inflation"].T)
            kernel = jnp.where(counts == 0, jnp.logaddexp(kernel, safe_log(params["zero_inflation"].T)), kernel)
        return (jnp.where(observed, kernel, 0).sum(0) + params["log_base"]).T

    def estimate_columns(self, update: Update, y: Array, weights: Array) -> None:
        update("mean", over_rows(weights * y) + 1e-6, over_rows(weights) + 1e-6)


class ZeroInflatedPoisson(_Counts):
    rate: Setting = parameter("rate")
    zero_inflation: Setting = parameter("probability")

    def distribution(self, rate: Array, zero_inflation: Array) -> dist.Distribution:
        counts = densities.Poisson(rate, validate_args=False)
        return dist.ZeroInflatedDistribution(counts, gate=zero_inflation, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        counts = _fill_missing(values)
        return pack_statistics(counts, values > 0, values == 0, log_base=-_compute_log_factorial(counts).sum(1))

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        log_poisson_zero = params["log1m_zero_inflation"] - params["rate"]
        return [params["log_rate"], log_poisson_zero, jnp.logaddexp(params["log_zero_inflation"], log_poisson_zero)]

    def estimate_from_totals(self, update: Update, totals: Array) -> None:
        update("rate", totals[0], totals[1])


class ZeroInflatedNegativeBinomial(NegativeBinomial):
    zero_inflation: Setting = parameter("probability")

    def distribution(self, mean: Array, concentration: Array, zero_inflation: Array) -> dist.Distribution:  # type: ignore[override]
        counts = super().distribution(mean, concentration)
        return dist.ZeroInflatedDistribution(counts, gate=zero_inflation, validate_args=False)


class Bernoulli(ExponentialFamily):
    """One probability a column, so several columns make a vector of Bernoullis."""

    prob: Setting = parameter("probability")

    support = constraints.boolean
    expects = "0 or 1"
    closed_forms: ClassVar = {"prob": "Beta"}

    def distribution(self, prob: Array) -> dist.Distribution:
        return dist.Bernoulli(prob, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        return pack_statistics(_fill_missing(values), values == 0)

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        return [params["log_prob"], params["log1m_prob"]]

    def estimate_from_totals(self, update: Update, totals: Array) -> None:
        update("prob", totals[0], totals.sum(0))


class _WithTrials(_Counts):
    trials: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = isinstance(self.trials, str) or (isinstance(self.trials, int | np.integer) and self.trials > 0)
        if not given and not (self.multivariate and self.trials is None):
            raise ModelError(f"trials is {self.trials!r}, but it must be a column's name or a whole number above 0.")

    @property
    def input_columns(self) -> tuple[str, ...]:
        return (self.trials,) if isinstance(self.trials, str) else ()

    def _trials(self, table: Table, counts: np.ndarray, needed: np.ndarray) -> np.ndarray:
        """Each row's number of trials, checked against its largest count."""
        if not isinstance(self.trials, str):
            if (counts > self.trials).any():
                row = int((counts > self.trials).argmax())
                raise DataError(f"The count on {table.place(row)} is {counts[row]:g}, over the {self.trials} trials.")
            return np.full((table.num_rows, 1), float(self.trials))
        trials = numbers(table, self.trials)
        valid = (trials >= counts) & (trials == trials.round())
        refuse(table, self.trials, needed & ~valid, "trials must be a whole number, no less than the row's count")
        return np.where(needed, trials, 0)[:, None]


class Binomial(_WithTrials):
    """Successes out of `trials`, which is a number or the name of a column."""

    prob: Setting = parameter("probability")

    closed_forms: ClassVar = {"prob": "Beta"}

    def row_inputs(self, table: Table, values: np.ndarray, needed: np.ndarray) -> dict[str, np.ndarray]:
        return {"trials": self._trials(table, np.nan_to_num(values).max(1), needed)}

    def distribution(self, prob: Array, trials: Array) -> dist.Distribution:
        return dist.Binomial(trials.astype(int), prob, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        successes, failures = _fill_missing(values), _fill_missing(inputs["trials"] - values)
        first, second, both = map(_compute_log_factorial, (successes, failures, successes + failures))
        return pack_statistics(successes, failures, log_base=(both - first - second).sum(1))

    compute_natural_parameters = Bernoulli.compute_natural_parameters  # type: ignore[assignment]
    estimate_from_totals = Bernoulli.estimate_from_totals  # type: ignore[assignment]


class Multinomial(_WithTrials):
    """Counts over several columns, given their total. `trials` is that total, and only simulation needs it.

    A partly missing row is scored given the total of its observed columns.
    """

    probs: Setting = parameter("simplex")
    trials: Any = dataclasses.field(default=None, kw_only=True)

    multivariate = True
    closed_forms: ClassVar = {"probs": "Dirichlet"}

    def exact_steps(self, partial: bool) -> dict[str, str | None]:
        return {} if partial else self.closed_forms

    def row_inputs(self, table: Table, values: np.ndarray, needed: np.ndarray) -> dict[str, np.ndarray]:
        totals = np.nansum(values, 1)
        if self.trials is None and (needed & np.isnan(values).all(1)).any():
            raise ModelError("To draw new rows, Multinomial needs trials=: a total, or the column that holds it.")
        trials = totals[:, None] if self.trials is None else self._trials(table, totals, needed)
        return {"trials": trials}

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        counts = _fill_missing(values)
        log_base = _compute_log_factorial(counts.sum(1)) - _compute_log_factorial(counts).sum(1)
        return pack_statistics(counts, log_base=log_base)

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        return [params["log_probs"]]

    def compute_partial_correction(self, values: Array, natural: Sequence[Array]) -> Array:
        y, observed = self.filled(values)
        share = (jnp.exp(natural[0]) * observed).sum(-1)
        return -y.sum(-1) * jnp.log(jnp.where(share > 0, share, 1))

    def estimate_from_totals(self, update: Update, totals: Array) -> None:
        update("probs", totals[0])

    def sample(self, key: Array, values: Array, params: Arrays) -> Array:
        y, observed = self.filled(values)
        probs = params["probs"] * ~observed
        left = (params["trials"] - y.sum(-1, keepdims=True))[..., 0]
        return y + jnp.nan_to_num(jax.random.multinomial(key, left, probs / probs.sum(-1, keepdims=True)))

    def cdfs(self, values: Array, params: Arrays) -> tuple[Array, Array]:
        """Those of each column alone."""
        y, observed = self.filled(values)
        probs = params["probs"] / (params["probs"] * observed).sum(-1, keepdims=True)
        return Binomial(1).cdfs(values, {"prob": probs, "trials": y.sum(-1, keepdims=True)})
