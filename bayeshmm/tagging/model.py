"""What the decoder needs of a model: a description of each word, and a score for each arc."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

WORD_TRAITS = ("word", "lower", "case")
_CHUNK_WORDS = 2048


class Description(NamedTuple):
    traits: np.ndarray  # (words, WORD_TRAITS) integers
    tag_probabilities: np.ndarray  # (words, tags): P(tag | word), out of context
    merit: np.ndarray  # (words, tags): what candidates are ranked and cut by
    frequency: np.ndarray  # (words,): proportional to P(word)


class Scorer(Protocol):
    """A JAX tree of the model's tables."""

    def log_score(self, arcs: Mapping[str, Array], joint: Array) -> Array:
        """log P(tag, word | what came before), no less precise than `joint`: the word's frequency by P(tag | word)."""


class Model(Protocol):
    order: int
    temperature: float
    words: list[str]
    tags: list[str]
    scorer: Scorer

    def describe(self, words: Sequence[str]) -> Description: ...


def arc_variables(traits: Sequence[Any], tags: Sequence[Any]) -> dict[str, Any]:
    """Name the word traits and tags of consecutive places: "tag" is the last, "tag-1" the one before."""
    variables = {}
    for suffix, word, tag in zip(("", "-1", "-2"), traits[::-1], tags[::-1], strict=False):
        for name, value in zip((*WORD_TRAITS, "tag"), (*word, tag), strict=True):
            variables[name + suffix] = value
    return variables


def chunks(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """Few enough words at a time that a table of words by tags stays small."""
    return (words[start : start + _CHUNK_WORDS] for start in range(0, len(words), _CHUNK_WORDS))
