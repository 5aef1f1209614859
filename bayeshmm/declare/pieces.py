"""Many sequences as pieces of one size, each small enough for a processor's cache."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from bayeshmm.data.sizes import padded_size
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.problem import Bound, Problem

_PIECE_SCORES = 2**18


class Piece(NamedTuple):
    problem: Problem
    own: slice  # of the piece's slots; the rest are padding
    place: slice  # of those among all the slots


def pieces_of(bound: Bound) -> list[Piece]:
    """Whole sequences in each, or no pieces where the rows are too few or cannot be parted."""
    problem, layout = bound.problem, bound.layout
    if not isinstance(problem, Declared) or layout.lanes > 1 or not problem.is_by_slot:
        return []
    size = padded_size(_PIECE_SCORES // len(problem.dynamics.owners))
    if layout.size < 2 * size or (layout.last - layout.first).max() >= size // 2:
        return []
    starts, cuts = np.flatnonzero(layout.start), [0]
    while cuts[-1] + size < layout.size:
        cuts.append(int(starts[starts.searchsorted(cuts[-1] + size, "right") - 1]))
    return [_piece(problem, first, end, size) for first, end in zip(cuts, [*cuts[1:], layout.size], strict=True)]


def _piece(problem: Declared, first: int, end: int, size: int) -> Piece:
    """A view of the rows, in which those of the neighbouring piece count as padding."""
    offset = min(first, len(problem.rows.start) - size)
    rows = jax.tree.map(lambda array: array[offset : offset + size], problem.rows)
    own, spare = slice(first - offset, end - offset), np.ones(size, bool)
    spare[own] = False
    rows = rows._replace(start=rows.start | spare, padding=rows.padding | spare)
    return Piece(replace(problem, rows=rows), own, slice(first, end))
