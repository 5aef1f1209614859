"""Scores of predicted tags against gold ones."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A known word is one in the tagged training data. An accuracy over no words is NaN."""

    tags: list[str]
    confusion: np.ndarray  # counts, with the gold tag in rows and the predicted tag in columns
    num_unknown: int
    num_unknown_right: int

    @property
    def num_words(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return _share(self.confusion.trace(), self.num_words)

    @property
    def known_accuracy(self) -> float:
        return _share(self.confusion.trace() - self.num_unknown_right, self.num_words - self.num_unknown)

    @property
    def unknown_accuracy(self) -> float:
        return _share(self.num_unknown_right, self.num_unknown)

    def per_tag(self) -> "pd.DataFrame":
        """Each tag's precision, recall, F1 and number of gold words."""
        import pandas as pd

        right = pd.Series(self.confusion.diagonal(), self.tags)
        gold, predicted = self.confusion.sum(1), self.confusion.sum(0)
        scores = {
            "precision": right / predicted,
            "recall": right / gold,
            "f1": 2 * right / (gold + predicted),
        }
        return pd.DataFrame({**scores, "words": gold})

    def plot_confusion(self, ax: Any = None, max_tags: int = 25) -> Any:
        """Draw the mistakes among the `max_tags` tags with the most of them, and return the axes."""
        import matplotlib.pyplot as plt
        from matplotlib.colors import PowerNorm

        mistakes = self.confusion - np.diag(self.confusion.diagonal())
        shown = np.sort(np.argsort(-(mistakes.sum(0) + mistakes.sum(1)), kind="stable")[:max_tags])
        mistakes, names = mistakes[np.ix_(shown, shown)], [self.tags[tag] for tag in shown]
        if ax is None:
            side = 2 + 0.36 * len(shown) + 0.07 * max(map(len, names))
            _, ax = plt.subplots(figsize=(side + 1, side), layout="constrained")
        norm = PowerNorm(0.5, 0, max(1, mistakes.max()))
        cells = np.ma.masked_array(mistakes, np.eye(len(shown), dtype=bool))
        image = ax.imshow(cells, cmap=plt.get_cmap("Blues").with_extremes(bad="0.85"), norm=norm)
        for gold, predicted in np.argwhere(mistakes):
            count = mistakes[gold, predicted]
            colour = "white" if norm(count) > 0.6 else "black"
            ax.text(predicted, gold, count, ha="center", va="center", color=colour, fontsize=8)
        # Penn tags hold dollar signs, which would otherwise start a formula.
        ax.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
        ax.set_yticks(range(len(names)), names, parse_math=False)
        title = f"Mistakes (accuracy {self.accuracy:.2%})"
        if len(shown) < len(self.tags):
            title += f": {len(shown)} of {len(self.tags)} tags"
        ax.set(xlabel="predicted tag", ylabel="gold tag", title=title)
        ax.figure.colorbar(image, ax=ax, label="words", shrink=0.7)
        return ax

    def __repr__(self) -> str:
        rows = [
            ("accuracy", self.accuracy, self.num_words),
            ("known", self.known_accuracy, self.num_words - self.num_unknown),
            ("unknown", self.unknown_accuracy, self.num_unknown),
        ]
        return "\n".join(f"{name:<9}{share:>8.2%} of {count:,} words" for name, share, count in rows if count)


class Tally:
    """Counts of gold and predicted tags, gathered a batch at a time."""

    def __init__(self, known_words: Iterable[str]) -> None:
        self._known = set(known_words)
        self._counts: Counter[tuple[bool, str, str]] = Counter()

    def add(self, *columns: Sequence[Sequence[str]]) -> None:
        """Count sentences, given as their words, their gold tags and their predicted tags."""
        words, gold, predicted = map(chain.from_iterable, columns)
        self._counts.update(zip(map(self._known.__contains__, words), gold, predicted, strict=True))

    def evaluation(self) -> Evaluation:
        if not self._counts:
            raise DataError("There are no tagged words to evaluate on.")
        tags = sorted({tag for _, *pair in self._counts for tag in pair})
        index = {tag: number for number, tag in enumerate(tags)}
        table = np.zeros((2, len(tags), len(tags)), int)
        for (known, gold, predicted), count in self._counts.items():
            table[int(known), index[gold], index[predicted]] = count
        return Evaluation(tags, table.sum(0), int(table[0].sum()), int(table[0].trace()))


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan
