"""Running the compiled programs over a stream, in pieces of a few fixed sizes.

Two unambiguous rows together are an anchor: every path passes through the same state there, so the rows
before and after it are independent. Pieces begin and end with an anchor.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxlib import xla_client

from bayeshmm.tagging import lattice
from bayeshmm.tagging.candidates import GAP, SLOTS, WIDTH, WORD, boundary_rows
from bayeshmm.tagging.events import BOUNDARY
from bayeshmm.tagging.model import Model

_MIN_ROWS, _SHORT_ROWS, _PIECE_ROWS = 16, 128, 1024
_NARROW_SLOTS = (2, 3, 4)
_MOST_QUEUED = 4


class _Piece(NamedTuple):
    rows: np.ndarray
    slots: int
    arcs: int
    min_rows: int


Answer = Callable[[], Any]  # waits for a piece's result


@dataclass(eq=False)
class _Stretches:
    """Those that share a width of lattice, end to end."""

    slots: int
    narrower: int
    waiting: list[np.ndarray] = field(default_factory=list)  # rows that do not fill a piece yet
    places: list[np.ndarray] = field(default_factory=list)  # of all the rows, in the text
    answers: list[Answer] = field(default_factory=list)


@cache
def _device(beside: bool) -> Any:
    """A CPU that computes on the caller's thread, or beside it.

    Handing a call to a worker takes longer than tagging a sentence, and for JAX's own device only a global
    setting changes that. Python threads would not do for the worker: looking words up holds the GIL.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=beside)
    return client.local_devices()[0]


class Decoder:
    def __init__(self, model: Model) -> None:
        self._order, self._tables = model.order, model.scorer
        with jax.enable_x64(True):
            self._scorer = jax.device_put(self._tables, _device(False))

    @cached_property
    def _scorer_beside(self) -> Any:
        return jax.device_put(self._tables, _device(True))

    def run(self, program: Callable[..., Any], stream: np.ndarray, *options: Any) -> Any:
        """A program's result for each row but the first two."""
        if len(stream) <= _SHORT_ROWS:
            piece = _Piece(stream, _slots(stream), int(self._arcs_into(stream).sum()), _MIN_ROWS)
            return self._start(program, piece, options)()
        pieces = self._sentence_pieces(stream)
        queue: deque[Any] | None = deque() if len(pieces) > _MOST_QUEUED else None
        answers = [self._start(program, piece, options, queue) for piece in pieces]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *(answer() for answer in answers))

    def run_by_piece(self, program: Callable[..., Any], stream: np.ndarray) -> Iterator[Any]:
        """The result of `run` a piece at a time, for results too large to hold at once."""
        return (self._start(program, piece, ())() for piece in self._sentence_pieces(stream))

    def best_tags_by_stretch(self, streams: Iterable[np.ndarray], slots: int) -> np.ndarray:
        """The results of `run(best_tags)`, end to end, with each stretch between anchors in a lattice of its own
        width. The two widest are decoded beside this thread, while it goes on to the next stream.

        Joining stretches makes arcs that are not in the text. They shift all paths alike, provided that
        the model gives no arc probability zero.
        """
        widths = [slots, *(narrow for narrow in reversed(_NARROW_SLOTS) if narrow < slots), 1]
        kinds = [_Stretches(*pair) for pair in pairwise(widths) if pair[0] > 1]
        queue: deque[Any] = deque()
        queues = dict.fromkeys(kinds[:2], queue)  # the narrower ones are left to this thread

        def start(kind: _Stretches, keeping: bool) -> None:
            rows = np.concatenate(kind.waiting)
            pieces = self._pieces(rows, kind.slots, rows[:, WIDTH] == 1, _PIECE_ROWS)
            kind.waiting = [pieces.pop().rows] if keeping and pieces else [rows]
            kind.answers += [self._start(lattice.best_tags, piece, (), queues.get(kind)) for piece in pieces]

        first_choices, offset = [np.zeros(GAP)], 0
        for stream in streams:
            own = stream[:, WIDTH].copy()
            anchors = _anchors(own == 1)
            widest = np.repeat(np.maximum.reduceat(own, anchors), np.diff(anchors, append=len(own))) * (own > 1)
            for kind in kinds:
                near = np.flatnonzero(_dilated((widest > kind.narrower) & (widest <= kind.slots)))
                kind.waiting.append(stream.take(near, 0))
                kind.places.append(near + offset)
            for kind in queues:
                start(kind, keeping=True)
            first_choices.append(stream[GAP:, SLOTS])
            offset += len(stream) - GAP
        tags = np.concatenate(first_choices).astype(np.int32)
        for kind in kinds:
            start(kind, keeping=False)
        for kind in reversed(kinds):
            if kind.answers:
                tags[np.concatenate(kind.places)[GAP:]] = np.concatenate([answer() for answer in kind.answers])
        return tags[GAP:]

    def _arcs_into(self, rows: np.ndarray) -> np.ndarray:
        """The number of arcs into each row but the first two."""
        widths = rows[:, WIDTH].astype(int)
        arcs = widths[2:] * widths[1:-1]
        return arcs * widths[:-2] if self._order == 2 else arcs

    def _sentence_pieces(self, stream: np.ndarray) -> list[_Piece]:
        return self._pieces(stream, _slots(stream), stream[:, WORD] == BOUNDARY, _MIN_ROWS)

    def _pieces(self, rows: np.ndarray, slots: int, fixed: np.ndarray, min_rows: int) -> list[_Piece]:
        """Cut between `fixed` rows, wherever a piece has no room left for rows or for arcs."""
        cuts = _anchors(fixed)
        arcs = np.concatenate([[0], self._arcs_into(rows).cumsum()])[cuts]
        # Each row takes one arc even as padding, so the budget is for the arcs beyond that.
        extra, budget = arcs - cuts, int(_PIECE_ROWS * (_usual_arcs(slots) - 1))
        pieces, first = [], 0
        while first < len(cuts) - 1:
            by_rows = cuts.searchsorted(cuts[first] + _PIECE_ROWS - GAP, "right")
            last = max(first + 1, int(min(by_rows, extra.searchsorted(extra[first] + budget, "right"))) - 1)
            pieces.append(_Piece(rows[cuts[first] : cuts[last] + GAP], slots, arcs[last] - arcs[first], min_rows))
            first = last
        return pieces

    def _start(
        self, program: Callable[..., Any], piece: _Piece, options: Any, queue: deque[Any] | None = None
    ) -> Answer:
        """Beside this thread, if there is a queue with room in it."""
        rows, slots, arcs, min_rows = piece
        length = len(rows)
        size = max(min_rows, 1 << (length - 1).bit_length())
        room = int(size * _usual_arcs(slots))
        while room < arcs + size - length + GAP:
            room *= 4
        padded = boundary_rows(size, rows.shape[1])
        padded[:length] = rows
        shape = lattice.Shape(self._order, slots, min(room, size * slots ** (self._order + 1)))
        while queue and queue[0].is_ready():
            queue.popleft()
        with jax.enable_x64(True):
            if queue is None or len(queue) >= _MOST_QUEUED:
                result = program(self._scorer, padded, shape, *options)
            else:
                result = program(self._scorer_beside, padded, shape, *options)
                queue.append(jax.tree.leaves(result)[0])
        if isinstance(result, tuple):
            return lambda: tuple(np.asarray(part)[GAP:length] for part in result)
        return lambda: np.asarray(result)[GAP:length]


def _slots(stream: np.ndarray) -> int:
    return (stream.shape[1] - SLOTS) // 2


def _usual_arcs(slots: int) -> float:
    """The arcs to allow for each row: most words have fewer candidates than there are slots."""
    return max(1, 2 * slots - 1.5, slots**2 / 4)


def _anchors(fixed: np.ndarray) -> np.ndarray:
    return np.flatnonzero(fixed[:-1] & fixed[1:])


def _dilated(marked: np.ndarray) -> np.ndarray:
    """The marked rows, and the anchors on either side of them."""
    near = marked.copy()
    for distance in range(1, GAP + 1):
        near[distance:] |= marked[:-distance]
        near[:-distance] |= marked[distance:]
    return near
