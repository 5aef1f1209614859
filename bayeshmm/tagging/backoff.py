"""Conditional distributions, each smoothed towards one with a shorter context.

With c the count of an outcome in a context, n the context's total and d its number of distinct outcomes,

    P(outcome | context) = (c - discount + (strength + discount) d P(outcome | shorter)) / (n + strength d).

An outcome with a fractional count below 1, as EM gives, counts for that fraction of a distinct outcome.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeshmm.kernels.records import record, static
from bayeshmm.tagging.hashing import HashTable, build_hash_table, fingerprint

_MAX_DENSE_CELLS = 2**18


class Level(NamedTuple):
    context: tuple[str, ...]
    strength: float
    discount: float = 0.0


class Factor(NamedTuple):
    outcome: str
    levels: tuple[Level, ...]  # from the shortest context to the longest


class _Table(NamedTuple):
    """One number for each value of some variables: a stretch of the dense array if small, else hashed."""

    variables: tuple[tuple[str, int], ...]  # each with its number of values, or its number in a fingerprint
    dense: bool
    place: int  # the offset in the dense array, or the salt of the fingerprint

    def keys(self, values: Mapping[str, Any]) -> Any:
        if not self.dense:
            return fingerprint(((number, values[name]) for name, number in self.variables), self.place)
        index = np.uint32(0)
        for name, size in self.variables:
            index = index * np.uint32(size) + values[name].astype(np.uint32)
        return index + np.uint32(self.place)


@record
class Backoff:
    """All levels of all factors. A level is `share + weight * shorter`, from a table of each."""

    dense: Any
    hashed: HashTable
    tables: tuple[tuple[tuple[_Table, _Table], ...], ...] = static()

    def probability(self, factor: int, values: Mapping[str, Array], base: Array | float) -> Any:
        """P(outcome | longest context) under one factor, whose shortest context backs off to `base`."""
        for shares, weights in self.tables[factor]:
            base = self._read(shares, values, 0.0) + self._read(weights, values, 1.0) * base
        return base

    def _read(self, table: _Table, values: Mapping[str, Array], unseen: float) -> Array:
        keys = table.keys(values)
        return self.dense[keys] if table.dense else self.hashed.get(keys, unseen)


def estimate_backoff(
    factors: tuple[Factor, ...],
    values: Mapping[str, np.ndarray],
    counts: np.ndarray,
    sizes: Mapping[str, int],
) -> Backoff:
    """Count events with these `values`. `sizes` bounds the variables that have few values."""
    writer = _Writer(values, sizes)
    tables = tuple(
        tuple(_estimate_level(writer, factor.outcome, level, counts) for level in factor.levels) for factor in factors
    )
    hashed = build_hash_table(np.concatenate(writer.keys), np.concatenate(writer.numbers))
    return Backoff(np.concatenate(writer.dense), hashed, tables)


class _Writer:
    """Collects the contents of the tables."""

    def __init__(self, values: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> None:
        self.values, self.sizes = values, sizes
        self.dense = [np.zeros(0)]
        self.keys = [np.zeros(0, np.uint64)]
        self.numbers = [np.zeros(0)]

    def groups(self, names: tuple[str, ...], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One of the rows for each distinct value of some variables, and the group of each row."""
        keys = fingerprint(enumerate(self.values[name][rows] for name in names))
        distinct, group = np.unique(np.broadcast_to(keys, len(rows)), return_inverse=True)
        examples = np.zeros(len(distinct), int)
        examples[group] = rows
        return examples, group

    def write(self, names: tuple[str, ...], rows: np.ndarray, numbers: np.ndarray, unseen: float) -> _Table:
        values = {name: self.values[name][rows] for name in names}
        cells = math.prod(self.sizes.get(name, _MAX_DENSE_CELLS + 1) for name in names)
        if cells <= _MAX_DENSE_CELLS:
            table = _Table(tuple((name, self.sizes[name]) for name in names), True, 0)
            self.dense.append(np.full(cells, unseen))
            self.dense[-1][np.atleast_1d(table.keys(values))] = numbers
            return table._replace(place=sum(map(len, self.dense[:-1])))
        table = _Table(tuple((name, sorted(self.values).index(name)) for name in names), False, len(self.keys))
        self.keys.append(table.keys(values))
        self.numbers.append(numbers)
        return table


def _estimate_level(writer: _Writer, outcome: str, level: Level, counts: np.ndarray) -> tuple[_Table, _Table]:
    context, strength, discount = level
    outcome_rows, outcome_of = writer.groups((*context, outcome), np.arange(len(counts)))
    context_rows, context_of = writer.groups(context, outcome_rows)
    seen = np.bincount(outcome_of, counts)
    presence = np.minimum(seen, 1)
    distinct = np.bincount(context_of, presence)
    # At least one distinct outcome, or a context that EM barely saw would weigh as much as one seen once.
    prior = strength * np.maximum(distinct, 1)
    total = np.bincount(context_of, seen) + prior
    return (
        writer.write((*context, outcome), outcome_rows, (seen - discount * presence) / total[context_of], 0.0),
        writer.write(context, context_rows, (prior + discount * distinct) / total, 1.0),
    )
