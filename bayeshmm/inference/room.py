"""Keeping a long session's compiled programs within what the operating system allows."""

import gc
import time
from contextlib import suppress
from pathlib import Path

import jax

_SECONDS_BETWEEN_CHECKS = 2.0
_MOST_USED = 0.7
_next_check = 0.0


def make_room() -> None:
    """Drop JAX's compiled programs before Linux runs out of memory maps for them, which would crash XLA.

    Every kernel of a CPU program takes a few maps, so some fifty different models reach the default limit.
    """
    global _next_check
    if time.monotonic() < _next_check:
        return
    _next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
    with suppress(OSError):
        if maps_in_use() > _MOST_USED * int(Path("/proc/sys/vm/max_map_count").read_text()):
            jax.clear_caches()
            gc.collect()


def maps_in_use() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")
