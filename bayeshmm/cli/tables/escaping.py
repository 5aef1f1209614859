"""Keeping text from running as a formula in a spreadsheet, and reading such text back."""

import pandas as pd

_FORMULA = r"\s*[=+@-]"
_SIGNED_NUMBER = r"[+-][\d.,]*\d(?:[eE][+-]?\d+)?"


def _needs_apostrophe(text: pd.Series) -> pd.Series:
    return (text.str.match(f"'*{_FORMULA}") & ~text.str.fullmatch(_SIGNED_NUMBER)).fillna(False)


def escaped(column: pd.Series) -> pd.Series:
    # The CSV writer leaves a lone carriage return unquoted, where it would start a row.
    text = column.astype("string").str.replace(r"\r\n?", "\n", regex=True)
    return text.mask(_needs_apostrophe(text), "'" + text)


def unescaped(text: pd.Series) -> pd.Series:
    """A column with any bare formula was not escaped, so its apostrophes are its own."""
    quoted = text.str.startswith("'")
    if not quoted.any():
        return text
    marked = _needs_apostrophe(text)
    return text.mask(marked, text.str[1:]) if quoted[marked].all() else text
