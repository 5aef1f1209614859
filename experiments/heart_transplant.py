"""622 heart-transplant patients in continuous time, with grades taken as true or misclassified, as in msm's manual."""

import numpy as np
import pandas as pd

import bayeshmm as bh
from experiments.common import Row, data_path, reference, run, save_picture
from models import heart_transplant, heart_transplant_misclassified

MODELS = {"observed": heart_transplant.model, "misclassified": heart_transplant_misclassified.model}


def fit_model(name):
    visits = pd.read_csv(data_path("msm_cav", "cav.csv"))
    return bh.fit(MODELS[name], visits.assign(grade=visits["state"].where(visits["firstobs"] == 0)), "em")


def compare(name, fit):
    published = reference("msm_cav")["published"]["observed_markov" if name == "observed" else "misclassification"]
    rates, summary, deviance = published["rates_per_year"], fit.summary(), -2 * fit.log_likelihood()
    fitted = [summary.loc[f"transition_rate[{move.replace('-', ', ')}]", "estimate"] for move in rates]
    rate_row = Row(f"{name}: rates a year", list(rates.values()), fitted, 1e-3)
    if name == "observed":
        return [Row(f"{name}: -2 log L", published["minus_2_loglik"], deviance, 0.01), rate_row]
    return [
        Row(f"{name}: -2 log L, rounded", published["minus_2_loglik"], round(deviance)),
        Row(f"{name}: -2 log L (recomputed)", published["recomputed_minus_2_loglik"], deviance, 0.01),
        rate_row,
        Row(f"{name}: grading probabilities", published["emission"], fit.params["grade_probs"], 1e-3),
    ]


def main():
    rows = []
    for name in MODELS:
        fit = fit_model(name)
        print(fit, fit.dwell_times(), sep="\n\n")
        save_picture(fit.plot_occupancy(np.linspace(0, 20, 81)), f"heart_transplant_{name}")
        rows += compare(name, fit)
    return rows


if __name__ == "__main__":
    run(main)
