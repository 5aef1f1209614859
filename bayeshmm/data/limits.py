"""Refusing work that cannot fit in memory before any of it starts."""

import os

from bayeshmm.errors import ModelError

_DEFAULT_GB = 8.0


def memory_limit() -> float:
    return float(os.environ.get("BAYESHMM_MEMORY_GB", _DEFAULT_GB)) * 1e9


def check_memory(numbers: float, what: str, remedy: str) -> None:
    """Raise if holding this many 8-byte numbers would pass the limit."""
    if 8 * numbers > memory_limit():
        raise ModelError(
            f"{what} would take about {8 * numbers / 1e9:,.1f} GB, over the limit of {memory_limit() / 1e9:g} GB. "
            f"{remedy}, or raise the limit with the environment variable BAYESHMM_MEMORY_GB."
        )
