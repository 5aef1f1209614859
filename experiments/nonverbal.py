"""A multilevel model of who speaks and who looks in ten conversations, as in the tutorial of R's mHMMbayes."""

import numpy as np
from scipy.special import softmax

import bayeshmm as bh
from experiments.benchmarks.analyses import load_nonverbal
from experiments.common import Row, r_hat_row, reference, run, save_picture
from models.nonverbal import COLUMNS


def compute_population_probabilities(fit, name):
    """The posterior mean for a pair whose random effects are zero."""
    return softmax(fit.draws[f"{name}_coef"][..., 0], -1).mean((0, 1))


def main():
    fit, published = bh.fit(*load_nonverbal()), reference("nonverbal")
    print(fit)
    save_picture(fit.plot_transitions(), "nonverbal_transitions")
    emissions = {column: compute_population_probabilities(fit, f"{column}_probs") for column in COLUMNS}
    order = np.argsort(-emissions["p_vocalizing"][:, 1])  # the published first state is the patient's turn
    self_transitions = np.diag(compute_population_probabilities(fit, "transition"))[order]
    # The published priors differ from ours.
    return [
        Row("self-transitions", np.diag(published["transition"]), self_transitions, 0.02),
        *(Row(f"probabilities of {column}", published[column], emissions[column][order], 0.06) for column in COLUMNS),
        r_hat_row(fit),
    ]


if __name__ == "__main__":
    run(main)
