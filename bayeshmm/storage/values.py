"""Single values of a column, such as IDs and categories, as JSON. Decoding builds only the types listed here."""

import datetime
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class _Codec(NamedTuple):
    type: type
    to_arguments: Callable[[Any], list[Any]]
    from_arguments: Callable[..., Any]


def _format_timestamp(value: pd.Timestamp) -> list[Any]:
    """UTC, because the two ends of an interval must have one time zone, and their offsets can differ."""
    return [(value if value.tzinfo is None else value.tz_convert("UTC")).isoformat()]


# A subclass comes before its base class.
_CODECS = {
    "uuid": _Codec(uuid.UUID, lambda value: [value.hex], uuid.UUID),
    "decimal": _Codec(Decimal, lambda value: [str(value)], Decimal),
    "fraction": _Codec(Fraction, lambda value: [value.numerator, value.denominator], Fraction),
    "complex": _Codec(complex, lambda value: [value.real, value.imag], complex),
    "bytes": _Codec(bytes, lambda value: [value.hex()], bytes.fromhex),
    "tuple": _Codec(tuple, list, lambda *items: items),
    "interval": _Codec(pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "period": _Codec(pd.Period, lambda value: [str(value.start_time), value.freqstr], pd.Period),
    "timestamp": _Codec(pd.Timestamp, _format_timestamp, pd.Timestamp),
    "pandas_timedelta": _Codec(pd.Timedelta, lambda value: [value.isoformat()], pd.Timedelta),
    "datetime64": _Codec(np.datetime64, lambda value: [str(value)], np.datetime64),
    "timedelta64": _Codec(
        np.timedelta64, lambda value: [value.astype(int), np.datetime_data(value.dtype)[0]], np.timedelta64
    ),
    "datetime": _Codec(datetime.datetime, lambda value: [value.isoformat()], datetime.datetime.fromisoformat),
    "date": _Codec(datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "time": _Codec(datetime.time, lambda value: [value.isoformat()], datetime.time.fromisoformat),
    "timedelta": _Codec(
        datetime.timedelta, lambda value: [value.days, value.seconds, value.microseconds], datetime.timedelta
    ),
}


def encode_value(value: Any) -> Any:
    """Return JSON for a value. Raise TypeError for a type that cannot be rebuilt without running the user's code."""
    if value is None or isinstance(value, str | int | float):
        return value
    for name, codec in _CODECS.items():
        if isinstance(value, codec.type):
            return {"value": name, "arguments": [encode_value(item) for item in codec.to_arguments(value)]}
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    raise TypeError(f"{type(value).__name__} has no JSON encoding")


def decode_value(encoded: Any) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    return _CODECS[encoded["value"]].from_arguments(*map(decode_value, encoded["arguments"]))


def is_encodable(value: Any) -> bool:
    try:
        encode_value(value)
    except TypeError:
        return False
    return True
