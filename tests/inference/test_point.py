"""EM and gradient ascent, on declared and on hand-written models."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose

import bayeshmm as bh
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.programs import freeze
from bayeshmm.inference import em
from tests.compilations import compilations
from tests.series import markov_path, two_regimes

pytestmark = pytest.mark.filterwarnings("ignore:The objective had not settled")
Y = two_regimes()[0]
MODEL = bh.HMM(2, bh.Normal())
START = {"initial": [0.6, 0.4], "transition": [[0.7, 0.3], [0.4, 0.6]], "y_mean": [2.0, 1.0], "y_sd": [1.5, 2.0]}
SHIFT = 0.0


def handwritten(data):
    initial = numpyro.sample("initial", dist.Dirichlet(jnp.ones(2)))
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    with numpyro.plate("states", 2):
        mean = numpyro.sample("y_mean", dist.Normal(data["y"].mean(), 10))
        sd = numpyro.sample("y_sd", dist.HalfNormal(5))
    numpyro.deterministic("gap", mean[1] - mean[0])
    numpyro.sample("y", bh.HiddenMarkov(initial, transition, dist.Normal(mean + SHIFT, sd)), obs=data["y"])


@pytest.fixture(scope="module")
def best():
    return bh.fit(MODEL, Y, "em")


@pytest.mark.parametrize("steps", [1, 7, 40])
def test_plain_steps_are_those_of_hmmlearn(steps):
    peer = GaussianHMM(2, n_iter=steps, tol=-np.inf, init_params="", covars_prior=0, covars_weight=0)
    peer.startprob_, peer.transmat_ = np.array(START["initial"]), np.array(START["transition"])
    peer.means_, peer.covars_ = np.c_[START["y_mean"]], np.c_[START["y_sd"]] ** 2
    peer.fit(Y[:, None])
    fit = bh.fit(MODEL, Y, "em", init=START, max_iter=steps, tol=0)
    assert_allclose(fit.params["transition"], peer.transmat_, rtol=1e-9)
    assert_allclose(fit.params["y_sd"] ** 2, peer.covars_.ravel(), rtol=1e-9)
    assert len(fit.history) == steps and fit.history[-1] == pytest.approx(peer.score(Y[:, None]))


def test_the_numerical_m_step_matches_the_closed_forms():
    closed, generic = (bh.fit(model, {"y": Y}, "em", init=START, max_iter=1).params for model in (MODEL, handwritten))
    for name, value in closed.items():
        assert_allclose(generic[name], value, atol=1e-6)


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_a_handwritten_model_matches_its_declared_twin(best, method):
    fit = bh.fit(handwritten, {"y": Y}, method)
    assert fit.log_likelihood() == pytest.approx(best.log_likelihood(), abs=1e-4)
    assert (fit.viterbi() == best.viterbi()).all()
    assert_allclose(fit.summary().loc[best.summary().index, "sd"], best.summary()["sd"], rtol=1e-2)
    assert fit.summary().loc["gap", "sd"] > 0
    assert fit.forecast(3, num_draws=20).draws["y"].shape == (20, 3) and len(fit.simulate(30)) == 30


def test_a_handwritten_model_is_keyed_on_what_it_traces_to(monkeypatch):
    before = bh.fit(handwritten, {"y": Y}, "em")
    with compilations() as counted:
        bh.fit(handwritten, {"y": two_regimes(1)[0]}, "em")
    assert not counted
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    assert_allclose(bh.fit(handwritten, {"y": Y}, "em").params["y_mean"], before.params["y_mean"] - 1, atol=1e-3)


def test_any_optax_optimiser(best):
    fit = bh.fit(MODEL, Y, "gradient", init=START, optimizer=optax.adam(0.1), tol=1e-4)
    assert fit.history[0] < best.log_likelihood() - 20
    assert fit.log_likelihood() == pytest.approx(best.log_likelihood(), abs=0.01)
    assert fit.params["y_mean"][0] > 2  # the start's numbering is kept
    assert_allclose(fit.align(best).params["y_mean"], best.params["y_mean"], atol=0.01)


def test_a_boundary_is_flagged_and_spoils_no_other_interval(best):
    summary = best.summary()
    assert summary["boundary"].tolist() == [True] * 2 + [False] * 8 and "on the boundary" in str(best.diagnostics)
    pinned = bh.fit(bh.HMM(2, bh.Normal(), initial=[1, 0]), Y, "em").summary()
    assert_allclose(summary["sd"][2:], pinned["sd"], rtol=1e-3)


def test_an_earlier_fit_is_a_start_that_keeps_its_numbering_but_not_its_zeros():
    swapped = bh.fit(MODEL, Y, "em", init=START)
    later = Y[np.argmax(Y > 2.5) :]
    refit = bh.fit(MODEL, later, "em", init=swapped)
    assert refit.params["y_mean"][0] > 2 and refit.params["initial"][0] > 0.99


def test_minibatches_reach_the_optimum():
    sequences = [two_regimes(seed, 30)[0] for seed in range(24)]
    full, batched = (
        bh.fit(MODEL, sequences, "em"),
        bh.fit(MODEL, sequences, "gradient", init=START, batch_size=4, max_iter=150),
    )
    assert batched.converged and batched.log_likelihood() == pytest.approx(full.log_likelihood(), abs=0.05)


def test_a_rare_state_in_long_data_is_found():
    rng = np.random.default_rng(0)
    y = rng.normal(3 * markov_path(rng, 60_000), 1)
    y[41_000:41_020] += 25
    assert bh.fit(bh.HMM(3, bh.Normal()), y, "em", num_starts=8).params["y_mean"][2] > 20


def test_new_data_rarely_compiles():
    model, lengths = bh.HMM(2, bh.Exponential(), initial="uniform"), np.linspace(500, 1000, 30).astype(int)
    series = [np.exp(two_regimes(seed, length)[0]) for seed, length in enumerate(lengths)]
    with compilations() as first:
        bh.fit(model, series[0], "em", num_starts=2)
    with compilations() as same_size:
        bh.fit(bh.HMM(2, bh.Exponential(), initial="uniform"), 1e6 * series[0][::-1], "em", num_starts=2)
    with compilations() as others:
        for y in series[1:]:
            bh.fit(model, y, "em", num_starts=2)
    assert first and not same_size and len(others) <= 3 * len(first)


def test_no_global_setting_changes():
    script = """
import os, sys
import bayeshmm as bh
assert "jax" not in sys.modules
import jax, numpyro
def settings():
    return dict(jax.config.values), dict(os.environ), numpyro.distributions.Distribution._validate_args
before = settings()
bh.fit, bh.HiddenMarkov, bh.load
bh.from_params(bh.HMM(1, bh.Poisson()), {"y_rate": [2.0]}).log_likelihood([1, 2])
assert settings() == before
assert not {"arviz", "matplotlib", "formulaic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_states_of_a_mixture_are_numbered_alike_whatever_order_their_components_take():
    rng = np.random.default_rng(0)
    y = rng.normal(3 * markov_path(rng, 128) + 8 * rng.integers(2, size=128), 0.3)
    fits = [bh.fit(bh.HMM(2, bh.GaussianMixture(2)), y, "em", seed=seed) for seed in range(6)]
    assert all((fit.viterbi() == fits[0].viterbi()).all() for fit in fits)


def test_em_makes_no_batched_lapack_call_which_could_deadlock_its_threads():
    rows = np.random.default_rng(0).normal(size=(32, 3))
    problem = DeclaredBinding(bh.HMM(2, bh.GaussianMixture(2, "full")), rows, "likelihood").training.problem
    values = {site.name: np.ones(site.shape) for site in problem.sites}
    arguments = problem, values, np.zeros(problem.size), np.zeros(32, int), np.zeros(12)
    assert freeze(em._iterate.__wrapped__, *arguments).func.is_thread_safe
    assert not freeze(jnp.linalg.cholesky, values["y_cov"]).func.is_thread_safe
