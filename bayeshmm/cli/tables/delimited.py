"""Finding the table in delimited text: which lines are its rows.

The `csv` module does the parsing. Unlike pandas, it tells a short row from empty cells, and counts lines.
"""

import csv
import io
import re
import warnings
from collections.abc import Collection
from itertools import islice

import numpy as np
import pandas as pd

from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.escaping import unescaped
from bayeshmm.cli.tables.header import MAX_SEARCHED_LINES, Row, find_header, resembles_column
from bayeshmm.cli.tables.sheet import Sheet, loosely
from bayeshmm.errors import DataError

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|average|mean", re.IGNORECASE)


def read_delimited(
    text: str, source: str, wanted: Collection[str], outputs: Collection[str], options: ReadOptions
) -> Sheet:
    if "\0" in text:
        raise DataError(f"{source} is not plain text. Save it as CSV, or try --encoding utf-16-le.")
    stream = io.StringIO(text, newline="")
    top = list(islice(stream, max(MAX_SEARCHED_LINES, options.header_line or 0)))
    header = find_header(top, source, wanted, options)
    stream.seek(sum(map(len, top[: header.line])))
    sheet = _read_rows(stream, header, source)
    sheet = _without_empty_rows(sheet, text, outputs, options.empty_rows)
    _check_only_data(sheet)
    return sheet


def _read_rows(stream: io.StringIO, header: Row, source: str) -> Sheet:
    reader = csv.reader(stream, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width = header.width
    cells: list[str] = []
    ends = [0]
    try:
        for row in reader:
            cells += row if len(row) == width else _fitted(row, width, len(header.cells))
            ends.append(reader.line_num)
    except csv.Error as error:
        advice = "" if isinstance(error, _WrongWidth) else ". Check its quotation marks"
        raise DataError(f"Cannot read line {header.line + ends[-1] + 1} of {source}: {error}{advice}.") from None
    names = unescaped(pd.Series(header.cells[:width], dtype="string")).tolist()
    columns = [
        unescaped(pd.Series(cells[position::width], dtype="string[pyarrow]", name=name).str.strip())
        for position, name in enumerate(names)
    ]
    lines = header.line + np.array(ends[:-1], int) + 1
    return Sheet(source, names, columns, lines, header.delimiter)


class _WrongWidth(csv.Error):
    pass


def _fitted(row: list[str], width: int, with_unnamed: int) -> list[str]:
    if not "".join(row).strip():
        return [""] * width
    if len(row) > width and not "".join(row[with_unnamed:]).strip():
        return row[:width]
    advice = (
        "Quote any cell that holds the delimiter, and give every column a name"
        if len(row) > width
        else "Complete the row, or remove it if it is a note"
    )
    raise _WrongWidth(f"it has {len(row)} cell{'s' * (len(row) > 1)}, and the header has {width}. {advice}")


def _without_empty_rows(sheet: Sheet, text: str, outputs: Collection[str], meaning: str | None) -> Sheet:
    filled = np.array([(column != "").to_numpy(bool) for column in sheet.columns])
    kept = np.asarray(filled.any(0))
    if meaning == "missing" or kept.all():
        return sheet
    if meaning is None:
        is_bare = np.array([not line.strip(" \r\n") for line in io.StringIO(text, newline="")])[sheet.lines - 1]
        if len(sheet.names) == 1:
            kept |= ~is_bare  # "" is how pandas writes a lone missing value
            _question_empty_rows(sheet, ~kept, kept, has_key=False)
        else:  # a missing step would keep its delimiters, and any cell that is no output, such as its date
            keys = set(map(loosely, outputs))
            others = filled[[bool(keys) and loosely(name) not in keys for name in sheet.names]]
            _question_empty_rows(sheet, ~kept & ~is_bare, kept, has_key=any(map(np.all, others[:, kept])))
    columns = [column[kept].reset_index(drop=True) for column in sheet.columns]
    return Sheet(sheet.source, sheet.names, columns, sheet.lines[kept], sheet.delimiter)


def _question_empty_rows(sheet: Sheet, doubtful: np.ndarray, kept: np.ndarray, has_key: bool) -> None:
    if not doubtful.any():
        return
    row, advice = int(doubtful.argmax()), "Pass --empty-rows missing if it is a step with no value"
    if kept[row:].any() and not has_key:
        raise DataError(
            f"Nothing is on {sheet.place(row)}, and skipping it would shift every later row in time. "
            f"{advice}, or --empty-rows skip if it is only spacing."
        )
    warnings.warn(f"Nothing is on {sheet.place(row)}, so it is skipped. {advice}.", stacklevel=1)


def _check_only_data(sheet: Sheet) -> None:
    if len(sheet.lines) < 2:
        return

    def may_be_value(cell: str) -> bool:
        """In a single column of words, any word may be data, the column's own name included."""
        return len(sheet.names) == 1 and resembles_column(cell, set(sheet.columns[0].unique()) - {cell, ""})

    pairs = zip(sheet.columns, sheet.names, strict=True)
    repeated = np.all([column.isin([name, f"\ufeff{name}"]).to_numpy(bool) for column, name in pairs], 0)
    if repeated.any() and not may_be_value(sheet.columns[0].iloc[repeated.argmax()]):
        raise DataError(
            f"The header comes again on {sheet.place(int(repeated.argmax()))}. Remove it, and if separate "
            "series meet there, name them in a column for --sequence."
        )
    first = next((column for column in sheet.columns if column.iloc[-1]), sheet.columns[0])
    last = first.iloc[-1]
    if (_TOTAL.fullmatch(last) or last == "```") and (first == last).sum() == 1 and not may_be_value(last):
        kind = "the end of a Markdown code block" if last == "```" else "a row of totals"
        raise DataError(f"{last!r} on {sheet.place(-1)} looks like {kind}. Remove that line.")
