"""The data of a declared model, packed slot by slot for the compiled programs."""

from typing import Any, NamedTuple

from bayeshmm.declare.formulas.design import Design

NOT_ENTERED = -2  # the label of a row whose state is unknown, but which records no entry into an `exact_entry` state


class Rows(NamedTuple):
    start: Any
    padding: Any
    outputs: dict[str, Any]  # (slots, columns), with NaN where missing
    inputs: dict[str, dict[str, Any]]  # for each output, what else its family reads
    designs: dict[str, Design]  # by parameter; that of "initial" has one row a sequence, not a slot
    labels: Any = None  # each slot's known state, -1 if unknown, or NOT_ENTERED
    gaps: Any = None  # the lengths of time that moves span
    gap_index: Any = None  # each slot's entry in `gaps`, where equal gaps are stored once
    first: Any = None  # each sequence's first slot that has covariates
    sequence: Any = None  # each slot's sequence
    blend: Any = None  # for each sequence, the share of a uniform start that is mixed into the estimated one
    # With SwitchingMeanAR, the transition design of each sequence's rows up to its first scored one, oldest first.
    opening_design: Design | None = None  # arrays of shape (sequences, memory, ...)
    # The rest is set only by `compress_problem`. An index maps each slot to a row of arrays that hold distinct rows.
    emission_indices: tuple[Any, ...] = ()  # for each `Stream.group`: into its outputs, inputs and designs
    transition_index: Any = None  # into `gaps` in continuous time, and otherwise into the designs of the dynamics
    design_indices: dict[str, Any] | None = None  # by output: from the rows of its values to those of its designs
    value_tables: dict[str, Any] | None = None  # by output: each column's distinct values, and each entry's flat index
    frequency: Any = None  # how many identical sequences each slot's sequence stands for
    path: Any = None  # the labels, where they leave one possible path
    original_slots: Any = None  # where slots were dropped: each slot's position before that
    merged_slots: Any = None  # and for each position before that, the slot that stands for it
    statistics: dict[str, dict[str, Any]] | None = None  # by output: `Family.compute_statistics`, done on the host
