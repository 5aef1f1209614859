"""A fit at a glance, from what it already holds: nothing here compiles or differentiates."""

import itertools
from typing import Any

import numpy as np

from bayeshmm.plots.pages import printable, short_number
from bayeshmm.plots.records import Overview, Sheet
from bayeshmm.queries.knowledge import Knowledge

_MOST_ROWS, _MOST_COLUMNS, _MOST_SHEETS = 12, 8, 10
_METHODS = {"nuts": "NUTS", "svi": "variational inference", "em": "EM", "gradient": "gradient ascent"}
_TARGETS = {"likelihood": "maximum likelihood", "posterior": "posterior mode"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def overview(knowledge: Knowledge) -> Overview:
    findings = sorted(knowledge.estimate.findings, key=lambda found: found.severity != "fault")
    converged = all(finding.severity != "fault" for finding in findings)
    verdict = "Converged." if converged else "Not converged: do not use these figures."
    if knowledge.estimate.method == "known":
        verdict = "Nothing was estimated."
    return Overview(_title(knowledge), _facts(knowledge), verdict, converged, findings, _sheets(knowledge))


def _title(knowledge: Knowledge) -> str:
    model, binding = knowledge.model, knowledge.binding
    if not knowledge.is_declared:
        name = f"NumPyro function {printable(getattr(model, '__name__', type(model).__name__))}()"
        return name if binding is None else f"{name} with {counted(len(binding.states), 'state')}"
    outputs = [f"{printable(name)} ~ {type(family).__name__}" for name, (_, family) in model.outputs.items()]
    outputs = outputs if len(outputs) <= 4 else [*outputs[:3], f"and {len(outputs) - 3} more"]
    return f"HMM with {counted(model.num_states, 'state')}: {', '.join(outputs) or 'no outputs'}"


def _facts(knowledge: Knowledge) -> list[str]:
    estimate, binding = knowledge.estimate, knowledge.binding
    if estimate.method == "known" or binding is None:
        return ["known parameters"]
    table, method = binding.training.table, _METHODS.get(estimate.method, estimate.method)
    facts = [f"{counted(table.num_rows, 'row')} in {counted(len(table.lengths), 'sequence')}"]
    if estimate.draws is None:
        facts.append(f"{_TARGETS.get(binding.target, 'optimum')} by {method}")
    else:
        chains, draws = next(iter(estimate.draws.values())).shape[:2]
        facts.append(f"posterior means by {method}, {counted(chains, 'chain')} of {counted(draws, 'draw')}")
    return facts + ([] if estimate.maximum is None else [f"log-likelihood {estimate.maximum:,.2f}"])


def _sheets(knowledge: Knowledge) -> list[Sheet]:
    """The parameters with one number a state share a table, and each of the others has its own."""
    binding, params = knowledge.binding, knowledge.estimate.params
    dims = {} if binding is None else {name: reported.dims for name, reported in binding.reported.items()}
    by_state = [name for name in dims if dims[name] == ("state",)]
    sheets = []
    if by_state:
        table = np.stack([params[name] for name in by_state], 1)
        sheets.append(_sheet("state", table, [knowledge.states, by_state]))
    for name in (name for name in dims or params if name not in by_state):
        value = np.asarray(params[name])
        labels: list[Any] = [range(size) for size in value.shape]
        sheets.append(_sheet(name, value, labels if binding is None else [binding.coords[d] for d in dims[name]]))
    if len(sheets) > _MOST_SHEETS:
        more = f"And {counted(len(sheets) - _MOST_SHEETS, 'more parameter')}: see summary()."
        sheets[_MOST_SHEETS - 1] = sheets[_MOST_SHEETS - 1]._replace(note=more)
    return sheets[:_MOST_SHEETS]


def _sheet(name: str, value: np.ndarray, labels: list[Any]) -> Sheet:
    """The last axis runs across, and the others down."""
    table = value.reshape(int(np.prod(value.shape[:-1])), -1)
    columns = list(map(printable, labels[-1][:_MOST_COLUMNS])) if labels else ["value"]
    rows = [
        [", ".join(map(printable, row)), *(short_number(number, 4) for number in numbers[:_MOST_COLUMNS])]
        for row, numbers in zip(itertools.product(*labels[:-1]), table[:_MOST_ROWS], strict=False)
    ]
    whole = table.shape == (len(rows), len(columns))
    note = "" if whole else f"The first {len(rows)} by {len(columns)} of {table.shape[0]} by {table.shape[1]}."
    return Sheet([printable(name), *columns], rows, note)
