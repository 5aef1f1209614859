"""Other schedules, precisions and devices give the plain result."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import bayeshmm as bh
from bayeshmm.kernels import parallel
from tests.inference.sharded_fit import MODEL, SEQUENCES, results


def run_processes(count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.inference.sharded_fit"]
    processes = [
        subprocess.Popen(
            [*command, str(number), str(count), str(port)], stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
        )
        for number in range(count)
    ]
    try:
        return [json.loads(process.communicate(timeout=500)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def alone():
    return results(SEQUENCES, ["em", "nuts"])


def test_two_devices_in_one_process(alone):
    assert_allclose(run_processes(1)[0]["em"], alone["em"], rtol=1e-6)


def test_two_processes_that_each_read_their_own_share(alone):
    first, second = run_processes(2)
    assert first == second
    assert first["bic"] == pytest.approx(alone["bic"], abs=1e-6)
    assert_allclose(first["em"], alone["em"], rtol=1e-6)
    assert_allclose(first["gradient"], alone["em"], rtol=1e-2)
    (means, sds), (expected_means, expected_sds) = np.transpose(first["nuts"]), np.transpose(alone["nuts"])
    assert (np.abs(means - expected_means) < 0.25 * sds).all()
    assert_allclose(sds, expected_sds, rtol=0.2)


def test_parallel_in_time(alone, monkeypatch):
    calls = []
    compute_messages = parallel._compute_messages

    def record_call(*arguments, **options):
        calls.append(arguments)
        return compute_messages(*arguments, **options)

    monkeypatch.setattr(parallel, "_compute_messages", record_call)
    assert_allclose(results(SEQUENCES, ["em"], parallel_in_time=True)["em"], alone["em"], rtol=1e-6)
    assert calls


@pytest.mark.filterwarnings("error::bayeshmm.FitWarning")
def test_nuts_in_single_precision(alone):
    summary = bh.fit(MODEL, SEQUENCES, dtype="float32").summary()
    assert (np.abs(summary["estimate"] - np.transpose(alone["nuts"])[0]) < 0.2 * summary["sd"]).all()


def test_a_model_with_listed_arcs_is_fitted_in_both_precisions_in_one_process():
    data = np.random.default_rng(0).normal(np.repeat([0, 3, 0, 3], 7))
    fits = [
        bh.fit(bh.HMM(2, bh.Normal(), order=2), data, "em", num_starts=1, dtype=dtype)
        for dtype in ("float64", "float32")
    ]
    assert fits[1].log_likelihood() == pytest.approx(fits[0].log_likelihood(), abs=1e-3)
    assert fits[1].viterbi().tolist() == fits[0].viterbi().tolist()


def regression_by_hand(data):
    slopes = numpyro.sample("slopes", dist.Normal().expand([2, 2]).to_event(2))
    emission = dist.Normal(data["x"] @ slopes, 1.0)
    numpyro.sample("y", bh.HiddenMarkov(np.full(2, 0.5), np.full((2, 2), 0.5), emission), obs=data["y"])


@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
def test_no_matrix_product_is_left_for_an_accelerator_to_round(tmp_path):
    x = np.random.default_rng(0).normal(size=(21, 2))
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:
        bh.fit(regression_by_hand, {"x": x, "y": x[:, 0]}, dtype="float32", num_starts=1, num_warmup=4, num_samples=4)
    finally:
        jax.config.update("jax_dump_ir_to", "")
    lines = [line for path in tmp_path.iterdir() for line in path.read_text().splitlines()]
    products = [line for line in lines if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in product for product in products)
