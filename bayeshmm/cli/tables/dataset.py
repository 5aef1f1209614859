"""From a file to the columns that a model reads."""

import difflib
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.dates import read_times
from bayeshmm.cli.tables.files import read_sheet
from bayeshmm.cli.tables.labels import read_labels
from bayeshmm.cli.tables.numbers import (
    are_numbers,
    are_quantities,
    present_numbers,
    read_numbers,
    whole_as_integers,
    without_missing_codes,
)
from bayeshmm.cli.tables.roles import Role, roles_of
from bayeshmm.cli.tables.sheet import Sheet
from bayeshmm.data.table import listed
from bayeshmm.errors import DataError

_MEASUREMENT = r"(?i)[-+\x28$€£]*[0-9][0-9.,]*(?:e[-+]?[0-9]+)?[^0-9]{0,5}"
_ROW = re.compile(r"row (\d+) \((?:step \d+ of sequence .*?, )?counting from 0\)")


@dataclass(frozen=True, eq=False)
class Dataset:
    sheet: Sheet
    frame: pd.DataFrame  # under the model's names
    measured: dict[int, str]  # the name in `frame` of each column of the sheet that was read as numbers

    def beside(self, added: Mapping[str, Any]) -> pd.DataFrame:
        """The file's own columns, then these. A name that is taken gets a number."""
        own = [_gaps_as_nulls(column) for column in self.sheet.columns]
        for position, name in self.measured.items():
            own[position] = self.frame[name]
        columns: dict[str, Any] = {}
        for name, values in [*zip(self.sheet.names, own, strict=True), *added.items()]:
            free = (f"{name}_{number}" for number in range(2, len(columns) + 2))
            columns[next(each for each in (name, *free) if each not in columns)] = values
        return pd.DataFrame(columns)


def _gaps_as_nulls(column: pd.Series) -> pd.Series:
    return column.mask(column.isin([""]))


def read_dataset(path: str, model: Any, options: ReadOptions) -> Dataset:
    roles = roles_of(model, {})
    return read_columns(path, roles, set(roles), options)


def read_for_fit(path: str | None, fit: Any, options: ReadOptions, partial: bool = False) -> Dataset | None:
    """New data needs no state labels or times, and with `partial` it may lack any column."""
    if path is None:
        return None
    knowledge = fit._knowledge
    is_trained = knowledge.is_declared and fit.method != "known"
    roles = roles_of(fit.model, knowledge.binding.training.table.columns if is_trained else {})
    optional = {getattr(fit.model, name, None) for name in ("known_states", "time")}
    return read_columns(path, roles, set() if partial else roles.keys() - optional, options)


def read_columns(path: str, roles: dict[str, Role], required: set[str], options: ReadOptions) -> Dataset:
    """With no roles, every column is read."""
    sheet = read_sheet(path, roles, [name for name, role in roles.items() if role.is_output], options)
    roles = _spread(roles, sheet) or dict.fromkeys(filter(None, sheet.names), Role("unknown"))
    positions = {
        name: _position(sheet, name, name in required and not role.is_optional) for name, role in roles.items()
    }
    found = {name: position for name, position in positions.items() if position is not None}
    if not len(sheet.lines):
        raise DataError(f"The data is empty: {sheet.source} has a header and no rows.")
    columns = {name: _convert(sheet, sheet.columns[at], roles[name], options) for name, at in found.items()}
    if not any(role.kind in ("times", "numeric times") for role in roles.values()):
        _warn_if_newest_first(sheet, found.values())
    measured = {at: name for name, at in found.items() if roles[name].kind == "numbers"}
    return Dataset(sheet, pd.DataFrame(columns, pd.RangeIndex(len(sheet.lines))), measured)


def _spread(roles: dict[str, Role], sheet: Sheet) -> dict[str, Role]:
    """An output y of several columns is saved as y[0], y[1] and so on."""
    spread: dict[str, Role] = {}
    for name, role in roles.items():
        parts = [own for own in sheet.names if re.fullmatch(rf"{re.escape(name)}\[\d+\]", own)]
        spread |= dict.fromkeys(parts if parts and name not in sheet.names else [name], role)
    return spread


def _position(sheet: Sheet, name: str, is_required: bool) -> int | None:
    position = sheet.find(name)
    if position is not None or not is_required:
        return position
    if are_numbers(pd.Series(sheet.names, dtype="string")):
        raise DataError(f"{sheet.source} has no header. Add a first line that names the columns, with {name!r}.")
    if name == "y" and len(sheet.names) == 1:  # a bare family reads the only column
        if sheet.delimiter and (sheet.columns[0] == sheet.names[0]).any():
            raise DataError(
                f"{sheet.source} has no header: {sheet.names[0]!r} is one of its values. Add a first line 'y'."
            )
        return 0
    hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, sheet.names, 1))
    if len(sheet.names) == 1 and name in re.split(r"\W+", sheet.names[0]):
        hint = " Name the character between its cells with --delimiter."
    raise DataError(f"{sheet.source} has no column {name!r}. Its columns are {listed(sheet.names)}.{hint}")


def _convert(sheet: Sheet, column: pd.Series, role: Role, options: ReadOptions) -> pd.Series:
    if sheet.delimiter is None:  # Parquet has types and nulls of its own
        if role.kind == "times" and column.dtype.kind in "iu":  # they may be compact dates
            column = column.astype("string")
        if role.kind not in ("numbers", "times", "numeric times") or pd.api.types.infer_dtype(column) != "string":
            return without_missing_codes(column, options)
        column = column.astype("string[pyarrow]").fillna("").str.strip()
    if role.kind == "times":
        return read_times(sheet, column, options)
    if role.kind in ("numbers", "numeric times"):
        return read_numbers(sheet, column, options)
    if role.kind == "covariate" and _is_measurement(present_numbers(column, options)):
        return read_numbers(sheet, column, options, f". If these are categories, write C({column.name})")
    if role.kind == "unknown":
        return _numbers_or_text(sheet, column, options)
    return read_labels(sheet, column, options, role.known, is_id=role.kind == "ids")


def _numbers_or_text(sheet: Sheet, column: pd.Series, options: ReadOptions) -> pd.Series:
    """A hand-written model may never read this column, so a fault in it is only a warning."""
    cells = present_numbers(column, options)
    are_codes = are_numbers(cells) and not are_quantities(cells)
    if _is_measurement(cells) and not are_codes:
        try:
            return whole_as_integers(read_numbers(sheet, column, options))
        except DataError as error:
            warnings.warn(f"{error} The column is read as text.", stacklevel=1)
    return column.astype(object).mask(column.isin(["", *options.missing]), None)


def _is_measurement(cells: pd.Series) -> bool:
    """One mistyped cell, or a unit in each, must not turn a number into hundreds of categories."""
    is_flag = cells.str.lower().isin(("true", "false")).all()
    return is_flag or are_numbers(cells) or cells.str.fullmatch(_MEASUREMENT).mean() > 0.5


def _warn_if_newest_first(sheet: Sheet, used: Collection[int]) -> None:
    if 0 in used:
        return
    first = sheet.columns[0].astype("string")
    dated = first.str.fullmatch(r"(?:1[89]|20)\d\d(?:[-Q]\d.*)?").fillna(False).all()
    if dated and first.is_monotonic_decreasing and first.nunique() > 2:
        warnings.warn(
            f"Column {first.name!r} of {sheet.source} runs from {first.iloc[0]} back to {first.iloc[-1]}, "
            "but rows are taken as oldest first. Reverse them if these are times.",
            stacklevel=1,
        )


@contextmanager
def naming_lines(*datasets: Dataset) -> Iterator[None]:
    """Turn the library's row numbers, which run through these tables in turn, into lines of the files."""

    def place(match: re.Match[str]) -> str:
        row = int(match[1])
        for dataset in datasets:
            if row < len(dataset.frame):
                return dataset.sheet.place(row)
            row -= len(dataset.frame)
        return match[0]

    try:
        yield
    except DataError as error:
        error.args = (_ROW.sub(place, str(error)),)
        raise
