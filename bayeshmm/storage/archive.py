"""The one container for everything saved: netCDF groups of arrays, under a JSON header with a version."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from bayeshmm.atomic import replacing
from bayeshmm.errors import DataError
from bayeshmm.storage.integrity import check_integrity, compute_checksum, has_checksum
from bayeshmm.storage.values import encode_value

FORMAT_VERSION = 2


class Archive(NamedTuple):
    kind: str
    header: dict[str, Any]
    groups: dict[str, xr.Dataset]
    version: int = FORMAT_VERSION  # of the file that was read


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    tree = xr.DataTree.from_dict(archive.groups)
    stamp = {"format": FORMAT_VERSION, "kind": archive.kind, "header": archive.header}
    tree.attrs["bayeshmm"] = json.dumps(stamp, default=encode_value)
    # HDF5 crashes the process after a failed write, so it serializes to memory and Python writes the file.
    with (
        tree.to_netcdf(engine="h5netcdf") as content,
        replacing(path) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        file.write(content)
        file.write(compute_checksum(content))


@contextmanager
def reading_archive(path: str | os.PathLike[str], *kinds: str) -> Iterator[Archive]:
    """Yield the file's contents. Whatever the block then finds missing or malformed is reported as damage."""
    if not Path(path).is_file():
        raise DataError(f"There is no file {path}.")
    content = Path(path).read_bytes()
    try:
        check_integrity(content)
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf", decode_timedelta=False) as tree:
            stamp = json.loads(tree.attrs["bayeshmm"])
            if stamp["format"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {stamp['format']}, and this bayeshmm reads up to version "
                    f"{FORMAT_VERSION}. Upgrade bayeshmm to open it."
                )
            if stamp["format"] != 1 and not has_checksum(content):
                raise ValueError("its checksum is missing, so it was truncated or rewritten by another program")
            if stamp["kind"] not in kinds:
                raise DataError(f"{path} holds a {stamp['kind']}, but a {' or a '.join(kinds)} is needed here.")
            groups = {name: child.to_dataset().load() for name, child in tree.children.items()}
        yield Archive(stamp["kind"], stamp["header"], groups, stamp["format"])
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        if type(error).__module__ == DataError.__module__:
            raise
        raise DataError(
            f"{path} is damaged, or was not saved by bayeshmm ({type(error).__name__}: {error})."
        ) from error
