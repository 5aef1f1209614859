"""Comparing fits, and choosing the number of states."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayeshmm.api.crossvalidation import default_kind
from bayeshmm.api.fitting import learn
from bayeshmm.api.result import Fit
from bayeshmm.declare.hmm import HMM
from bayeshmm.errors import DataError, ModelError, check_choice

_CRITERIA = ("aic", "bic", "icl")


def _scored(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Which rows a fit scored, and its outputs on them, in no particular order of columns or coding of symbols."""
    binding = fit._knowledge.with_data("compare()")
    bound = binding.training
    columns = binding.as_columns(bound.outputs).values()
    flat = [part for column in columns for part in column[bound.observed].reshape(bound.observed.sum(), -1).T]
    codes = [pd.util.hash_array(part.astype(float) if part.dtype.kind != "O" else part) for part in flat]
    return np.flatnonzero(bound.observed), np.sum([np.zeros(bound.observed.sum(), np.uint64), *codes], 0)


def _check_same_rows(fits: Mapping[str, Fit]) -> None:
    (first, (rows, values)), *others = ((name, _scored(fit)) for name, fit in fits.items())
    for name, (own_rows, own_values) in others:
        if not np.array_equal(values, own_values):
            cause = (
                f"{len(rows)} and {len(own_rows)} of them" if len(rows) != len(own_rows) else "with different values"
            )
            raise DataError(
                f"{first!r} and {name!r} scored different rows ({cause}), "
                "so their likelihoods cannot be compared. Fit the "
                "same outputs on the same rows; a model with more lags needs that many more leading rows."
            )


def _criteria(fit: Fit) -> dict[str, Any]:
    return {"log_likelihood": fit.max_log_likelihood, "parameters": fit.num_parameters} | {
        name: getattr(fit, name) for name in _CRITERIA
    }


def compare(fits: Mapping[str, Fit], *, criterion: str | None = None, kind: str | None = None) -> pd.DataFrame:
    """A table of the fits, best first: by "loo" if all are posteriors, and otherwise by "aic", "bic" or "icl".

    `difference` is each one's distance from the best; for LOO, `difference_se` is its standard error.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ModelError("compare() takes a dict of two or more fits, such as {'two': fit2, 'three': fit3}.")
    criterion = criterion or ("loo" if all(fit.method in ("nuts", "svi") for fit in fits.values()) else "aic")
    check_choice("criterion", criterion, ("loo", *_CRITERIA))
    _check_same_rows(fits)
    if criterion == "loo":
        table = _by_loo(fits, kind)
    else:
        table = pd.DataFrame.from_dict({name: _criteria(fit) for name, fit in fits.items()}, "index").sort_values(
            criterion
        )
        table["difference"] = table[criterion] - table[criterion].min()
    table.insert(0, "rank", range(len(table)))
    return table.assign(converged=[fits[name].converged for name in table.index])


def _by_loo(fits: Mapping[str, Fit], kind: str | None) -> pd.DataFrame:
    kind = kind or max(
        (default_kind(fit._knowledge) for fit in fits.values()), key=("step", "sequence", "future").index
    )
    results = {}
    for name, fit in fits.items():
        rows = np.flatnonzero(fit._knowledge.with_data("compare()").training.observed)
        results[name] = fit.loo(kind, start=int(rows[len(rows) // 2]))
    best = max(results.values(), key=lambda result: result.elpd)
    table = {}
    for name, result in results.items():
        gaps = best.elpd_i.to_numpy() - result.elpd_i.to_numpy()
        table[name] = {"elpd_loo": result.elpd, "se": result.se, "p_loo": result.p, "difference": gaps.sum()}
        table[name] |= {"difference_se": np.sqrt(len(gaps)) * gaps.std(), "warning": bool(result.warning)}
    return pd.DataFrame.from_dict(table, "index").sort_values("difference")


class Selection(pd.DataFrame):
    """A table with one row for each number of states. Lower is better, and `loo` is -2 times the elpd."""

    _metadata: ClassVar = ["fits"]
    fits: dict[int, Fit]

    @property
    def best(self) -> dict[str, int]:
        """The number of states that each criterion picks, passing over a maximum that collapsed and, for LOO, a
        posterior that did not converge, unless there is no other."""
        doubtful = dict.fromkeys(_CRITERIA, self["collapsed"]) | {"loo": ~self["converged"]}
        return {name: int(self[name][bad.all() | ~bad].idxmin()) for name, bad in doubtful.items() if name in self}

    def plot(self, ax: Any = None) -> Any:
        """Each criterion against the number of states."""
        from bayeshmm.plots.selection import plot_selection

        return plot_selection(pd.DataFrame(self), self.best, ax)


def select_states(
    model: HMM, data: Any, states: Iterable[int] = range(1, 6), *, method: str = "nuts", seed: int = 0, **options: Any
) -> Selection:
    """Fit the model with each number of states. A point method is quicker, and leaves LOO out."""
    if not isinstance(model, HMM):
        raise ModelError("select_states() needs a bh.HMM. For hand-written models, fit each one and use bh.compare().")
    table, rows, fits = model.reader.read(data), {}, {}
    for count in states:
        sized = dataclasses.replace(model, states=count)
        fit = fits[count] = Fit(learn(sized, table, method, seed=seed, **options))
        point = fit if fit._knowledge.estimate.maximum is not None else Fit(learn(sized, table, "em", seed=seed))
        rows[count] = _criteria(point)
        if method in ("nuts", "svi"):
            with warnings.catch_warnings(action="ignore"):
                result = fit.loo()
            rows[count] |= {"loo": -2 * result.elpd, "loo_se": 2 * result.se, "loo_warning": bool(result.warning)}
        collapsed = any(finding.kind == "collapse" for finding in point._knowledge.estimate.findings)
        rows[count] |= {"converged": fit.converged, "collapsed": collapsed}
    if not rows:
        raise ModelError("states is empty. List the numbers of states to try, such as range(1, 6).")
    selection = Selection(pd.DataFrame.from_dict(rows, "index").rename_axis("states"))
    selection.fits = fits
    return selection
