import gc
import os
import sys

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="module", autouse=True)
def fresh_programs():
    """Let no module inherit so many compiled programs that they are dropped while it counts compilations."""
    if "jax" in sys.modules and os.path.exists("/proc/self/maps"):
        from bayeshmm.inference.room import maps_in_use

        if maps_in_use() > 15_000:
            sys.modules["jax"].clear_caches()
            gc.collect()
