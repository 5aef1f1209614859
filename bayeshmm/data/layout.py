"""Where each row of a table sits among the packed rows that the kernels see."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshmm.data.sizes import padded_size
from bayeshmm.data.table import Table

_MOST_PADDING = 1.2


@dataclass(frozen=True, eq=False)
class Layout:
    """Sequences end to end in lanes of equal length. A slot is one packed row.

    With outputs on arcs each sequence gets a leading slot for the state before its first row. Rows that
    only supply lags get no slot, and share that of their sequence's first scored row.
    """

    first: np.ndarray  # each sequence's first slot
    last: np.ndarray
    start: np.ndarray
    padding: np.ndarray
    lanes: int
    lead: int
    num_rows: int
    source: np.ndarray | None = None  # each slot's row, or -1; None where slots are the rows, then padding
    slot: np.ndarray | None = None  # each row's slot
    unscored: np.ndarray | None = None  # the rows that only supply lags

    @property
    def size(self) -> int:
        return len(self.start)

    def pack(self, values: np.ndarray, fill: Any = 0) -> np.ndarray:
        packed = np.empty((self.size if self.source is None else len(values) + 1, *values.shape[1:]), values.dtype)
        packed[: len(values)] = values
        packed[len(values) :] = fill
        return packed if self.source is None else packed.take(self.source, 0)

    def unpack(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        if self.slot is None:
            return values[(slice(None),) * axis + (slice(self.num_rows),)].copy()
        return values.take(self.slot, axis)

    def row_of(self, slot: int) -> int:
        return slot if self.source is None else int(self.source[slot])

    def sequence_of_slots(self) -> np.ndarray:
        return np.cumsum(self.start & ~self.padding) - 1

    def sum_by_sequence(self, values: np.ndarray) -> np.ndarray:
        """Add up the slots of each sequence, along the last axis."""
        return np.add.reduceat(np.where(self.padding, 0, values), self.first, -1, float)


def lay_out(
    table: Table, *, lags: int = 0, lead: int = 0, lanes: int = 1, exact_lanes: bool = False, size: int | None = None
) -> Layout:
    """Pack a table into at most `lanes` lanes: fewer where its sequences would leave much of them empty."""
    skipped = np.clip(table.lengths - 1 + lead, 0, lags)
    slots = table.lengths - skipped + lead
    while True:
        first, steps = _fill_lanes(slots, lanes)
        if lanes == 1 or exact_lanes or lanes * steps <= _MOST_PADDING * slots.sum():
            break
        lanes //= 2
    lane_size = (size or padded_size(steps * lanes) + lanes - 1) // lanes
    first = first // steps * lane_size + first % steps
    last = first + slots - 1

    # In each lane the padding follows the last sequence.
    used = np.zeros(lanes, int)
    used[last // lane_size] = last % lane_size + 1
    padding = np.zeros(lanes * lane_size, bool)
    for lane, count in zip(padding.reshape(lanes, -1), used, strict=True):
        lane[count:] = True
    start = padding.copy()
    start[first] = True
    if lanes == 1 and not lags and not lead and table.order is None:
        return Layout(first, last, start, padding, lanes, lead, table.num_rows)

    kept_step = table.step - skipped[table.sequence]
    slot = np.minimum(first[table.sequence] + lead + np.maximum(kept_step, 0), last[table.sequence])
    unscored = table.step < lags
    source = np.full(len(start), -1)
    source[slot[~unscored]] = np.flatnonzero(~unscored)
    return Layout(first, last, start, padding, lanes, lead, table.num_rows, source, slot, unscored if lags else None)


def _fill_lanes(slots: np.ndarray, lanes: int) -> tuple[np.ndarray, int]:
    """Deal sequences in order into lanes of near equal length: each one's first slot, and the longest lane."""
    before = slots.cumsum() - slots
    lane = (before + slots // 2) * lanes // slots.sum()
    within = before - before[np.searchsorted(lane, lane)]
    steps = int((within + slots).max())
    return lane * steps + within, steps
