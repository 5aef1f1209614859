"""Dates written as digits alone, such as 202401 or 20240131."""

import re

import numpy as np

_MONTH = r"(?:18|19|20)\d\d(?:0[1-9]|1[0-2])"
_DAY = _MONTH + r"(?:0[1-9]|[12]\d|3[01])"
_HOUR = _DAY + r"(?:[01]\d|2[0-3])"
_PATTERNS = {
    "%Y%m": _MONTH,
    "%Y%m%d": _DAY,
    "%Y%m%d%H": "(?!18)" + _HOUR,  # ten digits that start with 18 are Unix times from 2027 to 2030
    "%Y%m%d%H%M": _HOUR + r"[0-5]\d",
    "%Y%m%d%H%M%S": _HOUR + r"[0-5]\d[0-5]\d",
}


def find_compact_format(values: np.ndarray) -> str | None:
    """Return the strptime format in which all these numbers, or texts, are dates from 1800 to 2099, if any."""
    if not len(values) or values.dtype.kind not in "iufO":
        return None
    if values.dtype.kind != "O" and not ((values >= 1e5) & (values < 1e14) & (values % 1 == 0)).all():
        return None
    first = _format_digits(values[:1])[0]
    for date_format, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, first):
            return date_format if all(re.fullmatch(pattern, value) for value in _format_digits(values)) else None
    return None


def parse_compact_dates(values: np.ndarray, date_format: str) -> np.ndarray:
    """Return the dates, with NaT for a day that its month does not have."""
    import pandas as pd

    return pd.to_datetime(_format_digits(values), format=date_format, errors="coerce").to_numpy()


def format_compact_dates(dates: np.ndarray, date_format: str) -> np.ndarray:
    import pandas as pd

    return pd.DatetimeIndex(dates.ravel()).strftime(date_format).to_numpy().astype(np.int64).reshape(dates.shape)


def _format_digits(values: np.ndarray) -> list[str]:
    return [
        str(value).strip().removesuffix(".0")
        for value in (values if values.dtype.kind == "O" else values.astype(np.int64))
    ]
