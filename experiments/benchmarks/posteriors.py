"""Effective samples a second against plain NumPyro and Stan, each cold in a process of its own."""

import compileall
import os
import subprocess
import tempfile

import numpy as np

from experiments.benchmarks.timing import ROOT, Cell, in_fresh_process
from experiments.common import data_path

DRAWS = 1000  # Stan's default, and bayeshmm's. Peers warm up for as long as they draw.
# Each work and its chains, which are fewer where the peers are slowest.
WORKS = {"50 sequences with transition covariates": ("covariates", 4), "3 states x 5,000 steps": ("3x5000", 4)}
LARGE = {"5 states x 20,000 steps": ("5x20000", 2)}
PATIENCE, _START_UP = 960, 10  # seconds
_ROUNDS = 5
_COLUMNS = ("bayeshmm, s", "bayeshmm, ESS", "peer, s", "peer, ESS", "peer's chains that agree")


def _has_stan():
    return bool(os.environ.get("CMDSTAN")) or print("Stan is skipped: CMDSTAN does not name an installation.")


def _against(peer, work, chains, ours):
    """The peer's seconds, ESS and agreeing chains, and the ratio."""
    rate = ours["ess"] / ours["seconds"]
    try:
        theirs = in_fresh_process("samplers", peer, work, chains, DRAWS, timeout=PATIENCE + _START_UP)[0]
    except subprocess.TimeoutExpired:
        highest_ess = chains * DRAWS * np.log10(chains * DRAWS)  # ArviZ's cap
        return (f"over {PATIENCE}", "stopped", "unknown"), f"over {int(rate * PATIENCE / highest_ess)}"
    agreeing = np.abs(np.subtract(theirs["means"], np.mean(ours["means"], 0))).max(1) < 0.05
    figures = theirs["seconds"], theirs["ess"], f"{agreeing.sum()} of {chains}"
    return figures, rate * theirs["seconds"] / theirs["ess"]


def sampling(works=WORKS):
    for title, (work, chains) in works.items():
        ours = in_fresh_process("samplers", "bayeshmm", work, chains, DRAWS)[0]
        # Stan's hmm_marginal takes one transition matrix, so it cannot state the covariate model.
        for peer in ["NumPyro"] + (["Stan"] if work != "covariates" and _has_stan() else []):
            theirs, ratio = _against(peer, work, chains, ours)
            figures = dict(zip(_COLUMNS, (ours["seconds"], ours["ess"], *theirs), strict=True))
            yield Cell(f"{title}: {peer}", figures, ratio)


def whole_process():
    path = data_path("earthquakes", "earthquakes.csv")
    compileall.compile_dir(ROOT / "bayeshmm", quiet=1)  # as pip does on installing, and has for the peer
    with tempfile.TemporaryDirectory() as folder:
        scripts = ("NumPyro", path), ("bayeshmm", path), ("bayeshmm", path, folder)
        in_fresh_process("earthquake_script", *scripts[-1])
        runs = [in_fresh_process("earthquake_script", *script) for _ in range(_ROUNDS) for script in scripts]
    rates, times = zip(*runs, strict=True)
    np.testing.assert_allclose(np.divide(rates, rates[0]), 1, rtol=0.05)
    peer_seconds, *ours = np.median(np.reshape(times, (_ROUNDS, -1)), 0)
    for title, seconds in zip(("cold", "with the disk cache"), ours, strict=True):
        figures = {"bayeshmm, s": seconds, "NumPyro, s": peer_seconds}
        yield Cell(f"earthquake posterior, {title}", figures, peer_seconds / seconds)
