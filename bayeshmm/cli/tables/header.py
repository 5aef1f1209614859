"""Finding the header of delimited text and its delimiter, without discarding rows of data above it."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.numbers import MISSING_MARKS
from bayeshmm.cli.tables.sheet import loosely
from bayeshmm.errors import DataError

MAX_SEARCHED_LINES = 200
# Tab wins ties, so that a single column keeps its decimal commas.
_DELIMITERS = ("\t", ",", ";", "|")
_NUMBER_OR_DATE = re.compile(r"[-+\u2212(.,$€£]*\d")


class Row(NamedTuple):
    delimiter: str
    line: int  # its last, counted from 1
    cells: list[str]

    @property
    def width(self) -> int:
        return max(position for position, cell in enumerate(self.cells, 1) if cell)


def find_header(lines: list[str], source: str, required_names: Collection[str], options: ReadOptions) -> Row:
    """Return the row with the most required names; among equals one with several names, then the first."""
    delimiter = options.delimiter and options.delimiter.replace("\\t", "\t")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise DataError(f"--delimiter is {delimiter!r}, but it must be one character, such as ';'.")
    rows = {each: list(_parse_rows(lines, each)) for each in delimiter or _DELIMITERS}
    candidates = [row for parsed in rows.values() for row in parsed if options.header_line in (None, row.line)]
    if not candidates and options.header_line is not None:
        raise DataError(f"--header-line is {options.header_line}, but {source} has no names on that line.")
    if not candidates:
        raise DataError(f"The data is empty: {source} has no header and no rows.")
    keys = set(map(loosely, required_names))

    def rank_row(row: Row) -> tuple[int, ...]:
        word_count = sum(bool(re.match(r"[^\W\d]", cell)) for cell in row.cells)
        return len(keys & set(map(loosely, row.cells))), word_count > 1, -row.line, len(row.cells)

    header = max(candidates, key=rank_row)
    # One or two letters in another case match a name by chance, as the symbol Y does the name y.
    is_named = any(cell in required_names or (len(cell) > 2 and loosely(cell) in keys) for cell in header.cells)
    data_row = _find_data_above(header, rows[header.delimiter], is_named)
    if data_row is None or options.header_line is not None:
        return header
    first = rows[header.delimiter][0]
    if set(required_names) == {"y"} and header.width == 1 and not is_named:
        return first  # a bare family reads the only column under any name, and Y is one of its symbols
    raise DataError(
        f"Line {header.line} of {source} looks like the header, but line {data_row.line} above it looks like part of "
        f"the table. Give the file one header, in its first line, or pass --header-line {header.line} to skip the "
        "lines above that one."
    )


def _parse_rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Row(delimiter, reader.line_num, cells)


def _find_data_above(header: Row, rows: list[Row], is_named: bool) -> Row | None:
    """Return a row above the header that belongs to the table, or None if these rows are only a title."""
    above = [row for row in rows if row.line < header.line]
    if not above or (is_named and header.width == len(above) == 1):
        return None
    below = [row.cells for row in rows if row.line > header.line and len(row.cells) >= header.width]
    columns = [{cells[index] for cells in below} - {"", *MISSING_MARKS} for index in range(header.width)]

    def resembles_data(row: Row) -> bool:
        if len(row.cells) < header.width or not min(2, header.width) <= row.width <= header.width:
            return False
        return all(map(resembles_column, row.cells, columns, strict=False))

    follows_full_row = above[-1].width == header.width and above[-1].line == header.line - 1
    if not is_named and follows_full_row and resembles_data(header):
        return above[-1]
    data_rows = [row for row in above if resembles_data(row)]
    # Part of a title can resemble data by chance, as "Year,2024" does, but a table ends in such rows.
    ends_in_data = above[-1] in data_rows and 2 * len(data_rows) >= len(above)
    return data_rows[0] if ends_in_data or len(data_rows) > 2 else None


def resembles_column(cell: str, column: set[str]) -> bool:
    """Whether the cell is of the same kind as the column's values and, if text, not much longer."""
    if not column or cell in ("", *MISSING_MARKS):
        return True
    if _NUMBER_OR_DATE.match(cell):
        return any(map(_NUMBER_OR_DATE.match, column))
    words = [value for value in column if not _NUMBER_OR_DATE.match(value)]
    return any(len(cell) <= 1.5 * len(word) and cell.count(" ") <= word.count(" ") for word in words)
