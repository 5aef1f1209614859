"""R-hat and effective sample sizes."""

import numpy as np
import pytest

from bayeshmm.inference.mixing import mixing


def test_tied_draws_of_independent_chains_have_converged():
    normal = np.random.default_rng(0).normal(size=(4, 1000))
    r_hat, bulk, _ = mixing(np.stack([normal > 1, np.minimum(normal, -0.5), normal.round()], -1))
    assert r_hat == pytest.approx(1, abs=0.003)
    assert bulk == pytest.approx(4000, rel=0.15)


def test_a_single_chain_is_split_to_detect_drift():
    normal = np.random.default_rng(0).normal(size=(1, 1001))
    stationary, drifting = mixing(np.stack([normal, normal + np.linspace(0, 2, 1001)], -1)).r_hat
    assert stationary < 1.01 < 1.1 < drifting
