"""Cells as times: numbers, or dates in any spelling that has one meaning."""

import re
import warnings
from datetime import timezone

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.numbers import are_numbers, present_numbers, read_numbers
from bayeshmm.cli.tables.sheet import Sheet
from bayeshmm.data.compact_dates import find_compact_format
from bayeshmm.data.times import UTC_OFFSET
from bayeshmm.errors import DataError

_MONTH_NAME = r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"


def read_times(sheet: Sheet, column: pd.Series, options: ReadOptions) -> pd.Series:
    cells = present_numbers(column, options)
    date_format = options.date_format
    if date_format is None and (date_format := find_compact_format(cells.to_numpy(object))):
        cells = cells.str.removesuffix(".0")
    if date_format is None and are_numbers(cells):
        return read_numbers(sheet, column, options)
    if cells.empty:
        return pd.Series(float("nan"), column.index)
    text = cells if date_format else _quarters_as_months(cells)
    layouts = [date_format] if date_format else _layouts(text)
    readings = {layout: _parse(text, layout) for layout in layouts}
    layout = max(readings, key=lambda layout: readings[layout].count())
    dates = readings[layout]
    if dates.isna().any():
        reason = "which does not read as a time. Correct it, or pass a layout such as --date-format %d/%m/%y"
        sheet.refuse(cells, dates.isna(), reason)
    for other, rival in readings.items():
        if rival.notna().all() and (rival != dates).any():
            choice = f"--date-format '{layout}' or --date-format '{other}'"
            sheet.refuse(cells, rival != dates, f"where the day or the month could come first. Pass {choice}")
    return _attach_offsets(sheet, text, dates, layout).reindex(column.index)


def _parse(text: pd.Series, layout: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=layout, errors="coerce", utc=True).dt.tz_localize(None)
    except (ValueError, re.error) as error:
        raise DataError(f"--date-format is {layout!r}, which cannot be used: {error}.") from None


def _quarters_as_months(text: pd.Series) -> pd.Series:
    if not text.str.contains("[Qq]").all():
        return text
    text = text.str.replace(r"^[Qq]([1-4])[ /-]?(\d{4})$", r"\2Q\1", regex=True)
    if not text.str.fullmatch(r"\d{4}[ :/-]?[Qq][1-4]").all():
        return text
    return text.str[:4] + text.str[-1].map({"1": "-01", "2": "-04", "3": "-07", "4": "-10"})


def _attach_offsets(sheet: Sheet, text: pd.Series, utc: pd.Series, layout: str) -> pd.Series:
    """Return times that were written with a UTC offset as datetimes with that offset, so that both clocks are kept."""
    without_offsets = text.str.replace(UTC_OFFSET, r"\1", regex=True)
    is_naive = without_offsets == text
    if is_naive.all():
        return utc
    if is_naive.any():
        sheet.refuse(text, is_naive, "which has no UTC offset, unlike other rows. Give every time an offset, or none")
    local = _parse(without_offsets, re.sub(" ?%z", "", layout))
    if local.isna().any():
        return utc
    zoned = [time.replace(tzinfo=timezone(offset)) for time, offset in zip(local, local - utc, strict=True)]
    return pd.Series(zoned, utc.index, object)


def _layouts(text: pd.Series) -> list[str]:
    """The column's possible layouts. None guesses a century, or lets day and month swap from row to row."""
    if (text.str.contains(_MONTH_NAME) & text.str.contains(r"\d{4}")).all():
        return ["mixed"]
    with warnings.catch_warnings(action="ignore"):
        guesses = [
            guess_datetime_format(example, dayfirst=day_first)
            for example in text.iloc[[0, -1]]
            for day_first in (True, False)
        ]
    sound = [guess for guess in guesses if guess and "%Y" in guess and not re.match("%Y.?%d", guess)]
    return list(dict.fromkeys(["ISO8601", *sound]))
