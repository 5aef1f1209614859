"""The categories that a categorical dtype declares, in their declared order."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def read_categories(values: Any) -> Any:
    """Return the categories of a pandas Categorical, a polars Enum or an Arrow dictionary, or else None.

    A polars Categorical declares no order, so it is read as text.
    """
    if isinstance(values, np.ndarray | list | tuple):
        return None
    import narwhals as nw
    import pandas as pd

    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        return values.dtype.categories
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return None
    if isinstance(series.dtype, nw.Enum):
        return list(series.dtype.categories)
    if series.dtype == nw.Categorical and not series.implementation.is_polars():
        return series.to_arrow().dictionary.to_pandas()
    return None


def merge_categories(declared: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Return the union of several tables' categories: sorted if each is sorted, else by the longest's order."""
    merged = tuple(
        dict.fromkeys(value for categories in sorted(declared, key=len, reverse=True) for value in categories)
    )
    if len(merged) > max(map(len, declared)) and all(list(each) == sort_values(each) for each in declared):
        return tuple(sort_values(merged))
    return merged


def sort_values(values: Sequence[Any]) -> list[Any]:
    """Sort numbers before text. Values that have no order, such as enum members, are sorted by their text."""
    try:
        return sorted(values, key=lambda value: (isinstance(value, str), value))
    except TypeError:
        return sorted(values, key=str)
