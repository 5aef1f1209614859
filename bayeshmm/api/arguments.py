"""Checking the options of the public functions."""

import dataclasses
import difflib
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayeshmm.errors import ModelError, check_choice, check_count, check_level
from bayeshmm.inference.estimate import Options
from bayeshmm.inference.room import make_room
from bayeshmm.inference.workers import one_at_a_time

_POINT = {"estimate", "max_iter", "tol"}
_DRAWS = {"num_chains", "num_samples"}
_OWN_OPTIONS = {
    "nuts": _DRAWS | {"num_warmup", "target_accept", "chain_method", "checkpoint"},
    "em": _POINT,
    "gradient": _POINT | {"optimizer", "batch_size"},
    "svi": _DRAWS | {"max_iter", "optimizer", "batch_size"},
}
_LEAST = {
    "seed": 0,
    "num_starts": 1,
    "max_iter": 0,
    "batch_size": 1,
    "num_chains": 1,
    "num_warmup": 0,
    "num_samples": 1,
}
_CHOICES = {"estimate": ("mle", "map"), "chain_method": ("parallel", "vectorized")}


def checked_options(method: str, given: dict[str, Any]) -> Options:
    check_choice("method", method, _OWN_OPTIONS)
    valid = sorted(_OWN_OPTIONS[method] | {"seed", "num_starts", "progress"})
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if name not in valid:
            known = name in {field.name for field in dataclasses.fields(Options)}
            close = [] if known else difflib.get_close_matches(name, valid, 1)
            hint = f" Did you mean {close[0]}=?" if close else ""
            raise ModelError(f"method={method!r} takes no option {name}=.{hint} Its options are {', '.join(valid)}.")
        if name in _LEAST:
            check_count(name, value, _LEAST[name])
        elif name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif name == "target_accept":
            check_level(value, name)
        elif name == "tol" and not (isinstance(value, int | float | np.number) and value >= 0):
            raise ModelError(f"tol is {value!r}, but it must be a number of 0 or more.")
        elif name == "optimizer" and not (hasattr(value, "init") and hasattr(value, "update")):
            raise ModelError(f"optimizer is {value!r}, but it must be an optax optimiser, such as optax.adam(0.05).")
    return Options(**{name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()})


def checked_dtype(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype))
    check_choice("dtype", name, ("float64", "float32"))
    return name


def in_own_precision[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    """Run a method under its object's `dtype`, leaving JAX's global setting alone."""

    @functools.wraps(method)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        owner: Any = args[0]
        make_room()
        with jax.enable_x64(owner.dtype == "float64"), one_at_a_time(getattr(owner, "_one_at_a_time", False)):
            return method(*args, **kwargs)

    return scoped
