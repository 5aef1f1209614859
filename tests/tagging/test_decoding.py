"""The decoder against enumeration of all taggings, and its fast paths against the plain one."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from bayeshmm import tagging
from bayeshmm.errors import DataError, ModelError
from bayeshmm.tagging import candidates, lattice
from bayeshmm.tagging.contextual import ContextualModel
from tests.shared import case
from tests.tagging.corpus import TAGGED, TAGS, WORDS


@pytest.mark.parametrize("order", [1, 2])
def test_exact_decoding_matches_enumeration(order):
    tagger = tagging.train(TAGGED, order).with_pruning(None)
    words = ["They", "lead", "zorps"]
    paths = np.array(list(itertools.product(tagger.tags, repeat=len(words))))
    scores = tagger.log_probability([list(zip(words, path, strict=True)) for path in paths.tolist()])
    best = np.argsort(-scores)[:4]

    assert tagger.tag([words]) == [paths[best[0]].tolist()]
    (ranked,) = tagger.best_taggings([words], 4)
    assert [each.tags for each in ranked] == paths[best].tolist()
    np.testing.assert_allclose([each.log_probability for each in ranked], scores[best], rtol=1e-12)
    np.testing.assert_allclose(tagger.log_likelihood([words]), [logsumexp(scores)], rtol=1e-12)
    weights = softmax(scores / ContextualModel.temperature)
    marginals = np.einsum("p,pwt->wt", weights, paths[..., None] == np.array(tagger.tags))
    np.testing.assert_allclose(tagger.tag_proba([words])[0], marginals, rtol=1e-9)


def test_context_tells_homographs_apart(tagger):
    sentences = [["We", "record", "the", "lead", "."], ["They", "lead", "the", "record", "."]]
    assert tagger.tag(sentences) == [["PRON", "VERB", "DET", "NOUN", "PUNCT"]] * 2
    assert tagger.tag(WORDS) == TAGS


def test_a_corpus_is_tagged_as_its_sentences_are(tagger):
    tagger = tagger.with_pruning(5, 0.1)
    rng = np.random.default_rng(0)
    vocabulary = [*itertools.chain(*WORDS), "zorps", "Blick", "77"]
    corpus = [rng.choice(vocabulary, rng.integers(0, 13)).tolist() for _ in range(2000)]
    assert tagger.tag(corpus) == [tagger.tag([sentence])[0] for sentence in corpus]


def test_pruned_tags_keep_some_probability(tagger):
    narrow = tagger.with_pruning(1)
    tables = narrow.tag_proba([WORDS[0], [], ["zorps"]])
    assert [table.shape for table in tables] == [(6, 6), (0, 6), (1, 6)]
    assert np.concatenate(tables).min() > 0
    np.testing.assert_allclose(np.concatenate(tables).sum(1), 1)
    assert [each.tags for each in narrow.best_taggings([WORDS[0]], 3)[0]] == [TAGS[0]]


def test_a_known_word_can_take_a_new_tag():
    verbs = [[("They", "PRON"), (f"{letter}ord", "VERB"), ("it", "PRON")] for letter in "bcdfghjklm"]
    nouns = [[("The", "DET"), ("word", "NOUN")]] * 45
    tagger = tagging.train(verbs * 5 + nouns)
    assert tagger.tag([["They", "word", "it"]]) == [["PRON", "VERB", "PRON"]]


def test_unknown_words_case():
    given = case("unknown_words")
    tagger, sentences = tagging.train(given["data"]["train"]), given["data"]["test"]
    assert tagger.tag(sentences) == given["expected"]["tags"]
    assert np.isfinite(tagger.log_likelihood(sentences)).all()


def test_empty_input(tagger):
    assert tagger.tag([]) == []
    assert tagger.tag([[], ["."], []]) == [[], ["PUNCT"], []]
    assert tagger.tag([[]] * 600) == [[]] * 600
    assert tagger.best_taggings([[]], 4) == [[([], 0.0)]]
    assert tagger.tag_proba([[]])[0].shape == (0, 6)


def test_a_sentence_of_ten_thousand_words(tagger):
    words, tags = ["The", "baker", "lifts", "a", "tray"] * 2000, ["DET", "NOUN", "VERB", "DET", "NOUN"] * 2000
    assert tagger.tag([words]) == [tags]


def test_unknown_words_in_any_script(tagger):
    words = ["Собака", "犬", "कुत्ता", "كلب", "🐕", "", "İ", "a\x00", "\ud800", "x" * 5000]
    (tags,) = tagger.tag([words])
    assert len(tags) == len(words) and set(tags) <= set(tagger.tags)
    assert np.isfinite(tagger.log_likelihood([words])).all()


def test_forgetting_unknown_words_changes_nothing(tagger, monkeypatch):
    before = tagger.tag([["The", "zorps", "blick"]])
    monkeypatch.setattr(candidates, "_MAX_REMEMBERED_BYTES", 0)
    assert tagger.tag([["The", "zorps", "blick"], ["quuz"]])[:1] == before


def test_any_iterable_of_sentences(tagger):
    assert tagger.tag(np.array(sentence) for sentence in WORDS[:2]) == TAGS[:2]


@pytest.mark.parametrize(
    "sentences", ["The dog", ["The", "dog"], [["The"], "dog"], [[None]], [[["The"]]], [{"The"}], TAGGED, None]
)
def test_anything_but_lists_of_words_is_refused(tagger, sentences):
    with pytest.raises(DataError, match="each a list of words"):
        tagger.tag(sentences)


def test_bad_options_are_named(tagger):
    with pytest.raises(ModelError, match="k is 0"):
        tagger.best_taggings(WORDS, 0)
    with pytest.raises(ModelError, match="threshold is 2"):
        tagger.with_pruning(3, 2)
    with pytest.raises(ModelError, match="textbook"):
        tagger.tables()
    with pytest.raises(DataError, match="'X' is not one of"):
        tagger.log_probability([[("The", "X")]])


def test_new_sentences_reuse_the_program_and_leave_jax_alone(tagger):
    tagger.tag([WORDS[0]])
    programs = lattice.best_tags._cache_size()
    for sentence in WORDS:
        tagger.tag([sentence])
    assert lattice.best_tags._cache_size() == programs
    assert not jax.config.jax_enable_x64
