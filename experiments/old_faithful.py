"""299 consecutive eruptions of Old Faithful, and a forecast of the next three."""

import pandas as pd

import bayeshmm as bh
from experiments.common import Row, data_path, r_hat_row, run, save_picture
from models.old_faithful import model


def main():
    fit = bh.fit(model, pd.read_csv(data_path("geyser", "geyser.csv")))
    print(fit, fit.forecast(3), sep="\n\n")
    save_picture(fit.plot_emissions(), "old_faithful_emissions")
    waiting, duration = fit.params["waiting_duration_mean"].T
    return [Row("mean wait, minutes", None, waiting), Row("mean duration, minutes", None, duration), r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
