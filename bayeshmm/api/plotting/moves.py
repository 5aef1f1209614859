"""The starts, moves and ends of a fit, as a graph."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.api.plotting.outputs import subject_and_params
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.problem import Binding, Params, Problem, Values
from bayeshmm.declare.transitions import ContinuousTime, SemiMarkov
from bayeshmm.plots.pages import short_number
from bayeshmm.plots.records import Graph
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.subject import Subject

_MOST_SYMBOLS_ON_ARC, _MOST_NUMBERS_ON_ARC = 4, 2
_AVERAGED = "The moves differ from row to row, and these are their means."


def _mean_over(rows: Array, array: Array) -> Array:
    """Along the first axis, which has one entry for each slot or one for all."""
    return array[0] if len(array) == 1 else jnp.tensordot(rows / jnp.maximum(rows.sum(), 1), array, 1)


def _of_chain(problem: Problem, values: Values) -> dict[str, Any]:
    chain = problem.chain(values)
    real = True if chain.padding is None else ~chain.padding
    initial = chain.pool(_mean_over(chain.start & real, jnp.exp(jnp.atleast_2d(chain.initial))))
    if isinstance(problem, Declared):
        moves, final = problem.dynamics.transition.at_rows(values, problem.rows.designs), None
    else:
        moves = jnp.exp(chain.moves.weights).reshape(-1, problem.num_states, problem.num_states)
        final = None if chain.final is None else _mean_over(chain.end, jnp.exp(jnp.atleast_2d(chain.final)))
    varies = jnp.ptp(moves, 0).max() > 0
    return {"initial": initial, "moves": _mean_over(~chain.start, moves), "final": final, "varies": varies}


def graph(knowledge: Knowledge, data: Any) -> Graph:
    subject, params = subject_and_params(knowledge, data)
    binding = subject.binding
    outputs = _on_arcs(binding, params) if subject.bound.layout.lead else None
    if isinstance(binding, DeclaredBinding):
        return _declared(binding, subject, params)._replace(outputs=outputs)
    found = subject.ask(_of_chain)
    final = found["final"]
    marks = final is not None and np.isin(final, (0, 1)).all()
    final, stop = (final > 0, None) if marks else (None, final)
    note = _AVERAGED if found["varies"] else ""
    return Graph(binding.states, found["moves"], found["initial"], final, stop, outputs, False, note)


def _declared(binding: DeclaredBinding, subject: Subject, params: Params) -> Graph:
    model, count = binding.model, len(binding.states)
    timed = isinstance(model.transitions, ContinuousTime)
    weights, initial = params.get("transition_rate" if timed else "transition"), params.get("initial")
    notes = [f"Rates of moving, per {time_unit(binding, '')}."] if timed else []
    if isinstance(model.transitions, SemiMarkov):
        notes.append("Where a stay leads when it ends.")
    if weights is None or initial is None:
        found = subject.ask(_of_chain)
        notes += [_AVERAGED] if weights is None else []
        weights = found["moves"] if weights is None else weights
        initial = found["initial"] if initial is None else initial
    weights = weights.reshape(-1, count) * binding.allowed if timed else weights.reshape(-1, count)
    final = None if binding.dynamics.final is None else binding.dynamics.final.array
    stop = params["stop"].ravel() if model.stops else None
    return Graph(binding.states, np.abs(weights), initial, final, stop, None, timed, " ".join(notes))


def time_unit(binding: Binding, plural: str = "s") -> str:
    time = binding.model.time
    return f"day{plural}" if binding.training.table[time].dtype.kind in "MmO" else f"unit{plural} of {time}"


def _on_arcs(binding: Binding, params: Params) -> dict[tuple[int, int], list[str]]:
    count = len(binding.states)
    names = [name for name in binding.emission_sites if params[name].shape[:2] == (count, count)]
    several = len(binding.training.outputs) > 1
    return {
        (source, target): [
            line for name in names for line in _lines(binding, name, params[name][source, target], several)
        ]
        for source in range(count)
        for target in range(count)
    }


def _lines(binding: Binding, name: str, value: np.ndarray, several: bool) -> list[str]:
    """One parameter on one arc: the likeliest symbols, or the first few numbers."""
    reported = binding.reported[name]
    if "symbols" in binding.output_kinds.values() and reported.scale == "probability" and value.ndim == 1:
        symbols, possible = binding.coords[reported.dims[-1]], np.flatnonzero(value >= 0.005)
        shown = np.sort(possible[np.argsort(-value[possible], kind="stable")[:_MOST_SYMBOLS_ON_ARC]])
        lines = [f"{symbols[code]}: {short_number(value[code])}" for code in shown]
        return [name] * several + lines + ["…"] * (len(possible) > len(shown))
    numbers = [short_number(number, 3) for number in value.flat[:_MOST_NUMBERS_ON_ARC]]
    return [f"{name} {', '.join(numbers + ['…'] * (value.size > len(numbers)))}"]
