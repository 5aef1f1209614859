"""A perfect hash table of floats, built with NumPy and read inside `jit` without a loop."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeshmm.kernels.records import record

_MULTIPLIERS = np.random.PCG64(0).random_raw(64) | np.uint64(1)
_HALF = np.uint64(32)
_MIN_SLOTS = 2**14  # small tables have one size, so that they share compiled programs


def fingerprint(columns: Iterable[tuple[int, Any]], salt: int = 0) -> Any:
    """64 bits for each row of some numbered integer columns. Two rows agree by chance about once in 2^64."""
    key = _MULTIPLIERS[-3 - salt]
    for number, column in columns:
        key = column.astype(np.uint64) * _MULTIPLIERS[number] + key
    return key


def _top_bits(keys: Any, size: int) -> Any:
    return (keys >> np.uint64(65 - size.bit_length())).astype(np.uint32)


def _slots(keys: Any, attempts: Any, size: int) -> Any:
    return _top_bits((keys ^ attempts.astype(np.uint64) * _MULTIPLIERS[-1]) * _MULTIPLIERS[-2], size)


@record
class HashTable:
    """Hash and displace: each bucket of keys notes the attempt on which all of them found free slots.

    An entry is the low half of a key and a float32, so that a look-up takes two reads. An absent key
    passes for a present one less than once in 2^32 look-ups.
    """

    attempts: Any
    entries: Any

    def get(self, keys: Array, default: float) -> Array:
        attempts = self.attempts[_top_bits(keys, len(self.attempts))]
        entries = self.entries[_slots(keys, attempts, len(self.entries))]
        values = lax.bitcast_convert_type(entries.astype(jnp.uint32), jnp.float32).astype(jnp.float64)
        return jnp.where(entries >> _HALF == keys << _HALF >> _HALF, values, default)


def build_hash_table(keys: np.ndarray, values: np.ndarray) -> HashTable:
    keys, first = np.unique(keys, return_index=True)
    size = max(_MIN_SLOTS, 1 << (len(keys) * 5 // 4).bit_length())
    attempts = np.zeros(size // 2, np.uint16)
    entries = np.zeros(size, np.uint64)
    packed = keys << _HALF | values[first].astype(np.float32).view(np.uint32)
    taken = np.zeros(size, bool)
    claims = np.zeros(size, np.int32)
    buckets = _top_bits(keys, len(attempts))
    bucket_sizes = np.bincount(buckets)[buckets]
    # Large buckets go first, while most slots are free.
    for bucket_size in range(bucket_sizes.max(initial=0), 0, -1):
        waiting = np.flatnonzero(bucket_sizes == bucket_size)
        for attempt in count(1):
            if not len(waiting):
                break
            own = buckets[waiting]
            slots = _slots(keys[waiting], attempts[own], size)
            claims[slots] = waiting
            attempts[own[taken[slots] | (claims[slots] != waiting)]] = attempt
            placed = attempts[own] != attempt
            taken[slots[placed]] = True
            entries[slots[placed]] = packed[waiting[placed]]
            waiting = waiting[~placed]
    return HashTable(attempts, entries)
