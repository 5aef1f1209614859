"""Saying why data has no probability under given parameters."""

import jax
import numpy as np
from jax import Array

from bayeshmm.declare.problem import Bound, Problem, Values
from bayeshmm.errors import DataError
from bayeshmm.kernels.arrays import impossible_sequence
from bayeshmm.kernels.compiling import program
from bayeshmm.kernels.logspace import log_space_filter


@program
def _log_scores(problem: Problem, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    return log_space_filter(chain.unfinished().fold()).log_scores, log_space_filter(chain.fold()).log_scores


def check_possible(bound: Bound, values: Values) -> None:
    """Raise an error that names the first impossible row, if there is one."""
    layout, table = bound.layout, bound.table
    going_on, ending = jax.device_get(_log_scores(bound.problem, values))
    if np.isfinite(ending).all():
        return
    slot = int(np.isfinite(ending).argmin())
    row = layout.row_of(slot)
    sequence = int(np.searchsorted(layout.first, slot, "right")) - 1
    place = table.place(row) if row >= 0 else f"the start of sequence {sequence}"
    if np.isnan(ending[slot]) or ending[slot] > 0:
        raise DataError(
            f"The model's density is not a finite number on {place}. Check that row, its covariates and the parameters."
        )
    if np.isfinite(going_on[slot]):
        raise DataError(
            f"The sequence is impossible: it has probability zero under the model, since no path reaches a final state "
            f"by its last step, {place}. With {table.lengths[sequence]} rows it may be too short: "
            "allow skips, or use fewer states."
        )
    raise impossible_sequence(place)
