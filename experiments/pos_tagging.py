"""The tagger beside NLTK's TnT and perceptron taggers, on Universal Dependencies treebanks.

    python experiments/pos_tagging.py [--split dev] [--more]

Every folder `ud_*` in the folder that BAYESHMM_DATA names is used. NLTK comes with the benchmarks extra.
"""

import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import cyclopts
import numpy as np
import pandas as pd

from bayeshmm import tagging

DATA = Path(os.environ.get("BAYESHMM_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
Corpus = list[list[tuple[str, str]]]
ROUNDS = 7
SMALL = 250


def read(folder: Path, split: str, column: str = "upos") -> Corpus:
    paths = sorted(folder.glob(f"*-ud-{split}.conllu*"))
    return [sentence for path in paths for sentence in tagging.read_tagged(path, column=column)]


def words_of(corpus: Corpus) -> list[list[str]]:
    return [[word for word, _ in sentence] for sentence in corpus]


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def calibration_error(tagger: tagging.Tagger, gold: Corpus, bins: int = 10) -> float:
    """The mean gap between the likeliest tag's probability and its accuracy, over bins of equal width."""
    probabilities = np.concatenate(tagger.tag_proba(words_of(gold)))
    right = np.array(tagger.tags)[probabilities.argmax(1)] == [tag for pairs in gold for _, tag in pairs]
    confidence = probabilities.max(1)
    gaps = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), confidence - right)
    return float(np.abs(gaps).sum() / len(right))


class Contest:
    """The three taggers, trained on one corpus."""

    def __init__(self, train: Corpus) -> None:
        from nltk.tag.perceptron import PerceptronTagger
        from nltk.tag.tnt import TnT

        self.train, self.tnt, self.perceptron = train, TnT(C=True), PerceptronTagger(load=False)
        random.seed(0)  # the perceptron shuffles its sentences
        self.tnt.train(train)
        perceptron_seconds = seconds(lambda: self.perceptron.train(train))
        self.tagger = tagging.train(train)
        self.training_ratio = perceptron_seconds / seconds(lambda: tagging.train(train))

    def accuracy(self, gold: Corpus) -> dict[str, float]:
        scores = self.tagger.evaluate(gold)
        shares = {
            "NLTK TnT": self.tnt.accuracy(gold),
            "NLTK perceptron": self.perceptron.accuracy(gold),
            "bayeshmm": scores.accuracy,
            "known": scores.known_accuracy,
            "unknown": scores.unknown_accuracy,
            "unknown share": scores.num_unknown / scores.num_words,
            "calibration error": calibration_error(self.tagger, gold),
        }
        return {name: 100 * share for name, share in shares.items()}

    def speed(self, gold: Corpus) -> dict[str, float]:
        """Median ratios over rounds in which the taggers take turns, so that load affects all alike."""
        sentences = words_of(gold)
        size = sum(map(len, sentences))

        def times(tnt: Any, for_corpus: tagging.Tagger, for_sentences: tagging.Tagger) -> np.ndarray:
            runs = (
                lambda: [tnt.tag(sentence) for sentence in sentences],
                lambda: for_corpus.tag(sentences),
                lambda: [for_sentences.tag([sentence]) for sentence in sentences],
            )
            return np.array([seconds(run) for run in runs])

        warm = np.array([times(self.tnt, self.tagger, self.tagger) for _ in range(ROUNDS + 1)][1:])
        # Both taggers remember unknown words, so new ones show the speed on text that they have not met.
        fresh_tnt = type(self.tnt)(C=True)
        fresh_tnt.train(self.train)
        first = times(fresh_tnt, tagging.train(self.train), tagging.train(self.train))
        return {
            "TnT words/ms": size / statistics.median(warm[:, 0]) / 1000,
            "bayeshmm words/ms": size / statistics.median(warm[:, 1]) / 1000,
            "corpus": statistics.median(warm[:, 0] / warm[:, 1]),
            "sentence": statistics.median(warm[:, 0] / warm[:, 2]),
            "corpus, first sight": first[0] / first[1],
            "sentence, first sight": first[0] / first[2],
            "training": self.training_ratio,
        }


def variants(train: Corpus, tagger: tagging.Tagger) -> Iterator[tuple[str, tagging.Tagger]]:
    yield "default", tagger
    yield "exact decoding", tagger.with_pruning(None)
    yield "order 1", tagging.train(train, 1)
    for smoothing in ("witten-bell", "additive"):
        yield f"textbook, {smoothing}", tagging.train(train, 1, smoothing=smoothing)
    for name, size in ((f"{SMALL} sentences", SMALL), ("half the sentences", len(train) // 2)):
        tagged, rest = train[:size], words_of(train[size:])
        yield name, tagging.train(tagged)
        for iterations in (1, 3):
            taught = tagging.train(tagged, untagged=rest, em_iterations=iterations)
            yield f"{name}, {iterations} x EM on the rest", taught


def show(title: str, rows: dict[str, dict[str, float]]) -> None:
    print(f"\n{title}\n{pd.DataFrame(rows).T.to_string(float_format='{:.2f}'.format)}", flush=True)


def main(split: Literal["dev", "test"] = "test", more: bool = False) -> None:
    """Print accuracy and speed beside NLTK's.

    Parameters
    ----------
    split
        The split to score.
    more
        Also try XPOS, small training sets, exact decoding, the textbook model and EM.
    """
    folders = sorted(DATA.glob("ud_*"))
    if not folders:
        sys.exit(f"There is no treebank folder ud_* in {DATA}. Set BAYESHMM_DATA to the folder that has them.")
    accuracy, speed = {}, {}
    others: dict[str, dict[str, float]] = {}
    for folder in folders:
        train, gold = read(folder, "train"), read(folder, split)
        contest = Contest(train)
        accuracy[folder.name], speed[folder.name] = contest.accuracy(gold), contest.speed(gold)
        if more:
            accuracy[f"{folder.name}, {SMALL} sentences"] = Contest(train[:SMALL]).accuracy(gold)
            xpos = Contest(read(folder, "train", "xpos"))
            accuracy[f"{folder.name}, XPOS"] = xpos.accuracy(read(folder, split, "xpos"))
            for name, tagger in variants(train, contest.tagger):
                others.setdefault(name, {})[folder.name] = 100 * tagger.evaluate(gold).accuracy
    show(f"Accuracy on the {split} split, in percent", accuracy)
    show("Speed: tagging as a multiple of TnT's, training as a multiple of the perceptron's", speed)
    if others:
        show("UPOS accuracy of other settings", others)


if __name__ == "__main__":
    cyclopts.run(main)
