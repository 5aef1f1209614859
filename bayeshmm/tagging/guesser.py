"""P(tag | spelling): a softmax regression on the training data's less common words."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain, repeat

import numpy as np
from scipy.sparse import csr_array

from bayeshmm.tagging.events import Events, numbering
from bayeshmm.tagging.spelling import Spelling

_MAX_COUNT = 100  # commoner words are mostly function words, which unknown words do not resemble
_MAX_WEIGHTS = 2**22  # a large tag set keeps only its commoner features
_PENALTY, _STEPS, _STEP_SIZE, _MOMENTUM = 1.0, 30, 0.12, 0.7


class Guesser:
    """Row 0 of `weights` is zero, and stands for every feature that is not in `features`."""

    def __init__(self, spelling: Spelling, features: list[str], weights: np.ndarray) -> None:
        self.features, self.weights = features, weights
        self._spelling = spelling
        self._ids = numbering(features, 1)

    def guess(self, words: Sequence[str]) -> np.ndarray:
        design = _design(list(map(self._spelling.features, words)), self._ids)
        return _softmax((design @ self.weights).astype(np.float64))


def fit_guesser(tagged: Events) -> Guesser:
    counts = tagged.word_tag_counts()
    spelling = Spelling(tagged.words, counts)
    totals = counts.sum(1)
    rare = np.flatnonzero(totals <= max(_MAX_COUNT, np.median(totals)))
    rows = [spelling.features(tagged.words[word]) for word in rare]
    commonest = Counter(chain.from_iterable(rows)).most_common(_MAX_WEIGHTS // len(tagged.tags))
    features = [feature for feature, _ in commonest]
    design = _design(rows, numbering(features, 1))[:, 1:]
    shares = counts[rare].multiply(1 / totals[rare, None]).astype(np.float32).toarray()
    return Guesser(spelling, features, np.pad(_regress(design, shares), ((1, 0), (0, 0))))


def _design(rows: list[list[str]], ids: dict[str, int]) -> csr_array:
    ends = np.array([0, *accumulate(map(len, rows))], np.int32)
    columns = np.fromiter(map(ids.get, chain.from_iterable(rows), repeat(0)), np.int32, ends[-1])
    return csr_array((np.ones(len(columns), np.float32), columns, ends), shape=(len(rows), len(ids) + 1))


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def _regress(design: csr_array, shares: np.ndarray) -> np.ndarray:
    """AdaGrad with Nesterov momentum: on a million weights, one step of L-BFGS costs as much as many."""
    weights = np.zeros((design.shape[1], shares.shape[1]), np.float32)
    squares, velocity = np.full_like(weights, 0.1), np.zeros_like(weights)
    transposed = design.T.tocsr()
    for _ in range(_STEPS):
        gradient = transposed @ (_softmax(design @ weights) - shares) + _PENALTY * weights
        squares += gradient**2
        gradient /= np.sqrt(squares)
        velocity *= _MOMENTUM
        velocity += gradient
        weights -= _STEP_SIZE * (gradient + _MOMENTUM * velocity)
    return weights
