"""The posterior of the rates of joint damage in 271 patients, beside the fit of R's msm."""

import numpy as np

import bayeshmm as bh
from experiments.benchmarks.analyses import load_psor
from experiments.common import Row, r_hat_row, reference, run, save_picture


def main():
    model, visits = load_psor()
    fit = bh.fit(model, visits)
    print(fit)
    save_picture(fit.plot_occupancy(np.linspace(0, 30, 61)), "psoriatic_arthritis_occupancy")
    # msm's fit shares this coefficient between the three transitions, so it lies among ours.
    effects = fit.draws["transition_rate_coef"][..., [0, 1, 2], [1, 2, 3], 1]
    expected = reference("psor")["recomputed"]["hieffusn"]
    return [Row("mean log hazard ratio of many effusions (recomputed)", expected, effects.mean(), 0.2), r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
