"""Small fits of several kinds of model.

With commit 209a609 installed, `python tests/storage/model_kinds.py ZIP_PATH` saves them and their results as
fits_version_1.zip.
"""

import json
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import bayeshmm as bh

MAP_OPTIONS = {"method": "em", "estimate": "map", "num_starts": 1, "max_iter": 15}
KINDS = {
    "lags_and_splines": (
        bh.HMM(2, {"y": bh.Normal("~ lag(y, 1) + bs(x, df=4) + spiky", "~ x")}, sequence="id"),
        MAP_OPTIONS,
    ),
    "lagged_covariate": (
        bh.HMM(2, {"y": bh.Normal()}, transitions=bh.Transitions(formula="~ lag(x, 1)"), sequence="id"),
        MAP_OPTIONS,
    ),
    "random_effects": (
        bh.HMM(2, {"y": bh.Normal("~ s(x, k=5) + (1 | id)")}, sequence="id"),
        {"method": "nuts", "num_starts": 1, "num_chains": 1, "num_warmup": 20, "num_samples": 10},
    ),
    "semi_markov": (
        bh.HMM(2, {"count": bh.Poisson()}, transitions=bh.SemiMarkov("negative_binomial", 12), sequence="id"),
        MAP_OPTIONS,
    ),
    "continuous_time": (
        bh.HMM(
            2,
            {"size": bh.Gamma(), "count": bh.NegativeBinomial()},
            transitions=bh.ContinuousTime(),
            sequence="id",
            time="time",
        ),
        MAP_OPTIONS,
    ),
    "multivariate": (bh.HMM(2, {("y", "echo"): bh.MultivariateNormal()}, sequence="id"), MAP_OPTIONS),
}


def make_table(seed):
    """Return 4 interleaved sequences, with distant rows in `y`, `spiky`, `size` and `count`."""
    rng, num_rows = np.random.default_rng(seed), 96
    states, is_distant = np.arange(num_rows) // 24 % 2, np.arange(num_rows) == 50
    y = 1000 + 5 * states + rng.normal(size=num_rows) + 60 * is_distant
    return pd.DataFrame(
        {
            "id": np.tile(list("abcd"), num_rows // 4),
            "time": rng.exponential(size=num_rows).cumsum(),
            "x": rng.permutation(np.linspace(-1, 1, num_rows)),
            "spiky": rng.normal(size=num_rows) + 500 * np.roll(is_distant, 9),
            "y": y,
            "echo": y + 0.05 * rng.normal(size=num_rows),
            "size": rng.gamma(9, 1 + 3 * states) * (1 + 100 * is_distant),
            "count": rng.poisson(200 + 100 * states) * ~is_distant,
        }
    )


def fit_kind(kind, table):
    model, options = KINDS[kind]
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):  # the fits are cut short
        return bh.fit(model, table, **options)


def write_fits(zip_path):
    with zipfile.ZipFile(zip_path, "w", zipfile.ZIP_LZMA) as archive, tempfile.TemporaryDirectory() as directory:
        for kind in KINDS:
            fit, path = fit_kind(kind, make_table(0)), Path(directory, f"{kind}.nc")
            fit.save(path)
            archive.write(path, path.name)
            results = {"params": fit.params, "priors": fit.priors, "viterbi": fit.viterbi()}
            results |= {"log_likelihood": fit.log_likelihood()} | ({"draws": fit.draws} if fit.method == "nuts" else {})
            archive.writestr(f"{kind}.json", json.dumps(results, default=lambda array: array.tolist()))


if __name__ == "__main__":
    with mock.patch("bayeshmm.queries.knowledge._LAPLACE_SHAPE", (1, 4)):  # keeps the files small
        write_fits(sys.argv[1])
