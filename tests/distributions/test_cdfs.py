"""The cdfs behind residuals, against SciPy and against sums of probability masses."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayeshmm as bh
from bayeshmm.distributions.incomplete_beta import compute_incomplete_beta
from bayeshmm.distributions.missing import cdf_bounds

QUANTILES = np.array([1e-9, 1e-4, 0.02, 0.3, 0.5, 0.6, 0.97, 1 - 1e-6])[:, None]
MEANS = np.array([0.01, 3, 400, 9e3, 2e4, 1e7, 1e10])
PAIR = np.array([0.2, 0.7])


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def compute_bounds(make_distribution, values):
    return np.moveaxis(jax.jit(lambda y: cdf_bounds(make_distribution(), y))(values)[..., 0, :], -1, 0)


def test_incomplete_beta_matches_scipy_for_all_shapes():
    shapes = np.array([0.01, 0.5, 1, 7, 16, 300, 9999, 10001, 1e6, 1e10])
    a, b = shapes[:, None, None], shapes[:, None]
    x = special.betaincinv(a, b, QUANTILES[:, 0]).clip(1e-200, 1)
    assert_allclose(jax.jit(compute_incomplete_beta)(a, b, x, 1 - x), special.betainc(a, b, x), rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize(
    ("make_distribution", "reference"),
    [
        (lambda: dist.Poisson(MEANS), stats.poisson(MEANS)),
        (lambda: dist.NegativeBinomial2(MEANS, 0.4), stats.nbinom(0.4, 0.4 / (0.4 + MEANS))),
        (lambda: dist.NegativeBinomial2(MEANS, 1e6), stats.nbinom(1e6, 1e6 / (1e6 + MEANS))),
        (lambda: dist.Binomial(3 * 10**10, MEANS / 3e10), stats.binom(3 * 10**10, MEANS / 3e10)),
        (lambda: dist.Geometric(1 / (1 + MEANS)), stats.geom(1 / (1 + MEANS), loc=-1)),
    ],
)
def test_count_cdfs_match_scipy_up_to_ten_billion(make_distribution, reference):
    counts = np.floor(np.maximum(reference.mean() + reference.std() * np.linspace(-4.2, 4.2, 11)[:, None], 0))
    assert_allclose(compute_bounds(make_distribution, counts), reference.cdf([counts - 1, counts]), atol=2e-8)


def test_beta_binomial_cdf_tends_to_the_beta_cdf():
    counts = np.round(1e10 * QUANTILES[1:-1])
    upper = compute_bounds(lambda: dist.BetaBinomial(PAIR, 3.0, 10**10), counts)[1]
    assert_allclose(upper, stats.beta.cdf(counts / 1e10, PAIR, 3), atol=1e-6)


class ShiftedPoisson(dist.Distribution):
    support = dist.constraints.integer_greater_than(2)

    def log_prob(self, value):
        return dist.Poisson(5 * PAIR).log_prob(value - 2)


@pytest.mark.parametrize(
    "make_distribution",
    [
        lambda: dist.Poisson(np.array([0.0, 4.0])),
        lambda: dist.Binomial(np.array([0, 9]), logits=PAIR),
        lambda: dist.Bernoulli(PAIR),
        lambda: dist.OrderedLogistic(PAIR, np.array([-1.0, 0.0, 2.0])),
        lambda: dist.ZeroInflatedNegativeBinomial2(9 * PAIR, 2.0, gate=PAIR),
        lambda: dist.HurdlePoisson(PAIR, 3.0),
        lambda: dist.BetaBinomial(np.array([0.05, 40.0]), PAIR, 11),
        lambda: dist.BetaNegativeBinomial(4 * PAIR, 2.0, np.array([0.5, 6.0])),
        lambda: dist.MixtureSameFamily(dist.Categorical(np.array([0.4, 0.6])), dist.Poisson(np.outer(PAIR, [1, 9]))),
        lambda: ShiftedPoisson((2,)),
    ],
)
def test_cdfs_match_cumulative_masses(make_distribution):
    counts = np.arange(14)[:, None]

    def compute_masses(counts):
        distribution = make_distribution()
        return jnp.where(distribution.support(counts), jnp.exp(distribution.log_prob(counts)), 0)

    masses = np.asarray(jax.jit(compute_masses)(counts))
    expected = [masses.cumsum(0) - masses, masses.cumsum(0)]
    assert_allclose(compute_bounds(make_distribution, counts), expected, atol=1e-6)


def test_cdf_is_zero_below_the_support_of_a_state():
    values = np.array([[0.5], [1.0]])
    assert_allclose(compute_bounds(lambda: dist.Pareto(PAIR, 3.0), values)[1], stats.pareto.cdf(values, 3, scale=PAIR))


@pytest.mark.parametrize(("dtype", "rate"), [("float64", 1e10), ("float32", 1e5)])
def test_residuals_of_large_zero_inflated_counts(dtype, rate):
    counts = np.append(np.random.default_rng(0).poisson(rate, 30), 0)
    with jax.enable_x64(dtype == "float64"):
        bounds = compute_bounds(lambda: dist.ZeroInflatedPoisson(0.25, rate), counts.astype(dtype))
    expected = 0.25 * (np.array([counts - 1, counts]) >= 0) + 0.75 * stats.poisson.cdf([counts - 1, counts], rate)
    assert_allclose(bounds, expected, atol=1e-8 if dtype == "float64" else 1e-4)
    if dtype == "float64":
        params = {"y_rate": [rate], "y_zero_inflation": [0.25], "transition": [[1.0]]}
        known = bh.from_params(bh.HMM(1, bh.ZeroInflatedPoisson(), initial="uniform"), params)
        quantiles = stats.norm.cdf(known.residuals(counts)["y"])
        assert ((expected[0] - 1e-8 < quantiles) & (quantiles < expected[1] + 1e-8)).all()
