"""Results as pandas tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def as_frame(columns: Mapping[str, np.ndarray], index: Any = None) -> "pd.DataFrame":
    """An output y of several columns becomes y[0], y[1], ..., which the reader joins again."""
    import pandas as pd

    flat: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        flat |= (
            {name: values} if values.ndim == 1 else {f"{name}[{number}]": part for number, part in enumerate(values.T)}
        )
    return pd.DataFrame(flat, index=index)


def interval(draws: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The central interval along the first axis. It ends on actual draws, so infinite ones do no harm."""
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0, method="nearest")
    return lower, upper
