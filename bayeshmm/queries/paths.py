"""Paths through the hidden states: the best, the k best, random ones, and the score of a given one."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.columns import lookup
from bayeshmm.data.limits import check_memory
from bayeshmm.data.table import as_column, listed, shown
from bayeshmm.declare.problem import Problem, Values
from bayeshmm.errors import DataError
from bayeshmm.inference.posterior import random_keys
from bayeshmm.kernels.chain import Chain, Trellis, sum_out_first_rows
from bayeshmm.kernels.forward_backward import row_terms
from bayeshmm.kernels.history import sum_out_history
from bayeshmm.kernels.paths import best_path, random_paths
from bayeshmm.kernels.ranked_paths import ranked_paths
from bayeshmm.queries.subject import Subject


class BestPaths(NamedTuple):
    """Best first. With several sequences, row r holds the r-th best path of each, and `scores` has a column
    for each; where a sequence has no more paths its score is minus infinity, and its states mean nothing."""

    paths: np.ndarray  # (k, rows)
    scores: np.ndarray  # (k,) or (k, sequences): log P(path, data)


def _of_rows(chain: Chain, lead: Any) -> Trellis:
    """The trellis whose paths have one state a row. `lead` is empty unless sequences begin with a slot of their own."""
    if chain.successors is not None:
        return sum_out_history(chain)
    return sum_out_first_rows(chain.fold()) if len(lead) else chain.fold()


def _viterbi(problem: Problem, values: Values, lead: Array) -> tuple[Array, Array]:
    chain = problem.chain(values)
    path = best_path(_of_rows(chain, lead))
    return chain.user_states(path), path.min() >= 0


def viterbi(subject: Subject) -> np.ndarray:
    path, possible = subject.ask_by_slot(_viterbi, np.zeros(subject.bound.layout.lead))
    subject.require(possible)
    return subject.by_row(path)


def _ranked(problem: Problem, values: Values, lead: Array, ranks: Array) -> tuple[Array, Array]:
    chain = problem.chain(values)
    paths, scores = ranked_paths(_of_rows(chain, lead), len(ranks))
    return chain.user_states(paths), scores


def _path_terms(problem: Problem, values: Values, path: Array) -> Array:
    chain = problem.chain(values)
    on_path = (path[:, None] == jnp.arange(problem.num_states)) | (path[:, None] < 0)
    return row_terms(replace(chain, scores=jnp.where(chain.spread(on_path), chain.scores, -jnp.inf)).fold())


def best_paths(subject: Subject, k: int) -> BestPaths:
    layout, problem = subject.bound.layout, subject.bound.problem
    chain = jax.eval_shape(type(problem).chain, problem, subject.values)
    check_memory(
        2.0 * layout.size * chain.scores.shape[1] * k, f"{k:,} paths of {layout.size:,} rows", "Ask for fewer paths"
    )
    paths, scores = subject.ask(_ranked, np.zeros(layout.lead), np.zeros(k))
    scores = scores[layout.last].T.astype(float)
    subject.require(np.isfinite(scores[0]))
    found = int(np.isfinite(scores).any(1).sum())
    scores = scores[:found]
    return BestPaths(
        subject.state_names(subject.by_row(paths).T[:found]), scores[:, 0] if scores.shape[1] == 1 else scores
    )


def path_log_probability(subject: Subject, path: Any) -> float:
    layout, states = subject.bound.layout, subject.binding.states
    given = as_column(list(path) if isinstance(path, str) else path, "path")
    by_number = given.dtype.kind in "iu" and all(isinstance(state, str) for state in states)
    codes = lookup(given, range(len(states)) if by_number else states)
    if (codes == -2).any():
        raise DataError(f"The path holds {shown(given[codes == -2][0])}, but the states are {listed(states)}.")
    opening = np.array(-1)
    if layout.lead and len(layout.first) == 1 and codes.shape == (layout.num_rows + 1,):
        opening, codes = codes[0], codes[1:]
    if codes.shape != (layout.num_rows,):
        raise DataError(
            f"The path has shape {codes.shape}, but it needs one state for each of the {layout.num_rows} rows."
        )
    by_slot = layout.pack(codes, -1)
    if layout.lead:
        by_slot[layout.first] = opening
    return float(layout.sum_by_sequence(subject.ask(_path_terms, by_slot.astype(np.int32))).sum())


def _random_path(problem: Problem, values: Values, key: Array) -> Array:
    chain = problem.chain(values)
    return chain.user_states(random_paths(chain.fold(), key[None])[0])


def sample_paths(subject: Subject, rng: np.random.Generator) -> np.ndarray:
    """One path for each of the subject's draws."""
    count, rows = subject.num_draws, subject.bound.layout.size
    check_memory(2.0 * count * rows, f"{count:,} paths of {rows:,} rows", "Ask for fewer paths")
    paths = subject.stack(_random_path, random_keys(rng, count))
    subject.require(paths >= 0)
    return subject.state_names(subject.by_row(paths, 1))
