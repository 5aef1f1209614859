"""Gaussian scores and M-steps on enough rows to be cut into blocks, with and without a narrow state far out."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

import bayeshmm as bh

ROWS, COLUMNS = 3000, 12


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-9), ("float32", 2e-3)])
@pytest.mark.parametrize(("form", "narrow"), [("diag", 0.5), ("diag", 80), ("full", 0.5)])
def test_estimates_and_scores_are_those_of_each_states_rows(form, narrow, dtype, rtol):
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=ROWS)
    mean, sd = np.array([[0], [500]]) + (1e6 if narrow < 1 else -50), np.array([[30], [narrow]])
    y = mean[state] + sd[state] * rng.normal(size=(ROWS, COLUMNS))
    y[rng.uniform(size=(ROWS, COLUMNS) if form == "diag" else ROWS) < 0.1] = np.nan
    model = bh.HMM(2, bh.MultivariateNormal(covariance=form), transitions=np.full((2, 2), 0.5), initial="uniform")
    start = {"y_mean": mean + 1, "y_cov": 4 * sd[..., None] ** 2 * np.eye(COLUMNS)}
    fit = bh.fit(model, y, method="em", init=start, dtype=dtype)

    seen = ~np.isnan(y).all(1)
    total = seen.sum() * np.log(0.5)
    for index in range(2):
        own = y[seen & (state == index)]
        centre = np.nanmean(own, 0)
        if form == "diag":
            cov = np.diag(np.nanvar(own, 0))
            total += np.nansum(norm(centre, np.nanstd(own, 0)).logpdf(own))
        else:
            cov = np.cov(own.T, bias=True)
            total += multivariate_normal(centre, cov).logpdf(own).sum()
        np.testing.assert_allclose(fit.params["y_mean"][index], centre, rtol=0, atol=10 * rtol * sd[index, 0])
        np.testing.assert_allclose(fit.params["y_cov"][index], cov, rtol=0, atol=rtol * cov.max())
    assert fit.log_likelihood() == pytest.approx(total, rel=rtol / 100)
