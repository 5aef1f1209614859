"""Saving and loading fits."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayeshmm as bh
from tests.series import STICKY, two_regimes

Y, PATH = two_regimes(0, 30)
TABLE = pd.DataFrame(
    {
        "km/h": Y + 1e6,
        "sky": np.take(["dull", "clear", None], np.where(np.arange(30) == 4, 2, PATH)),
        "x": np.cos(np.arange(30)),
        "id": list("ab") * 15,
        "day": pd.date_range("2024-01-01", periods=15).repeat(2),
    }
)
RICH = bh.HMM(
    ["low", "high"],
    {
        "km/h": bh.Normal("~ lag(`km/h`, 1) + x", bh.Param(dist.TruncatedNormal(1.0, 1.0, low=0.1), shared=True)),
        "sky": bh.Categorical(),
    },
    transitions=bh.Transitions(sticky=3),
    sequence="id",
    time="day",
)


def handwritten(data):
    means = numpyro.sample("means", dist.Normal(0, 5).expand([2]).to_event(1))
    numpyro.sample("y", bh.HiddenMarkov(jnp.full(2, 0.5), STICKY, dist.Normal(means)), obs=data["y"])


def assert_same(first, second, data=None):
    assert list(first.params) == list(second.params)
    assert all(value.tobytes() == second.params[name].tobytes() for name, value in first.params.items())
    assert first.log_likelihood(data) == second.log_likelihood(data)
    assert (first.smooth(data) == second.smooth(data)).all() and (first.viterbi(data) == second.viterbi(data)).all()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit, path = (bh.fit(RICH, TABLE, "em", estimate="map", num_starts=2), tmp_path_factory.mktemp("fits") / "fit.nc")
    fit.save(path)
    return fit, path


def test_no_bit_changes_and_arviz_opens_the_file(saved):
    import arviz as az

    fit, path = saved
    loaded = bh.load(path)
    assert_same(fit, loaded)
    assert_same(fit, loaded, TABLE[10:])
    assert str(loaded.model) == str(fit.model) and loaded.diagnostics == fit.diagnostics
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert "transition[low, high]" in az.summary(az.from_netcdf(path)).index


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (bh.HMM(2, bh.Normal(), transitions=bh.SemiMarkov("poisson", 8)), {"duration_rate": [3, 5]}),
        (bh.HMM(2, bh.Normal(), transitions=bh.ContinuousTime(), time="t"), {"transition_rate": [[0, 0.2], [0.1, 0]]}),
        (bh.HMM(2, bh.Normal(), emit_on="arcs", final="stop"), {"transition": 0.9 * STICKY, "stop": [0.1, 0.1]}),
    ],
)
def test_known_parameters_of_every_kind(model, params, tmp_path):
    fit = bh.from_params(model, params | {"initial": [0.5, 0.5], "y_mean": [0, 3], "y_sd": 1})
    fit.save(tmp_path / "fit.nc")
    assert_same(fit, bh.load(tmp_path / "fit.nc"), {"y": Y, "t": np.arange(30) ** 1.5})


def test_the_users_own_code_is_asked_for_and_never_saved(tmp_path):
    fit = bh.fit(handwritten, {"y": Y}, "em", num_starts=2)
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(bh.ModelError, match="model="):
        bh.load(tmp_path / "fit.nc")
    assert_same(fit, bh.load(tmp_path / "fit.nc", handwritten))


def test_files_of_format_version_1_open():
    folder = Path(__file__).parent
    fit = bh.load(folder / "fit_version_1.nc")
    assert fit.method == "nuts" and fit.draws["transition"].shape == (2, 20, 2, 2)
    assert (fit.viterbi()[2:] == np.take(["low", "high"], PATH)[2:]).mean() > 0.9
    assert fit.stream(resume=folder / "stream_version_1.nc").update({"km/h": 1e6 + 3, "sky": "clear", "x": 0})[1] > 0.9
