"""The history that a forecast or a stream continues, and the filtered state probabilities at its end."""

from typing import Any

import numpy as np
from jax import Array

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.initial import smooth_initial
from bayeshmm.declare.problem import Bound, Problem, Values
from bayeshmm.inference.stays import extend_cut_off
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.states import filtered, is_possible
from bayeshmm.queries.subject import Subject


def bind_history(knowledge: Knowledge, binding: DeclaredBinding, history: Any) -> Bound:
    """Prepare `history`, or the training data if it is None, as `Fit.filter(data, after=history)` would."""
    bound = knowledge.bind(binding, history)
    if knowledge.start_is_degenerate:
        bound = smooth_initial(bound, binding.training, exempt_training=False)
    return extend_cut_off(binding, bound, knowledge.values(binding))


def _filter_to_slots(problem: Problem, values: Values, slots: Array) -> tuple[Array, Array]:
    log_scores, states = filtered(problem.chain(values))
    return states[slots], is_possible(log_scores)


def filter_last_rows(subject: Subject, sequences: np.ndarray) -> np.ndarray:
    """Return the filter on the last row of each of `sequences`, over the chain's states: (draws, sequences, states)."""
    slots = subject.bound.layout.last[sequences]
    probs, possible = subject.stack(_filter_to_slots, np.broadcast_to(slots, (subject.num_draws, len(slots))))
    subject.require(possible)
    return probs
