"""One output of a declared model on the host: how its columns are read, and how its parameters are built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data.columns import codes, numbers
from bayeshmm.data.table import Table
from bayeshmm.declare.builder import Builder
from bayeshmm.declare.families.categorical import Categorical
from bayeshmm.declare.families.family import Family
from bayeshmm.declare.formulas.parse import parse_formula
from bayeshmm.declare.roles import ROLES
from bayeshmm.declare.stream import Stream
from bayeshmm.errors import DataError, ModelError
from bayeshmm.kernels.records import Frozen


@dataclass(frozen=True, eq=False)
class Output:
    name: str
    columns: tuple[str, ...]
    family: Family
    width: int
    symbols: Sequence[Any] | None = None
    centre: Any = 0.0  # taken from the values on the host, where it costs no precision

    @property
    def is_vector(self) -> bool:
        return self.width > 1 or self.family.multivariate

    @property
    def kind(self) -> str | None:
        angles = self.family.domain() is constraints.circular
        return "symbols" if self.symbols is not None else "angles" if angles else None

    @property
    def labels(self) -> list[Any]:
        return list(self.columns) if len(self.columns) > 1 else list(range(self.width))

    def read(self, table: Table) -> np.ndarray:
        """The checked values, or their codes, as (rows, width) floats."""
        parts = [self._read_column(table, column) for column in self.columns]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
        if values.shape[1] != self.width:
            raise DataError(f"{self.name!r} has {values.shape[1]} columns here, but the model's has {self.width}.")
        return values

    def _read_column(self, table: Table, column: str) -> np.ndarray:
        shape = (table.num_rows, int(np.prod(table[column].shape[1:])))
        if self.symbols is not None:
            hint = ". List the whole alphabet with Categorical(symbols=...)"
            found = codes(table, column, self.symbols, "symbols", hint).reshape(shape)
            return np.where(found < 0, np.nan, found)
        values = numbers(table, column).reshape(shape)
        self.family.check(table, column, values)
        return values

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Codes as their symbols, and counts as integers."""
        if self.symbols is not None:
            numeric = all(isinstance(symbol, int | float) for symbol in self.symbols)
            symbols = np.array(self.symbols, None if numeric else object)
            missing = np.isnan(values)
            values = symbols[np.nan_to_num(values).astype(int)]
            values = np.where(missing, np.array(np.nan if numeric else None), values) if missing.any() else values
        elif self.family.domain().is_discrete and not np.isnan(values).any():
            values = values.astype(int)
        return values

    def by_column(self, values: np.ndarray) -> dict[str, np.ndarray]:
        if len(self.columns) > 1:
            return dict(zip(self.columns, np.moveaxis(values, -1, 0), strict=True))
        return {self.name: values if self.is_vector else values[..., 0]}


def _given_shape(name: str, family: Family, given: Mapping[str, np.ndarray], axis: str, state_axes: int) -> int | None:
    """The length of an axis, as shown by any numbers that the user gave for the family's parameters."""
    for key, (param, _, axes) in family.parameters.items():
        coef = given.get(f"{name}_{key}_coef")
        shown = [
            given.get(f"{name}_{key}"),
            None if coef is None else coef[..., 0],
            param.fixed if not param.formula else None,
        ]
        shown += list(param.prior.arguments.values()) if param.prior and axis == "symbol" else []
        least = len(axes) + (0 if axis == "symbol" or family.multivariate else state_axes)
        for array in shown:
            if axis in axes and array is not None and array.ndim >= least:
                return int(array.shape[axes.index(axis) - len(axes)])
    return None


def blank_columns(model: Any, given: Mapping[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
    """Missing values for each output, as wide as the given parameters show it to be."""
    blanks: dict[str, np.ndarray] = {}
    for name, (columns, family) in model.outputs.items():
        width = _given_shape(name, family, given, "column", 1 + model.on_arcs) if len(columns) == 1 else None
        blanks |= {column: np.full((rows, width or 1), np.nan) for column in columns}
    return blanks


def learn_output(
    name: str, columns: tuple[str, ...], family: Family, table: Table, given: Mapping[str, np.ndarray]
) -> Output:
    width = sum(int(np.prod(table[column].shape[1:])) for column in columns)
    if width > 1 and (isinstance(family, Categorical) or family.num_lags):
        raise ModelError(
            f"{type(family).__name__} reads one column, but {name!r} has {width}. Declare each column apart, "
            "or pass several sequences as a list."
        )
    if not isinstance(family, Categorical):
        return Output(name, columns, family, width)
    symbols = family.alphabet(table, columns[0], _given_shape(name, family, given, "symbol", 0))
    return Output(name, columns, family, width, symbols)


def build_stream(
    output: Output, values: np.ndarray, builder: Builder, arcs: np.ndarray | None
) -> tuple[Output, Stream]:
    """The output with its centre learned from the training values, and its stream."""
    family = output.family
    summary = family.summarize(values)
    formulas = [param.formula for param, role, _ in family.parameters.values() if role == "location" and param.formula]
    centred = family.centred and all(parse_formula(formula).has_intercept for formula in formulas)
    if centred:
        # A round centre, which is zero for ordinary data, lets values that the user fixed come back unchanged.
        grain = 2 ** np.ceil(np.log2(16 * summary.sd))
        output = replace(output, centre=np.round(summary.mean / grain) * grain)
        summary = family.summarize(values - output.centre) if output.centre.any() else summary

    def labels(axis: str) -> list[Any]:
        return output.labels if axis.endswith("column") else list(output.symbols or family.labels(axis))

    parameters = {}
    for name, (param, role, axes) in family.parameters.items():
        more = {f"{output.name}_{axis}": labels(axis) for axis in axes if axis != "column" or output.is_vector}
        slot = builder.slot(
            f"{output.name}_{name}", 1 if arcs is None else 2, more, inactive=False if arcs is None else ~arcs
        )
        offset = output.centre if centred and role == "location" else None
        form = family.options.get("covariance", "")
        parameters[name] = builder.emission(slot, param, ROLES[role], summary, f"output {output.name}", offset, form)
    return output, Stream(
        output.name, family.bare(), parameters, None if arcs is None else Frozen(np.flatnonzero(arcs))
    )
