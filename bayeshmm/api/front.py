"""The functions that make a `Fit`."""

import warnings
from typing import Any

import jax
import numpy as np

from bayeshmm.api.fitting import learn
from bayeshmm.api.result import Fit
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.given import as_params
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.declare.hmm import HMM
from bayeshmm.errors import FitWarning, ModelError, check_count
from bayeshmm.queries.inference_data import for_arviz, observed_group, prior_groups
from bayeshmm.queries.known import KnownParameters


def fit(model: Any, data: Any, method: str = "nuts", *, seed: int = 0, init: Any = None, **options: Any) -> Fit:
    """Fit a `bh.HMM`, or a NumPyro function of `data` that has a `HiddenMarkov` site.

    Args:
        method: "nuts" or "svi" for a posterior; "em" or "gradient" for an optimum with standard errors.
        init: one start, as a dict of parameters or an earlier `Fit`. Its state numbers are kept.
        options: for every method `num_starts` and `dtype`;
            for "em" and "gradient" `estimate` ("mle" or "map"), `max_iter` and `tol`;
            for "gradient" and "svi" `optimizer` and `batch_size`, and for "svi" `max_iter`;
            for "nuts" and "svi" `num_chains`, `num_samples` and `progress`;
            for "nuts" `num_warmup`, `target_accept`, `chain_method` and `checkpoint`;
            for a `bh.HMM` `devices` and `parallel_in_time`;
            for a hand-written model `state_axes` and `integrate`.
    """
    if "packing" in options:
        raise ModelError("fit() takes no option packing=.")
    knowledge = learn(
        model, data, method, seed=seed, init=init._knowledge if isinstance(init, Fit) else init, **options
    )
    for finding in knowledge.estimate.findings:
        if finding.severity != "note":
            warnings.warn(finding.message, FitWarning, stacklevel=2)
    return Fit(knowledge)


def from_params(model: Any, params: Any) -> Fit:
    """A `Fit` with known parameters and no data, to score, decode and simulate with."""
    with jax.enable_x64(True):
        return Fit(KnownParameters(model, as_params(params, "params")))


def prior_predictive(model: Any, data: Any, *, num_draws: int = 1000, seed: int = 0) -> Any:
    """Parameters and outputs drawn from the priors, beside the data that scaled them, as ArviZ takes them."""
    check_count("num_draws", num_draws, 1)
    with jax.enable_x64(True):
        binding = (DeclaredBinding if isinstance(model, HMM) else HandwrittenBinding)(model, data, "sampler")
        return for_arviz(prior_groups(binding, num_draws, np.random.default_rng(seed)) | observed_group(binding))
