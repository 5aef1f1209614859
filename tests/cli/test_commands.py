import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayeshmm as bh
from bayeshmm.cli.models import build_model
from bayeshmm.cli.options import ModelOptions

EM = "--states 2 --emit growth=normal --time quarter --method em"
HANDWRITTEN = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist, bayeshmm as bh

def model(data):
    print("tracing")
    mean = numpyro.sample("mean", dist.Normal(0, 5).expand([2]).to_event(1))
    growth = data["growth"]
    hmm = bh.HiddenMarkov(jnp.full(2, 0.5), 0.1 + 0.8 * jnp.eye(2), dist.Normal(mean), num_steps=len(growth))
    numpyro.sample("growth", hmm, obs=growth)
"""


@pytest.fixture(scope="module")
def fitted(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    bh.dataset("gnp").to_csv(folder / "gnp.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, run(f"fit gnp.csv {EM} --json --out fit.nc")


@pytest.fixture(autouse=True)
def in_scratch_folder(fitted, tmp_path, monkeypatch):
    shutil.copytree(fitted[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected():
    return bh.fit(bh.HMM(2, {"growth": bh.Normal()}, time="quarter"), bh.dataset("gnp"), "em")


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_json_holds_the_librarys_fit(fitted, expected):
    result = fitted[1]
    printed = strict_json(result.out)
    assert (result.status, printed["converged"]) == (0, True)
    assert printed["log_likelihood"] == pytest.approx(expected.log_likelihood(), abs=1e-8)
    assert printed["params"].keys() == expected.params.keys()
    np.testing.assert_allclose(printed["params"]["transition"], expected.params["transition"], atol=1e-8)
    assert "Saved the fit to fit.nc" in result.err


def test_a_spreadsheets_file_on_standard_input(run, expected):
    text = "\ufeffUS GNP\r\n\r\n" + bh.dataset("gnp").rename(columns=str.title).to_csv(sep=";", decimal=",")
    result = run(f"fit - {EM}", text.encode())
    assert result.status == 0
    assert f"log-likelihood: {expected.log_likelihood():.4f}" in result.out
    assert "growth_mean[0]" in result.out


def test_an_unconverged_fit_has_its_own_code_and_is_still_written(run):
    result = run(f"fit gnp.csv {EM} --max-iter 1 --json --out short.nc")
    assert (result.status, strict_json(result.out)["converged"]) == (3, False)
    assert "warning:" in result.err
    assert "did not converge" in run("decode short.nc gnp.csv").err


def test_a_constant_column_is_no_success(run):
    result = run("fit - --states 2 --emit growth=normal --method em", b"growth\n" + b"2.5\n" * 135)
    assert result.status == 3 and "collapsed" in result.err


def test_decode_adds_states_to_the_rows(run, expected):
    data = bh.dataset("gnp")
    table = pd.read_csv(io.StringIO(run("decode fit.nc gnp.csv").out))
    pd.testing.assert_frame_equal(table[data.columns], data)
    np.testing.assert_array_equal(table["state"], expected.viterbi(data))
    np.testing.assert_allclose(table[["p_0", "p_1"]], expected.smooth(data), atol=1e-8)

    assert run("decode fit.nc gnp.csv --out once.tsv").out == ""
    run("decode fit.nc once.tsv --probabilities filter --out twice.parquet")
    twice = pd.read_parquet("twice.parquet")
    np.testing.assert_allclose(twice["p_1_2"], expected.filter(data)[:, 1], atol=1e-8)


def test_decode_continues_a_history(run, expected):
    data = bh.dataset("gnp")
    data[:100].to_csv("early.csv"), data[100:].to_csv("late.csv")
    rows = strict_json(run("decode fit.nc late.csv --after early.csv --json").out)["rows"]
    np.testing.assert_allclose([row["p_0"] for row in rows], expected.smooth(data)[100:, 0], atol=1e-8)


def test_forecast(run, expected):
    rows = pd.DataFrame(strict_json(run("forecast fit.nc --horizon 2 --level 0.5 --json").out)["rows"])
    assert rows["quarter"].str[:10].tolist() == ["1985-01-01", "1985-04-01"]
    np.testing.assert_allclose(rows["growth_upper"], expected.forecast(2).summary(0.5)["growth_upper"])


def test_report(run):
    assert run("report fit.nc").status == 0
    assert "growth_mean" in Path("fit.html").read_text(encoding="utf-8")


def test_select(run, expected):
    result = run("select gnp.csv --states 1-2 --emit growth=normal --method em --json")
    printed, growth = strict_json(result.out), bh.dataset("gnp")["growth"]
    one_state = -len(growth) / 2 * (np.log(2 * np.pi * growth.var(ddof=0)) + 1)
    assert [row["log_likelihood"] for row in printed["rows"]] == pytest.approx([one_state, expected.log_likelihood()])
    assert (result.status, printed["best"]["aic"]) == (0, 2)


def test_demo(run):
    result = run("demo")
    assert result.status == 0
    assert "r_hat" in result.out and "converged: yes" in result.out
    assert Path("gnp_recessions.png").read_bytes().startswith(b"\x89PNG")


def test_a_declared_model_file(run, expected):
    Path("two.py").write_text("import bayeshmm as bh\nmodel = bh.HMM(5, {'growth': bh.Normal()})")
    printed = strict_json(run("fit gnp.csv --model two.py --states 2 --method em --json").out)
    assert printed["log_likelihood"] == pytest.approx(expected.log_likelihood())


def test_a_handwritten_model_file(run):
    Path("own.py").write_text(HANDWRITTEN)
    result = run("fit gnp.csv --model own.py --method em --json --out own.nc")
    assert len(set(strict_json(result.out)["params"]["mean"])) == 2
    assert "--model FILE.py" in run("decode own.nc gnp.csv").err
    assert len(strict_json(run("decode own.nc gnp.csv --model own.py --json").out)["rows"]) == 135
    result = run("fit - --model own.py", b"x\n1\n2\n")
    assert result.status == 2 and "own.py, line 7: KeyError" in result.err


def test_options_declare_the_model():
    options = ModelOptions(
        emit=("hits=Binomial(trials=shots)", "x, y=multivariate_normal(covariance=diag)", "z=normal(mean=0)"),
        formula=("hits_prob ~ wind", "transition ~ hour", "initial ~ age"),
        shared=("z_sd",),
        transitions="left-to-right",
        sequence=("site", "day"),
        known_states="label",
    )
    emissions = {
        "hits": bh.Binomial("shots", "~ wind"),
        ("x", "y"): bh.MultivariateNormal(covariance="diag"),
        "z": bh.Normal(0, bh.Param(shared=True)),
    }
    moves = bh.Transitions(formula="~ hour", max_skip=0)
    model = bh.HMM(
        ["a", "b"],
        emissions,
        transitions=moves,
        initial="~ age",
        sequence=("site", "day"),
        known_states="label",
    )
    assert repr(build_model(["a", "b"], options)) == repr(model)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit gnp.csv --states 2", "--emit count=poisson"),
        ("fit gnp.csv --emit growth=normal", "--states 3"),
        ("fit gnp.csv --states 0 --emit growth=normal", "--states is '0'"),
        ("fit gnp.csv --states 2 --emit growth", "COLUMN=FAMILY"),
        ("fit gnp.csv --states 2 --emit growth=norml", "Did you mean normal"),
        ("fit gnp.csv --states 2 --emit 'growth=normal(sigma=1)'", "mean, sd"),
        ("fit gnp.csv --states 2 --emit 'growth=normal(sd=exit())'", "name=value"),
        ("fit gnp.csv --states 2 --emit growth=poisson", "line 2 of gnp.csv"),
        ("fit gnp.csv --states 2 --emit quarter=normal", "'1951Q2' on line 2"),
        ("fit gnp.csv --model gnp.csv", "gnp.csv, line 2: SyntaxError"),
        (f"fit gnp.csv {EM} --model fit.nc", "cannot be combined"),
        (f"fit gnp.csv {EM} --shared sd", "growth_mean, growth_sd"),
        (f"fit gnp.csv {EM} --formula '~ recession'", "must name a parameter"),
        (f"fit gnp.csv {EM} --formula 'transition ~ rate'", "no column 'rate'"),
        (f"fit gnp.csv {EM} --num-chains 2", "no option --num-chains"),
        (f"fit gnp.csv {EM} --sead 1", "--sead"),
        (f"fit nowhere.csv {EM}", "no file nowhere.csv"),
        (f"fit gnp.csv {EM} --out nowhere/fit.nc", "cannot write"),
        (f"fit gnp.csv {EM} --out .", "folder"),
        (f"fit gnp.csv {EM} --out a --report ./a", "both name"),
        ("select gnp.csv --emit growth=normal --states 3-1", "1-5"),
        ("decode gnp.csv gnp.csv", "not saved by bayeshmm"),
        ("forecast fit.nc --horizon 0", "--horizon"),
        ("demo --plot plot.txt", ".png"),
        ("tagger train --out tagger.nc", "Name a file"),
    ],
)
def test_a_mistake_gets_a_message(run, command, message):
    result = run(command)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "empty"),
        ("y\n", "empty"),
        ("y\n1.5\n", "fewer than the 3 states"),
        ("y\n1.5\n2\n", "fewer than the 3 states"),
        ("y\nNA\nNA\nNA\nNA\n", "Every value of 'y' is missing"),
        ("y\n1\n2\ninf\n4\n", "line 4 of standard input"),
        ("y\n1\n2\n1e999\n4\n", "line 4 of standard input"),
        ("y\n1\ntwo\n3\n4\n", "line 3 of standard input"),
        ("t,y\n1,1\n2\n3,3\n4,4\n", "line 3 of standard input"),
    ],
)
def test_data_that_cannot_be_fitted(run, rows, message):
    result = run("fit - --states 3 --emit y=normal --method em --out fit.nc", rows.encode())
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert bh.load("fit.nc").states == [0, 1]


@pytest.mark.parametrize(
    "command",
    [
        f"fit gnp.csv {EM} --out link",
        f"fit link {EM} --report gnp.csv",
        f"fit gnp.csv {EM} --checkpoint ./gnp.csv",
        "decode fit.nc gnp.csv --out gnp.csv",
        "forecast fit.nc --horizon 1 --out fit.nc",
        "report fit.nc --out fit.nc",
    ],
)
def test_no_input_is_overwritten(run, fitted, command):
    Path("link").symlink_to("gnp.csv")
    result = run(command)
    assert result.status == 2 and "would be lost" in result.err
    assert all(Path(path.name).read_bytes() == path.read_bytes() for path in fitted[0].iterdir())
