"""The estimates against counts made by hand, and EM against enumeration."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

from bayeshmm import tagging
from bayeshmm.errors import DataError, ModelError
from bayeshmm.tagging.backoff import Factor, Level, estimate_backoff
from bayeshmm.tagging.hashing import build_hash_table, fingerprint
from tests.tagging.corpus import TAGGED, TAGS, WORDS

TINY = [[("fish", "N"), ("swim", "V")], [("dogs", "N"), ("fish", "V")], [("dogs", "N")]]


def test_unsmoothed_tables_are_relative_counts():
    tagger = tagging.train(TINY, 1, smoothing="none")
    initial, transition, emission = tagger.tables()
    assert initial.to_dict() == {"N": 1, "V": 0}
    assert transition.loc["N"].to_dict() == {"N": 0, "V": 2 / 3, "<STOP>": 1 / 3}
    assert emission.loc["V"].to_dict() == {"fish": 0.5, "swim": 0.5, "dogs": 0, "<UNKNOWN>": 0}
    scores = tagger.log_probability([TINY[0], [("fish", "V")]])
    np.testing.assert_allclose(scores, [np.log(1 / 3 * 2 / 3 * 1 / 2), -np.inf])
    assert tagger.tag([["fish", "fish"]]) == [["N", "V"]]
    with pytest.raises(DataError, match=r"word 1 \('bark'\)"):
        tagger.tag([["dogs"], ["dogs", "bark"]])


@pytest.mark.parametrize(
    ("smoothing", "stop_after_noun", "unknown_verb"),
    [("additive", 1.5 / 4.5, 0.5 / 4), ("witten-bell", (1 + 2 * 3 / 8) / 5, 2 / 4 / 4)],
)
def test_smoothed_tables_give_the_joint_probability(smoothing, stop_after_noun, unknown_verb):
    tagger = tagging.train(TINY, 1, smoothing=smoothing, pseudocount=0.5)
    initial, transition, emission = tagger.tables()
    assert transition.loc["N", "<STOP>"] == pytest.approx(stop_after_noun)
    assert emission.loc["V", "<UNKNOWN>"] == pytest.approx(unknown_verb)
    np.testing.assert_allclose([initial.sum(), *transition.sum(axis=1), *emission.sum(axis=1)], 1)
    moves = initial["N"] * transition.loc["N", "V"] * transition.loc["V", "<STOP>"]
    joint = moves * emission.loc["N", "dogs"] * unknown_verb
    np.testing.assert_allclose(tagger.log_probability([[("dogs", "N"), ("bark", "V")]]), [np.log(joint)])


@pytest.mark.parametrize("sizes", [{"x": 3, "y": 3}, {}], ids=["dense", "hashed"])
def test_backoff_follows_its_formula(sizes):
    values = {"x": np.array([0, 0, 1]), "y": np.array([0, 1, 1])}
    factors = (Factor("y", (Level(("x",), 2, 0.5),)),)
    backoff = estimate_backoff(factors, values, np.array([3, 1, 0.2]), sizes)
    x, y = np.indices((3, 3))
    with jax.enable_x64(True):
        table = np.asarray(jax.jit(lambda tables: tables.probability(0, {"x": x, "y": y}, 1 / 3))(backoff))
    np.testing.assert_allclose(table[0], (np.array([2.5, 0.5, 0]) + 2.5 * 2 / 3) / 8, rtol=1e-7)
    np.testing.assert_allclose(table[2], 1 / 3)
    np.testing.assert_allclose(table.sum(1), 1, rtol=1e-7)


def test_hash_table_finds_its_keys_and_no_others():
    keys = fingerprint(enumerate(np.indices((400, 400)).reshape(2, -1)))
    values = np.arange(len(keys) // 2, dtype=float)
    with jax.enable_x64(True):
        found = np.asarray(jax.jit(lambda table: table.get(keys, -1.0))(build_hash_table(keys[::2], values)))
    np.testing.assert_array_equal(found[::2], values)
    assert (found[1::2] == -1).all()


def test_one_em_step_adds_the_expected_counts():
    words = ["fish", "fish", "dogs"]
    start = tagging.train(TINY, 1, smoothing="additive")
    paths = list(itertools.product("NV", repeat=3))
    scores = start.log_probability([list(zip(words, path, strict=True)) for path in paths])
    verbs = softmax(scores) @ (np.array(paths) == "V")
    tagger = tagging.train(TINY, 1, smoothing="additive", untagged=[words], untagged_weight=0.5)
    expected = (1 + 1 + 0.5 * verbs[:2].sum()) / (2 + 4 + 0.5 * verbs.sum())
    assert tagger.tables().emission.loc["V", "fish"] == pytest.approx(expected)
    assert tagger.history == pytest.approx([np.logaddexp.reduce(scores)])


def test_em_learns_a_word_from_its_contexts(tagger):
    text = [["They", "zorps", "the", "songs", "."], ["We", "zorps", "a", "tray", "."]] * 5
    taught = tagging.train(TAGGED, untagged=text, untagged_weight=1, em_iterations=2)
    before, after = (each.tag_proba([["zorps"]])[0][0, each.tags.index("VERB")] for each in (tagger, taught))
    assert before < 0.5 < after
    assert taught.history[1] > taught.history[0]
    assert taught.evaluate([[("zorps", "VERB")]]).num_unknown == 1


def test_hundreds_of_tags():
    corpus = [[(f"w{n}", f"T{n}"), ("and", f"A{n % 2}"), ("end", "E")] for n in range(300)]
    assert tagging.train(corpus).evaluate(corpus[:2]).accuracy == 1
    with pytest.raises(ModelError, match="max_candidates to 64 or fewer"):
        tagging.train(corpus).with_pruning(None)


def test_one_word_is_enough():
    assert tagging.train([[], [("a", "X")]]).tag([["b", "a"]]) == [["X", "X"]]


@pytest.mark.parametrize("sentences", [TAGGED[0], WORDS, [["to", "be"]], [[("a", None)]], "a/DET"])
def test_anything_but_lists_of_pairs_is_refused(sentences):
    with pytest.raises(DataError, match=r"\(word, tag\) pairs"):
        tagging.train(sentences)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 3}, "order is 3"),
        ({"smoothing": "laplace"}, "must be one of backoff"),
        ({"smoothing": "additive"}, "set order to 1"),
        ({"pseudocount": 0}, "pseudocount is 0"),
        ({"untagged": TAGS, "em_iterations": 0}, "em_iterations is 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ModelError, match=message):
        tagging.train(TAGGED, **options)


def test_nothing_to_learn_from():
    with pytest.raises(DataError, match="no tagged words"):
        tagging.train([[]])
    with pytest.raises(DataError, match="no words in the untagged"):
        tagging.train(TAGGED, untagged=[[]])
