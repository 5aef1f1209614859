"""Running one compiled question on some data, at the estimate or over draws of the parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from bayeshmm.data.limits import check_memory
from bayeshmm.declare.initial import smooth_initial
from bayeshmm.declare.pieces import Piece, pieces_of
from bayeshmm.declare.problem import Binding, Bound, Problem, Values
from bayeshmm.inference.impossible import check_possible
from bayeshmm.inference.relabel import single
from bayeshmm.inference.workers import in_parallel
from bayeshmm.kernels.compiling import program

# (problem, values, *more) -> arrays. It must be a module-level function, since compiled programs are keyed on it.
Question = Callable[..., Any]
_NUMBERS_PER_CALL = 2**20
_CALLS_AT_ONCE = 8


@partial(program, static_argnums=0)
def _once(question: Question, problem: Problem, *arguments: Any) -> Any:
    return question(problem, *arguments)


@partial(program, static_argnums=0)
def _mapped(question: Question, problem: Problem, arguments: Any) -> Any:
    return jax.lax.map(lambda own: question(problem, *own), arguments)


def check_draws_size(num_draws: int, num_rows: int, width: int, values: Values) -> None:
    """Raise a `ModelError` unless `num_draws` copies of `values`, and of `num_rows` rows of `width` columns, fit."""
    num_numbers = 3.0 * num_rows * width + sum(np.size(value) for value in values.values())
    check_memory(num_draws * num_numbers, f"{num_draws:,} draws of {num_rows:,} rows", "Ask for fewer draws or rows")


@dataclass(frozen=True, eq=False)
class Subject:
    binding: Binding
    bound: Bound
    values: Values
    draws: Values  # with one leading axis: of length one where the parameters are taken as known
    history_rows: int = 0  # leading rows that were given as `after=`, and that results leave out
    smooths_initial: bool = False  # whether the rows are new data for a degenerate estimate of `initial`

    def for_filtering(self) -> Subject:
        """Return the subject for a query in which no row's result may depend on later rows."""
        if not self.smooths_initial:
            return self
        bound = smooth_initial(self.bound, self.binding.training, exempt_training=False)
        return replace(self, bound=bound, smooths_initial=False)

    @property
    def num_draws(self) -> int:
        return len(next(iter(self.draws.values()), [0]))

    def ask(self, question: Question, *more: Any, drawing: bool = False) -> Any:
        """At the estimate."""
        problem = self.bound.problem.for_drawing() if drawing else self.bound.problem
        return jax.tree.map(np.asarray, _once(question, problem, self.values, *more))

    def ask_by_slot(self, question: Question, *more: Any, values: Values | None = None) -> tuple[np.ndarray, Any]:
        """`ask`, for an answer with an entry a slot and a number beside it. Many sequences are answered in pieces,
        side by side, and then each piece gives a number."""
        values, pieces = self.values if values is None else values, pieces_of(self.bound)
        if not pieces:
            answer, number = _once(question, self.bound.problem, values, *more)
            return np.asarray(answer), np.asarray(number)
        shape = _once.eval_shape(question, pieces[0].problem, values, *more)[0]
        whole = np.empty((self.bound.layout.size, *shape.shape[1:]), shape.dtype)

        def fill(piece: Piece) -> np.ndarray:
            answer, number = _once(question, piece.problem, values, *more)
            whole[piece.place] = np.asarray(answer)[piece.own]
            return np.asarray(number)

        return whole, np.array(in_parallel(fill, pieces))

    def ask_draws(self, question: Question, *more: Any, drawing: bool = False) -> Iterator[Any]:
        """The answers for a few draws at a time, so that memory does not grow with their number.

        Each of `more` has the same leading axis as the draws.
        """
        problem = self.bound.problem.for_drawing() if drawing else self.bound.problem
        arguments, total = (self.draws, *more), self.num_draws
        if total == 1:
            answer = _once(question, problem, *jax.tree.map(lambda array: array[0], arguments))
            yield jax.tree.map(lambda array: np.asarray(array)[None], answer)
            return
        problem = problem.on_device()
        size = int(np.clip(_NUMBERS_PER_CALL // (self.bound.layout.size * problem.num_states), 1, 250))

        def some(first: int) -> Any:
            index = np.arange(first, first + size) % total
            answer = _mapped(question, problem, jax.tree.map(lambda array: array[index], arguments))
            return jax.tree.map(lambda array: np.asarray(array)[: total - first], answer)

        for first in range(0, total, size * _CALLS_AT_ONCE):
            yield from in_parallel(some, range(first, min(first + size * _CALLS_AT_ONCE, total), size))

    def stack(self, question: Question, *more: Any, drawing: bool = False) -> Any:
        answers = self.ask_draws(question, *more, drawing=drawing)
        first = next(answers)  # a few draws, which show the size of the rest
        size = sum(array[0].size for array in jax.tree.leaves(first))
        what = f"{self.num_draws:,} draws of {size:,} values"
        check_memory(2.0 * self.num_draws * size, what, "Ask for fewer draws or rows")
        return jax.tree.map(lambda *parts: np.concatenate(parts), first, *answers)

    def average(self, question: Question) -> np.ndarray:
        """By row, the mean over draws of a question that returns (an answer by slot, whether the data is possible)."""
        if self.num_draws == 1:
            answer, possible = self.ask_by_slot(question, values=single(self.draws))
            self.require(possible)
            return self.by_row(answer)
        total = np.zeros(())
        for answer, possible in self.ask_draws(question):
            self.require(possible)
            total = total + answer.sum(0, float)
        return self.by_row(total / self.num_draws)

    def require(self, possible: Any) -> None:
        if not np.all(possible):
            check_possible(self.bound, self.values)
            for index in range(self.num_draws):
                check_possible(self.bound, {name: value[index] for name, value in self.draws.items()})

    def by_row(self, by_slot: np.ndarray, axis: int = 0) -> np.ndarray:
        rows = self.bound.layout.unpack(by_slot, axis)
        return rows[(slice(None),) * axis + (slice(self.history_rows, None),)]

    def where_unscored(self, fill: Any, rows: np.ndarray) -> np.ndarray:
        """Put something else on the rows that only supply lags, along the first axis."""
        unscored = self.bound.layout.unscored
        if unscored is None:
            return rows
        return np.where(unscored[self.history_rows :].reshape(-1, *(1,) * (rows.ndim - 1)), fill, rows)

    def state_names(self, path: np.ndarray) -> np.ndarray:
        if not self.binding.named:
            return path.astype(int)
        kinds = {type(state) for state in self.binding.states}
        return np.array(self.binding.states, None if len(kinds) == 1 else object)[path]
