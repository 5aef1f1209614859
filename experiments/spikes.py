"""Ten states of 31 hippocampal units on a linear track: the optimum, the posterior, and a held-out score."""

import bayeshmm as bh
from experiments.benchmarks.analyses import SPIKE_TRAINING_ROWS, load_spikes
from experiments.common import Row, reference, run, save_picture


def main():
    model, counts = load_spikes()
    optimum, posterior = bh.fit(model, counts, "em"), bh.fit(model, counts)
    print(posterior.diagnostics)
    save_picture(posterior.plot_transitions(), "spikes_transitions")
    held_out = load_spikes(slice(SPIKE_TRAINING_ROWS, None))[1]
    best_peer = max(reference("spikes")["hmmlearn_log_likelihoods_seeds_0_to_2"])
    return [
        Row("EM: log L, against hmmlearn's best of three", best_peer, optimum.log_likelihood(), rule="at least"),
        Row("posterior mean: held-out log L a row", None, posterior.log_likelihood(held_out) / len(held_out)),
        Row("NUTS: largest R-hat", None, posterior.summary()["r_hat"].max()),
    ]


if __name__ == "__main__":
    run(main)
