"""Probabilities of the hidden states, and the likelihood."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from bayeshmm.declare.problem import Problem, Values
from bayeshmm.kernels.chain import Chain, push_rows
from bayeshmm.kernels.forward_backward import row_terms, run_filter, run_smoother
from bayeshmm.kernels.results import Filtered
from bayeshmm.kernels.semirings import LOG, safe_log
from bayeshmm.queries.subject import Subject


def is_possible(log_scores: Array) -> Array:
    return jnp.isfinite(log_scores.sum())


def _likelihood_terms(problem: Problem, values: Values) -> tuple[Array, Array]:
    return row_terms(problem.chain(values).fold()), problem.other_log_likelihood(values)


def log_likelihoods(subject: Subject) -> tuple[np.ndarray, float]:
    """That of each sequence, and that of any observations outside the chain."""
    terms, other = subject.ask_by_slot(_likelihood_terms)
    totals = subject.bound.layout.sum_by_sequence(terms)
    subject.require(~np.isnan(totals))
    if subject.history_rows:
        earlier = subject.bound.layout.pack(np.arange(subject.bound.table.num_rows) < subject.history_rows, False)
        given = subject.ask(_log_scores)
        subject.require(np.isfinite(given[earlier]))
        totals -= subject.bound.layout.sum_by_sequence(np.where(earlier, given, 0))
        totals = totals[list(dict.fromkeys(subject.bound.table.sequence[subject.history_rows :]))]
    return totals, float(other.sum())


def filtered(chain: Chain) -> Filtered:
    return run_filter(chain.unfinished().fold())


def log_predicted(chain: Chain, states: Array) -> Array:
    """From the filter to the log probabilities of each row's state before its outputs are seen."""
    return LOG.normalize(
        jnp.where(chain.start[:, None], chain.initial, push_rows(chain.moves, safe_log(jnp.roll(states, 1, 0))))
    )


def _filter(problem: Problem, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    log_scores, states = filtered(chain)
    return chain.pool(states), is_possible(log_scores)


def _predicted(problem: Problem, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    log_scores, states = filtered(chain)
    return chain.pool(jnp.exp(log_predicted(chain, states))), is_possible(log_scores)


def _smooth(problem: Problem, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    log_scores, counts = run_smoother(chain.fold())
    return chain.pool(counts.states), is_possible(log_scores)


def _log_scores(problem: Problem, values: Values) -> Array:
    return filtered(problem.chain(values)).log_scores


def predicted(subject: Subject) -> np.ndarray:
    return subject.for_filtering().average(_predicted)


def filter_states(subject: Subject) -> np.ndarray:
    states = subject.for_filtering().average(_filter)
    return states if subject.bound.layout.unscored is None else subject.where_unscored(predicted(subject), states)


def smooth(subject: Subject) -> np.ndarray:
    return subject.average(_smooth)


def log_scores(subject: Subject) -> np.ndarray:
    """The log of the mean over draws of each row's predictive density."""
    total = np.array(-np.inf)
    for scores in subject.for_filtering().ask_draws(_log_scores):
        subject.require(~np.isnan(scores))
        total = np.logaddexp(total, logsumexp(scores, 0) if len(scores) > 1 else scores[0])
    return subject.where_unscored(0, subject.by_row(total - np.log(subject.num_draws)))


def log_scores_by_draw(subject: Subject) -> np.ndarray:
    """Of shape (rows, draws)."""
    return subject.where_unscored(0, subject.by_row(subject.for_filtering().stack(_log_scores).T))
