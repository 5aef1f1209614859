"""What a fit learned from its training data must not distort other data: the start, the cut-off and the encodings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeshmm as bh
from bayeshmm.api.result import Fit
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.inference.estimate import Estimate
from bayeshmm.queries.knowledge import Knowledge

TRANSITION = np.array([[0.9, 0.1], [0.2, 0.8]])
NORMAL = {"y_mean": [0.0, 30.0], "y_sd": [1.0, 1.0]}


def make_point_fit(model, training, params):
    """Return a point fit with this estimate, without the cost of finding it."""
    estimate = Estimate("em", {name: np.array(value, float) for name, value in params.items()})
    return Fit(Knowledge(model, DeclaredBinding(model, training, "likelihood"), estimate))


@pytest.mark.parametrize(
    ("initial", "estimate"), [("estimated", {"initial": [1, 4e-114]}), ("~ x", {"initial_coef": [[0, 0], [-260, 1]]})]
)
def test_an_estimated_start_rules_out_no_state_and_never_looks_ahead(initial, estimate):
    rng = np.random.default_rng(0)
    training = [{"y": rng.normal(size=4), "x": rng.normal(size=4)} for _ in range(25)]
    params = estimate | {"transition": TRANSITION, "y_mean": [0, 3], "y_sd": [1, 1]}
    fit = make_point_fit(bh.HMM(2, bh.Normal(), initial=initial), training, params)
    first, smoothed_initial = training[0], np.array([25.5, 0.5]) / 26
    changed = first | {"y": np.append(first["y"][:3], 5.0)}
    joint = smoothed_initial * stats.norm.pdf(first["y"][0], [0, 3])
    for data in (first, changed):
        assert_allclose(fit.filter(data)[0], joint / joint.sum())
    assert_allclose(
        fit.stream(after={name: values[:1] for name, values in first.items()}).update(first["y"][1]),
        fit.filter(first)[1],
    )
    new = {"y": [9.0], "x": [0.0]}
    assert fit.log_likelihood(new) == pytest.approx(np.log(smoothed_initial @ stats.norm.pdf(9, [0, 3])))
    assert fit.log_likelihood(training[::-1]) == pytest.approx(fit.log_likelihood(), rel=1e-12)


def make_semi_markov(rates, **arguments):
    model = bh.HMM(2, bh.Normal(), transitions=bh.SemiMarkov("poisson", **arguments), initial="uniform")
    return bh.from_params(model, {"duration_rate": rates} | NORMAL)


def test_a_duration_beyond_the_cut_off_is_exact_in_every_query():
    fit, y = make_semi_markov([2.0, 3.0]), np.repeat([0.0, 30.0], [40, 3])
    expected = np.log(0.5) + stats.poisson.logpmf(39, 2) + stats.poisson.logsf(1, 3) + 43 * stats.norm.logpdf(0)
    assert fit.log_likelihood(y) == pytest.approx(expected)
    hazard = stats.poisson.pmf(39, 2) / stats.poisson.sf(38, 2)
    assert fit.forecast(1, after=y[:40], num_draws=1).states[0, 1] == pytest.approx(hazard)
    stream = fit.stream(after=y[:10])
    assert [stream.update(value) for value in [*y[10:40], np.nan]][-1][1] == pytest.approx(hazard)


def test_an_explicit_cut_off_that_matters_on_new_data_is_reported():
    with pytest.warns(bh.FitWarning, match="cut-off of 32"):
        make_semi_markov([2.0, 3.0], max_duration=32).log_likelihood(np.zeros(43))


def test_mean_dwell_times_do_not_depend_on_the_cut_off():
    assert_allclose(make_semi_markov([3000.0, 3.0], max_duration=32).dwell_times()["estimate"], [3001, 4])


def test_a_copy_keeps_the_symbols_and_state_names_of_the_fit():
    model = bh.HMM(2, {"y": bh.Categorical()}, initial="uniform", known_states="state")
    params = {"initial": [0.5, 0.5], "transition": TRANSITION, "y_probs": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]}
    fit = make_point_fit(model, {"y": [1, 2, 3], "state": [1, 2, None]}, params)
    copy = bh.from_params(fit.model, fit.params)
    assert copy.log_likelihood({"y": [1, 2], "state": [1, 1]}) == pytest.approx(np.log(0.5 * 0.7 * 0.9 * 0.2))


@pytest.mark.parametrize("term", ["scale(x)", "center(x):x", "poly(x, 1)", "bs(x, df=4)", "s(x)", "(center(x) | id)"])
def test_known_parameters_reject_terms_that_are_learned_from_data(term):
    fit = bh.from_params(bh.HMM(1, bh.Normal(f"~ {term}")), {"y_mean_coef": [[0, 1]], "y_sd": [1]})
    with pytest.raises(bh.ModelError, match="from training data"):
        fit.log_likelihood({"y": np.zeros(9), "x": np.arange(9), "id": np.zeros(9)})


def test_known_group_effects_need_numbered_groups():
    params = {"y_mean_coef": [[0]], "y_mean_by_id": [[1, 2]], "y_mean_by_id_sd": [1], "y_sd": [1]}
    fit = bh.from_params(bh.HMM(1, bh.Normal("~ (1 | id)")), params)
    assert fit.log_likelihood({"y": [2, 1], "id": [1, 0]}) == pytest.approx(2 * stats.norm.logpdf(0))
    with pytest.raises(bh.ModelError, match="which 'id' each effect belongs to"):
        fit.log_likelihood({"y": [2, 1], "id": [7, 8]})
