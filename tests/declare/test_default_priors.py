"""Default priors must not overrule clear data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshmm as bh
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.roles import ROLES, Summary


def get_default_prior(role, values):
    prior = ROLES[role].default_prior(Summary(np.asarray(values, float)[:, None]))
    return [argument.item() for argument in prior.arguments.values()]


def build_blocks(family, data):
    return DeclaredBinding(bh.HMM(2, {"y": family}), data, "sampler").training.problem.blocks


def compute_normal_posterior_ranks(rows, values, mean, sd):
    """Return the posterior probabilities below `mean` and `sd` for a state with these rows, by quadrature."""
    (center, width), (log_center, log_width) = (get_default_prior(role, values) for role in ("location", "spread"))
    sds = np.geomspace(1e-6, 1e7, 1500)
    variances = sds**2 / len(rows)
    log_weights = stats.norm.logpdf(np.log(sds), log_center, log_width) - (len(rows) - 1) * np.log(sds)
    log_weights += stats.norm.logpdf(rows.mean(), center, np.sqrt(variances + width**2)) - rows.var() / variances / 2
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    precisions = 1 / variances + 1 / width**2
    means = (rows.mean() / variances + center / width**2) / precisions
    return weights @ stats.norm.cdf(mean, means, precisions**-0.5), weights[sds < sd].sum()


@pytest.mark.parametrize(("mean", "sd"), [(50, 1), (-1e5, 1), (12, 1), (500, 30), (50, 1e-3), (0, 300)])
def test_intervals_cover_a_state_of_five_distant_rows(mean, sd):
    rng, ranks = np.random.default_rng(0), []
    for _ in range(200):
        rows = rng.normal(mean, sd, 5)
        ranks.append(compute_normal_posterior_ranks(rows, np.r_[rng.normal(size=2000), rows], mean, sd))
    assert ((np.abs(np.array(ranks) - 0.5) < 0.475).mean(0) > 0.85).all()


@pytest.mark.parametrize(("common_rate", "rare_rate"), [(0.1, 50), (2, 1e6), (1000, 0.5), (1e6, 1e4)])
def test_rate_of_five_distant_rows_is_within_a_standard_error(common_rate, rare_rate):
    rng = np.random.default_rng(0)
    rows = rng.poisson(rare_rate, 5)
    concentration, rate = get_default_prior("rate", np.r_[rng.poisson(common_rate, 2000), rows])
    assert abs((concentration + rows.sum()) / (rate + 5) - rows.mean()) < np.sqrt(rare_rate / 5)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_magnitude_prior_covers_distant_rows(factor):
    values = np.random.default_rng(0).gamma(20, size=2000)
    values[:5] *= factor
    center, width = get_default_prior("magnitude", values)
    assert abs(np.log(20 * factor) - center) < 3.2 * width


def test_ordinary_data_gets_priors_from_its_mean_and_sd():
    values = np.random.default_rng(0).normal(size=2000) + 4 * (np.arange(2000) % 2)
    assert get_default_prior("location", values) == pytest.approx([values.mean(), 1.5 * values.std()])
    center, width = get_default_prior("spread", values)
    assert np.exp(center + 2 * width) == pytest.approx(2.2 * values.std())


def test_priors_ignore_the_row_order_and_follow_the_units():
    rng = np.random.default_rng(0)
    values = rng.standard_t(2, 10_000)
    center, width = get_default_prior("spread", values)
    assert get_default_prior("spread", 1e3 * rng.permutation(values)) == pytest.approx([center + np.log(1e3), width])


def test_rounding_errors_are_not_a_narrow_cluster():
    changes = np.random.default_rng(0).integers(-2, 3, 20_000) / 100
    with_errors = np.diff(np.round(changes.cumsum(), 2), prepend=0)
    assert len(np.unique(with_errors)) > 20
    assert get_default_prior("spread", with_errors) == pytest.approx(get_default_prior("spread", changes))


def test_outliers_change_no_floor_unit_or_slope_prior():
    clean = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)), columns=["x", "y"])
    dirty = clean.copy()
    dirty.loc[7, "x"], dirty.loc[777, "y"] = -99999, 99999
    expected, found = (build_blocks(bh.Normal(sd="~ x"), table) for table in (clean, dirty))
    np.testing.assert_allclose(found["y_mean"].unit, expected["y_mean"].unit, rtol=0.01)
    np.testing.assert_allclose(found["y_sd_coef"].prior.arrays(), expected["y_sd_coef"].prior.arrays(), rtol=0.01)
    np.testing.assert_allclose(Summary(dirty.to_numpy()).floor, Summary(clean.to_numpy()).floor, rtol=0.01)


def test_ceiling_of_the_negative_binomial_concentration_nests_the_poisson():
    counts = np.random.default_rng(0).poisson(1e10, 50)
    ceiling = build_blocks(bh.NegativeBinomial(), {"y": counts})["y_concentration"].upper
    assert (counts.max() / ceiling <= 1e-4).all()


def test_map_rate_of_an_all_zero_column_is_zero():
    states = np.arange(200) // 20 % 2
    counts = np.c_[np.random.default_rng(0).poisson(np.array([1.0, 30.0])[states]), np.zeros(200, int)]
    fit = bh.fit(bh.HMM(2, bh.Poisson()), counts, "em", estimate="map", num_starts=2)
    assert fit.converged
    expected = [counts[states == state].mean(0) for state in range(2)]
    np.testing.assert_allclose(fit.params["y_rate"], expected, rtol=0.01)


def test_posterior_of_a_rare_distant_state():
    values = np.random.default_rng(0).normal(size=2000)
    values[1000:1005] += 50
    fit = bh.fit(bh.HMM(2, bh.Normal()), values)
    assert fit.converged and not any("conflict" in message for message in fit.diagnostics)
    assert fit.params["y_mean"][1] == pytest.approx(values[1000:1005].mean(), abs=0.1)
    assert fit.params["y_sd"][1] == pytest.approx(values[1000:1005].std(ddof=1), rel=0.3)
