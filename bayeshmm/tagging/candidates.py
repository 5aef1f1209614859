"""Turning sentences into a stream of rows that hold each word's traits and candidate tags.

A stream has two boundary rows before, between and after its sentences. The first of a pair is STOP.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.tagging.events import FIRST_TAG
from bayeshmm.tagging.model import WORD_TRAITS, Description, Model, chunks
from bayeshmm.tagging.sentences import check_words

# A row is float32: the traits, the number of candidates, then for each slot a tag and its joint frequency.
WORD, WIDTH, SLOTS = 0, len(WORD_TRAITS), len(WORD_TRAITS) + 1
GAP = 2
_EDGE = ...  # the boundary's key among the words
_MAX_REMEMBERED_BYTES = 2**23
_MAX_PREPARED_SLOTS = 16


class Pruning(NamedTuple):
    max_candidates: int
    threshold: float  # of a tag's merit, relative to the word's best


def boundary_rows(count: int, columns: int) -> np.ndarray:
    rows = np.zeros((count, columns), np.float32)
    rows[:, WIDTH] = 1
    return rows


def candidate_rows(described: Description, tags: np.ndarray, threshold: float) -> np.ndarray:
    """Rows that offer each word its `tags`, which come best first, as far as the threshold."""
    chosen = np.arange(len(tags))[:, None], tags
    merit = described.merit[chosen]
    rows = np.empty((len(tags), SLOTS + 2 * tags.shape[1]), np.float32)
    rows[:, :WIDTH] = described.traits
    rows[:, WIDTH] = 1 + (merit[:, 1:] > threshold * merit[:, :1]).sum(1)
    rows[:, SLOTS::2] = tags + FIRST_TAG
    rows[:, SLOTS + 1 :: 2] = described.tag_probabilities[chosen] * described.frequency[:, None]
    return rows


class Dictionary:
    """The row of each word, kept as bytes so that a stream is one `join`. Unknown words are remembered."""

    def __init__(self, model: Model, pruning: Pruning) -> None:
        self._model, self._threshold = model, pruning.threshold
        self.slots = min(pruning.max_candidates, len(model.tags))
        self._columns = SLOTS + 2 * self.slots
        self._prepared: dict[Any, bytes] = {_EDGE: boundary_rows(1, self._columns).tobytes()}
        if self.slots <= _MAX_PREPARED_SLOTS:
            self._describe(model.words, self._prepared)
        self._rows = dict(self._prepared)

    def stream(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        gap = [_EDGE] * GAP
        words: list[Any] = gap.copy()
        for sentence in sentences:
            words += sentence
            words += gap
        try:
            joined = b"".join(map(self._rows.__getitem__, words))
        except KeyError, TypeError:
            joined = b"".join(map(self._rows_for(words, sentences).__getitem__, words))
        return np.frombuffer(joined, np.float32).reshape(-1, self._columns)

    def _rows_for(self, words: list[Any], sentences: Sequence[Sequence[str]]) -> dict[Any, bytes]:
        rows = self._rows
        if (len(rows) - len(self._prepared)) * len(rows[_EDGE]) > _MAX_REMEMBERED_BYTES:
            # Replaced, not emptied: another thread may be reading it.
            rows = self._rows = dict(self._prepared)
        try:
            new = list(set(words).difference(rows))
        except TypeError:
            new = [None]
        if not all(isinstance(word, str) for word in new):
            check_words(sentences)
        self._describe(new, rows)
        return rows

    def _describe(self, words: Sequence[Any], rows: dict[Any, bytes]) -> None:
        for chunk in chunks(words):
            described = self._model.describe(chunk)
            tags = (-described.merit).argsort(1, kind="stable")[:, : self.slots]
            packed = candidate_rows(described, tags, self._threshold).view(f"V{4 * self._columns}")
            rows.update(zip(chunk, packed.ravel().tolist(), strict=True))
