"""Draws around an optimum, for losses whose intervals are known in closed form. No model is compiled."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit

from bayeshmm.inference.approximation import Approximation, Objective

# The losses overflow at far trial points, which must do no harm.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def make_approximation(loss, point, unscaled=False):
    size = len(point)
    objective = Objective(loss, np.full(size, unscaled), lambda: np.zeros(size), lambda _: np.zeros(0), lambda x: x[:0])
    return Approximation(objective, np.array(point, float))


def sample_points(approximation):
    return approximation.sample_points(np.random.default_rng(0), 2000)


def make_poisson_loss(design, counts, exposure):
    def loss(point):
        means = exposure * np.exp(design @ point)
        return means.sum() - counts @ design @ point, (means - counts) @ design

    return loss


@pytest.mark.parametrize("unscaled", [False, True])
def test_no_event_gives_the_rule_of_three_at_any_depth(unscaled):
    loss = make_poisson_loss(np.eye(4), np.array([0, 0, 0, 400]), 1000)
    approximation = make_approximation(loss, [-15, -40, -170, np.log(0.4)], unscaled)
    counts = 1000 * np.exp(sample_points(approximation))
    assert_allclose(np.quantile(counts[:, :3], 0.975, 0), 3.2, rtol=0.15)
    assert counts[:, :3].max() < 10
    assert counts[:, 3].std() == pytest.approx(20, rel=0.02)
    assert not len(approximation.ridges)


def test_one_event_gives_the_likelihood_ratio_interval():
    approximation = make_approximation(make_poisson_loss(np.eye(1), np.ones(1), 1000), [np.log(1e-3)])
    ends = [optimize.brentq(lambda mean: mean - 1 - np.log(mean) - 1.9207, *span) for span in ((1e-3, 1), (1, 10))]
    assert_allclose(np.quantile(1000 * np.exp(sample_points(approximation)), [0.025, 0.975]), ends, rtol=0.1)


def test_slopes_of_an_event_that_never_occurs_predict_few_events():
    design = np.column_stack([np.ones(500), np.random.default_rng(0).normal(size=(500, 4))])
    approximation = make_approximation(make_poisson_loss(design, np.zeros(500), 1), [-30, 1, -2, 0, 1])
    totals = np.exp(sample_points(approximation) @ design.T).sum(1)
    assert 3 < np.quantile(totals, 0.975) < 20
    assert totals.max() < 40
    assert not len(approximation.ridges)


@pytest.mark.parametrize("first", [0.41, 0.63, 0.9999])
def test_a_curved_ridge_is_found_from_any_point_on_it(first):
    def loss(point):
        shares = expit(point)
        product = shares.prod()
        return -400 * np.log(product) - 600 * np.log1p(-product), (600 * product / (1 - product) - 400) * (1 - shares)

    approximation = make_approximation(loss, logit([first, 0.4 / first]))
    shares = expit(sample_points(approximation))
    assert len(approximation.ridges) == 1
    assert (np.ptp(np.quantile(shares, [0.025, 0.975], 0), axis=0) > 0.3).all()
    assert shares.prod(1).std() == pytest.approx(stats.binom(1000, 0.4).std() / 1000, rel=0.4)


def test_collinear_and_hugely_curved_directions_stay_normal():
    matrix = np.array([[1000, 1000 - 1e-3, 0], [1000 - 1e-3, 1000, 0], [0, 0, 1e18]])
    approximation = make_approximation(lambda point: (point @ matrix @ point / 2, matrix @ point), np.zeros(3))
    assert not approximation.optimum.is_degenerate.any()
    assert_allclose(sample_points(approximation).std(0), np.sqrt(np.diag(np.linalg.inv(matrix))), rtol=0.02)
