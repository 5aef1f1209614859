import sys

import jax
import numpy as np
import pytest

import bayeshmm as bh
from bayeshmm.inference import room
from tests.compilations import compilations


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory maps is Linux's")
@pytest.mark.parametrize(("most_used", "dropped"), [(0.0, True), (1.0, False)])
def test_compiled_programs_are_dropped_only_when_memory_maps_run_short(monkeypatch, most_used, dropped):
    fit = bh.fit(bh.HMM(2, bh.Poisson()), [1, 2, 9, 8], "em", num_starts=1)
    diagnostics = fit.diagnostics  # read now, so that nothing is compiled between the two counts
    filler = jax.jit(lambda values: values + 1)
    for size in range(1, 80):
        filler(np.ones(size))
    crowded = room.maps_in_use()
    monkeypatch.setattr(room, "_MOST_USED", most_used)
    monkeypatch.setattr(room, "_next_check", 0)

    assert fit.diagnostics is diagnostics
    if dropped:
        assert room.maps_in_use() < crowded - 100
    with compilations() as again:
        filler(np.ones(1))
    assert bool(again) == dropped
