"""Matching new rows to the sequences that they continue. `after=`, streams and forecasts all go through here."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from numbers import Number
from typing import Any

import numpy as np

from bayeshmm.data.table import Table, blank_like, concatenate, listed
from bayeshmm.data.times import check_even, next_times, read_times
from bayeshmm.declare.transitions import ContinuousTime
from bayeshmm.errors import DataError

SequenceKey = tuple[Any, ...]  # a sequence's value in each of the model's `sequence` columns
_AMBIGUOUS = -1


def read_continuation(model: Any, data: Any) -> Table:
    """Read rows that continue a history. They may leave out the `sequence` columns, and then match by position."""
    table = model.reader._replace(sequence=()).read(data)
    return model.reader.read(data) if table.columns.keys() & set(model.sequence) else table


def get_last_rows(table: Table) -> np.ndarray:
    """Return the index of each sequence's last row."""
    return table.sorted_rows[table.lengths.cumsum() - 1]


def get_sequence_keys(model: Any, table: Table) -> list[SequenceKey] | None:
    """Return each sequence's key, or None if `table` has no `sequence` columns."""
    if not table.num_rows or not table.columns.keys() & set(model.sequence):
        return None
    return list(zip(*(_convert_ids(table[name][get_last_rows(table)]) for name in model.sequence), strict=True))


def _convert_ids(values: np.ndarray) -> list[Any]:
    """Return Python objects, which compare exactly across dtypes. A saved fit holds other objects as text."""
    ids = (values.astype("M8[us]") if values.dtype.kind == "M" else values).tolist()
    return [value if isinstance(value, str | Number | datetime) else str(value) for value in ids]


def index_sequence_keys(keys: list[SequenceKey]) -> dict[SequenceKey, int]:
    """Map each key to its sequence's index, for `find_sequence`."""
    indices: dict[SequenceKey, int] = {}
    for index, key in enumerate(keys):
        indices[key] = _AMBIGUOUS if key in indices else index
    return indices


def find_sequence(indices: Mapping[SequenceKey, int], key: SequenceKey) -> int | None:
    """Return the index of the sequence that has `key`, or None if `key` starts a new one."""
    index = indices.get(key)
    if index == _AMBIGUOUS:
        raise DataError(f"Several sequences of the history have the ID {listed(key)}. Give each its own ID.")
    known_key = next(iter(indices), key)
    if index is None and [isinstance(part, str) for part in key] != [isinstance(part, str) for part in known_key]:
        raise DataError(
            f"The sequence ID {listed(key)} differs in type from those of the history, such as {listed(known_key)}. "
            "Convert the column."
        )
    return index


def match_sequences(model: Any, history: Table, later: Table) -> np.ndarray:
    """Return the index in `history` of each sequence of `later`. New IDs get the indices after the last one."""
    num_sequences = len(history.lengths)
    history_keys, later_keys = get_sequence_keys(model, history), get_sequence_keys(model, later)
    if history_keys is None or later_keys is None or history_keys == later_keys:
        if len(later.lengths) != num_sequences:
            raise DataError(
                f"The history has {num_sequences} sequences and the new data {len(later.lengths)}. "
                "Give the same number, or name them with sequence=."
            )
        return np.arange(num_sequences)
    if repeated := [key for key, index in index_sequence_keys(later_keys).items() if index == _AMBIGUOUS]:
        raise DataError(f"Several new sequences have the ID {listed(repeated[0])}. Pass its rows as one table.")
    indices = index_sequence_keys(history_keys)
    found = [find_sequence(indices, key) for key in later_keys]
    matched = np.array([-1 if index is None else index for index in found])
    return np.where(matched < 0, num_sequences + (matched < 0).cumsum() - 1, matched)


def has_even_steps(model: Any, table: Table) -> bool:
    """Return whether `table` has times that the model requires to be evenly spaced."""
    return model.time in table.columns and not isinstance(model.transitions, ContinuousTime)


def join_continuation(model: Any, history: Table, later: Table) -> Table:
    """Return the rows of `history` followed by those of `later`, each in the sequence that it continues.

    Where `later` leaves them out, it inherits its sequence's IDs and random-effect groups, and the next even times.
    """
    matched = match_sequences(model, history, later)
    row_sequences = matched[later.sequence]
    for columns, _ in model.outputs.values():
        for column in columns:
            later[column]  # raises if the column is absent
    history, later = _align_times(model, history, later, row_sequences)
    later = _complete_columns(model, history, later, row_sequences)
    absent = later.columns.keys() - history.columns
    joined = concatenate(
        [history.with_columns({name: blank_like(later[name], history.num_rows) for name in absent}), later]
    )

    sequences = np.concatenate([history.sequence, row_sequences])
    is_new = matched >= len(history.lengths)
    names = history.names
    if is_new.any():
        names = None if names is None or later.names is None else np.concatenate([names, later.names[is_new]])
    order = None if (np.diff(sequences) >= 0).all() else np.argsort(sequences, kind="stable")
    lengths = np.bincount(sequences, minlength=len(history.lengths))
    return replace(joined, lengths=lengths, order=order, names=names)


def _drop_column(table: Table, name: str) -> Table:
    return replace(table, columns={key: values for key, values in table.columns.items() if key != name})


def _align_times(model: Any, history: Table, later: Table, row_sequences: np.ndarray) -> tuple[Table, Table]:
    """Return both tables with time columns of one type, or with none."""
    name = model.time
    if name in history.columns and name in later.columns:
        if history[name].dtype.kind == later[name].dtype.kind != "O":
            return history, later
        history_times, later_times = read_times(history, name), read_times(later, name)
    elif has_even_steps(model, later):
        check_even(later, name)
        return history, _drop_column(later, name)
    elif not has_even_steps(model, history):
        return history, later
    elif (row_sequences >= len(history.lengths)).any():
        check_even(history, name)
        return _drop_column(history, name), later
    else:
        history_times = read_times(history, name)
        later_times = next_times(history, name, int(later.lengths.max()))[row_sequences, later.step]
    return history.with_columns({name: history_times}), later.with_columns({name: later_times})


def _complete_columns(model: Any, history: Table, later: Table, row_sequences: np.ndarray) -> Table:
    """Return `later` with every column of `history`, in the same shape."""
    groups = {group for formula in model.formulas for term in formula.grouped for group in term.groups}
    can_inherit = (row_sequences < len(history.lengths)).all()
    columns = {}
    for name, values in history.columns.items():
        if name in later.columns:
            if later[name].shape[1:] != values.shape[1:] and later[name][:1].size == values[:1].size:
                columns[name] = later[name].reshape(-1, *values.shape[1:])
        elif can_inherit and (name in groups or name in model.sequence):
            columns[name] = values[get_last_rows(history)[row_sequences]]
        else:
            columns[name] = blank_like(values, later.num_rows)
    return later.with_columns(columns)


def take_last_rows(table: Table, sequences: np.ndarray, count: int) -> Table:
    """Return the last `count` rows of each of `sequences`, in that order, or all the rows of a shorter one."""
    lengths = np.minimum(table.lengths[sequences], count)
    offsets = table.lengths.cumsum()[sequences] - lengths.cumsum()
    taken = table.take(table.sorted_rows[np.arange(lengths.sum()) + np.repeat(offsets, lengths)], lengths)
    return replace(taken, names=None if table.names is None else table.names[sequences])
