"""The errors and the warning that bayeshmm raises, and the checks of arguments that every layer makes."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class DataError(ValueError):
    """The data cannot be used as given. The message names the column or row, and the fix."""


class ModelError(ValueError):
    """A model or an option cannot be used as given. The message names the argument, and the fix."""


class FitWarning(UserWarning):
    """A fit finished, but its figures deserve doubt. `Fit.diagnostics` says why."""


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{name} is {value!r}, but it must be a whole number of {least} or more.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name} is {value!r}, but it must be one of {', '.join(map(repr, choices))}.")


def check_level(level: Any, name: str = "level") -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ModelError(f"{name} is {level!r}, but it must be between 0 and 1, such as 0.9.")
