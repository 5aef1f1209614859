"""The sections of a fit's report."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.api.plotting.overview import overview
from bayeshmm.api.plotting.rows import thinned_subject
from bayeshmm.atomic import replacing
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference.diagnostics import unwrapped_entries
from bayeshmm.inference.entries import entry_names
from bayeshmm.plots.convergence import plot_history, plot_traces
from bayeshmm.plots.pages import printable, report_html, short_number
from bayeshmm.plots.records import Block, Code, Picture, Sheet
from bayeshmm.plots.style import as_png
from bayeshmm.queries.states import smooth

if TYPE_CHECKING:
    import pandas as pd

    from bayeshmm.api.result import Fit

_MOST_ROWS, _MOST_COVARIATES, _MOST_TRACES = 300, 6, 3
_HEADINGS = {
    "lower": "2.5%",
    "upper": "97.5%",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
    "boundary": "on a boundary",
}


def write_report(fit: "Fit", path: str | os.PathLike[str], data: Any) -> None:
    with replacing(path) as scratch:
        if data is not None:  # data that the model cannot take is an error, not a section to leave out
            fit.filter(data, num_draws=1)
        sections = {
            "Model": _model(fit, data),
            "Priors": _priors(fit),
            "Estimates": _estimates(fit, data),
            "States": _states(fit, data),
            "Checks": _checks(fit, data),
        }
        findings = [] if fit.method == "known" else fit.diagnostics.findings
        page = report_html(overview(fit._knowledge)._replace(findings=findings), sections)
        scratch.write_text(page, "utf-8")


def _attempt(what: str, make: Callable[[], Block]) -> Block:
    """A question that this model cannot answer costs the report one block, which says why."""
    try:
        return make()
    except (DataError, ModelError) as error:
        return f"{what} left out. {error}"


def _picture(what: str, caption: str, draw: Callable[[], Any]) -> Block:
    return _attempt(f"The picture of {what} is", lambda: Picture(as_png(draw), caption))


def _cell(column: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    return "" if np.isnan(value) else f"{value:.3f}" if column == "r_hat" else short_number(value, 4)


def _sheet(corner: str, table: "pd.DataFrame") -> Sheet:
    rows = [
        [printable(name), *map(_cell, table.columns, values, strict=True)]
        for name, *values in table.head(_MOST_ROWS).itertuples()
    ]
    note = f"The first {_MOST_ROWS} of {len(table):,} rows." if len(table) > _MOST_ROWS else ""
    return Sheet([corner, *(_HEADINGS.get(name, name) for name in table.columns)], rows, note)


def _model(fit: "Fit", data: Any) -> list[Block]:
    declared = fit._knowledge.is_declared
    return [
        Code(repr(fit.model).rpartition("\nPriors\n")[0]) if declared else "A hand-written NumPyro function.",
        _picture("the moves", "The moves between states.", partial(fit.plot_transitions, data)),
    ]


def _priors(fit: "Fit") -> list[Block]:
    if fit.method == "known":
        return ["The parameters were given, so they have no priors."]
    if fit._knowledge.trained("A prior").target == "likelihood":
        return ["Maximum likelihood uses no priors, except those of any random effects."]
    return [Sheet(["parameter", "prior"], [[printable(name), text] for name, text in fit.priors.items()])]


def _estimates(fit: "Fit", data: Any) -> list[Block]:
    knowledge = fit._knowledge
    blocks: list[Block]
    if knowledge.is_uncertain or fit.method == "known":
        blocks = [_attempt("The table of estimates is", lambda: _sheet("parameter", fit.summary()))]
    else:
        blocks = ["There are too many parameters to work out intervals.", *overview(knowledge).sheets]
    caption = "The distribution of the outputs in each state."
    blocks.append(_picture("the outputs", caption, partial(fit.plot_emissions, data)))
    uses = knowledge.declared("report()", data).formulas.values() if knowledge.is_declared else []
    formulas = [use.encoding.formula for use in uses]
    covariates = list(dict.fromkeys(item.column for formula in formulas for item in formula.variables.values()))
    for name in covariates[:_MOST_COVARIATES]:
        caption = f"The effects of {name}, with other covariates at their usual values."
        blocks.append(_picture(f"the effects of {name}", caption, partial(fit.plot_effects, name, data=data)))
    if len(covariates) > _MOST_COVARIATES:
        blocks.append(f"plot_effects() draws the other covariates: {', '.join(covariates[_MOST_COVARIATES:])}.")
    return blocks


def _occupancy(fit: "Fit", data: Any) -> Sheet:
    import pandas as pd

    subject = thinned_subject(fit._knowledge, data, None)
    table = pd.DataFrame({"share of rows": smooth(subject).mean(0)}, subject.binding.states)
    if fit._knowledge.is_declared:
        stays = fit.dwell_times(data=data).rename(columns={"estimate": "mean stay"})
        table = table.join(stays if fit._knowledge.is_uncertain else stays["mean stay"])
    return _sheet("state", table)


def _states(fit: "Fit", data: Any) -> list[Block]:
    blocks: list[Block] = ["There is no data to decode. report(path, data=...) adds the states and the checks."]
    if fit.method != "known" or data is not None:
        caption = "Each row in the colour of its likeliest state, above the probabilities given all rows."
        blocks = [
            _picture("the states", caption, partial(fit.plot_states, data)),
            _attempt("The table of states is", partial(_occupancy, fit, data)),
        ]
    if not fit._knowledge.is_declared:
        return [*blocks, "Dwell times are left out: they cannot be read from a hand-written model."]
    usual = ", with any covariates at their usual values" * bool(fit.model.formulas)
    caption = f"How long a stay in each state lasts{usual}."
    return [*blocks, _picture("the dwell times", caption, partial(fit.plot_dwell_times, data=data))]


def _criteria(fit: "Fit") -> Sheet:
    figures = {"maximum log-likelihood": fit.max_log_likelihood, "AIC": fit.aic, "BIC": fit.bic}
    rows = [[name, f"{value:,.2f}"] for name, value in figures.items()]
    return Sheet(["on the training data", ""], [*rows, ["free parameters", f"{fit.num_parameters:,}"]])


def _worst_traces(fit: "Fit") -> Any:
    binding = fit._knowledge.trained("A trace")
    names, draws = entry_names(binding).tolist(), unwrapped_entries(binding, fit._knowledge.draws)
    ranked = fit.summary()["r_hat"].dropna().sort_values(ascending=False).index
    # The entries of one parameter often mirror each other.
    worst = ranked[~ranked.str.replace(r"\[.*\]$", "", regex=True).duplicated()][:_MOST_TRACES]
    if not len(worst):
        raise ModelError("There are too few draws to rank the parameters by R-hat.")
    return plot_traces({name: draws[..., names.index(name)] for name in worst})


def _checks(fit: "Fit", data: Any) -> list[Block]:
    if fit.method == "known" and data is None:
        return ["There is no data to check the model against."]
    caption = "One-step pseudo-residuals. Under a right model they follow the line and are uncorrelated."
    blocks = [_picture("the residuals", caption, partial(fit.plot_residuals, data))]
    if fit.method == "known":
        return [*blocks, f"The log-likelihood of the data is {fit.log_likelihood(data):,.2f}."]
    if fit.method == "nuts":
        caption = "The chains of the parameters with the highest R-hat. They should overlap, with no drift."
        blocks.append(_picture("the chains", caption, partial(_worst_traces, fit)))
    elif len(fit.history) > 1:
        caption = "The objective after each iteration. It should level off."
        blocks.append(_picture("the objective", caption, partial(plot_history, fit.history)))
    return [*blocks, _attempt("The information criteria are", partial(_criteria, fit))]
