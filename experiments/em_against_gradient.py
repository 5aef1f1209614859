"""Baum-Welch against optax gradient ascent, from the same starts, on strings from the two-state arc model.

    python experiments/em_against_gradient.py

It prints what each method needs to come within 0.01 of the best log-likelihood that any reached from that
start, and draws results/em_against_gradient.png. Times are warm, and interpolated between five whole fits.
"""

import runpy
import time
import warnings
from pathlib import Path

import numpy as np
import optax
import pandas as pd
from matplotlib.figure import Figure

import bayeshmm as bh

ROOT = Path(__file__).resolve().parents[1]
METHODS = {
    "EM": {"method": "em"},
    "L-BFGS": {"method": "gradient"},
    "Adam": {"method": "gradient", "optimizer": optax.adam(0.05)},
}
NEAR = 0.01


def random_start(truth, rng):
    """Random probabilities on the true model's arcs and symbols."""
    drawn = {name: rng.gamma(2, size=value.shape) * (value > 0) for name, value in truth.items()}
    return {name: value / value.sum(-1, keepdims=True) for name, value in drawn.items()}


def climb(model, data, start, iterations, options):
    """The log-likelihood at the start and after each iteration, and the seconds to get there."""

    def timed(steps):
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):  # tol=0 never settles
            history = bh.fit(model, data, init=start, max_iter=int(steps), tol=0, **options).history
        return time.perf_counter() - began, history

    timed(1)
    marks = np.unique(np.geomspace(1, iterations, 5).round())
    seconds, histories = zip(*map(timed, marks), strict=True)
    heights = np.r_[bh.from_params(model, start).log_likelihood(data), histories[-1]]
    steps = np.arange(len(heights))
    seconds = np.interp(steps, marks, np.maximum.accumulate(seconds))
    return pd.DataFrame({"iteration": steps, "seconds": seconds, "height": heights})


def draw(runs, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, x in zip(figure.subplots(1, 2, sharey=True), ["iteration", "seconds"], strict=True):
        for (method, start), run in runs[runs.iteration > 0].groupby(["method", "start"], sort=False):
            colour, label = f"C{list(METHODS).index(method)}", None if start else method
            axes.loglog(run[x], run.gap.clip(lower=1e-6), color=colour, alpha=0.7, label=label)
        axes.set(xlabel=x)
    figure.axes[0].set(ylabel="log-likelihood below the best from that start")
    figure.axes[0].legend()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=150)


def main(steps=2000, starts=5, iterations=500, picture=ROOT / "results" / "em_against_gradient.png"):
    example = runpy.run_path(ROOT / "models" / "two_state_arcs.py")
    model, rng = example["model"], np.random.default_rng(0)
    truth = bh.from_params(model, example["params"])
    data = truth.simulate(steps)["y"]
    begun = [random_start(truth.params, rng) for _ in range(starts)]
    runs = pd.concat(
        [
            climb(model, data, start, iterations, options).assign(method=method, start=number)
            for number, start in enumerate(begun)
            for method, options in METHODS.items()
        ],
        ignore_index=True,
    )
    runs["gap"] = runs.groupby("start").height.transform("max") - runs.height
    arrivals = runs[runs.gap < NEAR].groupby(["method", "start"]).first().groupby("method")
    table = arrivals[["iteration", "seconds"]].median().assign(arrived=arrivals.size())
    print(f"Medians over the starts, of {starts}, that came within {NEAR} in {iterations} iterations:")
    print(table.reindex(list(METHODS)).round(3))
    draw(runs, picture)
    return table


if __name__ == "__main__":
    main()
