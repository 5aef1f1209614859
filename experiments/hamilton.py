"""Hamilton's business cycle: the published optimum, then the full posterior that the published analysis lacks."""

import numpy as np
import pandas as pd

import bayeshmm as bh
from experiments.common import Row, data_path, r_hat_row, reference, run, save_picture
from models.hamilton import model

LAGS = 4


def reproduce(seed=0):
    published = reference("hamilton_gnp")["published"]["ar4"]
    high = pd.read_csv(data_path("hamilton_gnp", "reference_ar4_probabilities.csv"))
    fit = bh.fit(model, bh.dataset("gnp"), "em", seed=seed)
    params, errors = fit.params, published["standard_errors"]
    their_errors = [errors["p11"], errors["p21"], *errors["means"], *errors["ar"]]
    entries = ["transition[0, 0]", "transition[1, 0]", "growth_mean[0]", "growth_mean[1]"]
    entries += [f"growth_ar[0, {lag}]" for lag in range(1, LAGS + 1)]
    return [
        Row("log L", published["loglik"], fit.log_likelihood(), 1e-3),
        Row("means", published["means"], params["growth_mean"], 1e-3),
        Row("AR coefficients", published["ar"], params["growth_ar"][0], 1e-3),
        Row("log sd", published["log_sigma"], np.log(params["growth_sd"][0]), 1e-3),
        Row("transitions", published["transition"], params["transition"], 1e-3),
        Row("standard errors", their_errors, fit.summary().loc[entries, "sd"], 0.02, "relative"),
        Row("filtered P(high growth)", high["filtered"], fit.filter()[LAGS:, 1], 1e-3),
        Row("smoothed P(high growth)", high["smoothed"], fit.smooth()[LAGS:, 1], 1e-3),
    ]


def main():
    rows, gnp = reproduce(), bh.dataset("gnp")
    fit = bh.fit(model, gnp)
    print(fit, fit.dwell_times(), sep="\n\n")
    save_picture(fit.plot_states(gnp, shade="recession", shade_label="dated recession"), "hamilton_states")
    return [*rows, Row("posterior means of the means", None, fit.params["growth_mean"]), r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
