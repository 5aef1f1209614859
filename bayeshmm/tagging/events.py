"""What training counts: each word and tag, with the two words and tags before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from bayeshmm.tagging.hashing import fingerprint

# Number 0 is the edge of a sentence, among words and among tags. As an outcome it is STOP.
BOUNDARY = 0
UNKNOWN_WORD = 1
FIRST_WORD = 2
FIRST_TAG = 1


@dataclass(frozen=True, eq=False)
class Events:
    """The columns of `word_ids` and `tag_ids` are two places back, one place back and the place itself."""

    words: list[str]
    tags: list[str]
    word_ids: np.ndarray
    tag_ids: np.ndarray
    counts: np.ndarray

    def word_tag_counts(self) -> csr_array:
        """How often each of `words` has each of `tags`."""
        shape = (len(self.words) + FIRST_WORD, len(self.tags) + FIRST_TAG)
        counts = csr_array((self.counts, (self.word_ids[:, 2], self.tag_ids[:, 2])), shape=shape)
        return counts[FIRST_WORD:, FIRST_TAG:]

    def merged(self) -> Events:
        """The same counts, with one row for each distinct event."""
        keys = fingerprint(enumerate([*self.word_ids.T, *self.tag_ids.T]))
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(group, self.counts, len(first))
        return replace(self, word_ids=self.word_ids[first], tag_ids=self.tag_ids[first], counts=counts)

    def plus(self, other: Events) -> Events:
        """Both sets of events. The words of `other` must begin with these."""
        return replace(
            other,
            word_ids=np.concatenate([self.word_ids, other.word_ids]),
            tag_ids=np.concatenate([self.tag_ids, other.tag_ids]),
            counts=np.concatenate([self.counts, other.counts]),
        ).merged()


def numbering(names: Iterable[str], first: int) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names), first)}


def id_stream(sentences: Iterable[Sequence[str]], ids: dict[str, int]) -> np.ndarray:
    """The sentences end to end, with two boundaries before, between and after them."""
    stream = [BOUNDARY, BOUNDARY]
    for sentence in sentences:
        stream += map(ids.__getitem__, sentence)
        stream += (BOUNDARY, BOUNDARY)
    return np.array(stream, np.int32)


def count_events(words: Sequence[Sequence[str]], tags: Sequence[Sequence[str]]) -> Events:
    word_ids = numbering(chain.from_iterable(words), FIRST_WORD)
    tag_ids = numbering(sorted(set(chain.from_iterable(tags))), FIRST_TAG)
    word_triples, tag_triples = (
        np.lib.stride_tricks.sliding_window_view(stream, 3)
        for stream in (id_stream(words, word_ids), id_stream(tags, tag_ids))
    )
    scored = (word_triples[:, 1:] != BOUNDARY).any(1)
    ones = np.ones(scored.sum())
    return Events(list(word_ids), list(tag_ids), word_triples[scored], tag_triples[scored], ones).merged()
