"""One table of families, put through the same checks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

import bayeshmm as bh
from bayeshmm.declare.families import FAMILIES
from tests.series import STICKY, forward_log_likelihood, markov_path


class Laplace(bh.Family):
    loc: object = bh.parameter("location")
    scale: object = bh.parameter("spread")

    def distribution(self, loc, scale):
        return dist.SoftLaplace(loc, scale)


class Mix:
    """Scipy distributions mixed with weights; the first may be a point mass at zero."""

    def __init__(self, weights, parts):
        self.weights, self.parts = weights, parts

    def rvs(self, size, random_state):
        draws = np.array([part.rvs(size=size, random_state=random_state) for part in self.parts])
        return draws[random_state.choice(len(self.parts), size, p=self.weights), np.arange(size)]

    def pdf(self, y):
        return sum(weight * density(part, y) for weight, part in zip(self.weights, self.parts, strict=True))


class Columns:
    def __init__(self, parts):
        self.parts = parts

    def rvs(self, size, random_state):
        return np.stack([part.rvs(size=size, random_state=random_state) for part in self.parts], 1)

    def pdf(self, y):
        return np.prod([density(part, column) for part, column in zip(self.parts, y.T, strict=True)], 0)


def density(distribution, y):
    return distribution.pmf(y) if hasattr(distribution, "pmf") else distribution.pdf(y)


def with_zeros(share, distribution):
    return Mix([share, 1 - share], [stats.randint(0, 1), distribution])


def gamma(mean, sd):
    return stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)


def negative_binomial(mean, concentration):
    return stats.nbinom(concentration, concentration / (concentration + mean))


class WrappedCauchy:
    def __init__(self, mean, concentration):
        self.mean, self.centred = mean, stats.wrapcauchy(concentration)

    def rvs(self, size, random_state):
        return (self.centred.rvs(size=size, random_state=random_state) + self.mean) % (2 * np.pi)

    def pdf(self, y):
        return self.centred.pdf((y - self.mean) % (2 * np.pi))


class Case(NamedTuple):
    family: bh.Family
    truth: dict
    scipy: Callable


FULL = [[[1, 0.6], [0.6, 1]], [[0.5, -0.2], [-0.2, 0.8]]]
MEANS = [[0, 0], [3, 1]]
CASES = {
    "normal": Case(bh.Normal(), {"mean": [0, 3], "sd": [1, 0.6]}, lambda mean, sd: stats.norm(mean, sd)),
    "student": Case(
        bh.StudentT(),
        {"mean": [0, 6], "scale": [1, 0.6], "df": [3, 4]},
        lambda mean, scale, df: stats.t(df, mean, scale),
    ),
    "lognormal": Case(
        bh.LogNormal(), {"mean": [0, 2], "sd": [0.5, 0.4]}, lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean))
    ),
    "gamma": Case(
        bh.Gamma(zero_mass=True),
        {"mean": [1, 8], "sd": [0.6, 3], "zero_mass": [0.3, 0.05]},
        lambda mean, sd, zero_mass: with_zeros(zero_mass, gamma(mean, sd)),
    ),
    "weibull": Case(
        bh.Weibull(), {"shape": [1.5, 4], "scale": [1, 6]}, lambda shape, scale: stats.weibull_min(shape, scale=scale)
    ),
    "exponential": Case(bh.Exponential(), {"rate": [0.2, 4]}, lambda rate: stats.expon(scale=1 / rate)),
    "beta": Case(
        bh.Beta(),
        {"mean": [0.2, 0.8], "concentration": [8, 12]},
        lambda mean, concentration: stats.beta(mean * concentration, (1 - mean) * concentration),
    ),
    "von_mises": Case(
        bh.VonMises(),
        {"mean": [2.9, 0.4], "concentration": [3, 5]},
        lambda mean, concentration: stats.vonmises(concentration, mean),
    ),
    "wrapped_cauchy": Case(bh.WrappedCauchy(), {"mean": [2.7, -0.3], "concentration": [0.7, 0.8]}, WrappedCauchy),
    "poisson": Case(bh.Poisson(), {"rate": [2, 9]}, lambda rate: stats.poisson(rate)),
    "negative_binomial": Case(bh.NegativeBinomial(), {"mean": [3, 30], "concentration": [2, 5]}, negative_binomial),
    "zi_poisson": Case(
        bh.ZeroInflatedPoisson(),
        {"rate": [3, 14], "zero_inflation": [0.3, 0.1]},
        lambda rate, zero_inflation: with_zeros(zero_inflation, stats.poisson(rate)),
    ),
    "zi_negative_binomial": Case(
        bh.ZeroInflatedNegativeBinomial(),
        {"mean": [6, 60], "concentration": [4, 6], "zero_inflation": [0.3, 0.1]},
        lambda zero_inflation, **rest: with_zeros(zero_inflation, negative_binomial(**rest)),
    ),
    "binomial": Case(bh.Binomial(12), {"prob": [0.2, 0.7]}, lambda prob: stats.binom(12, prob)),
    "bernoulli": Case(bh.Bernoulli(), {"prob": [0.1, 0.9]}, lambda prob: stats.bernoulli(prob)),
    "bernoulli_vector": Case(
        bh.Bernoulli(),
        {"prob": [np.linspace(0.1, 0.6, 9), np.linspace(0.9, 0.3, 9)]},
        lambda prob: Columns([stats.bernoulli(p) for p in prob]),
    ),
    "categorical": Case(
        bh.Categorical(),
        {"probs": [[0.1, 0.2, 0.7], [0.75, 0.2, 0.05]]},
        lambda probs: stats.rv_discrete(values=(range(3), probs)),
    ),
    "multinomial": Case(
        bh.Multinomial(trials=6),
        {"probs": [[0.1, 0.3, 0.6], [0.6, 0.3, 0.1]]},
        lambda probs: stats.multinomial(6, probs),
    ),
    "full": Case(bh.MultivariateNormal(), {"mean": MEANS, "cov": FULL}, stats.multivariate_normal),
    "tied": Case(
        bh.MultivariateNormal(covariance="tied"), {"mean": MEANS, "cov": [FULL[0]] * 2}, stats.multivariate_normal
    ),
    "spherical": Case(
        bh.MultivariateNormal(covariance="spherical"),
        {"mean": MEANS, "cov": [np.eye(2), 0.5 * np.eye(2)]},
        stats.multivariate_normal,
    ),
    "mixture": Case(
        bh.GaussianMixture(2),
        {
            "weights": [[0.3, 0.7], [0.6, 0.4]],
            "mean": [[[0, 0], [3, 4]], [[7, -3], [11, 1]]],
            "cov": [[np.diag([1, 0.5])] * 2] * 2,
        },
        lambda weights, mean, cov: Mix(weights, list(map(stats.multivariate_normal, mean, cov, strict=True))),
    ),
    "users_own": Case(Laplace(), {"loc": [0, 7], "scale": [1, 0.5]}, lambda loc, scale: stats.hypsecant(loc, scale)),
}
ROWS = 4000


class Trial:
    def __init__(self, case):
        rng = np.random.default_rng(0)
        self.model = bh.HMM(2, case.family)
        self.truth = {f"y_{name}": np.array(value, float) for name, value in case.truth.items()}
        self.known = bh.from_params(self.model, {"initial": [0.5, 0.5], "transition": STICKY} | self.truth)
        self.parts = [case.scipy(**{name: value[state] for name, value in case.truth.items()}) for state in range(2)]
        draws = np.array([part.rvs(size=ROWS, random_state=rng) for part in self.parts], float)
        self.whole = draws[markov_path(rng, ROWS), np.arange(ROWS)]
        self.missing = rng.uniform(size=ROWS) < 0.05
        self.data = self.whole.copy()
        self.data[self.missing] = np.nan


@pytest.fixture(scope="module", params=CASES)
def trial(request):
    return Trial(CASES[request.param])


def test_the_table_has_every_family():
    assert set(FAMILIES) - {type(case.family).__name__ for case in CASES.values()} == {"SwitchingMeanAR"}


def test_density_against_scipy_with_missing_rows(trial):
    emission = np.where(trial.missing[:, None], 1, np.stack([density(part, trial.whole) for part in trial.parts], 1))
    expected = forward_log_likelihood([0.5, 0.5], STICKY, emission)
    assert trial.known.log_likelihood(trial.data) == pytest.approx(expected, rel=1e-10)


def test_em_recovers_the_truth_and_gradient_ascent_agrees(trial):
    fit = bh.fit(trial.model, trial.data, "em", num_starts=8).align(trial.known)
    assert fit.converged and (np.diff(fit.history) > -1e-8).all()
    for name, value in trial.truth.items():
        assert_allclose(fit.params[name], value, rtol=0.3, atol=0.1)
    assert trial.known.log_likelihood(trial.data) < fit.log_likelihood() - 0.3  # so the climb below has work to do
    climbed = bh.fit(trial.model, trial.data, "gradient", init=trial.known)
    assert climbed.log_likelihood() == pytest.approx(fit.log_likelihood(), abs=1e-3)


def test_its_own_draws_have_normal_residuals(trial):
    residuals = trial.known.residuals(trial.known.simulate(ROWS))
    assert min(stats.kstest(residuals[column], "norm").pvalue for column in residuals) > 1e-3


@pytest.mark.parametrize("concentration", [1e-6, 0.3, 5.5, 6, 40, 1e5, 1e18])
def test_the_negative_binomial_keeps_its_digits_at_any_concentration(concentration):
    counts, mean = np.array([0, 1, 2, 5, 6, 30, 400]), 7.5
    params = {"transition": [[1]], "y_mean": [mean], "y_concentration": [concentration]}
    actual = bh.from_params(bh.HMM(1, bh.NegativeBinomial(), initial="uniform"), params).log_scores(counts)
    ratios = [np.log((concentration + np.arange(count)) / (concentration + mean)).sum() for count in counts]
    expected = ratios + counts * np.log(mean) - gammaln(counts + 1) - concentration * np.log1p(mean / concentration)
    assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("family", "params"), [(bh.Poisson(), {"y_rate": [1e10]}), (bh.NegativeBinomial(1e10, 1e18), {})]
)
def test_huge_counts_are_simulated_with_the_right_spread(family, params):
    fit = bh.from_params(bh.HMM(1, family, initial="uniform"), {"transition": [[1]]} | params)
    assert stats.kstest(fit.simulate(2000)["y"], stats.norm(1e10, 1e5).cdf).pvalue > 0.01
