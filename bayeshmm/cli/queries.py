"""The commands that use a saved fit: `decode`, `forecast` and `report`."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

import bayeshmm as bh
from bayeshmm.cli.console import tell
from bayeshmm.cli.models import read_model, running_users_code
from bayeshmm.cli.options import DEFAULT_READING, Data, Json, ReadOptions, Seed, TableOut
from bayeshmm.cli.paths import check_paths
from bayeshmm.errors import DataError, FitWarning

SavedFit = Annotated[Path, Parameter(help="A file saved by `bayeshmm fit --out`.")]
Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
ModelFile = Annotated[
    Path | None,
    Parameter(help="The Python file that defines `model`, if the fit's model holds your own code."),
]


def decode(
    fit: SavedFit,
    data: Data = "-",
    /,
    *,
    probabilities: Literal["smooth", "filter", "predicted"] = "smooth",
    after: str | None = None,
    out: TableOut = None,
    json: Json = False,
    model: ModelFile = None,
    reading: ReadOptions = DEFAULT_READING,
) -> None:
    """Add to each row of a table its state on the likeliest path, and each state's probability.

    Parameters
    ----------
    probabilities
        Given all rows (smooth), the rows so far (filter) or only earlier rows (predicted).
    after
        A table of earlier rows that DATA continues. Without it, DATA starts new sequences.
    """
    check_paths([fit, data, after, model], out=out)
    from bayeshmm.cli.tables.dataset import naming_lines, read_for_fit
    from bayeshmm.cli.writing import deliver

    result = _load(fit, model)
    history, dataset = (read_for_fit(source, result, reading) for source in (after, data))
    assert dataset is not None
    rows = {"data": dataset.frame, "after": history and history.frame}
    with running_users_code(model), naming_lines(*filter(None, (history, dataset))):
        path, beliefs = result.viterbi(**rows), getattr(result, probabilities)(**rows)
        facts = {"log_likelihood": result.log_likelihood(**rows)} if json else {}
    added = {"state": path} | {f"p_{state}": p for state, p in zip(result.states, beliefs.T, strict=True)}
    deliver(dataset.beside(added), out, json, **facts, converged=result.converged, states=result.states)


def forecast(
    fit: SavedFit,
    /,
    *,
    horizon: Count,
    future: str | None = None,
    after: str | None = None,
    level: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.9,
    num_draws: Count = 1000,
    seed: Seed = 0,
    out: TableOut = None,
    json: Json = False,
    model: ModelFile = None,
    reading: ReadOptions = DEFAULT_READING,
) -> None:
    """Forecast the outputs and the states of each sequence.

    Parameters
    ----------
    horizon
        How many steps ahead.
    future
        A table of the coming covariates, one row a step.
    after
        A table to continue from, in place of the training data.
    level
        The probability inside each interval.
    num_draws
        How many futures to simulate.
    """
    check_paths([fit, future, after, model], out=out)
    from bayeshmm.cli.tables.dataset import read_for_fit
    from bayeshmm.cli.writing import deliver

    result = _load(fit, model)
    history, coming = (
        read_for_fit(after, result, reading),
        read_for_fit(future, result, reading, partial=True),
    )
    with running_users_code(model):
        ahead = result.forecast(
            horizon, coming and coming.frame, after=history and history.frame, num_draws=num_draws, seed=seed
        )
    deliver(ahead.summary(level), out, json, level=level, converged=result.converged, states=result.states)


def report(fit: SavedFit, /, *, out: Path | None = None, model: ModelFile = None) -> None:
    """Write a self-contained HTML page about a saved fit.

    Parameters
    ----------
    out
        Where to save the page; by default beside the fit, ending in .html.
    """
    out = out or fit.parent / f"{fit.stem}.html"
    check_paths([fit, model], out=out)
    result = _load(fit, model)
    with running_users_code(model):
        result.report(out)
    tell(f"Saved the report to {out}")


def _load(path: Path, model: Path | None) -> Any:
    declared = None if model is None else read_model(model)
    with running_users_code(model):
        result = bh.load(path, declared)
    if not isinstance(result, bh.Fit):
        raise DataError(f"{path} holds a {type(result).__name__}, but this command needs a fit.")
    if not result.converged:
        warnings.warn(f"The fit in {path} did not converge. {result.diagnostics[0]}", FitWarning, stacklevel=1)
    return result
