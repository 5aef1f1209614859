"""Writing a file so that a failure or a kill leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayeshmm.errors import DataError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write to, which takes the place of `path` once the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise DataError(f"Cannot write {path}: name a file in a folder that exists.")
    if target.exists() and not target.is_file():  # a device or a pipe cannot be replaced
        yield Path(path)
        return
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        scratch.touch()
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
