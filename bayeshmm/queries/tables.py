"""The tables of the textbooks: forward and backward values, arc probabilities, and expected counts."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.limits import check_memory
from bayeshmm.declare.problem import Problem, Values
from bayeshmm.errors import DataError, ModelError
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.forward_backward import run_smoother
from bayeshmm.kernels.logspace import log_beliefs
from bayeshmm.kernels.moves import Dense
from bayeshmm.kernels.semirings import log_sum_exp
from bayeshmm.queries.states import is_possible
from bayeshmm.queries.subject import Subject


def _pool_logs(chain: Chain, logs: Array) -> Array:
    if chain.owners is None:
        return logs
    members = chain.owners.array == np.arange(chain.owners.array.max() + 1)[:, None]
    return log_sum_exp(jnp.where(members, logs[:, None], -jnp.inf))


def _forward(problem: Problem, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    _, totals, beliefs = log_beliefs(chain.unfinished().fold())
    return _pool_logs(chain, beliefs), totals


def _backward(problem: Problem, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    if chain.owners is not None:
        raise ModelError(
            "Backward values need the future to depend on the present state alone, and here it does not. Use smooth()."
        )
    messages, totals, _ = log_beliefs(chain.fold(), reverse=True)
    return messages + (0 if chain.final is None else jnp.where(chain.end[:, None], chain.final, 0)), totals


def textbook_table(subject: Subject, backward: bool, log: bool) -> np.ndarray:
    """alpha[t, i] = P(rows to t, state i on t), or beta[t, i] = P(later rows, and a valid end | state i on t)."""
    logs, totals = subject.ask(_backward if backward else _forward)
    logs, layout = logs.astype(float), subject.bound.layout
    for first, last in zip(layout.first, layout.last, strict=True):
        if backward:
            logs[first:last] += totals[last:first:-1].cumsum(dtype=float)[::-1, None]
        else:
            logs[first : last + 1] += totals[first : last + 1].cumsum(dtype=float)[:, None]
    logs = subject.by_row(logs)
    largest = logs.max(1)
    beyond = np.isfinite(largest) & (np.abs(largest) > 700)
    if beyond.any() and not log:
        place = subject.bound.table.place(int(beyond.argmax()))
        raise DataError(
            f"The table's values on {place} are about exp({largest[beyond][0]:.0f}), which no float holds. "
            "Pass log=True."
        )
    return logs if log else np.exp(logs)


def _as_matrix(chain: Chain, crossings: Array) -> Array:
    """From the crossings of the chain's arcs to those between the user's states."""
    if isinstance(chain.moves, Dense):
        return crossings
    owners = np.arange(chain.moves.num_states) if chain.owners is None else chain.owners.array
    size = owners.max() + 1
    empty = jnp.zeros((*crossings.shape[:-1], size, size), crossings.dtype)
    return empty.at[..., owners[chain.moves.sources.array], owners[chain.moves.targets.array]].add(crossings)


def _arcs(problem: Problem, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    trellis = chain.fold()
    moves = trellis.moves
    each_row = jnp.broadcast_to(moves.weights, (len(chain.start), *moves.weights.shape[-moves.step_ndim :]))
    log_scores, counts = run_smoother(replace(trellis, moves=moves.with_weights(each_row)))
    return _as_matrix(chain, counts.moves), is_possible(log_scores)


def arc_probabilities(subject: Subject) -> np.ndarray:
    rows, states = subject.bound.layout.size, subject.bound.problem.num_states
    check_memory(6.0 * rows * states**2, f"The arcs of {states:,} states on {rows:,} rows", "Use expected_counts()")
    arcs, possible = subject.ask(_arcs)
    subject.require(possible)
    return subject.where_unscored(0, subject.by_row(arcs))


def _counts(problem: Problem, values: Values) -> tuple[Array, Array, Array]:
    chain = problem.chain(values)
    log_scores, counts = run_smoother(chain.fold())
    return chain.pool(counts.states), _as_matrix(chain, counts.moves), is_possible(log_scores)


def expected_counts(subject: Subject) -> dict[str, np.ndarray]:
    layout = subject.bound.layout
    states, moves, possible = subject.ask(_counts)
    subject.require(possible)
    counts = {
        "initial": states[layout.first].sum(0),
        "transition": moves.sum(0) if moves.ndim == 3 else moves.copy(),
        "visits": subject.where_unscored(0, subject.by_row(states)).sum(0),
        "final": states[layout.last].sum(0),
    }
    weights = subject.where_unscored(0, subject.by_row(moves if layout.lead else states))
    for name, size in subject.binding.alphabet_sizes.items():
        codes = subject.bound.outputs[name][:, 0]
        by_symbol = np.zeros((size, *weights.shape[1:]))
        np.add.at(by_symbol, codes[~np.isnan(codes)].astype(int), weights[~np.isnan(codes)])
        counts[f"{name}_symbols"] = np.moveaxis(by_symbol, 0, -1)
    return counts
