"""Four elk tracks, from raw coordinates to a map of where the animals were encamped or exploring."""

import pandas as pd

import bayeshmm as bh
from experiments.common import Row, data_path, r_hat_row, reference, run, save_picture
from models.elk import model


def read():
    fixes = pd.read_csv(data_path("elk", "elk.csv"), usecols=["ID", "Easting", "Northing", "dist_water"])
    return bh.steps_and_angles(fixes, "Easting", "Northing", sequence="ID", unit=1000)


def reproduce(seed=0):
    """The published log-likelihood counts three rows twice, so the reference is the same fit made correctly."""
    fit, known = bh.fit(model, read(), "em", seed=seed), reference("elk")
    correct, path = known["computed_here"]["two_state_correct_likelihood"], known["published"]["two_state"]
    return [
        Row("log L (recomputed)", correct["loglik"], fit.log_likelihood(), 1e-3, "at least"),
        *(
            Row(f"{name} (recomputed)", correct[name], fit.params[name], 0.01)
            for name in ("step_mean", "step_sd", "angle_mean", "angle_concentration")
        ),
        Row("first 25 decoded states", path["viterbi_first_25"], fit.viterbi()[:25] + 1),
    ]


def main():
    tracks = read()
    fit = bh.fit(model, tracks)
    print(fit)
    save_picture(fit.plot_track("Easting", "Northing", tracks), "elk_tracks")
    save_picture(fit.plot_effects("dist_water"), "elk_effects")
    return [*reproduce(), r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
