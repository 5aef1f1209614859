"""Packing a table into the rows that a declared model's compiled programs read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from bayeshmm.data.columns import codes, refuse
from bayeshmm.data.layout import Layout, lay_out
from bayeshmm.data.limits import check_memory
from bayeshmm.data.sizes import padded_size
from bayeshmm.data.table import Table, has_gaps, is_missing, rows_with_values
from bayeshmm.data.times import check_even, gaps
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.dynamics.base import Dynamics
from bayeshmm.declare.dynamics.markov import Markov
from bayeshmm.declare.dynamics.rates import Rates
from bayeshmm.declare.formulas.design import Design
from bayeshmm.declare.formulas.parse import Formula, Variable, parse_formula
from bayeshmm.declare.problem import Bound
from bayeshmm.declare.rows import NOT_ENTERED, Rows
from bayeshmm.errors import DataError
from bayeshmm.kernels.chain import Schedule
from bayeshmm.kernels.platforms import is_cpu

_COPIES = 6  # arrays of the trellis's size that forward-backward holds at once


class Packing(NamedTuple):
    lanes: int | None = None  # exactly this many; by default, as many as suit the device
    size: int | None = None  # exactly this many slots
    parallel: bool | None = None
    mesh: Any = None
    draw: Literal["nothing", "missing", "observed", "all"] = "nothing"  # the outputs that are going to be drawn
    context: int = 0  # leading rows that only supply lags and times, ahead of a slot for the state they end in
    timed: bool = True  # False for made-up rows, whose times mean nothing


def needed_rows(
    binding: Any, table: Table, values: Mapping[str, np.ndarray], draw: bool, context: int = 0
) -> dict[str, np.ndarray]:
    """The rows whose covariates matter to the start, to the moves, and to each output."""
    model, skipped = binding.model, max(binding.lags, context)
    first = np.zeros(table.num_rows, bool)
    opening = (table.lengths.cumsum() - table.lengths + skipped)[table.lengths > skipped]
    first[opening if table.order is None else table.order[opening]] = True
    scored = table.step >= skipped if skipped else np.ones(table.num_rows, bool)
    moves_into_first = model.on_arcs or context > 0 or model.initial == "stationary" or model.memory > 1
    needs = {"first": first, "moves": scored if moves_into_first else scored & ~first}
    if _uses_opening_design(binding, context):
        # The oldest state that the first output depends on has no transition into it, but may be stationary.
        oldest_step = skipped - model.memory + (1 if model.initial == "stationary" else 2)
        is_opening = (table.step >= oldest_step) & (table.lengths > skipped)[table.sequence]
        needs["moves"] = scored | (is_opening & _has_covariates(parse_formula(model.transitions.formula), table))
    return needs | {f"output {name}": scored & (draw or rows_with_values(output)) for name, output in values.items()}


def _uses_opening_design(binding: Any, context: int) -> bool:
    """Return whether covariates drive transitions among the rows that only supply lags."""
    model = binding.model
    return model.memory > 1 and model.transitions.formula is not None and not context and binding.revision > 1


def _has_covariates(formula: Formula, table: Table) -> np.ndarray:
    """Flag the rows on which `formula` can be evaluated."""
    groups = [Variable(group) for term in formula.grouped for group in term.groups]
    has_covariates = np.ones(table.num_rows, bool)
    for column, lag in [*formula.resolve_constants(table.available).variables.values(), *groups]:
        is_present = ~is_missing(table[column]).reshape(table.num_rows, -1).any(1)
        has_covariates &= (table.step >= lag) & is_present[table.earlier(lag)]
    return has_covariates


def _make_opening_design(binding: Any, table: Table, design: Design, has_design: np.ndarray) -> Design:
    """Gather each sequence's last `memory` rows up to its first scored one. A row with no design takes the next's."""
    steps = np.minimum(np.arange(binding.lags - binding.model.memory, binding.lags) + 1, table.lengths[:, None] - 1)
    rows = table.sorted_rows[(table.lengths.cumsum() - table.lengths)[:, None] + steps]
    for column in reversed(range(rows.shape[1] - 1)):
        rows[:, column] = np.where(has_design[rows[:, column]], rows[:, column], rows[:, column + 1])
    return jax.tree.map(lambda array: pad_to_standard_size(array[rows]), design)


def _preferred_lanes(binding: Any, table: Table) -> int:
    """One lane compiles to one tight loop on a CPU; a list of arcs, or an accelerator, gains from more."""
    dense = isinstance(binding.dynamics, Rates) or binding.dynamics.num_arcs == len(binding.dynamics.owners) ** 2
    most = (1 if dense else 32) if is_cpu() else 1024
    return min(most, 2 ** max(len(table.lengths).bit_length() - 2, 0))


def check_trellis_size(dynamics: Dynamics, num_rows: int, on_arcs: bool = False) -> None:
    """Raise a `ModelError` if forward-backward on `num_rows` rows would exceed the memory limit."""
    per_row = dynamics.varies or on_arcs or isinstance(dynamics, Rates)
    width = max(len(dynamics.owners), dynamics.num_arcs * per_row)
    what = f"{num_rows:,} rows of {width:,} {'moves' if per_row else 'states'} each"
    check_memory(_COPIES * float(num_rows) * width, what, "Use fewer rows or states")


def pack(binding: Any, table: Table, packing: Packing, values: dict[str, np.ndarray] | None = None) -> Bound:
    model = binding.model
    check_trellis_size(binding.dynamics, table.num_rows, model.on_arcs)
    if not model.on_arcs and not table.lengths.all():
        raise DataError(f"Sequence {int(table.lengths.argmin())} is empty: it has no rows.")
    if values is None:
        values = {name: output.read(table) for name, output in binding.outputs.items()}
    skipped, lead = max(binding.lags, packing.context), model.on_arcs or packing.context > 0
    lanes = packing.lanes or _preferred_lanes(binding, table)
    layout = lay_out(
        table, lags=skipped, lead=int(lead), lanes=lanes, exact_lanes=bool(packing.lanes), size=packing.size
    )
    needs = needed_rows(binding, table, values, packing.draw in ("missing", "all"), packing.context)

    afresh = packing.draw in ("observed", "all")
    outputs, inputs, designs, streams = {}, {}, {}, []
    for stream in binding.streams:
        name, output = stream.name, binding.outputs[stream.name]
        centred = values[name] - output.centre if np.any(output.centre) else values[name]
        outputs[name] = layout.pack(np.full_like(centred, np.nan) if afresh else centred, np.nan)
        extra = output.family.row_inputs(table, values[name], needs[f"output {name}"])
        inputs[name] = {key: layout.pack(array) for key, array in extra.items()}
        patterns = _missing_patterns(outputs[name]) if output.family.multivariate and has_gaps(centred) else {}
        inputs[name] |= patterns if getattr(output.family, "correlated", False) else {}
        streams.append(replace(stream, partial=bool(patterns)))
        if output.family.num_lags:
            designs[name] = Design(layout.pack(_lagged(table, output, centred, needs[f"output {name}"])))

    new_levels: dict[str, tuple[int, int]] = {}
    opening_design = None
    for name, use in binding.formulas.items():
        resumed = use.rows == "first" and packing.context > 0
        design, unseen = use.encoding.design(table, needs[use.rows] & (not resumed), use.centred)
        designs[name] = jax.tree.map(
            lambda array, use=use: (
                _place(array, layout, table, needs["first"]) if use.rows == "first" else layout.pack(array)
            ),
            design,
        )
        if name == "transition" and _uses_opening_design(binding, packing.context):
            opening_design = _make_opening_design(binding, table, design, needs["moves"])
        new_levels |= {
            effects.standard.name: (effects.level_axis, count)
            for effects, count in zip(use.effects, unseen, strict=True)
            if count
        }

    labels = None
    if model.known_states in table.columns and not afresh:
        labels = codes(table, model.known_states, binding.states, "states")
    packed_labels = None if labels is None else layout.pack(_mark_not_entered(binding, labels), -1)
    rows = Rows(layout.start, layout.padding, outputs, inputs, designs, packed_labels, opening_design=opening_design)
    rows = _with_times(rows, binding, table, layout, packing.timed)
    if "initial" in designs or _transitions_set_initial(binding.dynamics):
        rows = add_sequence_indices(rows, layout)
    schedule = Schedule(layout.lanes, packing.parallel, packing.mesh)
    start = binding.dynamics.initial
    one_start = not model.on_arcs or (start is not None and (start.blocks[0].fixed == 1).any())
    labelled = labels is not None and bool((labels >= 0).all() and one_start)
    problem = Declared(binding.dynamics, tuple(streams), rows, binding.target, schedule, labelled)
    return Bound(problem, layout, table, values, new_levels, labels)


def _mark_not_entered(binding: Any, labels: np.ndarray) -> np.ndarray:
    """Entry into an `exact_entry` state is observed, so an unlabelled row records that there was none."""
    has_exact_entry = isinstance(binding.dynamics, Rates) and binding.dynamics.exact_entry.array.any()
    return np.where(labels < 0, NOT_ENTERED, labels) if has_exact_entry and binding.revision > 1 else labels


def _missing_patterns(packed: np.ndarray) -> dict[str, np.ndarray]:
    missing = np.isnan(packed)
    if missing.sum() == missing.all(1).sum() * packed.shape[1]:
        return {}
    patterns, pattern = np.unique(~missing, axis=0, return_inverse=True)
    spare = 2 ** (len(patterns) - 1).bit_length() - len(patterns)
    return {"patterns": np.pad(patterns, ((0, spare), (0, 0))), "pattern": pattern.ravel()}


def _lagged(table: Table, output: Any, values: np.ndarray, needed: np.ndarray) -> np.ndarray:
    sources = np.stack([table.earlier(lag) for lag in range(1, output.family.num_lags + 1)], 1)
    used = np.isin(np.arange(table.num_rows), sources[needed])
    advice = "later rows need it as a lag. Fill it in, or start a new sequence after the gap"
    refuse(table, output.columns[0], used & np.isnan(values[:, 0]), advice)
    return np.where(needed[:, None], values[sources, 0], 0)


def pad_to_standard_size(values: np.ndarray) -> np.ndarray:
    return np.pad(values, [(0, padded_size(len(values)) - len(values))] + [(0, 0)] * (values.ndim - 1))


def _place(array: np.ndarray, layout: Layout, table: Table, first: np.ndarray) -> np.ndarray:
    """Each sequence's first scored row of an array."""
    rows = np.zeros((len(layout.first), *array.shape[1:]), array.dtype)
    rows[table.sequence[first]] = array[first]
    return pad_to_standard_size(rows)


def _with_times(rows: Rows, binding: Any, table: Table, layout: Layout, timed: bool) -> Rows:
    time = binding.model.time
    if not isinstance(binding.dynamics, Rates):
        if timed and time in table.columns:
            check_even(table, time)
        return rows
    spans = layout.pack(gaps(table, time))
    if binding.dynamics.varies:
        return rows._replace(gaps=spans)
    distinct, index = np.unique(spans, return_inverse=True)
    return rows._replace(gaps=pad_to_standard_size(distinct), gap_index=index)


def _transitions_set_initial(dynamics: Dynamics) -> bool:
    """Return whether the initial distribution depends on the covariates of the transitions."""
    return dynamics.varies and (dynamics.initial is None or (isinstance(dynamics, Markov) and dynamics.span > 1))


def add_sequence_indices(rows: Rows, layout: Layout) -> Rows:
    """Add the indices that an initial distribution needs where it differs between sequences."""
    first = pad_to_standard_size(np.minimum(layout.first + layout.lead, layout.last))
    return rows._replace(first=first, sequence=np.maximum(layout.sequence_of_slots(), 0))
