"""Reading and writing CoNLL-U, word/TAG text and tokenised plain text, a sentence at a time."""

import gzip
import os
import re
import sys
import unicodedata
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_id_value

from bayeshmm.atomic import replacing
from bayeshmm.errors import DataError, ModelError

FORMATS = ("conllu", "slash", "text")
COLUMNS = ("upos", "xpos")
STANDARD_STREAM = "-"
FilePath = str | os.PathLike[str]
# Any space parts words, except a no-break space inside a number.
_TOKEN = re.compile(r"(?:\S+|(?<=\d)[\xa0\u202f](?=\d))+")
_FORM = DEFAULT_FIELDS.index("form")
_UNSPECIFIED = "_"


class Line(NamedTuple):
    """A sentence of word/TAG or plain text."""

    words: list[str]
    tags: list[str]

    def with_tags(self, tags: Sequence[str]) -> str:
        if unfit := [tag for tag in tags if "/" in tag or tag.split() != [tag]]:
            raise DataError(f"The tag {unfit[0]!r} cannot be written as word/TAG. Tag CoNLL-U instead.")
        return " ".join(map("/".join, zip(self.words, tags, strict=True))) + "\n"


class Block(NamedTuple):
    """A sentence of CoNLL-U, with every line as it was read."""

    words: list[str]
    tags: list[str]
    lines: list[str]
    word_lines: list[int]
    column: int

    def with_tags(self, tags: Sequence[str]) -> str:
        lines = self.lines.copy()
        for place, tag in zip(self.word_lines, tags, strict=True):
            fields = lines[place].split("\t")
            fields[self.column] = tag
            lines[place] = "\t".join(fields)
        return "".join(lines)


def read_tagged(path: FilePath, format: str | None = None, column: str = "upos") -> Iterator[list[tuple[str, str]]]:
    """Yield the (word, tag) pairs of each sentence of a CoNLL-U or word/TAG file, which may be gzipped.

    CoNLL-U lets any word have `_` as its XPOS, which is read as a tag of its own. A sentence with no other tag is
    not annotated, and is left out with a warning.
    """
    sentence_count = untagged_count = 0
    for sentence in read_sentences(path, format_of(path, format, "slash"), column, need_tags=True):
        if not sentence.words:
            continue
        sentence_count += 1
        if isinstance(sentence, Block) and set(sentence.tags) == {_UNSPECIFIED}:
            untagged_count += 1
        else:
            yield list(zip(sentence.words, sentence.tags, strict=True))
    if untagged_count and untagged_count == sentence_count:
        raise DataError(f"No word of {_format_source(path)} has an XPOS tag. Use the upos column.")
    if untagged_count:
        problem = f"{untagged_count} of the {sentence_count} sentences of {_format_source(path)} have no XPOS tags"
        warnings.warn(f"{problem}, and are left out.", stacklevel=2)


def read_untagged(path: FilePath, format: str | None = None) -> Iterator[list[str]]:
    """Yield the words of each sentence of a CoNLL-U or plain text file, which may be gzipped."""
    sentences = read_sentences(path, format_of(path, format, "text"), "upos", need_tags=False)
    return (sentence.words for sentence in sentences if sentence.words)


def format_of(path: FilePath, format: str | None, otherwise: str) -> str:
    """The format that was asked for, or CoNLL-U if the file's name says so."""
    if format is None:
        return "conllu" if ".conllu" in Path(os.fspath(path).lower()).suffixes[-2:] else otherwise
    if format not in FORMATS:
        raise ModelError(f"format is {format!r}, but must be one of {', '.join(FORMATS)}.")
    return format


@contextmanager
def writing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once the block succeeds, or standard output."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    with replacing(path) as scratch, _opener(path)(scratch, "wb") as file:
        yield file


def read_sentences(path: FilePath, format: str, column: str, need_tags: bool) -> Iterator[Line | Block]:
    if column not in COLUMNS:
        raise ModelError(f"column is {column!r}, but must be one of {', '.join(COLUMNS)}.")
    if need_tags and format == "text":
        raise ModelError("Plain text has no tags: the format must be conllu or slash.")
    lines = _numbered_lines(path)
    if format == "conllu":
        return _blocks(lines, column, need_tags)
    return (_line(place, text, format == "slash") for place, text in lines)


def _opener(path: FilePath) -> Any:
    return gzip.open if Path(path).suffix.lower() == ".gz" else open


class _Place(NamedTuple):
    name: str
    line: int

    def error(self, problem: str) -> DataError:
        return DataError(f"{self.name}, line {self.line}: {problem}")


def _open(path: FilePath) -> TextIO:
    """Line ends are kept as they are, and bytes that are not UTF-8 survive until their line is known."""
    source = os.dup(sys.stdin.fileno()) if path == STANDARD_STREAM else path
    return _opener(path)(source, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="")


def _format_source(path: FilePath) -> str:
    return "standard input" if path == STANDARD_STREAM else os.fspath(path)


def _numbered_lines(path: FilePath) -> Iterator[tuple[_Place, str]]:
    name = _format_source(path)
    place = _Place(name, 0)
    try:
        with _open(path) as file:
            for number, text in enumerate(file, 1):
                place = _Place(name, number)
                text.encode()  # fails on the escaped bytes
                if "\0" in text:
                    raise place.error("this line holds a NUL character, as UTF-16 text does. Save the file as UTF-8.")
                yield place, text.removeprefix("\ufeff")  # concatenated files each keep their byte-order mark
    except UnicodeEncodeError:
        raise place.error("this is not UTF-8 text. Save the file as UTF-8, or name it .gz if gzipped.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def _line(place: _Place, text: str, tagged: bool) -> Line:
    if text.count("\t") == len(DEFAULT_FIELDS) - 1 and text[0].isdigit():
        raise place.error("this looks like CoNLL-U. Set the format to conllu, or name the file .conllu.")
    tokens = _TOKEN.findall(unicodedata.normalize("NFC", text))
    if not tagged:
        return Line(tokens, [])
    line = Line([], [])
    for token in tokens:
        word, _, tag = token.rpartition("/")
        if not (word and tag):
            raise place.error(f"expected word/TAG, but found {token!r}. For CoNLL-U, set the format to conllu.")
        line.words.append(word)
        line.tags.append(tag)
    return line


def _blocks(lines: Iterator[tuple[_Place, str]], column: str, need_tags: bool) -> Iterator[Block]:
    index = DEFAULT_FIELDS.index(column)
    block = Block([], [], [], [], index)
    for place, text in lines:
        block.lines.append(text)
        if text.isspace():
            yield block
            block = Block([], [], [], [], index)
        elif not text.startswith("#") and (fields := _word_fields(place, text, len(block.words) + 1)):
            if need_tags and (not fields[index] or (column == "upos" and fields[index] == _UNSPECIFIED)):
                raise place.error(f"the word {fields[_FORM]!r} has no {column.upper()} tag.")
            block.words.append(unicodedata.normalize("NFC", fields[_FORM]))
            block.tags.append(fields[index])
            block.word_lines.append(len(block.lines) - 1)
    if block.lines:
        yield block


def _word_fields(place: _Place, text: str, expected_id: int) -> list[str] | None:
    """The fields of a word's line, or None for a multiword token or an empty node."""
    fields = text.split("\t")
    if len(fields) != len(DEFAULT_FIELDS):
        raise place.error(f"expected {len(DEFAULT_FIELDS)} columns parted by tabs, but found {len(fields)}.")
    if not fields[_FORM]:
        raise place.error("the FORM column is empty.")
    if fields[0] == str(expected_id):
        return fields
    try:
        if isinstance(parse_id_value(fields[0]), tuple):
            return None
    except ParseException:
        pass
    raise place.error(
        f"the ID is {fields[0]!r}, but should be {expected_id}, a range such as 1-2 or a node such as 1.1. "
        "An empty line must end each sentence."
    )
