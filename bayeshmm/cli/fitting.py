"""The commands that fit: `demo`, `fit` and `select`."""

from pathlib import Path
from typing import Any

import bayeshmm as bh
from bayeshmm.atomic import replacing
from bayeshmm.cli.console import Exit, show, tell
from bayeshmm.cli.models import build_model, parse_counts, parse_states, running_users_code
from bayeshmm.cli.options import (
    DEFAULT_METHOD,
    DEFAULT_READING,
    NO_MODEL,
    Data,
    Json,
    MethodOptions,
    ModelOptions,
    ReadOptions,
    Seed,
    TableOut,
    given,
)
from bayeshmm.cli.paths import check_paths
from bayeshmm.errors import ModelError


def demo(*, plot: Path = Path("gnp_recessions.png"), seed: Seed = 0, json: Json = False) -> int:
    """Find recessions in US GNP growth, 1951 to 1984, with two Normal states and NUTS.

    Parameters
    ----------
    plot
        Where to save the recession probability against the dated recessions: .png, .svg or .pdf.
    """
    check_paths([], plot=plot)
    tell("Fitting two Normal states to quarterly US GNP growth by NUTS. The first run also compiles.")
    model = bh.HMM(["recession", "expansion"], {"growth": bh.Normal()}, order_by="growth_mean", time="quarter")
    data = bh.dataset("gnp")
    result = bh.fit(model, data, seed=seed)
    status = _show_fit(result, json)
    figure = result.plot_states(shade=data["recession"], shade_label="dated recession")
    with replacing(plot) as scratch:
        figure.savefig(scratch, dpi=150)
    tell(f"Saved the plot to {plot}")
    return status


def fit(
    data: Data,
    /,
    *,
    states: str | None = None,
    out: Path | None = None,
    report: Path | None = None,
    checkpoint: Path | None = None,
    json: Json = False,
    declaration: ModelOptions = NO_MODEL,
    fitting: MethodOptions = DEFAULT_METHOD,
    reading: ReadOptions = DEFAULT_READING,
) -> int:
    """Fit a model to a table, and print its estimates and diagnostics.

    Parameters
    ----------
    states
        A count, or names such as `low,high`.
    out
        Save the fit here, for decode, forecast and report.
    report
        Save a self-contained HTML page here.
    checkpoint
        Keep a NUTS run in this file. The same command resumes it.
    """
    declaration.check()
    if states is None and declaration.model is None:
        raise ModelError("Give the number of states, as in --states 3. `bayeshmm select` helps to choose it.")
    parsed = None if states is None else parse_states(states)
    check_paths([data, declaration.model], out=out, report=report, checkpoint=checkpoint)
    from bayeshmm.cli.tables.dataset import naming_lines, read_dataset

    model = build_model(parsed, declaration)
    dataset = read_dataset(data, model, reading)
    tell(f"Fitting {len(dataset.frame):,} rows by {fitting.method}.")
    with running_users_code(declaration.model), naming_lines(dataset):
        result = bh.fit(model, dataset.frame, checkpoint=checkpoint, **given(fitting))
    try:
        if out is not None:
            with running_users_code(declaration.model):
                result.save(out)
            tell(f"Saved the fit to {out}")
    finally:  # a full disk must not cost the estimates too
        status = _show_fit(result, json, declaration.model)
    if report is not None:
        with running_users_code(declaration.model):
            result.report(report)
        tell(f"Saved the report to {report}")
    return status


def _show_fit(result: Any, wants_json: bool, model: Path | None = None) -> int:
    from bayeshmm.cli.writing import described

    with running_users_code(model):
        text = described(result, wants_json)
    show(text)
    return Exit.SUCCESS if result.converged else Exit.NOT_CONVERGED


def select(
    data: Data,
    /,
    *,
    states: str = "1-5",
    out: TableOut = None,
    json: Json = False,
    declaration: ModelOptions = NO_MODEL,
    fitting: MethodOptions = DEFAULT_METHOD,
    reading: ReadOptions = DEFAULT_READING,
) -> int:
    """Compare numbers of states by AIC, BIC, ICL and, for a posterior, LOO.

    Parameters
    ----------
    states
        The counts to try, such as `1-5` or `2,3,4`.
    """
    declaration.check()
    counts = parse_counts(states)
    check_paths([data, declaration.model], out=out)
    from bayeshmm.cli.tables.dataset import naming_lines, read_dataset
    from bayeshmm.cli.writing import deliver

    model = build_model(counts[-1], declaration)
    dataset = read_dataset(data, model, reading)
    tell(f"Fitting {len(dataset.frame):,} rows by {fitting.method}, with {states} states.")
    with running_users_code(declaration.model), naming_lines(dataset):
        selection = bh.select_states(model, dataset.frame, counts, **given(fitting))
    best = selection.best
    converged = all(selection.fits[count].converged for count in best.values())
    picks = [" ".join(name for name in best if best[name] == count) for count in counts]
    deliver(selection.assign(best_by=picks).reset_index(), out, json, best=best, converged=converged)
    return Exit.SUCCESS if converged else Exit.NOT_CONVERGED
