"""Every file in models/ defines a usable model, and the experiments' comparisons can fail."""

import itertools
import runpy
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers, infer
from scipy import stats

import bayeshmm as bh
from experiments import common, run_all
from experiments.common import Row
from models import factorial, motion_capture, nonverbal

FILES = sorted((common.ROOT / "models").glob("*.py"))
ROWS = 24


def small_data(name):
    rng = np.random.default_rng(0)
    group, step = np.divmod(np.arange(ROWS), ROWS // 2)
    if name == "word":
        return rng.normal(size=(10 * ROWS, 2))
    if name in ("chorales", "spikes"):
        return rng.integers(2, size=(ROWS, 88))
    measured = "growth step angle dist_water fedfunds ogap inf dose waiting duration output"
    columns = {column: rng.uniform(0.1, 3, ROWS) for column in measured.split()}
    columns |= {column: rng.normal(size=ROWS) for column in ("hieffusn", "ollwsdrt", *motion_capture.CHANNELS)}
    counted = "count", "events", "married", "children", "left", *nonverbal.COLUMNS
    columns |= {column: rng.poisson(5, ROWS) for column in counted} | {"months": step}
    columns |= dict.fromkeys(("ID", "id", "subject", "trial", "PTNUM", "ptnum"), group)
    columns |= dict.fromkeys(("state", "grade"), 1 + step // 4)
    return pd.DataFrame(
        columns | {"years": step, "quarter": np.arange(ROWS), "action": rng.choice(["run", "service"], ROWS)}
    )


@pytest.mark.parametrize("path", [path for path in FILES if path.stem != "factorial"], ids=lambda path: path.stem)
def test_each_declaration_has_a_finite_density_that_depends_on_its_parameters(path):
    names = runpy.run_path(str(path))
    model = names["model"]
    assert names["__doc__"]
    assert isinstance(model, bh.HMM)
    symbols = getattr(model.emissions.get("y"), "symbols", None)
    function, arguments = model.numpyro(list(symbols) * 4 if symbols else small_data(path.stem))

    compute_log_probs = jax.jit(lambda values: infer.util.compute_log_probs(function, arguments, {}, values)[0])
    with jax.enable_x64(True):
        rng = np.random.default_rng(1)
        problem = arguments[0]
        first, second = (
            {f"{site.name}_free": rng.uniform(-0.5, 0.5, site.size) for site in problem.sites if site.size}
            for _ in range(2)
        )
        log_probs = jax.device_get(compute_log_probs(first))
        assert set(log_probs) == {*first, "outputs"}
        assert np.isfinite(list(log_probs.values())).all()
        for name in first:
            assert compute_log_probs(first | {name: second[name]})["outputs"] != log_probs["outputs"], name


def test_the_factorial_model_sums_over_two_independent_chains():
    moves, meter = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.2, 0.8]]]), np.array([0.9, 3.1])
    known = {"moves": moves, "increments": np.array([1.0, 1.5]), "noise": 0.8}

    @jax.jit
    def log_likelihood(known):
        trace = handlers.trace(handlers.substitute(factorial.model, known)).get_trace({"meter": meter})
        return trace["meter"]["fn"].log_prob(meter)

    paths = itertools.product(itertools.product((0, 1), repeat=2), repeat=2)
    expected = sum(
        moves[0][small] * moves[1][large] * stats.norm.pdf(meter, np.dot([1, 2.5], [small, large]), 0.8).prod() / 4
        for small, large in paths
    )
    assert float(log_likelihood(known)) == pytest.approx(np.log(expected), abs=1e-5)


@pytest.mark.parametrize(
    ("published", "good", "bad", "rule"),
    [
        ([1, 2], [1, 2.05], [1, 1.8], "within"),
        ([1, 1], [1, 1], 1, "within"),
        (1, 1, np.nan, "within"),
        (-100, -95, -80, "relative"),
        (1, 5, 0.8, "at least"),
        (1, -5, 1.2, "at most"),
    ],
)
def test_a_row_tells_a_match_from_a_mismatch(published, good, bad, rule):
    assert not Row("x", published, good, 0.1, rule).is_mismatch
    assert Row("x", published, bad, 0.1, rule).is_mismatch


def test_run_all_skips_absent_data_and_fails_on_a_mismatch(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(common, "DATA", tmp_path)
    monkeypatch.setattr(common, "RESULTS", tmp_path)
    run_all.main("elk")
    assert "elk: skipped: elk/elk.csv is not in" in capsys.readouterr().out

    monkeypatch.setitem(sys.modules, "experiments.gnp", SimpleNamespace(main=lambda: [Row("AUC", 1, 2)]))
    with pytest.raises(SystemExit, match="1"):
        run_all.main("gnp")
    assert "| AUC | 1 | 2 | 1 **MISMATCH** | 0 |" in (tmp_path / "published.md").read_text()
