"""Time stamps: the gaps between rows, and whether they count as even steps."""

import numpy as np

from bayeshmm.data.clocks import select_clock
from bayeshmm.data.columns import is_text, numbers, refuse
from bayeshmm.data.compact_dates import find_compact_format, format_compact_dates, parse_compact_dates
from bayeshmm.data.table import Table, is_missing, shown
from bayeshmm.errors import DataError

_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
# Consecutive working days that an exchange may close for: 4 in New York in September 2001, and up to 8 at the Lunar
# New Year. Between these limits, a closure may be a third as long as its sequence.
_CLOSURE_LIMITS = (4, 8)
_WORKING_WEEKS = ("Mon Tue Wed Thu Fri", "Sun Mon Tue Wed Thu")
_MIN_COMPACT_DATES = 5  # fewer distinct numbers could all look like dates by chance
UTC_OFFSET = r"(\d\d:\d\d(?::[\d.]+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"  # the group is the time of day before it
_REMEDIES = (
    "Sort the rows by time, and name separate series with sequence=; add rows of missing values for "
    "skipped steps; use transitions=bh.ContinuousTime() for uneven gaps; or leave time= out to count each "
    "row as one step"
)


def read_times(table: Table, name: str) -> np.ndarray:
    """The column as numbers or as dates. Text must be ISO dates, months or quarters: others are ambiguous."""
    values = table[name]
    refuse(table, name, is_missing(values), "every row needs a time")
    if values.dtype.kind in "Mm":
        return values if values.dtype.kind == "M" else values / _DAY
    if not is_text(values):
        return numbers(table, name)
    import pandas as pd

    text = pd.Series(values).astype(str).str.strip()
    if text.str.fullmatch(r"\d{4}-?Q[1-4]").all():
        return pd.PeriodIndex(text, freq="Q").to_timestamp().to_numpy()
    if date_format := find_compact_format(values):
        dates = parse_compact_dates(values, date_format)
    else:
        without_offsets = text.str.replace(UTC_OFFSET, r"\1", regex=True)
        is_naive = (without_offsets == text).to_numpy(bool)
        refuse(table, name, is_naive & ~is_naive.all(), "other rows have a UTC offset. Give every time one, or none")
        local, utc = (
            pd.to_datetime(reading, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None).to_numpy()
            for reading in (without_offsets, text)
        )
        dates = select_clock(np.stack([local, utc], 1))
    refuse(table, name, np.isnat(dates), "times are numbers, dates, or text such as 2024-01-31 or 2024Q1")
    return dates


def _since_previous(table: Table, times: np.ndarray) -> np.ndarray:
    gaps = times - times[table.earlier(1)]
    return np.where(table.step == 0, np.nan, gaps / _DAY if times.dtype.kind == "M" else gaps)


def gaps(table: Table, name: str) -> np.ndarray:
    """The time since the previous row of the sequence, in days for dates; zero on first rows."""
    times = read_times(table, name)
    # A table from a format 1 file lists no available columns, and keeps the gaps that it was fitted with.
    if name in table.available:
        _check_not_compact_dates(times, name)
    result = _since_previous(table, times)
    advice = "that is earlier than the row before it. Sort the rows by time, and name separate series with sequence="
    refuse(table, name, result < 0, advice)
    return np.nan_to_num(result)


def _check_not_compact_dates(times: np.ndarray, name: str) -> None:
    """Raise for numbers such as 202312 and 202401, whose difference is not the time between them."""
    date_format = find_compact_format(times)
    if date_format and len(np.unique(times)) >= _MIN_COMPACT_DATES and np.ptp(times // 100) > 0:
        raise DataError(
            f"Column {name!r} holds numbers such as {shown(times[0])}, which all read as dates, so their differences "
            f"are not elapsed times. Convert it with pd.to_datetime(column, format={date_format!r}) or, if these are "
            "plain numbers, subtract their minimum."
        )


def _read_step_times(table: Table, name: str) -> tuple[np.ndarray, str | None]:
    """Return the times with numbers such as 202401 as dates, and the format of these numbers."""
    times = read_times(table, name)
    date_format = find_compact_format(times)
    if date_format is None or np.isnat(dates := parse_compact_dates(times, date_format)).any():
        return times, None
    return dates, date_format


def _calendar_steps(table: Table, times: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each row's step, in every unit that these times could be counted in."""
    steps = [("plain", _since_previous(table, times))]
    if times.dtype.kind != "M":
        return steps
    days, months = times.astype("M8[D]"), times.astype("M8[M]")
    if np.nanmedian(steps[0][1]) >= 28:
        steps.append(("months", _since_previous(table, months.astype(float))))
    if 0.9 < np.nanmedian(steps[0][1]) < 28:
        steps.append(("days", _since_previous(table, days)))
    day_steps = _since_previous(table, days)
    if np.nanquantile(day_steps, 0.5, method="lower") != 1:
        return steps
    max_closure = np.clip(table.lengths[table.sequence] // 3, *_CLOSURE_LIMITS)
    for week in _WORKING_WEEKS:
        working = _since_previous(table, np.busday_count(days[0], days, week).astype(float))
        # Only a series that skips weekends has trading days.
        if np.is_busday(days, week).all() and (working < day_steps).any():
            return [*steps, (week, np.where((working > 1) & (working <= 1 + max_closure), 1, working))]
    return steps


def _even_step(table: Table, name: str, times: np.ndarray) -> tuple[str, float]:
    if (table.lengths <= 1).all():
        return "plain", 1.0
    candidates = []
    for unit, steps in _calendar_steps(table, times):
        forward = np.sort(steps[steps > 0])
        usual = forward[(len(forward) - 1) // 2] if len(forward) else 1.0
        candidates.append((np.abs(steps - usual) > 0.02 * usual, unit, usual, steps))
    # Calendar units come last, and win ties: two months of 31 days are months.
    uneven, unit, usual, steps = min(reversed(candidates), key=lambda candidate: candidate[0].sum())
    if uneven.any():
        step = steps[uneven.argmax()]
        fault = "repeats the time before it" if step == 0 else "runs backwards" if step < 0 else "leaves an uneven gap"
        refuse(table, name, uneven, f"that {fault}, and this model needs even steps. {_REMEDIES}")
    return unit, float(usual)


def check_even(table: Table, name: str) -> None:
    """Refuse real gaps, repeats and reversals. Months, quarters and trading days count as even."""
    _even_step(table, name, _read_step_times(table, name)[0])


def next_times(table: Table, name: str, horizon: int) -> np.ndarray:
    """The times of each sequence's next rows, of shape (sequences, horizon)."""
    times, date_format = _read_step_times(table, name)
    unit, usual = _even_step(table, name, times)
    if date_format == "%Y%m":
        unit = "months"
    last = times[table.sorted_rows[table.lengths.cumsum() - 1], None]
    following = _add_steps(last, np.arange(1, horizon + 1) * usual, unit)
    return following if date_format is None else format_compact_dates(following, date_format)


def _add_steps(last: np.ndarray, ahead: np.ndarray, unit: str) -> np.ndarray:
    if last.dtype.kind != "M":
        return last + ahead
    if unit == "months":
        return _add_months(last, ahead.astype(int).astype("m8[M]"))
    if unit in _WORKING_WEEKS:
        return np.busday_offset(last.astype("M8[D]"), ahead.astype(int), weekmask=unit) + (last - last.astype("M8[D]"))
    return last + np.round(ahead * 86_400e6).astype("m8[us]")


def _add_months(dates: np.ndarray, months: np.ndarray) -> np.ndarray:
    month = dates.astype("M8[M]")
    month_end = (month + months + _MONTH).astype(dates.dtype) - _DAY
    at_end = (dates + _DAY).astype("M8[M]") > month
    return np.where(at_end, month_end, np.minimum((month + months).astype(dates.dtype) + (dates - month), month_end))


def axis_times(table: Table, name: str | None) -> np.ndarray | None:
    """What a plot puts on its horizontal axis: the time column, or else dates that came with the table."""
    return read_times(table, name) if name is not None and name in table.columns else table.stamps
