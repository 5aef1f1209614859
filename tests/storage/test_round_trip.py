"""A saved fit answers as the original does, whichever version saved it and whatever the defaults have become."""

import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import bayeshmm as bh
from bayeshmm.declare import roles
from bayeshmm.declare.dynamics import build
from tests.storage.model_kinds import KINDS, fit_kind, make_table


def save_and_load(fit, path):
    fit.save(path)
    return bh.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_fit_keeps_its_parameters_priors_and_paths(kind, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("fits_version_1.zip")) as archive:
        expected = json.loads(archive.read(f"{kind}.json"))
        loaded = bh.load(archive.extract(f"{kind}.nc", tmp_path))
    for fit in (loaded, save_and_load(loaded, tmp_path / "resaved.nc")):
        assert {name: value.tolist() for name, value in fit.params.items()} == expected["params"]
        assert fit.priors == expected["priors"]
        assert fit.viterbi().tolist() == expected["viterbi"]
        assert fit.log_likelihood() == pytest.approx(expected["log_likelihood"], rel=1e-10)
        if "draws" in expected:
            assert {name: value.tolist() for name, value in fit.draws.items()} == expected["draws"]


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS, 1)))
def test_saved_fit_answers_as_the_original(seed, kind, tmp_path):
    fit = fit_kind(kind, make_table(seed))
    loaded = save_and_load(fit, tmp_path / "fit.nc")
    # Equal compiled inputs give equal answers to every query, including those that are not run here.
    original_problem, loaded_problem = (own._knowledge.binding.training.problem for own in (fit, loaded))
    jax.tree.map(np.testing.assert_array_equal, original_problem, loaded_problem)
    assert (loaded.priors, loaded.converged, str(loaded.model)) == (fit.priors, fit.converged, str(fit.model))
    np.testing.assert_equal(dict(loaded.draws), dict(fit.draws))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    new_table = make_table(seed + 100)
    assert loaded.log_likelihood(new_table) == fit.log_likelihood(new_table)
    np.testing.assert_array_equal(loaded.viterbi(new_table), fit.viterbi(new_table))


def test_saved_fit_keeps_its_priors_when_the_defaults_change(tmp_path, monkeypatch):
    model, table = bh.HMM(2, {"y": bh.Normal("~ spiky")}), make_table(0)
    fit = bh.fit(model, table, "em", estimate="map", num_starts=2)
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(roles, "_FENCE_WIDTH", np.inf)  # moves the centers of the output and of the term too
    monkeypatch.setattr(roles, "_MAX_PRIOR_Z", 0.1)
    monkeypatch.setattr(build, "_DEFAULT_STICKINESS", 9.0)
    loaded, refit = bh.load(tmp_path / "fit.nc"), bh.fit(model, table, "em", estimate="map", num_starts=2)
    assert loaded.priors == fit.priors
    assert all(refit.priors[name] != fit.priors[name] for name in ("transition", "y_mean_coef", "y_sd"))
    for group in ("prior", "posterior"):
        np.testing.assert_allclose(loaded.idata[group]["y_mean_coef"], fit.idata[group]["y_mean_coef"], rtol=1e-5)
