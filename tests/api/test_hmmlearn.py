import subprocess
import sys

import numpy as np
import pytest
from hmmlearn import hmm

import bayeshmm as bh

FORMS = ["full", "diag", "tied", "spherical"]
LENGTHS = [35, 25]
RNG = np.random.default_rng(0)
LEVEL = np.repeat([0, 2, 1, 0, 2, 1], 10)[:, None]
POINTS = 2.0 * LEVEL + RNG.normal(size=(60, 2)) @ [[1, 0.5], [0, 2]]
CASES = {
    **{f"gaussian {form}": (hmm.GaussianHMM(3, form), POINTS) for form in FORMS},
    **{f"mixture {form}": (hmm.GMMHMM(2, 3, covariance_type=form), POINTS) for form in FORMS},
    "categorical": (hmm.CategoricalHMM(3, n_features=6), LEVEL + RNG.integers(3, size=(60, 1))),
    "multinomial": (hmm.MultinomialHMM(3), RNG.poisson(1 + LEVEL * [0, 1, 3])),
    "poisson": (hmm.PoissonHMM(3), RNG.poisson(1 + 4 * LEVEL)),
    "poisson columns": (hmm.PoissonHMM(3), RNG.poisson(1 + LEVEL * [1, 4])),
}


@pytest.mark.parametrize("name", CASES)
def test_scores_and_paths_are_hmmlearns(name):
    theirs, rows = CASES[name]
    theirs.set_params(n_iter=1, random_state=0).fit(rows, LENGTHS)
    ours, data = bh.from_hmmlearn(theirs), bh.sequences(rows, LENGTHS)
    assert ours.log_likelihood(data) == pytest.approx(theirs.score(rows, LENGTHS), rel=1e-10)
    np.testing.assert_array_equal(ours.viterbi(data), theirs.decode(rows, LENGTHS)[1])


def test_a_model_that_was_set_by_hand():
    theirs = hmm.GaussianHMM(2, "spherical")
    theirs.startprob_, theirs.transmat_ = np.array([1.0, 0]), np.array([[0.5, 0.5], [0, 1]])
    theirs.means_, theirs.covars_ = np.zeros((2, 2)), np.array([2.0, 3])
    np.testing.assert_array_equal(bh.from_hmmlearn(theirs).params["y_cov"], [2 * np.eye(2), 3 * np.eye(2)])


def test_other_objects_are_refused():
    with pytest.raises(bh.ModelError, match=r"no startprob_\. Fit it first"):
        bh.from_hmmlearn(hmm.GaussianHMM(2))
    with pytest.raises(bh.ModelError, match="this is a dict"):
        bh.from_hmmlearn({})


def test_hmmlearn_is_not_imported():
    code = "import sys, bayeshmm; bayeshmm.from_hmmlearn; sys.exit('hmmlearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
