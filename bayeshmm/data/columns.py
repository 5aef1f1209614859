"""Checking one column, and turning it into numbers or codes."""

from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from bayeshmm.data.categories import sort_values
from bayeshmm.data.table import Table, factorize, has_gaps, is_missing, listed, shown
from bayeshmm.errors import DataError


def refuse(table: Table, name: str, bad: np.ndarray, expected: str) -> None:
    """Raise for the first entry of a column that `bad` marks."""
    if not bad.any():
        return
    row, *rest = np.unravel_index(bad.argmax(), bad.shape)
    value = np.ravel(table[name][row])[rest[0] if rest else 0]
    found = "is missing" if is_missing(np.array([value]))[0] else f"holds {shown(value)}"
    raise DataError(f"Column {name!r} {found} on {table.place(int(row))}, but {expected}.")


def is_text(values: np.ndarray) -> bool:
    """Whether the column holds objects other than numbers. Integers too large for float64 are kept as objects."""
    return values.dtype.kind == "O" and not all(value is None or _is_number(value) for value in values.flat)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | Decimal) and not isinstance(value, bool)


def numbers(table: Table, name: str) -> np.ndarray:
    """The column as floats: finite, or NaN where missing."""
    values = table[name]
    if values.dtype.kind in "Mm" or is_text(values):
        present = ~is_missing(values)
        text = present & ~np.vectorize(_reads_as_number, otypes=[bool])(values)
        refuse(table, name, text if text.any() else present, "numbers are needed. Convert the column")
        return np.full(values.shape, np.nan)
    values = values.astype(float, copy=False)
    if has_gaps(values):
        refuse(table, name, np.isinf(values), "values must be finite. Write NaN for a missing value")
    return values


def _reads_as_number(value: Any) -> bool:
    try:
        float(value)
    except TypeError, ValueError:
        return False
    return True


def distinct(values: np.ndarray) -> list[Any]:
    """The values present, in order, with whole numbers as integers."""
    return sort_values([_normalize_number(value) for value in factorize(values.ravel())[1].tolist()])


def find_levels(table: Table, name: str, rows: np.ndarray | None = None, keep_unused: bool = False) -> list[Any]:
    """Return a column's distinct values on `rows`: in the order of its categorical dtype, or else sorted.

    With `keep_unused`, the dtype's categories that do not occur are included.
    """
    found = dict.fromkeys(distinct(table[name] if rows is None else table[name][rows]))
    declared = [_normalize_number(value) for value in table.categories.get(name, ()) if keep_unused or value in found]
    return list(dict.fromkeys(declared) | found)


def _normalize_number(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def lookup(values: np.ndarray, levels: Sequence[Any]) -> np.ndarray:
    """Each value's position among the levels: -1 where it is missing, and -2 where it is not one of them."""
    if values.dtype.kind in "iu" and isinstance(levels, range):
        return np.where((values >= 0) & (values < len(levels)), values.astype(int), -2)
    codes, found = factorize(values.ravel())
    position = {level: index for index, level in enumerate(levels)}

    def find_position(value: Any) -> int:
        # A saved fit holds objects of the user's own classes as their text.
        fallback = -2 if isinstance(value, str | Real) else position.get(str(value), -2)
        return position.get(value, fallback)

    return np.array([*map(find_position, found.tolist()), -1])[codes].reshape(values.shape)


def codes(table: Table, name: str, levels: Sequence[Any], what: str, advice: str = "") -> np.ndarray:
    """Each row's position among the levels, or -1 where it is missing."""
    result = lookup(table[name], levels)
    valid = f"0 to {len(levels) - 1}" if isinstance(levels, range) else listed(levels)
    refuse(table, name, result == -2, f"the {what} are {valid}{advice}")
    return result
