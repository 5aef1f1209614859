"""Checking the sentences that a caller passes, and dividing them into batches."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from bayeshmm.errors import DataError

Sentences = Iterable[Sequence[str]]
TaggedSentences = Iterable[Sequence[tuple[str, str]]]

BATCH_WORDS = 32_768
_PLAIN = {list, tuple}
_WORDS = 'a list of sentences, each a list of words, such as [["The", "dog", "barks"]]'
_PAIRS = 'a list of sentences, each a list of (word, tag) pairs, such as [[("The", "DET"), ("dog", "NOUN")]]'


def as_sentences(sentences: Any, expected: str = _WORDS) -> Iterator[Sequence[Any]]:
    """Lists or tuples, one by one. A string is refused at either level: it would be read letter by letter."""
    if type(sentences) is list and _PLAIN.issuperset(map(type, sentences)):
        return iter(sentences)
    return (
        list(_iterable(sentence, "a sentence", expected)) for sentence in _iterable(sentences, "the input", expected)
    )


def check_words(sentences: Sequence[Sequence[Any]]) -> None:
    _check_items(sentences, lambda word: isinstance(word, str), _WORDS)


def split_tagged(sentences: TaggedSentences) -> tuple[list[list[str]], list[list[str]]]:
    """The words and the tags of each sentence."""
    listed = list(as_sentences(sentences, _PAIRS))
    _check_items(listed, _is_pair, _PAIRS)
    return [[word for word, _ in pairs] for pairs in listed], [[tag for _, tag in pairs] for pairs in listed]


def tagged_batches(sentences: TaggedSentences) -> Iterator[tuple[list[list[str]], list[list[str]]]]:
    return map(split_tagged, batches(as_sentences(sentences, _PAIRS), len))


def batches[T](items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Runs of items of about `BATCH_WORDS` in total size, so that memory does not grow with the input."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item) + 1
        if total >= BATCH_WORDS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _iterable(items: Any, place: str, expected: str) -> Iterable[Any]:
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise DataError(f"Expected {expected}, but {place} is {reprlib.repr(items)}.")
    return items


def _is_pair(item: Any) -> bool:
    return isinstance(item, (tuple, list)) and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], str)


def _check_items(sentences: Sequence[Sequence[Any]], valid: Callable[[Any], bool], expected: str) -> None:
    for sentence in sentences:
        if not all(map(valid, sentence)):
            item = next(item for item in sentence if not valid(item))
            raise DataError(f"Expected {expected}, but found {reprlib.repr(item)} in {reprlib.repr(sentence)}.")
