"""A prior's support bounds its parameter, and prior draws are truncated to the parameter's range."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayeshmm as bh
from bayeshmm.declare.binding import DeclaredBinding

VALUES = np.random.default_rng(0).uniform(0.1, 0.9, (40, 2))


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def build_block(family, name):
    data = VALUES if family.multivariate else VALUES[:, 0]
    return DeclaredBinding(bh.HMM(2, family), data, "sampler").training.problem.blocks[name]


def draw_from_prior(block):
    return np.asarray(jax.jit(lambda keys: jax.lax.map(block.sample, keys))(jax.random.split(jax.random.key(0), 500)))


@pytest.mark.parametrize(
    ("make_family", "name", "expected"),
    [
        (lambda: bh.Normal(sd=dist.Pareto(2.0, 3.0)), "y_sd", (2, np.inf)),
        (lambda: bh.Normal(dist.ImproperUniform(dist.constraints.greater_than(2.0), (), ())), "y_mean", (2, np.inf)),
        (lambda: bh.Normal(dist.Levy(-1.0, 1.0)), "y_mean", (-1, np.inf)),
        (lambda: bh.VonMises(dist.Uniform(3.0, 4.0)), "y_mean", (3, 4)),
    ],
)
def test_support_of_the_prior_bounds_the_parameter(make_family, name, expected):
    low, high = build_block(make_family(), name).constrain(jnp.array([-1e3, 1e3]))[0]
    assert (low, high) == pytest.approx(expected)


@pytest.mark.parametrize(("form", "upper"), [("full", 3.0), ("full", None), ("diag", 3.0), ("spherical", 3.0)])
def test_bounded_prior_on_the_sds_of_a_covariance(form, upper):
    prior = dist.Pareto(2.0, 3.0) if upper is None else dist.Uniform(2.0, upper)
    block = build_block(bh.MultivariateNormal(cov=prior, covariance=form), "y_cov")
    rows, columns = {"full": ([0, 1, 1], [0, 0, 1]), "diag": ([0, 1], [0, 1]), "spherical": ([0], [0])}[form]

    @jax.jit
    def evaluate(free):
        cov, log_jacobian = block.constrain(free)
        jacobian = jax.jacfwd(lambda x: block.constrain(x)[0][:, rows, columns].ravel())(free)
        return cov, block.unconstrain(cov), log_jacobian - jnp.linalg.slogdet(jacobian)[1]

    points = np.random.default_rng(1).normal(0, 2, (5, block.site.size))
    covs, recovered, differences = map(np.array, zip(*map(evaluate, points), strict=True))
    sds = np.sqrt(np.diagonal(covs, 0, -2, -1))
    assert sds.min() > 2 and sds.max() < (upper or np.inf)
    np.testing.assert_allclose(recovered, points, rtol=1e-6)
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)  # the Jacobian is right up to a constant


@pytest.mark.parametrize(
    ("make_family", "name", "expected"),
    [
        (lambda: bh.Normal(sd=dist.Normal(0, 1)), "y_sd", stats.halfnorm()),
        (lambda: bh.Normal(sd=dist.Normal(-6, 1)), "y_sd", stats.truncnorm(6, np.inf, -6)),
        (lambda: bh.Beta(dist.Normal(1, 2)), "y_mean", stats.truncnorm(-0.5, 0, 1, 2)),
        (lambda: bh.VonMises(dist.Normal(3, 1)), "y_mean", stats.truncnorm(-np.pi - 3, np.pi - 3, 3)),
        (lambda: bh.MultivariateNormal(cov=dist.Normal(0, 1)), "y_cov", stats.chi2(1)),
    ],
)
def test_prior_draws_are_truncated(make_family, name, expected):
    draws = draw_from_prior(build_block(make_family(), name))
    assert stats.kstest(draws.reshape(len(draws), -1)[:, 0], expected.cdf).pvalue > 0.01


def test_prior_draws_are_conditioned_on_the_order():
    prior = dist.Normal(np.array([1.0, 0.0]), 1.0)
    differences = np.diff(draw_from_prior(build_block(bh.Normal(bh.Param(prior, ordered=True)), "y_mean")))
    assert stats.kstest(differences[:, 0], stats.truncnorm(0.5**0.5, np.inf, -1, 2**0.5).cdf).pvalue > 0.01
