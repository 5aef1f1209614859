"""Recognising the Free Spoken Digit Dataset, and a race with hmmlearn on one model.

    python experiments/spoken_digits.py [--no-accuracy] [--no-speed]

It reads the folder `fsdd` in the folder that BAYESHMM_DATA names: recordings.tar.gz and index.csv.
"""

import io
import os
import runpy
import sys
import tarfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd

import bayeshmm as bh
from bayeshmm.speech import features

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("BAYESHMM_DATA", ROOT.parent / "shared" / "data")) / "fsdd"
WORD = runpy.run_path(str(ROOT / "models" / "word.py"))["model"]
RACE_STATES, RACE_ITERATIONS = 6, 20


def recordings(**options):
    """The index, with each recording's features in the column `frames`."""
    with tarfile.open(FOLDER / "recordings.tar.gz") as archive:
        sounds = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    index = pd.read_csv(FOLDER / "index.csv")
    return index.assign(frames=[features(io.BytesIO(sounds[name]), **options) for name in index.file])


def mixtures(train):
    """Eight components a state. One fixed variance for all keeps them from narrowing onto single speakers."""
    variances = np.concatenate(list(train.frames)).var(0)
    return replace(WORD, emissions=bh.GaussianMixture(8, cov=np.diag(0.4 * variances)))


def percent_right(make_model, train, test):
    """A recording with fewer frames than states is left out of training, and counts as an error in a test."""
    train, fitting = (part[part.frames.map(len) >= WORD.num_states] for part in (train, test))
    classifier = bh.fit_classifier(make_model(train), train.frames, train.digit)
    return 100 * (classifier.predict(fitting.frames) == fitting.digit).sum() / len(test)


def accuracies(index, make_model):
    official = percent_right(make_model, index[index.split == "train"], index[index.split == "test"])
    left_out = {
        speaker: percent_right(make_model, index[index.speaker != speaker], own)
        for speaker, own in index.groupby("speaker")
    }
    return {"official split": official, "new speaker": np.mean(list(left_out.values())), **left_out}


def equal_parts(sequences):
    """The start that both libraries get: each state takes an equal share of every recording."""
    rows = np.concatenate(sequences)
    state = np.concatenate([np.arange(len(own)) * RACE_STATES // len(own) for own in sequences])
    transition = 0.8 * np.eye(RACE_STATES) + 0.2 * np.eye(RACE_STATES, k=1)
    return {
        "transition": transition / transition.sum(1, keepdims=True),
        "y_mean": np.array([rows[state == k].mean(0) for k in range(RACE_STATES)]),
        "y_cov": np.array([np.diag(rows[state == k].var(0)) for k in range(RACE_STATES)]),
    }


def by_hmmlearn(words, starts, test):
    from hmmlearn.hmm import GaussianHMM

    scores = []
    for digit, sequences in words.items():
        options = {"n_iter": RACE_ITERATIONS, "tol": -np.inf, "init_params": "", "covars_prior": 0}
        model, start = GaussianHMM(RACE_STATES, **options), starts[digit]
        model.startprob_, model.transmat_ = np.eye(RACE_STATES)[0], start["transition"]
        model.means_, model.covars_ = start["y_mean"], start["y_cov"].diagonal(0, 1, 2)
        model.fit(np.concatenate(sequences), list(map(len, sequences)))
        scores.append([model.score(frames) for frames in test.frames])
    return np.array(list(words))[np.argmax(scores, 0)]


def race(index, rounds):
    """Seconds to train on the official split and recognise its test set: the first run, and the best later."""
    train, test = index[index.split == "train"], index[index.split == "test"]
    model = bh.HMM(RACE_STATES, bh.MultivariateNormal(covariance="diag"), transitions=bh.left_to_right())
    words = {digit: list(own.frames) for digit, own in train.groupby("digit")}
    starts = {digit: equal_parts(sequences) for digit, sequences in words.items()}
    init = bh.Classifier({digit: bh.from_params(model, start) for digit, start in starts.items()})

    def ours(**options):
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):  # tol=0 never settles
            return bh.fit_classifier(model, train.frames, train.digit, **options).predict(test.frames)

    runners = {
        "bayeshmm, same steps": lambda: ours(init=init, max_iter=RACE_ITERATIONS, tol=0),
        "bayeshmm, defaults": ours,
        "hmmlearn": lambda: by_hmmlearn(words, starts, test),
    }
    seconds, right = {name: [] for name in runners}, {}
    for _ in range(1 + rounds):
        for name, run in runners.items():
            began = time.perf_counter()
            right[name] = 100 * (run() == test.digit).mean()
            seconds[name].append(time.perf_counter() - began)
    times = pd.DataFrame(seconds)
    table = pd.DataFrame({"percent right": right, "first": times.iloc[0], "warm": times.iloc[1:].min()})
    return table.assign(speed=table.warm["hmmlearn"] / table.warm)


def main(accuracy: bool = True, speed: bool = True, rounds: int = 3):
    if not FOLDER.is_dir():
        sys.exit(f"There is no folder {FOLDER}. Set BAYESHMM_DATA to the folder that has fsdd.")
    if accuracy:
        index = recordings()
        for name, make_model in {"mixtures": mixtures, "one Gaussian a state": lambda _: WORD}.items():
            print(f"Percent right with {name}:")
            print(pd.Series(accuracies(index, make_model)).round(2).to_string(), end="\n\n", flush=True)
    if speed:
        print(race(recordings(cepstra=13), rounds).round(2))


if __name__ == "__main__":
    cyclopts.run(main)
