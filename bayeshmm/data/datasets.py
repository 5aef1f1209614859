"""The two bundled series. `bundled/NOTICE.txt` holds their credits."""

from importlib.resources import files
from typing import TYPE_CHECKING

from bayeshmm.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_NAMES = ("gnp", "fedfunds")


def dataset(name: str) -> "pd.DataFrame":
    """Quarterly US figures: "gnp" (growth, recession) or "fedfunds" (fedfunds, ogap, inf)."""
    import pandas as pd

    if name not in _NAMES:
        raise DataError(f"There is no bundled data set {name!r}. Choose from {', '.join(_NAMES)}.")
    with files("bayeshmm.data").joinpath("bundled", f"{name}.csv").open() as file:
        return pd.read_csv(file)
