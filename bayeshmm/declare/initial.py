"""Smoothing a point estimate of the initial distribution, so that it rules out no state on new data."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from bayeshmm.declare.declared import Declared
from bayeshmm.declare.dynamics.base import DEGENERATE_FRACTION
from bayeshmm.declare.formulas.predictor import Predictor
from bayeshmm.declare.packing import add_sequence_indices, pad_to_standard_size
from bayeshmm.declare.problem import Bound, Params

_NUM_COMPARED_ROWS = 16


def is_initial_degenerate(training: Bound, params: Params) -> bool:
    """Return whether the point estimate `params` can give a free initial state a negligible probability."""
    if not isinstance(training.problem, Declared) or (initial := training.problem.dynamics.initial) is None:
        return False
    if isinstance(initial, Predictor):
        return initial.coef.site.size > 0  # it depends on each sequence's covariates
    free_probs = params["initial"][np.isnan(initial.fixed)]
    return bool((free_probs < DEGENERATE_FRACTION * _compute_smoothing_weight(training)).any())


def smooth_initial(bound: Bound, training: Bound, *, exempt_training: bool) -> Bound:
    """Return `bound` with a uniform distribution mixed into each sequence's initial distribution.

    With `exempt_training`, sequences from the training data keep the estimate, and so their training likelihood.
    Recognizing them reads later rows, so filtering and prediction must not set it.
    """
    problem, layout = bound.problem, bound.layout
    assert isinstance(problem, Declared)
    is_new = ~_match_training_sequences(bound, training) if exempt_training else np.ones(len(layout.first), bool)
    if not is_new.any():
        return bound
    weights = pad_to_standard_size(is_new * _compute_smoothing_weight(training))
    rows = add_sequence_indices(problem.rows, layout)._replace(blend=weights)
    return replace(bound, problem=replace(problem, rows=rows))


def _compute_smoothing_weight(training: Bound) -> float:
    """The uniform distribution counts as one more training sequence."""
    return 1 / (len(training.layout.first) + 1)


def _encode_opening_rows(bound: Bound) -> list[bytes]:
    """Return the observations and labels of each sequence's first rows, as bytes of equal size for each row."""
    table = bound.table
    rows = table.sorted_rows[table.step[table.sorted_rows] < _NUM_COMPARED_ROWS]
    labels = np.full(len(rows), -1.0) if bound.labels is None else bound.labels[rows]
    values = np.column_stack([labels, *(output[rows] for output in bound.outputs.values())]).astype(float)
    values = np.where(np.isnan(values), np.inf, values + 0.0)  # one bit pattern each for NaN and zero
    ends = np.minimum(table.lengths, _NUM_COMPARED_ROWS).cumsum()
    return [part.tobytes() for part in np.split(values, ends[:-1])]


def _match_training_sequences(bound: Bound, training: Bound) -> np.ndarray:
    """Flag each sequence whose first rows are the first rows of a training sequence."""
    known = sorted(set(_encode_opening_rows(training)))

    def is_prefix(opening: bytes) -> bool:
        index = bisect_left(known, opening)
        return index < len(known) and known[index].startswith(opening)

    return np.array([is_prefix(opening) for opening in _encode_opening_rows(bound)])
