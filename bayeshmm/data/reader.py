"""Reading whatever the user passes as data into a `Table`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.data.categories import read_categories
from bayeshmm.data.clocks import read_clocks
from bayeshmm.data.table import Table, as_column, concatenate, factorize, group_rows, join_keys, listed, stack_rows
from bayeshmm.errors import DataError


class Sequences(NamedTuple):
    data: Any
    lengths: Any


def sequences(data: Any, lengths: Any) -> Sequences:
    """Several sequences stored end to end in one array or table, with the number of rows in each."""
    return Sequences(data, lengths)


class Reader(NamedTuple):
    """What a model wants from the data."""

    wanted: Collection[str]  # columns to keep where present
    array_columns: tuple[str, ...]  # the name, or the names, that a bare array goes by
    multivariate: bool
    sequence: tuple[str, ...] = ()

    def read(self, data: Any) -> Table:
        if isinstance(data, Table):
            return data
        if isinstance(data, Sequences):
            return self._cut(self.read_one(data.data), data.lengths)
        if self._is_collection(data):
            return self.read_many(data)
        return self._group(self.read_one(data))

    def read_many(self, parts: Sequence[Any]) -> Table:
        """One sequence for each part."""
        if all(type(part) is np.ndarray and part.ndim for part in parts):
            if len({part.shape[1:] for part in parts}) > 1:
                shapes = listed(dict.fromkeys(part.shape[1:] for part in parts))
                raise DataError(f"Every sequence needs rows of one shape, but their shapes are {shapes}.")
            lengths = np.fromiter(map(len, parts), int, len(parts))
            return replace(self.read_one(stack_rows(parts, self.array_columns[0])), lengths=lengths)
        return concatenate([self._group(self.read_one(part)) for part in parts])

    def _is_collection(self, data: Any) -> bool:
        if not isinstance(data, list | tuple) or not data or isinstance(data[0], str):
            return False
        if not hasattr(data[0], "__len__"):
            return False
        if all(isinstance(row, list | tuple) and len(row) == 1 and np.ndim(row[0]) == 0 for row in data):
            return False  # a column of shape (T, 1), as a nested list
        rows_of_numbers = isinstance(data[0], list | tuple | np.ndarray) and np.ndim(data[0][:1]) == 1
        return not (self.multivariate and rows_of_numbers and len({np.size(row) for row in data}) == 1)

    def read_one(self, data: Any) -> Table:
        """The columns of one table or array, as a single sequence."""
        stamps = _index_dates(data)
        if isinstance(data, Mapping):
            available = list(map(str, data))
            sources = {str(key): _symbols(data[key]) for key in data if str(key) in self.wanted}
            row_count = None if sources else len(next(iter(data.values()), ()))
        elif hasattr(type(data), "columns"):
            sources, available, dates, row_count = self._read_frame(data)
            stamps = dates if stamps is None else stamps
        else:
            available, row_count = list(self.array_columns), None
            sources = self._name_array(_symbols(data))
        columns = {name: as_column(source, name) for name, source in sources.items()}
        row_count = len(next(iter(columns.values()))) if row_count is None else row_count
        categories, clocks = {}, {}
        for name, values in columns.items():
            if len(values) != row_count:
                raise DataError(f"Column {name!r} has {len(values)} rows, but the first has {row_count}.")
            if (declared := read_categories(sources[name])) is not None:
                categories[name] = tuple(as_column(declared, name).tolist())
            if values.dtype.kind == "M" and (readings := read_clocks(sources[name], name)) is not None:
                clocks[name] = readings
        return Table(columns, np.array([row_count]), None, None, stamps, tuple(available), categories, clocks)

    def _name_array(self, source: Any) -> dict[str, Any]:
        names = self.array_columns
        array = source if type(source) is np.ndarray and source.ndim else as_column(source, names[0])
        if array.ndim > 2:
            raise DataError(
                f"The array has shape {array.shape}, but data is (rows,) or (rows, columns). "
                "Pass several sequences as a list of arrays."
            )
        if len(names) == 1:
            return {names[0]: source}
        if array.shape[1:] != (len(names),):
            raise DataError(f"The model reads the columns {listed(names)}, but the array has shape {array.shape}.")
        return dict(zip(names, array.T, strict=True))

    def _read_frame(self, data: Any) -> tuple[dict[str, Any], list[str], np.ndarray | None, int]:
        """Return the required columns, all column names, the first column of dates, and the row count."""
        import narwhals as nw

        try:
            frame = nw.from_native(data)
        except (TypeError, ValueError) as error:
            raise DataError(f"Cannot read this {type(data).__name__} as a table: {error}") from None
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame

        def get_source(name: Any) -> Any:
            return frame.get_column(name).to_native()

        sources = {str(name): get_source(name) for name in frame.columns if str(name) in self.wanted}
        for name in self.array_columns:
            parts = [part for number in range(len(frame.columns)) if (part := f"{name}[{number}]") in frame.columns]
            if parts and name not in sources:
                sources[name] = np.stack([as_column(get_source(part), part) for part in parts], 1)
        if len(frame.columns) == 1 and not sources and self.array_columns == ("y",):
            sources = {"y": get_source(frame.columns[0])}
        dated = [name for name, kind in frame.schema.items() if kind in (nw.Date, nw.Datetime)]
        dates = as_column(get_source(dated[0]), dated[0]) if dated else None
        return sources, list(map(str, frame.columns)), dates, len(frame)

    def _group(self, table: Table) -> Table:
        if not self.sequence or not table.num_rows:
            return table
        keys = np.zeros(table.num_rows, int)
        for name in self.sequence:
            codes, levels = factorize(table[name])
            if (codes < 0).any():
                place = table.place(int(codes.argmin()))
                raise DataError(f"The sequence column {name!r} is empty on {place}. Every row needs a sequence.")
            keys = factorize(keys * len(levels) + codes)[0]
        lengths, order, first = group_rows(keys)
        names = table[self.sequence[0]][first]
        if len(self.sequence) > 1:
            names = join_keys(table[name][first] for name in self.sequence)
        return replace(table, lengths=lengths, order=order, names=names)

    @staticmethod
    def _cut(table: Table, given: Any) -> Table:
        lengths = np.asarray(given)
        whole = lengths.ndim == 1 and lengths.dtype.kind in "iuf" and (lengths == np.abs(lengths).round()).all()
        if not whole or lengths.sum() != table.num_rows:
            raise DataError(
                f"lengths must be whole numbers that add up to the {table.num_rows} rows, "
                f"but they are {listed(lengths.ravel())}."
            )
        return replace(table, lengths=lengths.astype(int))


def _symbols(values: Any) -> Any:
    return list(values) if isinstance(values, str) else values


def _index_dates(data: Any) -> np.ndarray | None:
    index = getattr(data, "index", None)
    if type(index).__name__ not in ("DatetimeIndex", "PeriodIndex"):
        return None
    return as_column(index, "index")
