"""The default model: an autoregressive HMM with its outputs on the arcs.

Each step draws the tag, then the word's case class, then the word, all given earlier tags and words.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.kernels.records import record
from bayeshmm.tagging.backoff import Backoff, Factor, Level, estimate_backoff
from bayeshmm.tagging.events import BOUNDARY, FIRST_TAG, FIRST_WORD, UNKNOWN_WORD, Events, numbering
from bayeshmm.tagging.guesser import Guesser
from bayeshmm.tagging.model import Description, Scorer, arc_variables, chunks
from bayeshmm.tagging.spelling import NUM_CASES, case_class

FACTORS = (
    Factor(
        "tag",
        (
            Level((), 5),
            Level(("tag-1",), 5),
            Level(("tag-2", "tag-1"), 5),
            Level(("tag-1", "lower-1"), 5),
            Level(("tag-2", "tag-1", "lower-1"), 6),
        ),
    ),
    Factor(
        "case",
        (Level(("tag",), 5), Level(("tag", "case-1"), 5), Level(("tag", "case-1", "tag-1"), 5)),
    ),
    Factor(
        "word",
        (
            Level(("tag", "case", "tag-1"), 3, 0.75),
            Level(("tag", "case", "tag-1", "lower-1"), 2, 0.9),
        ),
    ),
)
_DIGITS = re.compile(r"\d+")
_GUESS_COUNT = 1.2  # the guesser weighs as much as this many sightings of a word
_GUESS_MERIT, _FEW_SIGHTINGS = 0.2, 50
_UNSEEN_COUNT = 0.5  # an unknown word is as likely as one seen this often


@record
class _Tables:
    backoff: Backoff
    uniform: Any  # 1 / the number of tags and STOP
    totals: Any  # (tags, cases): frequency times P(tag | word), summed over words

    def log_score(self, arcs: Mapping[str, Array], joint: Array) -> Array:
        tag = self.backoff.probability(0, arcs, self.uniform)
        case = self.backoff.probability(1, arcs, 1 / (NUM_CASES - 1))
        word = self.backoff.probability(2, arcs, joint / self.totals[arcs["tag"], arcs["case"]])
        probability = tag * jnp.where(arcs["tag"] == BOUNDARY, 1, case * word)
        return 2 * jnp.log(jnp.sqrt(probability).astype(joint.dtype))  # the root keeps it within range of float32


class ContextualModel:
    temperature = 1.3  # untempered posteriors are a little too sure

    def __init__(self, events: Events, guesser: Guesser, order: int) -> None:
        self.order, self.words, self.tags = order, events.words, events.tags
        self._guesser = guesser
        self._word_ids = numbering(self.words, FIRST_WORD)
        self._lower_ids = numbering(map(_lower, self.words), FIRST_WORD)
        self._counts = events.word_tag_counts()
        self.scorer: Scorer = self._estimate(events)

    def describe(self, words: Sequence[str]) -> Description:
        word_id, lower_id = self._word_ids.get, self._lower_ids.get
        traits = np.array([(word_id(w, UNKNOWN_WORD), lower_id(_lower(w), UNKNOWN_WORD), case_class(w)) for w in words])
        guess = self._guesser.guess(words)
        counts = _GUESS_COUNT * guess
        frequency = np.zeros(len(words))
        known = traits[:, 0] != UNKNOWN_WORD
        if known.any():
            seen = self._counts[traits[known, 0] - FIRST_WORD].toarray()
            counts[known] += seen
            frequency[known] = seen.sum(1)
        probabilities = counts / (frequency + _GUESS_COUNT)[:, None]
        # A few dozen sightings do not rule out a tag that the spelling suggests, and context may prove it.
        merit = np.maximum(probabilities, _GUESS_MERIT * guess * (frequency <= _FEW_SIGHTINGS)[:, None])
        return Description(traits, probabilities, merit, np.maximum(frequency, _UNSEEN_COUNT))

    def _estimate(self, events: Events) -> _Tables:
        # A round number of tags lets similar taggers share compiled programs.
        tag_slots = max(32, 1 << len(self.tags).bit_length())
        totals = np.full((tag_slots, NUM_CASES), _UNSEEN_COUNT)
        traits = [np.full((FIRST_WORD, 3), BOUNDARY)]
        for described in map(self.describe, chunks(self.words)):
            traits.append(described.traits)
            joint = described.frequency[:, None] * described.tag_probabilities
            np.add.at(totals[FIRST_TAG:][: len(self.tags)].T, described.traits[:, 2], joint)

        table = np.concatenate(traits).T
        values = arc_variables([table[:, ids] for ids in events.word_ids.T], list(events.tag_ids.T))
        sizes = {name: tag_slots for name in values if name.startswith("tag")}
        sizes |= {name: NUM_CASES for name in values if name.startswith("case")}
        factors = FACTORS if self.order == 2 else tuple(map(_first_order, FACTORS))
        backoff = estimate_backoff(factors, values, events.counts, sizes)
        return _Tables(backoff, np.array(1 / (len(self.tags) + 1)), totals)


def _lower(word: str) -> str:
    """The word as context for the next one, which neither its case nor a number's value affects much."""
    return word.lower() if word.isalpha() else _DIGITS.sub("0", word.lower())


def _first_order(factor: Factor) -> Factor:
    return factor._replace(levels=tuple(level for level in factor.levels if "tag-2" not in level.context))
