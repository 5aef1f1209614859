"""Fixed, shared and ordered parameters, the user's own priors, labels, and what a declaration refuses."""

import dataclasses

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeshmm as bh
from tests.series import STICKY, markov_path, two_regimes

Y, PATH = two_regimes()
NAN = np.nan


def test_fixed_shared_and_forbidden_entries_hold_exactly():
    rng = np.random.default_rng(0)
    cycle = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.15, 0, 0.85]])
    y = rng.normal(np.take([0.1, 4, 8], path := markov_path(rng, 300, cycle)), np.take([1, 1, 0.3], path))
    family = bh.Normal([0.1, NAN, NAN], bh.Param(shared=[[0, 1]]))
    model = bh.HMM(3, family, transitions=bh.Transitions(cycle > 0), initial="uniform")
    for method in ("em", "gradient"):
        fit = bh.fit(model, y, method)
        params = fit.params
        assert params["y_mean"][0] == 0.1 and params["y_sd"][0] == params["y_sd"][1]
        assert not params["transition"][cycle == 0].any()
        assert_allclose(params["y_mean"], [0.1, 4, 8], atol=0.2)
        assert fit.num_parameters == 3 + 2 + 2


def test_an_ordered_parameter_rises_and_order_by_numbers_the_states():
    ordered = bh.fit(bh.HMM(2, bh.Normal(sd=bh.Param(ordered=True))), Y, "em")
    sorted_after = bh.fit(bh.HMM(2, bh.Normal(), order_by="y_sd"), Y, "em")
    assert ordered.params["y_mean"][0] > 2
    assert_allclose(ordered.params["y_mean"], sorted_after.params["y_mean"], atol=1e-3)


def test_map_is_the_mode_with_no_jacobian_and_mle_drops_the_priors():
    counts = np.random.default_rng(0).poisson(np.take([2, 9], PATH))
    table = pd.DataFrame({"count": counts, "label": PATH})
    model = bh.HMM(
        2,
        {"count": bh.Poisson(dist.Gamma(20.0, 2.0))},
        transitions=bh.Transitions(prior=3, sticky=5),
        known_states="label",
    )
    totals, sizes = np.bincount(PATH, counts), np.bincount(PATH)
    moves = np.histogram2d(PATH[:-1], PATH[1:], 2)[0] + 2 + 5 * np.eye(2)
    for method in ("em", "gradient"):
        mode = bh.fit(model, table, method, estimate="map").params
        assert_allclose(mode["count_rate"], (totals + 19) / (sizes + 2), rtol=1e-4)
        assert_allclose(mode["transition"], moves / moves.sum(1, keepdims=True), rtol=1e-3)
    assert_allclose(bh.fit(model, table, "em").params["count_rate"], totals / sizes, rtol=1e-12)
    posterior = bh.fit(model, table)
    assert "exact" in str(posterior.diagnostics)
    exact = stats.gamma(totals[0] + 20, scale=1 / (sizes[0] + 2))
    assert stats.kstest(posterior.draws["count_rate"][..., 0].ravel(), exact.cdf).pvalue > 1e-3
    assert stats.kstest(posterior.draws["transition"][..., 0, 0].ravel(), stats.beta(*moves[0] + 1).cdf).pvalue > 1e-3


def test_a_prior_bounds_its_parameter_and_priors_that_differ_name_the_states():
    family = bh.Normal(dist.Normal(np.array([3.0, 0.0]), 0.5), dist.Uniform(1.2, 4.0))
    params = bh.fit(bh.HMM(2, family), Y, "em", estimate="map").params
    assert params["y_mean"][0] > 2 and (params["y_sd"] >= 1.2).all()


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_a_few_labels_name_the_states(method):
    labels = np.where(np.arange(120) % 15 == 0, np.take(["wet", "dry"], PATH), None)
    fit = bh.fit(
        bh.HMM(["dry", "wet"], {"y": bh.Normal()}, known_states="weather"), {"y": Y, "weather": labels}, method
    )
    assert fit.params["y_mean"][0] > 2
    assert (fit.viterbi({"y": Y}) == np.take(["wet", "dry"], PATH)).mean() > 0.95


def test_a_narrow_state_is_neither_floored_nor_inflated():
    y = np.random.default_rng(1).normal(1e4 * PATH, np.take([0.5, 300], PATH))
    for estimate in ("mle", "map"):
        fit = bh.fit(bh.HMM(2, bh.Normal()), y, "em", estimate=estimate)
        assert fit.params["y_sd"][0] == pytest.approx(y[PATH == 0].std(), rel=0.02)


def test_the_default_prior_lets_a_short_series_alternate():
    y = np.random.default_rng(2).normal(5 * (np.arange(30) % 2), 0.5)
    assert np.diagonal(bh.fit(bh.HMM(2, bh.Normal()), y, "em", estimate="map").params["transition"]).max() < 0.02


def test_a_model_is_immutable_and_prints_its_priors():
    means = np.array([0.0, NAN])
    model = bh.HMM(2, {"y": bh.Normal(means, dist.HalfNormal(2.0))})
    means[0] = 5
    assert model.emissions["y"].mean.fixed[0] == 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.states = 3
    assert "HalfNormal(scale=2)" in str(model) and "Normal, scaled to the data" in str(model)


GOOD = {"initial": [0.5, 0.5], "transition": STICKY, "y_mean": [0, 3], "y_sd": [1, 1]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": [[0.5, 0.4], [0.5, 0.5]]}, r"transition\[0\] adds up to 0.9"),
        ({"y_sd": [1, -1]}, "y_sd holds -1"),
        ({"y_sd": [1, 0]}, "y_sd holds 0"),
        ({"y_mean": [0, 1, 2]}, r"y_mean has shape \(3,\)"),
        ({"y_means": [0, 1]}, "no parameter 'y_means'"),
        ({"y_mean": [0, NAN]}, "no number for 'y_mean'"),
    ],
)
def test_bad_parameters_are_named(change, message):
    with pytest.raises(bh.ModelError, match=message):
        bh.from_params(bh.HMM(2, bh.Normal()), GOOD | change)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: bh.HMM(0, bh.Normal()), "states is 0"),
        (lambda: bh.HMM(2, bh.Normal), "must be a family"),
        (lambda: bh.HMM(2, bh.Normal(), initial="random"), "initial is 'random'"),
        (lambda: bh.HMM(3, bh.Normal(), transitions=bh.Transitions(np.eye(2))), "the model has 3 states"),
        (lambda: bh.HMM(2, bh.Normal(), transitions=bh.ContinuousTime()), "needs time="),
        (lambda: bh.fit(bh.HMM(2, bh.Normal(), final=[2]), Y), "final names the state 2"),
        (lambda: bh.fit(bh.HMM(2, bh.Normal(), order_by="sd"), Y), "order_by is 'sd'"),
        (
            lambda: bh.fit(bh.HMM(2, bh.Normal(), transitions=bh.Transitions(np.eye(2)), initial="stationary"), Y),
            "trap",
        ),
        (lambda: bh.fit(bh.HMM(2, bh.Normal()), Y, "em", num_chains=2), "takes no option num_chains"),
        (lambda: bh.fit(bh.HMM(2, bh.Normal()), Y, num_sample=2), "Did you mean num_samples"),
        (lambda: bh.fit(bh.HMM(2, bh.Normal()), Y, "mcmc"), "method is 'mcmc'"),
        (lambda: bh.fit(bh.HMM(30_000, bh.Normal()), np.arange(1e5), "em"), r"GB, over the limit.*fewer states"),
    ],
)
def test_a_bad_declaration_is_named(declare, message):
    with pytest.raises(bh.ModelError, match=message):
        declare()


@pytest.mark.parametrize(
    ("family", "formula", "width"),
    [
        (bh.Normal(bh.Param(formula="~ x", fixed=[np.nan, 0])), None, 1),
        (bh.Normal([np.nan, 0]), None, 2),
        (bh.Normal(), "~ x", 1),
    ],
)
def test_fixed_values_that_fit_two_axes_are_rejected(family, formula, width):
    transitions = bh.Transitions(formula=formula, fixed=[[np.nan, np.nan], [0, np.nan]] if formula else None)
    values = np.random.default_rng(0).normal(size=(20, 3))
    with pytest.raises(bh.ModelError, match=r"ambiguous.*shape \(2, 2"):
        bh.fit(bh.HMM(2, {"y": family}, transitions=transitions), {"x": values[:, 2], "y": values[:, :width]}, "em")
