"""From a file or standard input to a `Sheet`."""

import gzip
import io
import sys
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow

from bayeshmm.cli.options import ReadOptions
from bayeshmm.cli.tables.delimited import read_delimited
from bayeshmm.cli.tables.sheet import Sheet
from bayeshmm.errors import DataError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_sheet(path: str, wanted: Collection[str], outputs: Collection[str], options: ReadOptions) -> Sheet:
    """`wanted` names the columns to look for in a header, and `outputs` those that may be missing."""
    source = "standard input" if path == "-" else path
    if path.lower().endswith(_WORKBOOKS):
        raise DataError(f"{path} is a workbook. Save the sheet as CSV, and name that file.")
    content = _read_bytes(path)
    if content.startswith(b"PAR1") and b"\0" in content:
        return _read_parquet(content, source)
    return read_delimited(_decode(content, source, options.encoding), source, wanted, outputs, options)


def _read_bytes(path: str) -> bytes:
    if path == "-":
        if sys.stdin.isatty():
            raise DataError("No table was piped in. Name a file, or pipe one to standard input.")
        return sys.stdin.buffer.read()
    content = Path(path).read_bytes()
    try:
        return gzip.decompress(content) if path.lower().endswith(".gz") else content
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is damaged, or is not gzipped ({error}).") from None


def _decode(content: bytes, source: str, encoding: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise DataError(f"--encoding is {encoding!r}, which is not the name of an encoding.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"Line {line} of {source} is not {encoding} text. Save the file as UTF-8, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from None


def _read_parquet(content: bytes, source: str) -> Sheet:
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{source} is a damaged Parquet file ({error}). Write it again.") from None
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True).rename(columns=str)
    columns = [column for _, column in frame.items()]
    return Sheet(source, list(frame.columns), columns, np.arange(1, len(frame) + 1))
