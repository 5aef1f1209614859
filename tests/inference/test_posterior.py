"""NUTS and SVI against a grid, rival modes, relabelling and checkpoints."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import bayeshmm as bh
from bayeshmm.inference import diagnostics, nuts, sampling
from bayeshmm.inference.mixing import mixing
from bayeshmm.inference.nuts import loss_by_sampler
from bayeshmm.inference.objective import loss_and_gradient
from tests.compilations import compilations
from tests.series import STICKY, markov_path, two_regimes

Y = two_regimes(3, 25, (0, 1.5), (1, 1))[0]
# Exchangeable states that overlap, so that chains really do switch labels.
OVERLAPPING = bh.HMM(2, bh.Normal(dist.Normal(0.5, 1.5), 1.0), transitions=[[0.9, 0.1], [0.1, 0.9]], initial="uniform")


@pytest.fixture(scope="module")
def posterior():
    return bh.fit(OVERLAPPING, Y)


def test_the_samplers_program_gives_the_loss_and_its_gradient(posterior):
    with jax.enable_x64(True):
        problem = posterior._knowledge.binding.training.problem.for_inference()
        by_sampler = loss_by_sampler(problem)
        for point in np.array([[0.3, -1.2], [40, 900], [np.nan, 0]]):
            for got, expected in zip(by_sampler(point), loss_and_gradient(problem, point), strict=True):
                assert_allclose(got, expected, rtol=1e-12)


def test_nuts_agrees_with_a_grid(posterior):
    axis = np.linspace(-6, 7, 261)
    means = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    belief = stats.norm.pdf(means, 0.5, 1.5).prod(1, keepdims=True) * stats.norm.pdf(Y[0], means)
    for y in Y[1:]:
        belief = belief @ [[0.9, 0.1], [0.1, 0.9]] * stats.norm.pdf(y, means)
    weights = belief.sum(1) / belief.sum()
    draws = posterior.draws["y_mean"]
    for quantity in (lambda x: x.min(-1), lambda x: x.max(-1), lambda x: (x**2).sum(-1)):
        error = quantity(draws).std() / np.sqrt(mixing(quantity(draws)[..., None]).ess_bulk[0])
        assert abs(quantity(draws).mean() - weights @ quantity(means)) < 4 * error
    assert posterior.converged and (draws[..., 0] < draws[..., 1]).mean() > 0.95


def test_a_second_fit_compiles_nothing_and_the_seed_decides_the_draws(posterior):
    with compilations() as counted:
        again, other = bh.fit(OVERLAPPING, Y), bh.fit(OVERLAPPING, Y[::-1] + 0.1, seed=1)
    assert not counted
    assert (again.draws["y_mean"] == posterior.draws["y_mean"]).all()
    assert (other.draws["y_mean"] != posterior.draws["y_mean"]).all()


def test_a_killed_run_resumes_to_the_same_draws(posterior, tmp_path, monkeypatch):
    advance, firsts = sampling.advance, []

    def dying(problem, walkers, first, *rest):
        firsts.append(first)
        if first > 600:
            raise KeyboardInterrupt
        return advance(problem, walkers, first, *rest)

    monkeypatch.setattr(sampling, "advance", dying)
    with pytest.raises(KeyboardInterrupt):
        bh.fit(OVERLAPPING, Y, checkpoint=tmp_path / "run")
    monkeypatch.setattr(sampling, "advance", lambda *arguments: firsts.append(arguments[2]) or advance(*arguments))
    resumed = bh.fit(OVERLAPPING, Y, checkpoint=tmp_path / "run")
    assert firsts.count(0) == 1
    assert (resumed.draws["y_mean"] == posterior.draws["y_mean"]).all()
    with pytest.raises(bh.DataError, match="another model, data, seed"):
        bh.fit(OVERLAPPING, Y, seed=1, checkpoint=tmp_path / "run")


def test_vectorized_chains_take_the_same_transitions_as_threaded_ones(monkeypatch):
    options = {"num_warmup": 6, "num_samples": 10}  # few enough for rounding errors to stay small
    with pytest.warns(bh.FitWarning):
        threaded = bh.fit(OVERLAPPING, Y, **options)
        monkeypatch.delattr(nuts, "_one_chain")
        vectorized = bh.fit(OVERLAPPING, Y, chain_method="vectorized", **options)
    assert_allclose(vectorized.draws["y_mean"], threaded.draws["y_mean"], atol=1e-3)
    assert (np.diff(np.sort(vectorized.draws["y_mean"][:, -1, 0])) > 1e-3).all()


def test_too_few_draws_are_not_called_converged():
    with pytest.warns(bh.FitWarning):
        fit = bh.fit(OVERLAPPING, Y, num_warmup=20, num_samples=30)
    assert not fit.converged and "effective sample size" in str(fit.diagnostics)


def test_rival_modes_are_reported_with_their_masses():
    def model(y):
        root = numpyro.sample("root", dist.Normal(0.3, 1))  # only its square reaches the data
        means = jnp.stack([0.0, root**2])
        numpyro.sample("y", bh.HiddenMarkov(jnp.full(2, 0.5), STICKY, dist.Normal(means, 0.8)), obs=y)

    with pytest.warns(bh.FitWarning):
        fit = bh.fit(model, two_regimes()[0], num_samples=300)
    assert not fit.converged and fit.params["root"] == pytest.approx(np.sqrt(3), abs=0.1)
    heavier = 1 / (1 + np.exp(-2 * 0.3 * fit.params["root"]))
    assert f"mode 1 has approximate mass {heavier:.0%}" in fit.diagnostics[0]


def test_svi_on_minibatches_matches_the_curvature():
    sequences, model = [two_regimes(seed, 100)[0] for seed in range(40)], bh.HMM(2, bh.Normal())
    variational, point = (
        bh.fit(model, sequences, "svi", batch_size=8).summary(),
        bh.fit(model, sequences, "em").summary(),
    )
    variational, point = variational[2:], point[2:]
    assert (abs(variational["estimate"] - point["estimate"]) < 0.5 * point["sd"]).all()
    assert_allclose(variational["sd"], point["sd"], rtol=0.15)


def test_angles_at_the_cut_have_a_circular_mean():
    rng = np.random.default_rng(0)
    angles = rng.vonmises(np.take([np.pi, 0], markov_path(rng, 120)), 4)
    fit = bh.fit(
        bh.HMM(2, bh.VonMises(concentration=4.0), transitions=[[0.9, 0.1], [0.1, 0.9]], initial="uniform"), angles
    )
    summary = fit.summary()
    assert fit.converged and summary["sd"].max() < 0.1
    assert_allclose(np.sort(np.abs(fit.params["y_mean"])), [0, np.pi], atol=0.15)


def test_mixing_statistics_match_their_closed_forms():
    noise = np.random.default_rng(0).normal(size=(4, 20_000))
    correlated = signal.lfilter([0.8], [1, -0.6], noise)  # AR(1) with unit variance
    shifted = noise + np.array([[-0.2], [-0.2], [0.2], [0.2]])
    r_hat, bulk, tail = mixing(np.stack([noise, correlated, shifted], -1))
    assert_allclose(bulk[:2], noise.size * np.array([1, (1 - 0.6) / (1 + 0.6)]), rtol=0.05)
    assert tail[0] == pytest.approx(noise.size, rel=0.05) and bulk[1] < tail[1] < 0.6 * noise.size
    assert_allclose(r_hat, [1, 1, np.sqrt(1 + 0.2**2 * 8 / 7)], atol=0.002)  # over eight half chains


def test_a_low_ess_extends_the_run_and_keeps_its_draws(posterior, monkeypatch):
    first_ess = posterior.summary()["ess_bulk"].min()
    monkeypatch.setattr(diagnostics, "MIN_ESS_PER_CHAIN", 0.3 * first_ess)
    extended = bh.fit(OVERLAPPING, Y)
    assert extended.draws["y_mean"].shape == (4, 1000, 2)
    assert extended.summary()["ess_bulk"].min() > 1.2 * first_ess
    assert (np.sort(extended.draws["y_mean"][:, 0]) == np.sort(posterior.draws["y_mean"][:, 0])).all()


def test_a_run_that_no_affordable_length_would_converge_is_not_extended(posterior, monkeypatch):
    monkeypatch.setattr(diagnostics, "MIN_ESS_PER_CHAIN", 1e6)
    with pytest.warns(bh.FitWarning):
        assert (bh.fit(OVERLAPPING, Y).draws["y_mean"] == posterior.draws["y_mean"]).all()
