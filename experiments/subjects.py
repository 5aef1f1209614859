"""Recovering the population's rates, dose effects and spread from 40 simulated subjects."""

import numpy as np
import pandas as pd

import bayeshmm as bh
from experiments.common import Row, r_hat_row, run, save_picture
from models.subjects import model

COEFFICIENTS = np.array([[1.0, 0.3], [3.0, -0.2]])  # (state, term): the log rate's intercept and dose effect
SPREAD = np.array([0.4, 0.2])
LEAVING = 0.1


def simulate(rng, subjects=40, steps=50):
    subject, dose = np.repeat(np.arange(subjects), steps), rng.normal(size=subjects * steps)
    switches = rng.random((subjects, steps)) < np.r_[0.5, np.full(steps - 1, LEAVING)]
    state = switches.cumsum(1).ravel() % 2
    effects = rng.normal(0, SPREAD, (subjects, 2))
    log_rate = COEFFICIENTS[state, 0] + COEFFICIENTS[state, 1] * dose + effects[subject, state]
    return pd.DataFrame({"subject": subject, "dose": dose, "events": rng.poisson(np.exp(log_rate))})


def main():
    fit = bh.fit(model, simulate(np.random.default_rng(0)))
    print(fit)
    save_picture(fit.plot_effects("dose"), "subjects_effects")
    intercepts, slopes = fit.params["events_rate_coef"].T
    # Tolerances are about three standard errors for a sample of this size.
    return [
        Row("intercepts (simulated)", COEFFICIENTS[:, 0], intercepts, 0.2),
        Row("dose effects (simulated)", COEFFICIENTS[:, 1], slopes, 0.06),
        Row("sd between subjects (simulated)", SPREAD, fit.params["events_rate_by_subject_sd"], 0.35, "relative"),
        r_hat_row(fit),
    ]


if __name__ == "__main__":
    run(main)
