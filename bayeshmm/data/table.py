"""Named NumPy columns, and the sequence that each row belongs to."""

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayeshmm.data.categories import merge_categories
from bayeshmm.data.clocks import read_clocks, select_clock
from bayeshmm.errors import DataError

_MAX_EXACT_INTEGER = 2**53  # above it, float64 cannot tell neighbouring integers apart


@dataclass(frozen=True, eq=False)
class Table:
    """Columns are numbers (NaN is missing), dates, or objects (None is missing)."""

    columns: dict[str, np.ndarray]
    lengths: np.ndarray  # rows in each sequence
    order: np.ndarray | None = None  # the rows sorted by sequence, where sequences are interleaved
    names: np.ndarray | None = None  # what the sequence column calls each sequence
    stamps: np.ndarray | None = None  # dates for the axis of a plot
    available: tuple[str, ...] = field(default=())  # every column that the user's table had
    categories: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # of columns with a categorical dtype
    clocks: dict[str, np.ndarray] = field(default_factory=dict)  # (rows, 2) local and UTC times of zoned columns

    @cached_property
    def num_rows(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def sorted_rows(self) -> np.ndarray:
        return np.arange(self.num_rows) if self.order is None else self.order

    @cached_property
    def sequence(self) -> np.ndarray:
        """Each row's sequence, numbered in order of first appearance."""
        return self._unsort(np.repeat(np.arange(len(self.lengths)), self.lengths))

    @cached_property
    def step(self) -> np.ndarray:
        """Each row's position within its sequence."""
        return self._unsort(np.arange(self.num_rows) - np.repeat(self.lengths.cumsum() - self.lengths, self.lengths))

    def _unsort(self, values: np.ndarray) -> np.ndarray:
        if self.order is None:
            return values
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def earlier(self, steps: int) -> np.ndarray:
        """For each row, the row that many steps before it in its sequence, or else the sequence's first row."""
        return self.sorted_rows[self._unsort(np.arange(self.num_rows)) - np.minimum(self.step, steps)]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.columns:
            known = list(self.available or self.columns)
            close = difflib.get_close_matches(name, known, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise DataError(f"The data has no column {name!r}.{hint} Its columns are {listed(known)}.")
        return self.columns[name]

    def place(self, row: int) -> str:
        """A row as an error message names it."""
        if len(self.lengths) == 1:
            return f"row {row} (counting from 0)"
        sequence = self.sequence[row]
        name = sequence if self.names is None else shown(self.names[sequence])
        return f"row {row} (step {self.step[row]} of sequence {name}, counting from 0)"

    def with_columns(self, columns: Mapping[str, np.ndarray]) -> Table:
        clocks = {name: values for name, values in self.clocks.items() if name not in columns}
        return replace(self, columns={**self.columns, **columns}, clocks=clocks)

    def take(self, rows: np.ndarray, lengths: np.ndarray | None = None) -> Table:
        """These rows, in their own sequences or cut anew into the given lengths."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        stamps = None if self.stamps is None else self.stamps[rows]
        clocks = {name: values[rows] for name, values in self.clocks.items()}
        taken = replace(self, columns=columns, stamps=stamps, clocks=clocks)
        if lengths is not None:
            return replace(taken, lengths=np.asarray(lengths), order=None, names=None)
        lengths, order, first = group_rows(self.sequence[rows])
        names = None if self.names is None else self.names[self.sequence[rows][first]]
        return replace(taken, lengths=lengths, order=order, names=names)


def shown(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    value = value.item() if isinstance(value, np.number | np.str_ | np.bool_) else value
    return repr(int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value)


def listed(values: Iterable[Any], most: int = 12) -> str:
    values = list(values)
    return ", ".join(map(shown, values[:most])) + (", ..." if len(values) > most else "")


def join_keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return one label for each row of several ID columns, such as "north/7"."""

    def format_key(value: Any) -> str:
        return shown(value if isinstance(value, int | float | np.generic) else str(value)).strip("'")

    return np.array(["/".join(map(format_key, row)) for row in zip(*columns, strict=True)], object)


def is_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "O":
        return np.equal(values, None)  # type: ignore[call-overload]
    return np.isnan(values) if values.dtype.kind in "fMm" else np.zeros(values.shape, bool)


def has_gaps(values: np.ndarray) -> bool:
    """Whether any of these floats is not finite, or else too large to add up."""
    with np.errstate(invalid="ignore", over="ignore"):
        return not np.isfinite(values.sum())


def rows_with_values(values: np.ndarray) -> np.ndarray:
    return ~np.isnan(values).all(1) if has_gaps(values) else np.ones(len(values), bool)


def factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes in order of first appearance, -1 where missing, and the distinct values."""
    import pandas as pd

    return pd.factorize(values)


def group_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Rows in each group, the order that brings groups together (None if they are), and each first row."""
    codes, _ = factorize(keys)
    lengths = np.bincount(codes)
    order = None if (np.diff(codes) >= 0).all() else np.argsort(codes, kind="stable")
    first = lengths.cumsum() - lengths
    return lengths, order, first if order is None else order[first]


def as_column(values: Any, name: str) -> np.ndarray:
    """A private copy, with every way of writing a missing value reduced to NaN or None."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.where(np.ma.getmaskarray(values), None, values.data.astype(object))  # type: ignore[call-overload]
        values = _unwrap_inexact_series(values)
        array = np.array(values)
    except ValueError:
        raise DataError(f"The rows of {name!r} differ in length. Give every row the same shape.") from None
    if array.ndim == 0 or array.dtype.kind in "cV":
        raise DataError(
            f"Cannot read {name!r} from a {type(values).__name__} of {array.dtype}. Pass a pandas or polars "
            "table, a dict of columns, an array of real numbers or symbols, or a list of these."
        )
    if array.dtype.kind in "MO" and (clocks := read_clocks(values, name)) is not None:
        return select_clock(clocks)
    if array.dtype.kind == "f" and not isinstance(values, np.ndarray) and _has_large_values(array):
        # A null or a float beside them makes NumPy round large integers.
        return _convert_objects(np.array(values.to_list() if hasattr(values, "to_list") else values, object), name)
    return array if array.dtype.kind in "biufMm" else _convert_objects(np.array(values, object), name)


def _unwrap_inexact_series(values: Any) -> Any:
    """Return a polars or Arrow series as a list where NumPy would lose its nulls or its digits."""
    if isinstance(values, np.ndarray | list | tuple):
        return values
    import narwhals as nw

    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.implementation.is_pandas_like():
        return values
    has_null_integers = series.dtype.is_integer() and series.null_count()
    return series.to_list() if has_null_integers or series.dtype in (nw.Int128, nw.UInt128, nw.Categorical) else values


def _has_large_values(values: np.ndarray) -> bool:
    return bool((np.abs(values) >= _MAX_EXACT_INTEGER).any())


def _convert_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Return numbers or dates where the objects are all of that kind, and otherwise the objects."""
    import pandas as pd

    missing = pd.isna(array)
    array[missing] = None
    kind = pd.api.types.infer_dtype(array[~missing])
    if kind in ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"):
        rounded = array.astype(float)
        large = np.abs(rounded) >= _MAX_EXACT_INTEGER
        if all(isinstance(value, float | np.floating) for value in array[large]):
            return rounded
        array[large] = [int(value) if math.isfinite(value) else value for value in array[large]]
        is_int64 = kind == "integer" and not missing.any() and np.abs(rounded).max() < 2**63
        return array.astype(np.int64) if is_int64 else array
    if kind in ("date", "datetime", "period") and array.ndim == 1:
        return (pd.PeriodIndex(array).to_timestamp() if kind == "period" else pd.to_datetime(array)).to_numpy()
    if kind == "mixed" and array.ndim == 1 and all(isinstance(row, list | np.ndarray) for row in array):
        return as_column([list(row) for row in array], name)
    return array


def concatenate(tables: Sequence[Table]) -> Table:
    """The sequences of all the tables, one after another."""
    filled = [table for table in tables if table.num_rows] or tables[:1]
    names = dict.fromkeys(name for table in filled for name in table.columns)
    columns = {name: stack_rows([table[name] for table in filled], name) for name in names}
    offsets = np.cumsum([0, *(table.num_rows for table in tables)])
    order = None
    if any(table.order is not None for table in tables):
        order = np.concatenate([table.sorted_rows + offset for table, offset in zip(tables, offsets, strict=False)])
    dated = [table.stamps for table in filled if table.stamps is not None]
    stamps = np.concatenate(dated) if len(dated) == len(filled) else None
    lengths = np.concatenate([table.lengths for table in tables])
    categories = {
        name: merge_categories(declared)
        for name in names
        if (declared := [table.categories[name] for table in filled if name in table.categories])
    }
    # The parts may each have selected another clock.
    zoned = [name for name in names if all(name in table.clocks for table in filled)]
    clocks = {name: np.concatenate([table.clocks[name] for table in filled]) for name in zoned}
    columns |= {name: select_clock(values) for name, values in clocks.items()}
    return Table(columns, lengths, order, None, stamps, tables[0].available, categories, clocks)


def stack_rows(parts: Sequence[np.ndarray], name: str) -> np.ndarray:
    try:
        joined = np.concatenate(parts)
    except TypeError, ValueError:
        kinds = listed(dict.fromkeys(f"{part.dtype} {part.shape[1:]}" for part in parts))
        raise DataError(f"Column {name!r} differs in type or shape between sequences: {kinds}.") from None
    if joined.dtype.kind == "f" and any(part.dtype.kind in "iu" for part in parts) and _has_large_values(joined):
        joined = np.concatenate([part.astype(object) for part in parts])
    return as_column(joined, name) if joined.dtype.kind == "O" else joined


def blank_like(values: np.ndarray, rows: int) -> np.ndarray:
    """A column of the same kind with every value missing."""
    kind = values.dtype.kind
    return np.full(
        (rows, *values.shape[1:]), np.nan if kind in "biuf" else None, float if kind in "biuf" else values.dtype
    )
