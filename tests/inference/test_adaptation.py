"""The sampler's metric, partial centering and group search, on densities with closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import bayeshmm as bh
from bayeshmm.inference import sampling
from bayeshmm.inference.centering import Centering, fit_centering
from bayeshmm.inference.group_search import improve_groups
from bayeshmm.inference.metric import adapt_root
from bayeshmm.inference.mixing import mixing
from tests.series import STICKY

GROUP_MEANS, GROUP_PRECISIONS = np.array([1.0, -2, 0.5]), np.array([0.1, 4, 900])
IDENTITY = Centering(np.arange(3), np.full(3, 3), *np.zeros((3, 3)))


def compute_multilevel_loss(free):
    """Three standardized effects, each with a normal likelihood, and their log sd."""
    effects, sd = free[:3], np.exp(free[3])
    residuals = sd * effects - GROUP_MEANS
    slopes = GROUP_PRECISIONS * residuals * sd
    value = 0.5 * (effects @ effects + GROUP_PRECISIONS @ residuals**2)
    return value, np.append(effects + slopes, slopes @ effects)


@pytest.fixture
def centering():
    conditional_mode = GROUP_PRECISIONS * GROUP_MEANS / (1 + GROUP_PRECISIONS)
    return fit_centering(IDENTITY, compute_multilevel_loss, np.append(conditional_mode, 0))


@pytest.mark.parametrize("log_sd", [-6, -1, 0, 2])
def test_partially_centered_effects_are_independent_of_their_sd(centering, log_sd):
    noise = np.array([0.3, -1, 2])
    point = np.append(centering.mean + noise / np.sqrt(1 + GROUP_PRECISIONS), log_sd)
    transformed = centering.transform_loss(compute_multilevel_loss)
    value, gradient = transformed(point)
    variance = np.exp(2 * log_sd) + 1 / GROUP_PRECISIONS  # of a group's mean, with its effect integrated out
    marginal = 0.5 * (GROUP_MEANS**2 / variance + np.log(variance / (1 + 1 / GROUP_PRECISIONS))).sum()
    assert value == pytest.approx(marginal + 0.5 * noise @ noise)
    assert_allclose(gradient, approx_fprime(point, lambda moved: transformed(moved)[0]), rtol=1e-4, atol=1e-4)
    assert_allclose(centering.from_free(centering.to_free(point)), point)


def test_the_metric_recovers_a_correlated_normal_from_chains_that_are_apart():
    rng = np.random.default_rng(0)
    factor = np.eye(6) + rng.normal(0, 0.4, (6, 6))
    positions = rng.normal(size=(4, 200, 6)) @ factor.T
    gradients = positions @ np.linalg.inv(factor @ factor.T)
    root = adapt_root(2 * np.eye(6), positions + 50 * rng.normal(size=(4, 1, 6)), gradients)
    assert np.linalg.cond(factor) > 4
    assert_allclose(np.linalg.svdvals(np.linalg.solve(2 * factor, root)), 1, atol=0.1)


def test_a_diagonal_metric_recovers_the_scales():
    scales = np.array([0.2, 1, 5])
    noise = np.random.default_rng(0).normal(size=(4, 500, 3))
    assert_allclose(adapt_root(np.ones(3), noise * scales, noise / scales), scales, rtol=0.03)


def test_each_group_moves_to_its_own_best_mode():
    tilts = np.resize([1.0, -1], 12)  # each double well is deeper on this side

    def compute_loss(point):
        return (5 * (point**2 - 1) ** 2 - tilts * point).sum(), 20 * point * (point**2 - 1) - tilts

    index = np.arange(12)
    wells = Centering(index, index, np.zeros(12), np.full(12, 1 - 1 / 40), np.zeros(12))
    improved = improve_groups(compute_loss, np.ones(12), wells, index, np.random.default_rng(0))
    assert_allclose(improved, tilts, atol=0.1)


def test_random_effects_agree_with_quadrature_in_few_gradients():
    rng = np.random.default_rng(0)
    sizes = np.resize([2, 10, 200], 9)
    group = np.repeat(np.arange(9), sizes)
    y = rng.normal(rng.normal(size=9)[group], 1)
    mean = bh.Param(formula="~ (1 | id)", fixed=0.0)
    fit = bh.fit(bh.HMM(1, {"y": bh.Normal(mean, 1.0)}, sequence="id"), {"id": group, "y": y})

    prior = fit._knowledge.binding.training.problem.blocks["y_mean_by_id_sd"].prior
    sds = np.linspace(0.001, 8, 4000)[:, None]
    variance, group_means = sds**2 + 1 / sizes, np.bincount(group, y) / sizes
    log_weights = -0.5 * (group_means**2 / variance + np.log(variance)).sum(1)
    weights = np.exp(log_weights - 0.5 * (sds[:, 0] / prior.arguments["scale"]) ** 2)
    expected = weights @ np.hstack([sds, sds**2 / variance * group_means]) / weights.sum()
    draws = np.concatenate([fit.draws["y_mean_by_id_sd"], fit.draws["y_mean_by_id"][:, :, 0]], -1)
    bulk = mixing(draws).ess_bulk
    assert (np.abs(draws.mean((0, 1)) - expected) < 4 * draws.std((0, 1)) / np.sqrt(bulk)).all()
    assert fit._knowledge.estimate.statistics["n_steps"].sum() / bulk.min() < 15


def sample_funnel(y):
    """Neal's funnel, mild enough for small steps to explore, beside a chain that does not depend on it."""
    log_scale = numpyro.sample("log_scale", dist.Normal(0, 0.9))
    numpyro.sample("offset", dist.Normal(0, jnp.exp(log_scale)))
    numpyro.sample("y", bh.HiddenMarkov(jnp.full(2, 0.5), STICKY, dist.Normal(jnp.array([0.0, 3]), 1)), obs=y)


def test_divergences_restart_the_draws_with_smaller_steps(monkeypatch):
    monkeypatch.setattr(sampling, "_TARGET_ACCEPTS", (0.3, 0.3, 0.3, 0.99))
    fit = bh.fit(sample_funnel, np.arange(8.0) % 4)
    statistics = fit._knowledge.estimate.statistics
    assert fit.converged and statistics["acceptance_rate"].mean() > 0.95
    assert fit.draws["log_scale"].std() == pytest.approx(0.9, rel=0.1)
