"""Segmenting the 48,502 bases of phage lambda by their composition."""

import pandas as pd

import bayeshmm as bh
from experiments.common import Row, data_path, run, save_picture
from models.genome import model


def main():
    _header, *lines = data_path("lambda_phage", "NC_001416.1.fasta").read_text().splitlines()
    genome = "".join(lines)
    fit = bh.fit(model, genome, "em")
    bases = pd.DataFrame({"position": range(1, len(genome) + 1), "state": fit.viterbi()})
    bases["gc"] = [base in "GC" for base in genome]
    segments = bases.groupby(bases["state"].diff().ne(0).cumsum().rename("segment")).agg(
        start=("position", "first"), end=("position", "last"), state=("state", "first"), gc=("gc", "mean")
    )
    print(fit, segments.round(3), sep="\n\n")
    save_picture(fit.plot_states(), "genome_states")
    return [
        Row("log L", None, fit.log_likelihood()),
        Row("share of G and C in each state", None, fit.params["y_probs"][:, 1:3].sum(1)),
        Row("decoded segments", None, len(segments)),
    ]


if __name__ == "__main__":
    run(main)
