"""Finding the distinct rows of numeric arrays, and arranging rows by pattern."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bayeshmm.data.sizes import padded_size
from bayeshmm.data.table import factorize

_SAMPLE_ROWS = 2048


class Patterns(NamedTuple):
    index: np.ndarray  # type: ignore[assignment]  # each row's pattern, numbered in order of first appearance
    first_rows: np.ndarray  # each pattern's first row


class Blocks(NamedTuple):
    size: int
    patterns: np.ndarray  # each block's pattern
    position: np.ndarray  # of each row, in the blocks laid end to end


def find_patterns(arrays: list[np.ndarray], max_count: int) -> Patterns | None:
    """Number the distinct rows of arrays of one length, or return None if there are more than `max_count`.

    NaN equals NaN. Continuous data is recognised from a sample, so that it costs next to nothing.
    """
    num_rows = len(arrays[0])
    if max_count < num_rows and num_rows > _SAMPLE_ROWS:
        rows = np.random.default_rng(0).choice(num_rows, _SAMPLE_ROWS, replace=False)
        sample = np.nan_to_num(np.column_stack(list(_iterate_columns(array[rows] for array in arrays))))
        if len(np.unique(sample[:, 0])) > 0.99 * _SAMPLE_ROWS or len(np.unique(sample, axis=0)) > 0.99 * _SAMPLE_ROWS:
            return None
    index, bound = np.zeros(num_rows, np.int64), 1
    for column in _iterate_columns(arrays):
        codes, levels = factorize(column)
        if len(levels) > max_count:
            return None
        if bound * (len(levels) + 1) > np.iinfo(np.int64).max:
            index, bound = factorize(index)[0], num_rows
        index, bound = index * (len(levels) + 1) + codes + 1, bound * (len(levels) + 1)
    index, patterns = factorize(index)
    if len(patterns) > max_count:
        return None
    return Patterns(index.astype(np.int32), np.flatnonzero(np.diff(np.maximum.accumulate(index), prepend=-1)))


def arrange_blocks(pattern: np.ndarray, block_cost: int, single_cost: int) -> Blocks:
    """Sort rows into blocks of one size and one pattern each, choosing the size that costs least.

    A block costs `block_cost` plus its size, or `single_cost` if its size is one.
    """
    counts = np.bincount(pattern)

    def count_blocks(size: int) -> int:
        count = int((-(-counts // size)).sum())
        return 2 ** (count - 1).bit_length() if count <= 128 else padded_size(count)

    sizes = [1, *(2**power for power in range(3, int(counts.max()).bit_length() + 1))]
    size = min(sizes, key=lambda size: count_blocks(size) * (single_cost if size == 1 else block_cost + size))
    num_blocks, position = -(-counts // size), np.empty(len(pattern), np.int32)
    offsets = size * (num_blocks.cumsum() - num_blocks) - (counts.cumsum() - counts)
    position[np.argsort(pattern, kind="stable")] = np.arange(len(pattern)) + np.repeat(offsets, counts)
    return Blocks(size, np.resize(np.repeat(np.arange(len(counts)), num_blocks), count_blocks(size)), position)


def _iterate_columns(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for array in arrays:
        yield from array.reshape(len(array), -1).T
