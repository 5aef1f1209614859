"""A conflict between prior and data is reported, and agreement is not."""

import numpy as np
import numpyro.distributions as dist
import pytest

import bayeshmm as bh


def find_conflicts(fit):
    return [finding for finding in fit.diagnostics.findings if finding.kind == "prior_conflict"]


@pytest.mark.parametrize(
    ("location", "scale", "expected"), [(0, 10, []), (0, 0.01, ["doubt"]), (25, 2, ["note"]), (100, 1, ["doubt"])]
)
def test_conflict_with_the_users_prior_is_reported(location, scale, expected):
    values = np.random.default_rng(0).normal(5, 1, 200)
    fit = bh.fit(bh.HMM(1, bh.Normal(dist.Normal(location, scale))), values, "em", estimate="map")
    conflicts = find_conflicts(fit)
    assert [finding.severity for finding in conflicts] == expected
    assert all("y_mean[0]" in finding.message for finding in conflicts)
