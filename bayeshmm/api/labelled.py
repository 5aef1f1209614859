"""Labelled sequences: reading them, and giving every label the same alphabet and the same padded shape."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayeshmm.data.columns import distinct, lookup
from bayeshmm.data.layout import lay_out
from bayeshmm.data.reader import Reader, Sequences
from bayeshmm.data.table import Table, as_column, is_missing
from bayeshmm.declare.families.family import Family
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.outputs import Output, learn_output
from bayeshmm.declare.packing import Packing
from bayeshmm.declare.param import Param
from bayeshmm.declare.priors import named
from bayeshmm.errors import DataError

_MOST_PADDING = 1.5


def read_sequences(reader: Reader, sequences: Any) -> Table:
    """Each element is one sequence, even where `bh.fit` would take the elements for rows or symbols."""
    is_table = isinstance(sequences, Mapping) or hasattr(sequences, "columns")
    if isinstance(sequences, Sequences) or (is_table and reader.sequence):
        table = reader.read(sequences)
    else:
        is_matrix = reader.multivariate and getattr(sequences, "ndim", None) == 2
        if is_table or is_matrix or isinstance(sequences, str) or not isinstance(sequences, Iterable):
            raise DataError(
                f"sequences must be a list with one element for each sequence, but it is one "
                f"{type(sequences).__name__}. Write [sequence] for a single one."
            )
        parts = list(sequences)
        if not all(hasattr(part, "__len__") for part in parts):
            raise DataError(
                "Each element of sequences must be a whole sequence, but some are single values. "
                "Write [sequence] for a single one."
            )
        table = reader._replace(sequence=()).read_many(parts) if parts else Table({}, np.zeros(0, int))
    if not len(table.lengths):
        raise DataError("There are no sequences.")
    return table


def read_labels(labels: Any, count: int) -> list[Any]:
    column = as_column(list(labels) if isinstance(labels, Iterable) else labels, "labels")
    if column.shape != (count,):
        raise DataError(f"There are {count} sequences, but labels has shape {column.shape}. Give one for each.")
    if is_missing(column).any():
        raise DataError(f"The label of sequence {is_missing(column).argmax()} (counting from 0) is missing.")
    if column.dtype.kind in "Mm" or not all(isinstance(x, str | int | float | np.generic) for x in column):
        raise DataError("Labels must be numbers or text. Convert them with str().")
    levels = [level.item() if isinstance(level, np.generic) else level for level in distinct(column)]
    return [levels[code] for code in lookup(column, levels)]


def by_label(table: Table, labels: list[Any]) -> dict[Any, Table]:
    """Each label's sequences, by sorted label. They keep their names or numbers, for error messages."""
    column = np.array(labels, object)
    levels = distinct(column)
    codes = lookup(column, levels)
    names = np.arange(len(codes)) if table.names is None else table.names
    row_codes = np.repeat(codes, table.lengths)
    return {
        label: replace(
            table.take(table.sorted_rows[row_codes == code], table.lengths[codes == code]), names=names[codes == code]
        )
        for code, label in enumerate(levels)
    }


def with_shared_alphabets(model: HMM, table: Table, smooth: bool) -> HMM:
    """The model with the alphabets of all labels together and, if `smooth`, priors that rule nothing out."""
    emissions = {}
    for key, (name, declared) in zip(model.emissions, model.outputs.items(), strict=True):
        output = learn_output(name, *declared, table, {})
        alphabet = {} if output.symbols is None else {"symbols": output.symbols}
        changes: dict[str, Any] = alphabet | (_smoothing(output) if smooth else {})
        emissions[key] = replace(output.family, **changes)  # type: ignore[type-var]
    return replace(model, emissions=emissions)


def free_probabilities(family: Family) -> dict[str, Param]:
    """The parameters of a family of symbols or counts that maximum likelihood would set to zero."""
    return {
        name: param
        for name, (param, role, _) in family.parameters.items()
        if role in ("simplex", "probability")
        and family.domain().is_discrete
        and not param.formula
        and (param.fixed is None or np.isnan(param.fixed).any())
    }


def _smoothing(output: Output) -> dict[str, Param]:
    """At the mode, these priors add one row to each state, spread evenly over the outcomes."""
    priors = {
        "simplex": named("Dirichlet", concentration=1 + 1 / (len(output.symbols or ()) or output.width)),
        "probability": named("Beta", concentration1=1.5, concentration0=1.5),
    }
    return {
        name: replace(param, prior=priors[output.family.parameters[name][1]])
        for name, param in free_probabilities(output.family).items()
        if param.prior is None
    }


def common_packing(model: HMM, tables: Iterable[Table], lanes: int) -> Packing:
    """One shape that holds any label's rows, in at most this many lanes."""
    tables = list(tables)

    def size(lanes: int) -> int:
        lead = int(model.on_arcs)
        return max(lay_out(own, lags=model.lags, lead=lead, lanes=lanes, exact_lanes=True).size for own in tables)

    least = size(1)
    while (slots := size(lanes)) > _MOST_PADDING * least:
        lanes //= 2
    return Packing(lanes=lanes, size=slots)
