"""Cross-validation, residuals, predictive draws and diagnostics."""

import contextlib

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import bayeshmm as bh
from bayeshmm.queries.checks import compute_output_log_densities
from tests.series import STICKY, two_regimes

Y = two_regimes(4, 30)[0]
MODEL = bh.HMM(2, bh.Normal(sd=0.9), initial="uniform")


@pytest.fixture(scope="module")
def posterior():
    return bh.fit(MODEL, Y)


def held_out_density(draws, y, row):
    """log p(y[row] | the other rows), from draws that never saw that row, by two plain forward passes."""
    means, transition = draws["y_mean"].reshape(-1, 2), draws["transition"].reshape(-1, 2, 2)
    totals = []
    for skipped in (None, row):
        belief = np.full_like(means, 0.5)
        for step, value in enumerate(y):
            belief = np.einsum("di,dij->dj", belief, transition) if step else belief
            belief = belief * (1 if step == skipped else stats.norm.pdf(value, means, 0.9))
        totals.append(np.log(belief.sum(1)))
    return logsumexp(totals[0] - totals[1]) - np.log(len(means))


@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
def test_loo_agrees_with_refits(posterior):
    rows = [0, 7, 13, 21, 29]
    refits = [held_out_density(bh.fit(MODEL, np.where(np.arange(30) == row, np.nan, Y)).draws, Y, row) for row in rows]
    assert_allclose(posterior.loo().elpd_i[rows], refits, atol=0.08)


@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
def test_leaving_the_future_out_agrees_with_refits(posterior):
    result = posterior.loo("future", start=24)
    refits = [held_out_density(bh.fit(MODEL, Y[:row]).draws, Y[: row + 1], row) for row in (24, 27, 29)]
    assert_allclose(result.elpd_i[[0, 3, 5]], refits, atol=0.08)
    assert "elpd" in str(result) and result.kind == "lfo_cv" and result.min_observations == 24


def test_leaving_out_sequences_agrees_with_quadrature():
    sequences = [two_regimes(seed, 3)[0] + 3 * (seed % 2) for seed in range(10)]
    mean = bh.Param(prior=dist.Normal(3, 2), fixed=[0, np.nan])
    model = bh.HMM(2, bh.Normal(mean, sd=2.0), initial="uniform", transitions=bh.Transitions(fixed=STICKY))
    result = bh.fit(model, sequences).loo("sequence")

    grid = np.linspace(-2, 9, 400)
    means, log_likelihoods = np.stack([0 * grid, grid], 1), []
    for sequence in sequences:
        belief = np.full_like(means, 0.5)
        for step, value in enumerate(sequence):
            belief = (belief @ STICKY if step else belief) * stats.norm.pdf(value, means, 2.0)
        log_likelihoods.append(np.log(belief.sum(1)))
    log_joint = stats.norm.logpdf(grid, 3, 2) + np.sum(log_likelihoods, 0)
    expected = logsumexp(log_joint) - logsumexp(log_joint - log_likelihoods, 1)
    in_sample = logsumexp(log_joint + log_likelihoods, 1) - logsumexp(log_joint)
    assert np.abs(in_sample - expected).max() > 0.1
    assert_allclose(result.elpd_i, expected, atol=0.04)


def test_arviz_reads_densities_both_as_leave_one_out_and_as_the_likelihood(posterior):
    import arviz_stats

    idata, draws = posterior.idata, posterior.draws
    means, transition = draws["y_mean"].reshape(-1, 2), draws["transition"].reshape(-1, 2, 2)
    belief = 0.5 * stats.norm.pdf(Y[0], means, 0.9)
    for value in Y[1:]:
        belief = np.einsum("di,dij->dj", belief, transition) * stats.norm.pdf(value, means, 0.9)
    total = idata["log_likelihood"]["y"].sum("y_row").to_numpy().ravel()
    assert np.ptp(total - np.log(belief.sum(1))) < 1e-8
    assert_allclose(arviz_stats.loo(idata, pointwise=True).elpd_i, posterior.loo().elpd_i, atol=0.02)
    assert set(idata["log_prior"].data_vars) == {"transition", "y_mean"}
    assert (arviz_stats.psense_summary(idata)[["prior", "likelihood"]] > 0).all(axis=None)


def test_each_output_is_scored_given_all_other_data():
    params = {"initial": [0.3, 0.7], "transition": STICKY, "y_mean": [0, 3], "y_sd": [1, 2], "flag_prob": [0, 0.6]}
    fit = bh.from_params(bh.HMM(2, {"y": bh.Normal(), "flag": bh.Bernoulli()}), params)
    table = {"y": Y[:5], "flag": np.array([0, 1, np.nan, 0, 1])}
    with jax.enable_x64(True):
        densities, joint = compute_output_log_densities(fit._knowledge.subject(table))
    assert joint[0] == pytest.approx(fit.log_likelihood(table))
    for name, values in table.items():
        without = [
            fit.log_likelihood(table | {name: np.where(np.arange(5) == row, np.nan, values)}) for row in range(5)
        ]
        assert_allclose(densities[name][0], joint[0] - without, atol=1e-9)


def test_idata_has_named_groups(posterior):
    idata = posterior.idata
    assert idata["posterior"]["transition"].dims == ("chain", "draw", "from_state", "to_state")
    assert {"diverging", "energy", "lp", "reached_max_treedepth"} <= set(idata["sample_stats"].data_vars)
    assert_allclose(idata["observed_data"]["y"], Y)
    assert float(idata["posterior_predictive"]["y"].mean()) == pytest.approx(Y.mean(), abs=0.5)
    assert float(idata["prior"]["y_mean"].std()) == pytest.approx(1.5 * Y.std(), rel=0.1)
    assert idata["prior_predictive"]["y"].std() > idata["posterior_predictive"]["y"].std()


def test_information_criteria_come_from_the_maximum_not_the_mean(posterior):
    point = bh.fit(MODEL, Y, "em")
    assert posterior.aic == pytest.approx(8 - 2 * point.log_likelihood(), abs=1e-3)
    assert posterior.bic == pytest.approx(4 * np.log(30) - 2 * point.log_likelihood(), abs=1e-3)


def test_compare_refuses_fits_of_different_rows(posterior):
    with pytest.raises(bh.DataError, match="scored different rows"):
        bh.compare({"all": posterior, "fewer": bh.fit(MODEL, Y[1:], "em")})
    with pytest.raises(bh.DataError, match="different values"):
        bh.compare({"plain": posterior, "scaled": bh.fit(MODEL, 2 * Y, "em")})


def test_residuals_show_a_wrong_model():
    y = two_regimes(0, 1000)[0]
    truth = {"initial": [0.5, 0.5], "transition": STICKY, "y_mean": [0, 3], "y_sd": [1, 0.7]}
    right = bh.from_params(bh.HMM(2, bh.Normal()), truth).residuals(y)["y"]
    wrong = bh.fit(bh.HMM(1, bh.Normal()), y, "em").residuals()["y"]
    assert stats.kstest(right, "norm").pvalue > 0.01 and abs(right.autocorr()) < 0.07
    assert stats.kstest(wrong, "norm").pvalue < 1e-4 and wrong.autocorr() > 0.4


def test_twin_states_are_named():
    with pytest.warns(bh.FitWarning) as caught:
        bh.fit(MODEL, stats.norm.ppf(np.random.default_rng(0).permutation(np.arange(0.5, 30)) / 30) * 0.7)
    assert any("are twins" in str(warning.message) for warning in caught)


def test_a_posterior_that_is_only_its_prior_is_named():
    table = {"y": np.array([0, 1, 1, 0, 1] * 6), "label": np.zeros(30, int)}
    with pytest.warns(bh.FitWarning, match="state 1 unused"):
        fit = bh.fit(bh.HMM(2, bh.Bernoulli(), known_states="label"), table)
    assert any("y_prob[1]" in line and "only its prior" in line and "y_prob[0]" not in line for line in fit.diagnostics)


def test_work_too_large_for_memory_says_how_to_thin(posterior, monkeypatch):
    monkeypatch.setenv("BAYESHMM_MEMORY_GB", "0.001")
    with pytest.raises(bh.ModelError, match="num_draws="):
        posterior.loo()
    assert posterior.loo(num_draws=400).n_samples == 400


@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
@pytest.mark.parametrize("weight", [0.0, 0.5])
def test_a_handwritten_autoregression_is_not_scored_step_by_step(weight):
    def model(y):
        means = numpyro.sample("means", dist.Normal(0, 3).expand([2]).to_event(1))
        level = means + weight * y[:-1, None] if weight else means
        numpyro.sample("y", bh.HiddenMarkov(np.full(2, 0.5), STICKY, dist.Normal(level)), obs=y[1:])

    fit = bh.fit(model, Y, "svi", num_starts=1, max_iter=20, num_samples=100)
    with pytest.raises(bh.ModelError, match="as a lag") if weight else contextlib.nullcontext():
        assert fit.loo("step").n_data_points == 29


def test_priors_can_be_checked_before_any_fit():
    drawn = bh.prior_predictive(MODEL, Y)
    assert float(drawn["prior_predictive"]["y"].std()) == pytest.approx(np.hypot(1.5 * Y.std(), 0.9), rel=0.1)


def test_icl_adds_the_entropy_of_the_path():
    fit = bh.fit(MODEL, Y[:6], "em", estimate="map")
    weights = np.exp(fit.best_paths(64).scores - fit.log_likelihood())
    assert fit.icl - fit.bic == pytest.approx(2 * stats.entropy(weights), abs=1e-9)
