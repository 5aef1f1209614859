"""What can be checked of the accelerator paths without an accelerator."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from bayeshmm.kernels.chain import Schedule, Trellis
from bayeshmm.kernels.forward_backward import total_log_likelihood
from bayeshmm.kernels.moves import Dense
from bayeshmm.kernels.parallel import parallel_sweep
from bayeshmm.kernels.paths import best_path
from bayeshmm.kernels.platforms import is_cpu
from bayeshmm.kernels.semirings import LOG


@pytest.fixture
def gpu_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def make_trellis(num_rows, parallel, sequence_starts=(0,)):
    rng = np.random.default_rng(0)
    log_transition = np.log(0.99 * np.eye(3) + 0.01 * rng.dirichlet(np.ones(3), (num_rows, 3)))
    is_sequence_start = np.isin(np.arange(num_rows), sequence_starts)
    log_emission = rng.normal(0, 0.1, (num_rows, 3))
    return Trellis(Dense(log_transition), log_emission, is_sequence_start, Schedule(parallel=parallel))


def compute_gradient_and_path(trellis):
    return jax.grad(total_log_likelihood, allow_int=True)(trellis).scores, best_path(trellis)


def test_device_policy_follows_default_device(gpu_backend):
    assert not is_cpu()
    for device in ("cpu", jax.devices("cpu")[0]):
        with jax.default_device(device):
            assert is_cpu()
    assert not is_cpu()


def test_parallel_messages_match_the_recursion_across_chunks_and_sequences():
    """The chain mixes slowly, so every chunk of a sequence affects the later ones. 523 rows need padding."""
    trellis = make_trellis(523, True, [0, 1, 64, 101])
    expected = np.zeros((523, 3))
    for row in np.flatnonzero(~trellis.start):
        filtered = expected[row - 1] + trellis.scores[row - 1]
        expected[row] = logsumexp(filtered[:, None] + trellis.moves.weights[row], 0) - logsumexp(filtered)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(parallel_sweep, static_argnums=(1, 2))(trellis, LOG, False), expected, atol=1e-12)


def test_parallel_program_size_does_not_grow_with_sequence_length():
    lowered = [jax.jit(best_path).lower(make_trellis(num_rows, True)) for num_rows in (2**13, 2**17)]
    short_count, long_count = (program.as_text().count("stablehlo.") for program in lowered)
    assert short_count == long_count


@pytest.mark.parametrize("parallel", [False, True])
def test_kernels_lower_for_cuda_and_tpu_without_host_callbacks(gpu_backend, parallel):
    leaves, structure = jax.tree.flatten(make_trellis(4096, parallel))
    function = jax.jit(lambda *arrays: compute_gradient_and_path(structure.unflatten(arrays)))
    exported = jax.export.export(function, platforms=["cuda", "tpu"])(*leaves)
    assert "custom_call" not in exported.mlir_module()
