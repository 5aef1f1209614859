"""Switching regressions for the US federal funds rate, as in Stata's manual and statsmodels' tests."""

from dataclasses import replace

import numpy as np
import pandas as pd

import bayeshmm as bh
from experiments.common import Row, data_path, r_hat_row, reference, run, save_picture
from models.fedfunds import model, rule

# The mean's formula, the first row used, and the published names of its terms.
FITS = {
    "switching_mean": (None, 0, ["means"]),
    "with_lag": ("~ lag(fedfunds, 1)", 0, ["intercept", "lag"]),
    "with_lag_gap_inflation": (rule.mean, 3, ["intercept", "lag", "ogap", "inf"]),
}


def reproduce(name):
    mean, first, terms = FITS[name]
    published, label = reference("fedfunds")["published"][name], name.replace("_", " ")
    fit = bh.fit(replace(model, emissions={"fedfunds": replace(rule, mean=mean)}), bh.dataset("fedfunds")[first:], "em")
    summary = fit.summary()
    means, moves = summary.filter(like="fedfunds_mean", axis=0), summary.filter(like="transition", axis=0)

    coefficients = np.transpose([published[term] for term in terms])
    fitted = means["estimate"].to_numpy().reshape(2, -1)
    order = min([0, 1], [1, 0], key=lambda order: np.abs(fitted[order] - coefficients).sum())
    errors = published["standard_errors"]
    their_errors = [errors["p11"], errors["p21"], *np.transpose([errors[term] for term in terms]).flat]
    our_errors = [*moves["sd"].to_numpy()[::2][order], *means["sd"].to_numpy().reshape(2, -1)[order].flat]
    rows = [
        Row(f"{label}: log L", published["loglik"], fit.log_likelihood(), 1e-3),
        Row(f"{label}: coefficients", coefficients, fitted[order], 1e-3),
        Row(f"{label}: sd", published["sigma"], fit.params["fedfunds_sd"][0], 1e-3),
        Row(f"{label}: transitions", published["transition"], fit.params["transition"][order][:, order], 1e-3),
        Row(f"{label}: standard errors", their_errors, our_errors, 0.02, "relative"),
    ]
    return rows + probability_rows(fit) if mean is None else rows


def probability_rows(fit):
    published = pd.read_csv(data_path("fedfunds", "reference_switching_mean_probabilities.csv"))
    tables = {"predicted": fit.predicted(), "filtered": fit.filter(), "smoothed": fit.smooth()}
    return [Row(f"switching mean: {kind} P(low)", published[kind], ours[:, 0], 1e-3) for kind, ours in tables.items()]


def reproduce_three_states(seed=0):
    best = reference("fedfunds")["published"]["three_states"]["better_loglik_in_same_test"]
    fit = bh.fit(replace(model, states=3), bh.dataset("fedfunds")[3:], "em", seed=seed)
    return [Row("three states: log L", best, fit.log_likelihood(), 1e-3, "at least")]


def main():
    rates = bh.dataset("fedfunds")[3:]
    fit = bh.fit(model, rates)
    print(fit)
    save_picture(fit.plot_states(rates), "fedfunds_states")
    return [*(row for name in FITS for row in reproduce(name)), *reproduce_three_states(), r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
