"""How many levels of activity do the yearly counts of major earthquakes, 1900-2006, need?"""

from dataclasses import replace

import pandas as pd

import bayeshmm as bh
from experiments.common import Row, data_path, r_hat_row, reference, run, save_picture
from models.earthquakes import model

FITS = [(2, "estimated"), (3, "estimated"), (4, "estimated"), (2, "stationary"), (3, "stationary")]


def read():
    return pd.read_csv(data_path("earthquakes", "earthquakes.csv"))


def reproduce(states, initial, method="em", seed=0):
    fit = bh.fit(replace(model, states=states, initial=initial), read(), method, seed=seed)
    known, name = reference("earthquakes"), f"{states} states, {initial} start"
    if states == 4:  # the published fit is only a local optimum
        best = known["computed_here"]["free_initial_4_better"]["loglik"]
        return [Row(f"{name}: log L (recomputed)", best, fit.log_likelihood(), 1e-3, "at least")]
    published = known["published"][f"{'stationary' if initial == 'stationary' else 'free_initial'}_{states}"]
    return [
        Row(f"{name}: log L", -published["neg_loglik"], fit.log_likelihood(), 1e-3),
        Row(f"{name}: rates", published["rates"], fit.params["count_rate"], 0.01),
        Row(f"{name}: transitions", published["transition"], fit.params["transition"], 1e-3),
    ]


def selection_rows(selection):
    published = reference("earthquakes")["published"]
    rows = []
    for criterion in ("aic", "bic"):
        values = pd.Series({states: published[f"stationary_{states}"][criterion] for states in (2, 3, 4)})
        rows += [
            Row(f"{criterion.upper()} of 2, 3, 4 states", values, selection.loc[values.index, criterion], 2e-3),
            Row(f"states chosen by {criterion.upper()}", values.idxmin(), selection.best[criterion]),
        ]
    return rows


def main():
    selection = bh.select_states(model, read())
    fit = selection.fits[3]
    print(selection.round(2).to_string(), selection.best, fit, fit.forecast(5), sep="\n\n")
    save_picture(selection.plot(), "earthquakes_selection")
    save_picture(fit.plot_states(read(), x="year"), "earthquakes_states")
    return [*(row for case in FITS for row in reproduce(*case)), *selection_rows(selection), r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
