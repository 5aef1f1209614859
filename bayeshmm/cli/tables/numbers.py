"""Cells as numbers, under either decimal mark."""

import warnings

import pandas as pd

from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.sheet import Sheet

# Among text, only these could mean missing: "none" and "." are ordinary words and symbols.
MISSING_MARKS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_MISSING_NUMBERS = ("", ".", "none", *(mark.lower() for mark in MISSING_MARKS))
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, and that between thousands
_SPACES = " '\u00a0\u202f\u2019"


def present_numbers(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """The cells that do not mean missing in a column of numbers or dates."""
    return cells[~(cells.str.lower().isin(_MISSING_NUMBERS) | cells.isin(options.missing))]


def _is_number(cells: pd.Series, decimal: str) -> pd.Series:
    mark, thousands = _MARKS[decimal]
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+"
    digits = rf"(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return cells.str.fullmatch(f"[-+\u2212]?(?:{digits})(?:[eE][-+]?[0-9]+)?")


def are_numbers(cells: pd.Series) -> bool:
    return any(_is_number(cells, decimal).all() for decimal in _MARKS)


def are_quantities(cells: pd.Series) -> bool:
    """Numbers, and not codes such as 007."""
    return are_numbers(cells) and not cells.str.match("0[0-9]").any()


def read_numbers(sheet: Sheet, column: pd.Series, options: ReadOptions, advice: str = "") -> pd.Series:
    cells = present_numbers(column, options)
    if cells.str.lower().isin(_TRUTHS).all():
        return cells.str.lower().map(_TRUTHS).astype(float).reindex(column.index)
    decimal = options.decimal or _decimal_mark(sheet, cells, options)
    if not (valid := _is_number(cells, decimal)).all():
        fix = f"Correct the cell, or name it with --missing if it means missing{advice}"
        sheet.refuse(cells, ~valid, f"which is not a finite number with a decimal {decimal}. {fix}")
    mark, thousands = _MARKS[decimal]
    plain = cells.str.replace(f"[{thousands}{_SPACES}]", "", regex=True).str.replace(mark, ".")
    values = plain.str.replace("\u2212", "-").astype("float64[pyarrow]").astype(float)
    return without_missing_codes(values, options).reindex(column.index)


def without_missing_codes(column: pd.Series, options: ReadOptions) -> pd.Series:
    """A code such as -999 is matched as text and as a number, so it covers -999.0."""
    if not options.missing:
        return column
    codes = pd.to_numeric(pd.Series(options.missing, dtype=object), errors="coerce").dropna()
    return column.mask(column.isin([*codes, *options.missing]))


def whole_as_integers(column: pd.Series) -> pd.Series:
    is_whole = column.dtype.kind == "f" and column.notna().all() and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype("int64") if is_whole else column


def _marks_that_fit(cells: pd.Series) -> list[str]:
    return [decimal for decimal in _MARKS if _is_number(cells, decimal).all()]


def _decimal_mark(sheet: Sheet, cells: pd.Series, options: ReadOptions) -> str:
    """The one mark that reads the column. Where both do, as with 1.234, the rest of the file has to tell."""
    marked = cells.str.contains("[.,]")
    if not marked.any():
        return "point"
    fitting = _marks_that_fit(cells)
    if len(fitting) < 2:
        return fitting[0] if fitting else max(_MARKS, key=lambda decimal: _is_number(cells, decimal).sum())
    used = "comma" if cells.str.contains(",").any() else "point"
    if used == "point" and sheet.delimiter in (",", None):
        return used
    others = (_marks_that_fit(present_numbers(column, options)) for column in sheet.columns if sheet.delimiter)
    shown = {marks[0] for marks in others if len(marks) == 1}
    if len(shown) == 1:
        return shown.pop()
    is_usual = (used == "comma") == (sheet.delimiter == ";")
    if is_usual and not marked.all():  # 1.500 beside 987 may well be thousands
        other = "point" if used == "comma" else "comma"
        advice = f"Pass --decimal {other} if it separates thousands."
        warnings.warn(f"{sheet.describe(cells, marked)}, read with a decimal {used}. {advice}", stacklevel=1)
    if is_usual:
        return used
    reason = f"where the {used} could mark decimals or thousands. Pass --decimal point or --decimal comma"
    sheet.refuse(cells, marked, reason)
