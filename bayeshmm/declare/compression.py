"""Rewriting packed rows so that a likelihood computes nothing twice.

Distinct observations, covariate patterns and time deltas are held once, with an index from each slot. Identical
sequences are merged into one with a frequency weight. No family or kind of dynamics needs code of its own here,
except that continuous time lays its time deltas out in blocks that share a rate matrix.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayeshmm.data.layout import lay_out
from bayeshmm.data.patterns import Patterns, arrange_blocks, find_patterns
from bayeshmm.data.sizes import padded_size
from bayeshmm.data.table import Table, factorize, has_gaps
from bayeshmm.declare.dynamics.base import Dynamics
from bayeshmm.declare.families.exponential import ExponentialFamily
from bayeshmm.declare.formulas.predictor import Predictor
from bayeshmm.declare.rows import Rows
from bayeshmm.declare.stream import Stream

_MIN_SLOTS = 512  # below this, sharing a compiled program between data sets matters more
_MIN_TRIMMED_SCORES = 16_384  # and below this many slots times states, more than the cost of the padding
_TRIM_GRAIN = 128
_MIN_REPEATS = 3  # on average, for a look-up to cost less than the arithmetic that it saves
_MAX_MERGED_SHARE = 0.75
_MAX_CHEAP_TERMS = 8
_MIN_VALUE_REPEATS = 8
# The costs of one more block, and of a row with a matrix of its own, in rows that share their block's matrix.
_TIME_DELTA_COSTS, _MISSING_PATTERN_COSTS = (40, 4), (16, 10)


def list_transition_designs(dynamics: Dynamics) -> list[str]:
    return [item.name for item in dynamics.parameters if isinstance(item, Predictor) and item is not dynamics.initial]


def precompute_statistics(streams: tuple[Stream, ...], rows: Rows) -> Rows:
    """Compute the data-only terms of each density on the host, in double precision."""
    statistics = {
        stream.name: stream.family.compute_statistics(rows.outputs[stream.name], rows.inputs[stream.name])
        for stream in streams
    }
    return rows._replace(statistics=statistics)


def compress_problem(
    dynamics: Dynamics, streams: tuple[Stream, ...], rows: Rows, lanes: int
) -> tuple[tuple[Stream, ...], Rows, int]:
    """Return the streams, rows and number of lanes of a problem with the same likelihood."""
    streams = tuple(replace(stream, is_complete=_is_complete(rows.outputs[stream.name])) for stream in streams)
    if lanes == 1 and len(rows.start) * len(dynamics.owners) >= _MIN_TRIMMED_SCORES:
        rows = _trim_padding(rows)
    if len(rows.start) >= _MIN_SLOTS or rows.gaps is not None:
        rows = _index_transitions(dynamics, rows)
    if len(rows.start) < _MIN_SLOTS:
        return streams, rows, lanes
    streams, rows = _index_emissions(streams, rows)
    for stream in streams:
        rows = _index_column_values(stream, _index_emission_designs(stream, rows))
    has_indexed_transitions = rows.transition_index is not None or not (dynamics.varies or rows.gaps is not None)
    if has_indexed_transitions and all(stream.group is not None for stream in streams):
        return streams, *_merge_sequences(rows, lanes)
    return *_group_missing_patterns(streams, rows), lanes


def _is_complete(values: np.ndarray) -> bool:
    if values.shape[1] == 1 or not has_gaps(values):
        return True
    missing = np.isnan(values)
    return bool((missing == missing[:, :1]).all())


def _trim_padding(rows: Rows) -> Rows:
    """Arrays with one entry a sequence or a pattern need no more entries than there are used slots."""
    num_slots, size = len(rows.start), -(-int((~rows.padding).sum()) // _TRIM_GRAIN) * _TRIM_GRAIN
    if size >= num_slots * 7 // 8:
        return rows
    rows = jax.tree.map(lambda array: array[:size] if len(array) == num_slots else array, rows)
    slots = np.arange(num_slots, dtype=np.int32)
    return rows._replace(original_slots=slots[:size], merged_slots=np.minimum(slots, size - 1))


def _find_repeats(tree: Any) -> Patterns | None:
    arrays = jax.tree.leaves(tree)
    return find_patterns(arrays, len(arrays[0]) // _MIN_REPEATS)


def _take_rows(tree: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)


def _pad_first_rows(patterns: Patterns) -> np.ndarray:
    """The padding repeats patterns, which keeps it valid input. No slot points to it."""
    return np.resize(patterns.first_rows, padded_size(len(patterns.first_rows)))


def _index_transitions(dynamics: Dynamics, rows: Rows) -> Rows:
    if rows.gap_index is not None:
        return rows._replace(transition_index=rows.gap_index, gap_index=None)
    designs = {name: rows.designs[name] for name in list_transition_designs(dynamics)}
    if not designs:
        return rows
    if rows.gaps is not None:
        return _index_time_deltas(designs, rows)
    if (patterns := _find_repeats(designs)) is None:
        return rows
    first = None if rows.first is None else patterns.index[rows.first]
    return rows._replace(
        designs=rows.designs | _take_rows(designs, _pad_first_rows(patterns)),
        transition_index=patterns.index,
        first=first,
    )


def _index_time_deltas(designs: dict[str, Any], rows: Rows) -> Rows:
    """Lay the distinct pairs of covariates and time delta out in blocks of one size, each with one design row."""
    covariates = find_patterns(jax.tree.leaves(designs), len(rows.start))
    assert covariates is not None
    pairs = find_patterns([covariates.index, rows.gaps], len(rows.start))
    assert pairs is not None
    blocks = arrange_blocks(covariates.index[pairs.first_rows], *_TIME_DELTA_COSTS)
    gaps = np.zeros(blocks.size * len(blocks.patterns))
    gaps[blocks.position] = rows.gaps[pairs.first_rows]
    index = blocks.position[pairs.index]
    return rows._replace(
        designs=rows.designs | _take_rows(designs, covariates.first_rows[blocks.patterns]),
        gaps=gaps,
        transition_index=index,
        first=None if rows.first is None else index[rows.first] // blocks.size,
    )


def _get_designs(stream: Stream, rows: Rows) -> dict[str, Any]:
    return {item.name: rows.designs[item.name] for item in stream.parameters.values() if isinstance(item, Predictor)}


def _get_slot_arrays(stream: Stream, rows: Rows) -> tuple[Any, ...]:
    inputs = {name: array for name, array in rows.inputs[stream.name].items() if name != "patterns"}
    return rows.outputs[stream.name], inputs, _get_designs(stream, rows)


def _select_stream_rows(stream: Stream, rows: Rows, selected: np.ndarray) -> Rows:
    outputs, inputs, designs = _take_rows(_get_slot_arrays(stream, rows), selected)
    return rows._replace(
        outputs=rows.outputs | {stream.name: outputs},
        inputs=rows.inputs | {stream.name: rows.inputs[stream.name] | inputs},
        designs=rows.designs | designs,
    )


def _index_emissions(streams: tuple[Stream, ...], rows: Rows) -> tuple[tuple[Stream, ...], Rows]:
    """Outputs share one index for as long as their joint rows still repeat, which saves a look-up for each."""
    groups: list[Patterns] = []
    group_numbers = {}
    for stream in streams:
        own = None if stream.family.num_lags else _find_repeats(_get_slot_arrays(stream, rows))
        if own is None:
            continue
        joint = _find_repeats([groups[-1].index, own.index]) if groups else None
        groups = [*groups, own] if joint is None else [*groups[:-1], joint]
        group_numbers[stream.name] = len(groups) - 1
    for stream in (stream for stream in streams if stream.name in group_numbers):
        rows = _select_stream_rows(stream, rows, _pad_first_rows(groups[group_numbers[stream.name]]))
    streams = tuple(replace(stream, group=group_numbers.get(stream.name)) for stream in streams)
    return streams, rows._replace(emission_indices=tuple(group.index for group in groups))


def _index_emission_designs(stream: Stream, rows: Rows) -> Rows:
    """A short linear predictor with an identity link costs less than the look-up that would replace it."""
    designs = _get_designs(stream, rows)
    is_costly = any(
        item.scale != "real" or item.random or item.coef.site.shape[-1] > _MAX_CHEAP_TERMS
        for item in stream.parameters.values()
        if isinstance(item, Predictor)
    )
    if not is_costly or len(rows.outputs[stream.name]) < _MIN_SLOTS or (patterns := _find_repeats(designs)) is None:
        return rows
    indices = (rows.design_indices or {}) | {stream.name: patterns.index}
    return rows._replace(designs=rows.designs | _take_rows(designs, _pad_first_rows(patterns)), design_indices=indices)


def _index_column_values(stream: Stream, rows: Rows) -> Rows:
    """Whole rows of many counts rarely repeat, but the values in each column do."""
    family, values = stream.family, rows.outputs[stream.name]
    has_scalar_parameters = all(axes == ("column",) for *_, axes in family.parameters.values())
    is_separable = has_scalar_parameters and not (family.multivariate or rows.inputs[stream.name])
    if values.shape[1] == 1 or not is_separable or isinstance(family, ExponentialFamily) or _get_designs(stream, rows):
        return rows
    columns = []
    for column in values.T:
        if (patterns := find_patterns([column], len(column) // _MIN_VALUE_REPEATS)) is None:
            return rows
        columns.append(patterns)
    size = padded_size(max(len(column.first_rows) for column in columns))
    table = np.take_along_axis(values.T, np.array([np.resize(column.first_rows, size) for column in columns]), 1)
    index = np.column_stack([column.index + number * size for number, column in enumerate(columns)])
    return rows._replace(value_tables=(rows.value_tables or {}) | {stream.name: (table, index)})


def _group_missing_patterns(streams: tuple[Stream, ...], rows: Rows) -> tuple[tuple[Stream, ...], Rows]:
    """Lay partly missing vectors out in blocks that miss the same entries, and so share one whitening matrix."""
    grouped = []
    for stream in streams:
        name, inputs = stream.name, rows.inputs[stream.name]
        if "pattern" in inputs and stream.group is None and name not in (rows.design_indices or {}):
            blocks = arrange_blocks(inputs["pattern"], *_MISSING_PATTERN_COSTS)
            pattern = np.repeat(blocks.patterns, blocks.size)
            source = np.unique(inputs["pattern"], return_index=True)[1][pattern]
            source[blocks.position] = np.arange(len(blocks.position))
            rows = _select_stream_rows(stream, rows, source)
            rows.inputs[name]["block_patterns"] = blocks.patterns
            stream = replace(stream, group=len(rows.emission_indices))
            rows = rows._replace(emission_indices=(*rows.emission_indices, blocks.position))
        grouped.append(stream)
    return tuple(grouped), rows


def _merge_sequences(rows: Rows, lanes: int) -> tuple[Rows, int]:
    slots = np.flatnonzero(~rows.padding)
    starts = np.flatnonzero(rows.start[slots])
    if len(starts) == 1:
        return rows, lanes
    by_slot = {name: getattr(rows, name) for name in ("emission_indices", "transition_index", "labels")}
    keys = jax.tree.leaves(by_slot)
    if rows.sequence is not None:
        keys += jax.tree.leaves(
            _take_rows((rows.designs.get("initial"), rows.blend, rows.opening_design), rows.sequence)
        )
    contents = np.column_stack(keys)[slots]
    lengths = np.diff(starts, append=len(slots))
    kind = factorize(np.array([part.tobytes() for part in np.split(contents, starts[1:])], object))[0]
    kept = np.unique(kind, return_index=True)[1]
    if lengths[kept].sum() > _MAX_MERGED_SHARE * len(slots):
        return rows, lanes
    table = Table({}, lengths[kept])
    layout = lay_out(table, lanes=lanes)
    original = layout.pack(slots[starts[kept][table.sequence] + table.step]).astype(np.int32)
    merged = np.zeros(len(rows.start), np.int32)
    merged[slots] = np.repeat(layout.first[kind] - starts, lengths) + np.arange(len(slots))
    rows = rows._replace(
        start=layout.start,
        padding=layout.padding,
        frequency=layout.pack(np.bincount(kind)[table.sequence].astype(float)),
        original_slots=original,
        merged_slots=merged if rows.merged_slots is None else merged[rows.merged_slots],
        **_take_rows(by_slot | {"sequence": rows.sequence}, original),
    )
    return rows, layout.lanes
