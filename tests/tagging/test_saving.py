import copy
from pathlib import Path

import numpy as np
import pytest

from bayeshmm import tagging
from bayeshmm.errors import DataError
from bayeshmm.storage.archive import reading_archive, write_archive
from tests.tagging.corpus import TAGGED, TAGS, WORDS

SENTENCES = [["They", "lead", "zorps", "Ŋa"]]


@pytest.mark.parametrize(
    "options", [{"column": "xpos"}, {"order": 1, "smoothing": "additive"}, {"untagged": SENTENCES}]
)
def test_saving_changes_no_bit(tmp_path, options):
    tagger = tagging.train(TAGGED, **options).with_pruning(4, 0.02)
    tagger.save(tmp_path / "tagger.nc")
    loaded = tagging.load(tmp_path / "tagger.nc")
    np.testing.assert_array_equal(loaded.tag_proba(SENTENCES), tagger.tag_proba(SENTENCES))
    np.testing.assert_array_equal(loaded.log_likelihood(SENTENCES), tagger.log_likelihood(SENTENCES))
    for name in ("tags", "column", "history", "pruning"):
        assert getattr(loaded, name) == getattr(tagger, name)


def test_a_file_of_format_version_1_still_tags():
    tagger = tagging.load(Path(__file__).with_name("tagger_v1.nc"))
    assert tagger.tag(WORDS[:1]) == TAGS[:1]
    assert tagger.tag([["We", "record", "the", "otters", "."]]) == [["PRON", "VERB", "DET", "NOUN", "PUNCT"]]


def test_a_copy_tags_alike(tagger):
    assert copy.deepcopy(tagger).tag(SENTENCES) == tagger.tag(SENTENCES)


@pytest.mark.parametrize("key", ["tags", "features"])
def test_a_header_that_does_not_fit_is_damage(tagger, tmp_path, key):
    path = tmp_path / "tagger.nc"
    tagger.save(path)
    with reading_archive(path, "tagger") as archive:
        archive.header[key].pop()
    write_archive(path, archive)
    with pytest.raises(DataError, match="damaged"):
        tagging.load(path)
