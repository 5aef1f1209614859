"""Relabelling undoes random permutations of the states and of the mixture components of every draw."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeshmm as bh
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.inference.objective import to_values
from bayeshmm.inference.relabel import Labeller

NUM_DRAWS = 50
Y = np.random.default_rng(0).normal(size=(30, 1))


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def check_alignment(binding, component_sites, is_joint):
    """The `component_sites` have the axes (state, component, ...)."""
    problem, rng = binding.training.problem, np.random.default_rng(1)
    expected = to_values(problem, rng.normal(size=problem.size) + 1e-3 * rng.normal(size=(NUM_DRAWS, problem.size)))
    draws = []
    for index in range(NUM_DRAWS):
        draw = {name: value[index] for name, value in expected.items()}
        orders = [rng.permutation(draw[component_sites[0]].shape[1]) for _ in range(problem.num_states)]
        for name in component_sites:
            draw[name] = np.stack([row[orders[0 if is_joint else state]] for state, row in enumerate(draw[name])])
        draws.append(problem.permute(draw, rng.permutation(problem.num_states)))
    shuffled = {name: np.stack([draw[name] for draw in draws]) for name in expected}
    aligned = Labeller(binding).aligned(shuffled, {name: value[:1] for name, value in expected.items()}, rounds=10)
    for name in component_sites:
        assert not np.array_equal(shuffled[name], expected[name])
    for name in expected:
        assert_array_equal(aligned[name], expected[name], name)
    return aligned


@pytest.mark.parametrize("covariance", ["diag", "tied"])
def test_declared_components_are_aligned_and_sorted(covariance):
    binding = DeclaredBinding(bh.HMM(3, bh.GaussianMixture(3, covariance)), Y, "sampler")
    aligned = check_alignment(binding, ["y_weights", "y_mean", "y_cov"], is_joint=covariance == "tied")
    ordered = Labeller(binding).sorted(aligned)
    means = ordered["y_mean"][..., 0].mean(0)
    if covariance == "tied":  # the states share each component's covariance, and must go on doing so
        assert_allclose(ordered["y_cov"][:, 0], ordered["y_cov"][:, 2])
        means = means.mean(0)
    assert (np.diff(means) > 0).all()


def test_components_with_different_priors_keep_their_labels():
    family = bh.GaussianMixture(2, weights=bh.Param(prior=dist.Dirichlet(np.array([5.0, 1.0]))))
    binding = DeclaredBinding(bh.HMM(1, family), Y, "sampler")
    values = {site.name: np.ones((1, *site.shape)) for site in binding.training.problem.sites}
    values["y_mean"] = np.array([3.0, -3.0]).reshape(1, 1, 2, 1)
    assert_array_equal(Labeller(binding).sorted(values)["y_mean"], values["y_mean"])


def test_handwritten_components_are_aligned():
    def model(data):
        transition, weights = (
            numpyro.sample(name, dist.Dirichlet(np.ones((2, 2)))) for name in ("transition", "weights")
        )
        mean = numpyro.sample("mean", dist.Normal(np.zeros((2, 2))))
        emission = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(mean))
        numpyro.sample("y", bh.HiddenMarkov([0.5, 0.5], transition, emission), obs=data["y"])

    binding = HandwrittenBinding(model, {"y": Y[:, 0]}, "sampler")
    assert binding.state_axes == {"transition": (0, 1), "weights": (0,), "mean": (0,)}
    check_alignment(binding, ["weights", "mean"], is_joint=False)
