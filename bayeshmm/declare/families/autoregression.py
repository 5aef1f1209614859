"""Hamilton's autoregression about a switching mean."""

from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from bayeshmm.declare.families.family import Arrays, Family, Update, over_rows, parameter, root_of_ratio
from bayeshmm.declare.param import Param, Setting
from bayeshmm.errors import ModelError, check_count


class SwitchingMeanAR(Family):
    """y[t] - mean[s[t]] = sum over j of ar[j] * (y[t-j] - mean[s[t-j]]) + Normal(0, sd[s[t]]).

    Only the mean and sd switch unless `ar` is given as a `Param` that is not shared. A cell is a run of
    `lags + 1` states, numbered in base K with the latest as the last digit.
    """

    lags: int = 1
    mean: Setting = parameter("location")
    ar: Setting = parameter("coefficient", axes=("lag",))
    sd: Setting = parameter("spread")

    support = constraints.real
    centred = True
    closed_forms: ClassVar = {"sd": None}
    quadratic = ("mean", "ar")

    def __post_init__(self) -> None:
        declared = isinstance(self.ar, Param)
        super().__post_init__()
        check_count("lags", self.lags, 1)
        if self.mean.formula:
            raise ModelError("SwitchingMeanAR takes no formula on its mean. Use Normal(mean='~ lag(y, 1) + x').")
        if not declared:
            object.__setattr__(self, "ar", replace(self.ar, shared=True))

    @property
    def num_lags(self) -> int:
        return self.lags

    def labels(self, axis: str) -> list[Any]:
        return list(range(1, self.lags + 1))

    def distribution(self, mean: Array, ar: Array, sd: Array, lagged: Array) -> dist.Distribution:
        states = mean.shape[1]
        runs = np.arange(states ** (self.lags + 1))[:, None] // states ** np.arange(self.lags + 1) % states
        now, means = runs[:, 0], mean[0, :, 0]
        level = means[now] - (ar[:, now] * means[runs[:, 1:]]).sum(-1)
        expected = level + jnp.tile((ar * lagged).sum(-1), states**self.lags)
        return dist.Normal(expected[..., None], sd[:, now], validate_args=False)

    def log_density(self, values: Array, params: Arrays) -> Array:
        y, observed = self.filled(values)
        return jnp.where(observed, self.distribution(**params).log_prob(y), 0)[..., 0]

    def estimate_columns(self, update: Update, y: Array, weights: Array) -> None:
        def by_state(terms: Array) -> Array:
            return over_rows(terms).reshape(-1, update.params["sd"].shape[1], 1).sum(0)

        squares = (y - self.distribution(**update.params).mean) ** 2
        update("sd", by_state(weights * squares), by_state(weights), root_of_ratio)
