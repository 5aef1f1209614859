"""Detecting damage in a file's bytes before the HDF5 library parses them, since it can hang on damaged metadata."""

import hashlib
import io
import math
import re
import struct

import h5py

_CHECKSUM_MARKER = b"\nbayeshmm sha256 "
_CHECKSUM_SIZE = len(_CHECKSUM_MARKER) + 2 * hashlib.sha256().digest_size
_FLETCHER32_SIZE = 4
_HEAP_SIGNATURE = re.compile(b"GCOL\x01\x00\x00\x00")
_HEAP_HEADER = struct.Struct("<8xQ")  # collection size
_HEAP_OBJECT_HEADER = struct.Struct("<H6xQ")  # object index, object size


def compute_checksum(content: bytes | memoryview) -> bytes:
    """Return the trailer to append to `content`. HDF5 readers ignore bytes after the end of their own data."""
    return _CHECKSUM_MARKER + hashlib.sha256(content).hexdigest().encode()


def has_checksum(content: bytes) -> bool:
    return content[-_CHECKSUM_SIZE:].startswith(_CHECKSUM_MARKER)


def check_integrity(content: bytes) -> None:
    """Raise ValueError if the checksum differs or, in a file that has none, if its heaps or chunks are malformed."""
    if not has_checksum(content):
        for match in _HEAP_SIGNATURE.finditer(content):
            _check_global_heap(content, match.start())
        with h5py.File(io.BytesIO(content)) as file:
            file.visititems(_check_chunks)
    elif compute_checksum(memoryview(content)[:-_CHECKSUM_SIZE]) != content[-_CHECKSUM_SIZE:]:
        raise ValueError("its SHA-256 checksum does not match its contents")


def _check_chunks(name: str, item: h5py.Group | h5py.Dataset) -> None:
    """Check that each chunk of an array is stored with its checksum. HDF5 reads a lost chunk as zeros."""
    if not (isinstance(item, h5py.Dataset) and item.fletcher32):
        return
    expected_size = math.prod(item.chunks) * item.dtype.itemsize + _FLETCHER32_SIZE
    for slices in item.iter_chunks():
        skipped_filters, stored = item.id.read_direct_chunk(tuple(part.start for part in slices))
        if skipped_filters or len(stored) != expected_size:
            raise ValueError(f"a chunk of the array {name} is lost")


def _check_global_heap(content: bytes, start: int) -> None:
    """Check that the objects of a global heap collection fill it. HDF5 loops forever on one of size zero."""
    malformed = ValueError(f"the HDF5 global heap at byte {start} is malformed")
    offset = start + _HEAP_HEADER.size
    if offset > len(content):
        raise malformed
    end = start + _HEAP_HEADER.unpack_from(content, start)[0]
    if not offset <= end <= len(content):
        raise malformed
    while offset + _HEAP_OBJECT_HEADER.size <= end:
        index, size = _HEAP_OBJECT_HEADER.unpack_from(content, offset)
        if index == 0:  # the free space, which is last and includes its own header
            if offset + size != end:
                raise malformed
            return
        offset += _HEAP_OBJECT_HEADER.size + size + -size % 8
    if offset > end:
        raise malformed
