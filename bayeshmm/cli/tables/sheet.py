"""A file's cells, with the line that each row came from."""

import re
import unicodedata
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from bayeshmm.errors import DataError


def loosely(name: str) -> str:
    """A column's name, apart from its letter case and word separators."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True, eq=False)
class Sheet:
    source: str
    names: list[str]
    columns: list[pd.Series]  # text, or Parquet's own types
    lines: np.ndarray  # counted from 1
    delimiter: str | None = None  # None for Parquet

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]} of {self.source}"

    def find(self, name: str) -> int | None:
        """The position of the column with exactly this name, or else loosely."""
        found = [position for position, own in enumerate(self.names) if own == name]
        found = found or [position for position, own in enumerate(self.names) if loosely(own) == loosely(name)]
        if len(found) > 1:
            both = " and ".join(f"{self.names[position]!r} (column {position + 1})" for position in found)
            raise DataError(f"In {self.source}, {name!r} could be {both}. Rename one of them.")
        return found[0] if found else None

    def describe(self, cells: pd.Series, marked: pd.Series) -> str:
        """The first marked cell. `cells` is any part of a column."""
        row = marked.idxmax()
        return f"Column {cells.name!r} holds {cells[row][:60]!r} on {self.place(row)}"

    def refuse(self, cells: pd.Series, marked: pd.Series, reason: str) -> NoReturn:
        raise DataError(f"{self.describe(cells, marked)}, {reason}.")
