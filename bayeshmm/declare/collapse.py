"""Detecting a state of a hand-written model that has collapsed onto single values. It has no variance floor."""

import numpy as np

_SPIKE_HEIGHT = 12.0  # nats a column above the reference density: a width below 1e-5 of the data's
_ROUNDING_HEIGHT = 25.0  # nats at which the spread of the residuals may be rounding error
_SPIKE_DEPTH = 8.0  # nats below its peak at which a row no longer belongs to a spike
_MIN_SCORE_SD = 0.05  # of the log-densities on a spike; a normal sample gives 0.7
_NORMAL_ENTROPY = 0.5 * np.log(2 * np.pi * np.e)


def compute_reference_scores(columns: np.ndarray) -> np.ndarray:
    """Return each row's expected log-density under independent normal distributions as wide as the columns.

    It is infinite on a row with no observed value, which no density can then exceed.

    Args:
        columns: the continuous outputs, (rows, columns), with NaN where missing.
    """
    observed = np.ma.masked_invalid(columns)
    sds = observed.std(0).filled(0)
    entropies = np.isfinite(columns) * (np.log(np.where(sds > 0, sds, 1)) + _NORMAL_ENTROPY)
    return np.where(np.isfinite(columns).any(1), -entropies.sum(1), np.inf)


def find_spiked_states(heights: np.ndarray, num_columns: int) -> np.ndarray:
    """Return whether each state's density is a spike: far narrower than the data, with no spread of rows beneath it.

    Args:
        heights: log-densities minus the reference scores, (rows, states), with -inf on unobserved rows.
        num_columns: the number of continuous output columns.
    """
    peaks = heights.max(0)
    is_spiked = peaks > _SPIKE_HEIGHT * num_columns
    for state in np.flatnonzero(is_spiked & (peaks < _ROUNDING_HEIGHT)):
        is_spiked[state] = heights[heights[:, state] > peaks[state] - _SPIKE_DEPTH, state].std() < _MIN_SCORE_SD
    return is_spiked
