"""Cells as IDs, symbols and categories, with none merged or lost."""

import unicodedata
import warnings
from collections.abc import Collection
from typing import Any

import pandas as pd

from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.numbers import MISSING_MARKS, are_quantities
from bayeshmm.cli.tables.sheet import Sheet

_WHOLE = r"(?:0|-?[1-9][0-9]{0,14})(?:[.,]0{1,2})?"


def read_labels(
    sheet: Sheet, column: pd.Series, options: ReadOptions, known: Collection[Any] = (), is_id: bool = False
) -> pd.Series:
    """Text, or whole numbers where that changes nothing. `known` is the labels that the model already has."""
    cells = column[~column.isin(["", *options.missing])]
    marks = cells.isin([mark for mark in MISSING_MARKS if mark not in known])
    if marks.any() and _marks_mean_missing(sheet, cells, marks, options, bool(known), is_id):
        cells = cells[~marks]
    labels = _meanings(cells.unique().tolist(), known)
    _warn_of_lookalikes(
        sheet, cells, list({label: text for text, label in labels.items() if label not in known}.values())
    )
    return cells.astype(object).map(labels).reindex(column.index)


def _marks_mean_missing(
    sheet: Sheet, cells: pd.Series, marks: pd.Series, options: ReadOptions, is_closed: bool, is_id: bool
) -> bool:
    among_numbers = not is_id and not marks.all() and are_quantities(cells[~marks])
    if among_numbers or options.missing:
        return among_numbers and "" not in options.missing
    advice = f"Pass --missing '{cells[marks].iloc[0]}' if it means missing"
    if is_id:
        warnings.warn(f"{sheet.describe(cells, marks)}, read as an ID. {advice}.", stacklevel=1)
    elif not is_closed:
        sheet.refuse(cells, marks, f"which could be a label or a gap. {advice}, or --missing '' if it is a label")
    return not is_id


def _meanings(texts: list[str], known: Collection[Any]) -> dict[str, Any]:
    spelled = pd.Series(texts, dtype="string")
    if spelled.str.fullmatch(_WHOLE).all() and not any(isinstance(label, str) for label in known):
        numbers = spelled.str.replace("[.,].*", "", regex=True).astype("int64")
        if numbers.is_unique:
            return dict(zip(texts, numbers.tolist(), strict=True))
    by_spelling = {str(label): label for label in known}
    return {text: by_spelling.get(text, unicodedata.normalize("NFC", text)) for text in texts}


def _warn_of_lookalikes(sheet: Sheet, cells: pd.Series, labels: list[str]) -> None:
    """Single letters are left alone, as alphabets use both cases."""
    spelled = pd.Series(labels, dtype="string")
    keys = spelled.str.normalize("NFKC").str.lower().str.replace(r"\.0*$", "", regex=True)
    twins = keys.duplicated() & ~keys.str.fullmatch("[a-z]")
    if twins.any():
        first, second = spelled[keys == keys[twins].iloc[0]].iloc[:2]
        advice = "Spell them alike if they are the same."
        warnings.warn(f"{sheet.describe(cells, cells == second)}, kept apart from {first!r}. {advice}", stacklevel=1)
