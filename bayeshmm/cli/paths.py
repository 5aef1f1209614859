"""Checking a command's files before any long work."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bayeshmm.cli.console import flag
from bayeshmm.errors import DataError

File = str | Path | None


def check_paths(inputs: Iterable[File], **outputs: File) -> None:
    """Every input exists, and every output can be written without harm to an input or another output."""
    sources = [path for path in inputs if path is not None]
    if sources.count("-") > 1:
        raise DataError("Only one table can come from standard input. Name a file for the others.")
    for source in sources:
        if source != "-" and (not os.path.exists(source) or os.path.isdir(source)):
            raise DataError(f"There is no file {source}.")
    taken: dict[Path, str] = {}
    for option, path in ((flag(name), Path(path)) for name, path in outputs.items() if path is not None):
        if option == "--plot" and path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise DataError(f"--plot is {path}, but it must end in .png, .svg or .pdf.")
        if any(_is_same_file(source, path) for source in sources):
            raise DataError(f"{option} names {path}, which is an input and would be lost. Name another file.")
        if taken.setdefault(path.resolve(), option) != option:
            raise DataError(f"{taken[path.resolve()]} and {option} both name {path}. Name two files.")
        _check_writable(option, path)


def _is_same_file(source: str | Path, output: Path) -> bool:
    with suppress(OSError):
        return output.is_file() and os.path.samestat(os.stat(0 if source == "-" else source), output.stat())
    return False


def _check_writable(option: str, path: Path) -> None:
    if str(path) == "-":
        raise DataError(f"{option} needs the name of a file. Tables go to standard output without it.")
    if path.is_dir():
        raise DataError(f"{option} names the folder {path}. Name a file in it.")
    if path.exists() and not os.access(path, os.W_OK):
        raise DataError(f"{option} names {path}, which is read-only. Name another file.")
    if path.is_file() or not path.exists():
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise DataError(
                f"{option} cannot write {path}: {error.strerror}. Name a file in a writable folder."
            ) from None
