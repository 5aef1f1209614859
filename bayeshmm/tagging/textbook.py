"""The textbook bigram HMM: a table of first tags, one of transitions with STOP, and one of emissions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.kernels.records import record
from bayeshmm.tagging.events import BOUNDARY, FIRST_TAG, FIRST_WORD, UNKNOWN_WORD, Events, numbering
from bayeshmm.tagging.model import WORD_TRAITS, Description, Scorer

if TYPE_CHECKING:
    import pandas as pd

TEXTBOOK_SMOOTHINGS = ("witten-bell", "additive", "none")
STOP, UNKNOWN = "<STOP>", "<UNKNOWN>"


class Tables(NamedTuple):
    """Probabilities with a row for each tag. `initial`, and each row of the others, sums to 1."""

    initial: "pd.Series"
    transition: "pd.DataFrame"
    emission: "pd.DataFrame"


@record
class _Bigrams:
    """The boundary's row holds the initial distribution, and its column STOP."""

    transition: Any
    emission: Any

    def log_score(self, arcs: Mapping[str, Array], joint: Array) -> Array:
        return jnp.log(self.transition[arcs["tag-1"], arcs["tag"]] * self.emission[arcs["tag"], arcs["word"]])


class TextbookModel:
    order = 1
    temperature = 1.0

    def __init__(self, events: Events, smoothing: str, pseudocount: float) -> None:
        self.words, self.tags = events.words, events.tags
        self._word_ids = numbering(self.words, FIRST_WORD)

        def smooth(counts: np.ndarray, fallback: np.ndarray) -> np.ndarray:
            if smoothing == "witten-bell":
                counts = counts + np.minimum(counts, 1).sum(-1, keepdims=True) * fallback / fallback.sum()
            elif smoothing == "additive":
                counts = counts + pseudocount
            return counts / counts.sum(-1, keepdims=True)

        size = len(self.tags) + FIRST_TAG
        moves = np.zeros((size, size))
        np.add.at(moves, (events.tag_ids[:, 1], events.tag_ids[:, 2]), events.counts)
        visits = moves.sum(0)
        transition = np.zeros_like(moves)
        transition[BOUNDARY, FIRST_TAG:] = smooth(moves[BOUNDARY, FIRST_TAG:], visits[FIRST_TAG:])
        transition[FIRST_TAG:] = smooth(moves[FIRST_TAG:], visits)

        outputs = np.pad(events.word_tag_counts().toarray().T, ((0, 0), (1, 0)))
        emission = np.zeros((size, len(self.words) + FIRST_WORD))
        emission[BOUNDARY, BOUNDARY] = 1
        emission[FIRST_TAG:, UNKNOWN_WORD:] = smooth(outputs, np.ones(outputs.shape[1]))

        self._visits, self._bigrams = visits[FIRST_TAG:], _Bigrams(transition, emission)
        self.scorer: Scorer = self._bigrams

    def describe(self, words: Sequence[str]) -> Description:
        traits = np.zeros((len(words), len(WORD_TRAITS)), int)
        traits[:, 0] = [self._word_ids.get(word, UNKNOWN_WORD) for word in words]
        joint = self._bigrams.emission[FIRST_TAG:, traits[:, 0]].T * self._visits
        frequency = joint.sum(1)
        probabilities = joint / np.where(frequency > 0, frequency, 1)[:, None]
        return Description(traits, probabilities, probabilities, frequency)

    def tables(self) -> Tables:
        import pandas as pd

        transition, emission = self._bigrams.transition, self._bigrams.emission[FIRST_TAG:, UNKNOWN_WORD:]
        return Tables(
            pd.Series(transition[BOUNDARY, FIRST_TAG:], self.tags, copy=True),
            pd.DataFrame(np.roll(transition[FIRST_TAG:], -1, 1), self.tags, [*self.tags, STOP]),
            pd.DataFrame(np.roll(emission, -1, 1), self.tags, [*self.words, UNKNOWN]),
        )
