import gzip

import pytest

from bayeshmm.errors import DataError
from bayeshmm.tagging import read_tagged, read_untagged
from tests.tagging.corpus import CONLLU


def written(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conllu", CONLLU),
        ("a.CONLLU.gz", gzip.compress(CONLLU.encode(), mtime=0)),
        ("windows.conllu", "\ufeff" + CONLLU.replace("\n", "\r\n")),
        ("loose.conllu", "\n" + CONLLU.replace("\n\n", "\n \n\n").rstrip()),
    ],
    ids=["plain", "gzip", "windows", "loose"],
)
def test_conllu_gives_only_words(tmp_path, name, content):
    path = written(tmp_path, name, content)
    assert list(read_untagged(path)) == [["They", "record", "the", "songs", "."], ["The", "10 000"]]
    assert list(read_tagged(path, column="xpos"))[1] == [("The", "DT"), ("10 000", "NN")]


def test_an_unspecified_xpos_is_a_tag_unless_the_sentence_has_no_other(tmp_path):
    def make_sentence(*tags):
        return "".join(f"{index}\tw\t_\tX\t{tag}\t_\t0\tdep\t_\t_\n" for index, tag in enumerate(tags, 1)) + "\n"

    path = written(tmp_path, "a.conllu", make_sentence("UH", "_") + make_sentence("_", "_"))
    with pytest.warns(UserWarning, match="1 of the 2 sentences"):
        assert list(read_tagged(path, column="xpos")) == [[("w", "UH"), ("w", "_")]]
    with pytest.raises(DataError, match=r"No word.*has an XPOS tag"):
        list(read_tagged(written(tmp_path, "b.conllu", make_sentence("_")), column="xpos"))


def test_decomposed_accents_read_as_composed_ones(tmp_path):
    for name, content in (("a.txt", "cafe\u0301\n"), ("a.conllu", "1\tcafe\u0301" + "\t_" * 8 + "\n")):
        assert list(read_untagged(written(tmp_path, name, content))) == [["caf\u00e9"]]


def test_concatenated_files_lose_each_byte_order_mark(tmp_path):
    assert list(read_tagged(written(tmp_path, "a.txt", "\ufeffa/X\n" * 2))) == [[("a", "X")]] * 2


def test_words_may_hold_slashes_and_numbers_no_break_spaces(tmp_path):
    path = written(tmp_path, "a.txt", "and/or/CC \xa0//SYM\u300010\xa0000/CD\n\n")
    assert list(read_tagged(path)) == [[("and/or", "CC"), ("/", "SYM"), ("10\xa0000", "CD")]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conllu", CONLLU.replace("\tthey", ""), "line 2: expected 10 columns"),
        ("a.conllu", CONLLU.replace("3.1", "x"), "line 6: the ID is 'x'"),
        ("a.conllu", CONLLU.replace("\n\n", "\n"), "line 10: the ID is '1', but should be 6"),
        ("a.conllu", CONLLU.replace("VERB", "_"), "line 4: the word 'record' has no UPOS"),
        ("a.conllu", CONLLU.replace("\tsongs", "\t"), "line 7: the FORM"),
        ("a.txt", "a/X\nb/Y dog\n", "line 2: expected word/TAG, but found 'dog'"),
        ("a.txt", CONLLU.split("\n", 1)[1], "line 1: this looks like CoNLL-U"),
        ("a.txt", "a/X\ncafé/Y\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("a.conllu.gz", gzip.compress(CONLLU.encode())[:-20], "ended before"),
        ("a.txt", "a/X b/Y".encode("utf-16-le"), "line 1: this line holds a NUL"),
    ],
    ids=range(10),
)
def test_errors_name_the_file_and_line(tmp_path, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        list(read_tagged(written(tmp_path, name, content)))
