"""Segmenting six motion-capture recordings into twelve actions with a switching vector autoregression."""

import pandas as pd
from scipy.special import comb

import bayeshmm as bh
from experiments.benchmarks.analyses import load_mocap6
from experiments.common import Row, reference, run, save_picture


def compute_adjusted_rand_index(first, second):
    """Hubert and Arabie (1985)."""
    counts = pd.crosstab(first, second).to_numpy()
    both, in_first, in_second = (comb(own, 2).sum() for own in (counts, counts.sum(1), counts.sum(0)))
    expected = in_first * in_second / comb(counts.sum(), 2)
    return (both - expected) / ((in_first + in_second) / 2 - expected)


def main():
    model, table = load_mocap6()
    fit = bh.fit(model, table, "em")
    print(fit.diagnostics)
    save_picture(fit.plot_transitions(), "motion_capture_transitions")
    agreement = compute_adjusted_rand_index(fit.viterbi(), table["action"])
    peer = reference("mocap6")["dynamax_adjusted_rand_index"]
    return [
        Row("log L", None, fit.log_likelihood()),
        Row("adjusted Rand index, against dynamax's", peer, agreement, rule="at least"),
    ]


if __name__ == "__main__":
    run(main)
