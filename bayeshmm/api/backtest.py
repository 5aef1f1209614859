"""Walk-forward refits that never look ahead."""

import warnings
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshmm.api.fitting import learn
from bayeshmm.api.result import Fit
from bayeshmm.data.table import Table
from bayeshmm.data.times import axis_times
from bayeshmm.declare.hmm import HMM
from bayeshmm.errors import DataError, FitWarning, ModelError, check_count


class Backtest(pd.DataFrame):
    """One row for each row from `start` on, indexed by its number. `fits` maps each refit's first row to its `Fit`."""

    _metadata: ClassVar = ["fits"]
    fits: dict[int, Fit]


def _first_row(table: Table, times: np.ndarray | None, start: Any) -> int:
    if times is not None and (np.diff(times) < times[0] - times[0]).any():
        raise DataError("A backtest walks down the table, so its rows must be sorted by time across all sequences.")
    if not isinstance(start, int | np.integer):
        if times is None:
            raise ModelError(f"start is {start!r}, but the data has no times. Give a row number.")
        start = np.searchsorted(times, pd.Timestamp(start).to_datetime64() if times.dtype.kind == "M" else start)
    if not 0 < start < table.num_rows:
        raise ModelError(f"start is row {start}, but it must leave some of the {table.num_rows} rows on each side.")
    return int(start)


def backtest(
    model: HMM,
    data: Any,
    *,
    start: Any,
    refit_every: int,
    window: int | None = None,
    method: str = "em",
    **options: Any,
) -> Backtest:
    """Refit every `refit_every` rows from `start`, a row number or a time, on all earlier rows or the last `window`.

    Each row gets its `log_score`, and `predicted_<state>` and `filtered_<state>` probabilities, from the latest fit
    that never saw it. Each refit learns its scaling and priors afresh, and is numbered like the one before.
    """
    if not isinstance(model, HMM):
        raise ModelError("backtest() needs a bh.HMM, whose data it can cut into rows.")
    check_count("refit_every", refit_every, 1)
    check_count("window", 1 if window is None else window, 1)
    table = model.reader.read(data)
    times = axis_times(table, model.time)
    parts, fits, fit = [], {}, None
    for first in range(_first_row(table, times, start), table.num_rows, refit_every):
        earliest, last = (0 if window is None else max(first - window, 0), min(first + refit_every, table.num_rows))
        fresh = Fit(learn(model, table.take(np.arange(earliest, first)), method, **options))
        fit = fits[first] = fresh if fit is None else fresh.align(fit)
        seen, new = table.take(np.arange(earliest, last)), slice(first - earliest, None)
        columns = {"refit": first, "converged": fit.converged, "log_score": fit.log_scores(seen)[new]}
        for kind, probabilities in (("predicted", fit.predicted(seen)), ("filtered", fit.filter(seen))):
            columns |= {
                f"{kind}_{state}": values for state, values in zip(fit.states, probabilities[new].T, strict=True)
            }
        parts.append(
            pd.DataFrame(
                ({} if times is None else {"time": times[first:last]}) | columns, pd.RangeIndex(first, last, name="row")
            )
        )
    if doubtful := [first for first, fit in fits.items() if not fit.converged]:
        message = (
            f"{len(doubtful)} of {len(fits)} refits did not converge, first at row {doubtful[0]}. "
            f"See result.fits[{doubtful[0]}].diagnostics."
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    result = Backtest(pd.concat(parts))
    result.fits = fits
    return result
