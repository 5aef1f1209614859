"""Taking over a model from hmmlearn, which is read by its attributes and never imported."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayeshmm.api.front import from_params
from bayeshmm.api.result import Fit
from bayeshmm.data.table import listed
from bayeshmm.declare.families import Categorical, GaussianMixture, Multinomial, MultivariateNormal, Poisson
from bayeshmm.declare.families.family import Family
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.problem import Params
from bayeshmm.errors import ModelError


def from_hmmlearn(model: Any) -> Fit:
    """A `Fit` with the parameters of hmmlearn's Gaussian, GMM, categorical, multinomial or Poisson model.

    It reads the same arrays: where hmmlearn takes `X, lengths`, pass `bh.sequences(X, lengths)`.
    """
    kind = type(model).__name__
    if kind not in _READERS:
        raise ModelError(f"from_hmmlearn takes hmmlearn's {listed(_READERS)}, but this is a {kind}.")
    initial, transition = _array(model, "startprob_"), _array(model, "transmat_")
    family, params = _READERS[kind](model)
    return from_params(HMM(len(initial), family), {"initial": initial, "transition": transition} | params)


def _array(model: Any, name: str) -> np.ndarray:
    if getattr(model, name, None) is None:
        raise ModelError(f"This {type(model).__name__} has no {name.lstrip('_')}. Fit it first, or set that.")
    return np.asarray(getattr(model, name), float)


def _matrices(covars: np.ndarray, mean: np.ndarray, form: str) -> np.ndarray:
    """A matrix for each mean. A tied one serves all the states, or all the components of a state."""
    if form in ("diag", "spherical"):
        return covars.reshape(*mean.shape[:-1], -1, 1) * np.eye(mean.shape[-1])
    return covars if form == "full" else np.repeat(covars[..., None, :, :], mean.shape[-2], -3)


def _gaussian(model: Any) -> tuple[Family, Params]:
    # The public `covars_` has the wrong shape for a fitted spherical model, and fails on one set by hand.
    mean, form = _array(model, "means_"), model.covariance_type
    cov = _matrices(_array(model, "_covars_"), mean, form)
    return MultivariateNormal(covariance=form), {"y_mean": mean, "y_cov": cov}


def _mixture(model: Any) -> tuple[Family, Params]:
    mean, form = _array(model, "means_"), model.covariance_type
    cov = _matrices(_array(model, "covars_"), mean, form)
    # hmmlearn ties a state's components, and bayeshmm ties states.
    family = GaussianMixture(mean.shape[1], "full" if form == "tied" else form)
    return family, {"y_weights": _array(model, "weights_"), "y_mean": mean, "y_cov": cov}


def _categorical(model: Any) -> tuple[Family, Params]:
    probs = _array(model, "emissionprob_")
    return Categorical(symbols=probs.shape[1]), {"y_probs": probs}


def _multinomial(model: Any) -> tuple[Family, Params]:
    trials = int(model.n_trials) if isinstance(model.n_trials, int | np.integer) else None
    return Multinomial(trials=trials), {"y_probs": _array(model, "emissionprob_")}


def _poisson(model: Any) -> tuple[Family, Params]:
    rate = _array(model, "lambdas_")
    return Poisson(), {"y_rate": rate[:, 0] if rate.shape[1] == 1 else rate}


_READERS: dict[str, Callable[[Any], tuple[Family, Params]]] = {
    "GaussianHMM": _gaussian,
    "GMMHMM": _mixture,
    "CategoricalHMM": _categorical,
    "MultinomialHMM": _multinomial,
    "PoissonHMM": _poisson,
}
