"""Five stages in the family lives of 2,000 Swiss people, as in the paper on R's seqHMM."""

import bayeshmm as bh
from experiments.benchmarks.analyses import load_biofam
from experiments.common import Row, run, save_picture

BEST_LOG_LIKELIHOOD = -14246
NUM_SEEDS = 10


def main():
    model, table = load_biofam()
    worst = min(bh.fit(model, table, "em", seed=seed).log_likelihood() for seed in range(NUM_SEEDS))
    fit = bh.fit(model, table)
    print(fit)
    save_picture(fit.plot_transitions(), "life_courses_transitions")
    return [
        Row(f"EM: worst log L of {NUM_SEEDS} seeds (a target)", BEST_LOG_LIKELIHOOD, worst, rule="at least"),
        Row("NUTS: largest R-hat", None, fit.summary()["r_hat"].max()),
    ]


if __name__ == "__main__":
    run(main)
