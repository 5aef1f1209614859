from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayeshmm as bh
from tests.compilations import compilations

MODEL = bh.HMM(3, bh.MultivariateNormal(covariance="diag"), transitions=bh.left_to_right(), final=[2])
SHAPES = {"up": [0, 3, 6], "down": [6, 3, 0], "peak": [0, 6, 3]}
LETTERS = bh.HMM(1, bh.Categorical())
WORDS, TONGUES = ["aab", "ba", "cca"], ["one", "one", "two"]


def spoken(counts, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(list(SHAPES), counts)).tolist()
    levels = [np.repeat(SHAPES[label], rng.integers(6, 12, 3)) for label in labels]
    return [level[:, None] + rng.normal(size=(len(level), 2)) for level in levels], labels


@pytest.fixture(scope="module")
def classifier():
    """The labels differ forty-fold in size, and one has a single example."""
    return bh.fit_classifier(MODEL, *spoken([40, 9, 1], 0))


@pytest.fixture(scope="module")
def letters():
    return bh.fit_classifier(LETTERS, WORDS, TONGUES)


def test_new_sequences_are_recognised(classifier):
    sequences, labels = spoken([3, 3, 3], 1)
    assert classifier.labels == ["down", "peak", "up"]
    assert classifier.predict(sequences).tolist() == labels
    np.testing.assert_allclose(classifier.fits["up"].params["y_mean"][:, 0], SHAPES["up"], atol=0.2)


def test_probabilities_follow_bayes_rule(classifier):
    sequences = list(np.random.default_rng(0).normal(3, 1, (5, 4, 2)))
    each = np.transpose([fit.sequence_log_likelihoods(sequences) for fit in classifier.fits.values()])
    np.testing.assert_allclose(classifier.predict_proba(sequences), softmax(each + np.log([9, 1, 40]), 1))
    only_peak = bh.Classifier(classifier.fits, {"up": 0, "peak": 1, "down": 0})
    assert set(only_peak.predict(sequences)) == {"peak"}


def test_a_label_is_fitted_as_it_would_be_alone(classifier):
    own = [sequence for sequence, label in zip(*spoken([40, 9, 1], 0), strict=True) if label == "down"]
    for name, value in bh.fit(MODEL, own, method="em").params.items():
        np.testing.assert_allclose(classifier.fits["down"].params[name], value, atol=1e-4)


def test_labels_of_any_size_share_their_programs(classifier):
    def count(model, sequences, labels):
        with compilations() as counted:
            bh.fit_classifier(model, sequences, labels, num_starts=1).predict(sequences[:1])
        return len(counted)

    rng = np.random.default_rng(0)
    model, sequences = bh.HMM(1, bh.Poisson()), [rng.poisson(3, n) for n in (2900, 700, 300, 100, 20)]
    assert count(model, sequences[:1], [0]) > 0
    assert count(model, sequences, range(5)) == 0


def test_a_symbol_that_a_label_never_saw_is_unlikely_but_possible(letters):
    np.testing.assert_allclose(letters.fits["one"].params["y_probs"], [(np.array([3, 2, 0]) + 1 / 3) / 6])
    joint = np.array([2 * (7 / 18) * (1 / 18), 1 * (1 / 12) * (7 / 12)])
    np.testing.assert_allclose(letters.predict_proba(["bc"]), [joint / joint.sum()])
    with pytest.raises(bh.DataError, match=r"holds 'z'.*symbols="):
        letters.predict(["az"])

    strict = bh.fit_classifier(LETTERS, WORDS, TONGUES, estimate="mle")
    np.testing.assert_array_equal(strict.predict_proba(["ac", "b"]), [[0, 1], [1, 0]])


def test_every_way_to_give_sequences(letters):
    table = pd.DataFrame({"y": list("abcacbaa"), "id": list("xyzxzxyz")})
    for model, sequences in [
        (LETTERS, [list(word) for word in WORDS]),
        (LETTERS, pd.Series(WORDS, index=[7, 8, 9])),
        (LETTERS, [pd.DataFrame({"y": list(word)}) for word in WORDS]),
        (LETTERS, bh.sequences("".join(WORDS), [3, 2, 3])),
        (bh.HMM(1, bh.Categorical(), sequence="id"), table),
    ]:
        found = bh.fit_classifier(model, sequences, pd.Series(TONGUES))
        np.testing.assert_allclose(found.predict_proba(sequences), letters.predict_proba(WORDS))


def test_labels_keep_their_type():
    for labels in ([True, True, False], [5, 5, "x"], [0.5, 0.5, 2.5]):
        found = bh.fit_classifier(LETTERS, WORDS, labels).predict(WORDS).tolist()
        assert [(label, type(label)) for label in found] == [(label, type(label)) for label in labels]


def test_labels_far_apart_are_scored_about_their_own_centres():
    rng = np.random.default_rng(0)
    sequences = [centre + rng.normal(size=30) for centre in (0, 1e6)]
    found = bh.fit_classifier(bh.HMM(1, bh.Normal()), sequences, [0, 1]).log_likelihoods(sequences)
    expected = [-15 * (1 + np.log(2 * np.pi * sequence.var())) for sequence in sequences]
    np.testing.assert_allclose(found.diagonal(), expected)


def test_a_sequence_too_short_to_end(classifier):
    sequences, labels = spoken([40, 9, 1], 0)
    mixed = [sequences[0], sequences[1][:2], sequences[2]]
    scores = classifier.log_likelihoods(mixed)
    assert (scores[1] == -np.inf).all() and np.isfinite(scores[[0, 2]]).all()
    with pytest.raises(bh.DataError, match=r"No label can produce sequence 1 .*too short"):
        classifier.predict(mixed)

    place = len(labels) - 1 - labels[::-1].index("down")
    sequences[place] = sequences[place][:2]
    with pytest.raises(bh.DataError, match=rf"label 'down'.*sequence {place}\b.*too short"):
        bh.fit_classifier(MODEL, sequences, labels)


def test_a_doubtful_fit_names_its_label_and_still_predicts():
    sequences = [np.ones(30), np.arange(30.0)]
    with pytest.warns(bh.FitWarning, match="For label 'flat': A variance is at its floor"):
        found = bh.fit_classifier(bh.HMM(1, bh.Normal()), sequences, ["flat", "ramp"])
    assert found.predict(sequences).tolist() == ["flat", "ramp"]


def test_training_goes_on_from_an_earlier_classifier(classifier):
    with pytest.warns(bh.FitWarning, match="had not settled"):
        again = bh.fit_classifier(MODEL, *spoken([40, 9, 1], 0), init=classifier, max_iter=0)
    for label, fit in again.fits.items():
        np.testing.assert_allclose(fit.params["y_mean"], classifier.fits[label].params["y_mean"], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((LETTERS, WORDS, [1, 2]), bh.DataError, "3 sequences, but labels"),
        ((LETTERS, WORDS, [1, None, 2]), bh.DataError, "label of sequence 1 .* is missing"),
        ((LETTERS, "abc", TONGUES), bh.DataError, r"Write \[sequence\]"),
        ((LETTERS, [1, 2, 3], TONGUES), bh.DataError, "single values"),
        ((MODEL, np.zeros((3, 2)), TONGUES), bh.DataError, r"Write \[sequence\]"),
        ((LETTERS, [], []), bh.DataError, "no sequences"),
        ((LETTERS, ["a", "b", ""], TONGUES), bh.DataError, "Sequence 2 is empty"),
        ((LETTERS, WORDS, TONGUES, {"one": 1}), bh.ModelError, "prior names 'one'"),
        ((LETTERS, WORDS, TONGUES, [1, -1]), bh.ModelError, "a weight of 0 or more"),
        ((print, WORDS, TONGUES), bh.ModelError, "needs a bh.HMM"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        bh.fit_classifier(*arguments)


def test_saving_changes_no_bit(classifier, tmp_path):
    classifier.save(tmp_path / "words.nc")
    loaded, sequences = bh.load(tmp_path / "words.nc"), spoken([3, 3, 3], 1)[0]
    assert loaded.labels == classifier.labels
    np.testing.assert_array_equal(loaded.log_likelihoods(sequences), classifier.log_likelihoods(sequences))
    np.testing.assert_array_equal(loaded.prior, classifier.prior)
    for label, fit in classifier.fits.items():
        np.testing.assert_equal(loaded.fits[label].params, fit.params)


def test_format_version_1_still_opens(letters):
    loaded = bh.load(Path(__file__).with_name("classifier_v1.nc"))
    assert loaded.labels == ["one", "two"]
    np.testing.assert_allclose(loaded.predict_proba(["bc", "aa"]), letters.predict_proba(["bc", "aa"]))
