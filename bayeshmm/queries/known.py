"""Parameters that the user gave, with no data behind them."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeshmm.data.limits import check_memory
from bayeshmm.data.table import Table, as_column, is_missing, listed
from bayeshmm.declare.binding import FIRST_LONGEST_STAY, DeclaredBinding
from bayeshmm.declare.continuation import join_continuation, read_continuation
from bayeshmm.declare.given import structural_zeros
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.outputs import blank_columns
from bayeshmm.declare.portability import admit_declared_levels, check_encodings, check_transforms
from bayeshmm.declare.problem import Binding, Bound, Params, Values
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference.estimate import Estimate
from bayeshmm.inference.objective import report
from bayeshmm.inference.stays import LONGEST_STAY, tail_mass
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.subject import Subject

_NEGLIGIBLE_TAIL = 1e-12


class KnownParameters(Knowledge):
    """Parameters that the user gave. With formulas, each query's data supplies the categories."""

    def __init__(self, model: Any, given: Params) -> None:
        if not (isinstance(model, HMM) or callable(model)):
            raise ModelError(f"The model must be a bh.HMM or a NumPyro model function, not a {type(model).__name__}.")
        self.given, self.model = given, model
        binding = None if callable(model) or model.formulas else self._bound_to(self._blank_table())
        params = given if binding is None else report(binding, self._checked(binding))
        super().__init__(model, binding, Estimate("known", dict(params)))

    def _blank_table(self) -> Table:
        rows = self.model.lags + 1
        columns = {
            name: np.nan_to_num(values) if self.model.lags else values
            for name, values in blank_columns(self.model, self.given, rows).items()
        }
        columns |= {
            name: np.full(rows, 1e9) for family in self.model.emissions.values() for name in family.input_columns
        }
        return Table(columns | ({self.model.time: np.arange(rows)} if self.model.time else {}), np.array([rows]))

    def _lengthen(self, table: Table) -> Table:
        """Return `table`, or else copies of its last row if it is too short for every formula to act on a row."""
        num_rows = self.model.max_lag + 2
        if not table.num_rows or table.lengths.max() >= num_rows:
            return table
        check_memory(float(num_rows) * len(table.columns), f"A lag of {self.model.max_lag:,} rows", "Use shorter lags")
        # Each given row becomes a sequence, so that all of their categories show.
        table = table.take(np.arange(table.num_rows).repeat(num_rows), np.full(table.num_rows, num_rows))
        covariates = {column for formula in self.model.formulas for column in formula.columns} & table.columns.keys()
        columns = {name: _fill_missing(table[name]) for name in covariates}
        return table.with_columns(columns | ({self.model.time: table.step + 1} if self.model.time else {}))

    def _bound_to(self, data: Any) -> Binding:
        if not isinstance(self.model, HMM):
            return HandwrittenBinding(self.model, data, "likelihood", state_axes={}, integrate=())
        if self.model.formulas:
            check_transforms(self.model)
            data = self._lengthen(self.model.reader.read(data))
        longest, zeros = FIRST_LONGEST_STAY, structural_zeros(self.given)
        while True:
            binding = DeclaredBinding(
                self.model, data, "likelihood", given=self.given, zeros=zeros, fitting=False, longest_stay=longest
            )
            check_encodings(binding, self.given)
            admit_declared_levels(binding)
            if (
                not binding.may_lengthen_stays
                or longest >= LONGEST_STAY
                or tail_mass(binding, self._checked(binding)) < _NEGLIGIBLE_TAIL
            ):
                return binding
            longest *= 2

    def _checked(self, binding: Binding) -> Values:
        values = binding.given_values(self.given)
        missing = [name for name, value in values.items() if np.isnan(value).any()]
        if missing:
            raise ModelError(
                f"params gives no number for {listed(missing)}. "
                f"The model's parameters are {listed(binding.reported, 40)}."
            )
        return values

    def binding_for(self, data: Any) -> Binding:
        if self.binding is None and data is None:
            raise DataError(
                "This Fit was made from known parameters, and its model takes its shape from data. Pass data=."
            )
        return self.binding or self._bound_to(data)

    def trained(self, what: str) -> Binding:
        raise DataError(f"{what} needs training data, and this Fit was made from known parameters.")

    def values(self, binding: Binding) -> Values:
        return self._checked(binding) if self.binding is None else self._values

    is_uncertain = False
    start_is_degenerate = False

    def bind(self, binding: Binding, data: Any, after: Any = None) -> Bound:
        if data is None:
            raise DataError("This Fit was made from known parameters and holds no data. Pass data=.")
        return super().bind(binding, data, after)

    def subject(self, data: Any, after: Any = None, **options: Any) -> Subject:
        if self.binding is not None or not self.is_declared or data is None or after is None:
            return super().subject(data, after, **options)
        # The history supplies categories and lags too.
        history = self.model.reader.read(after)
        joined = join_continuation(self.model, history, read_continuation(self.model, data))
        return replace(super().subject(joined, **options), history_rows=history.num_rows)

    def opening_outputs(self) -> dict[str, np.ndarray]:
        columns = {
            name: values if values.shape[1] > 1 else values[:, 0]
            for name, values in blank_columns(self.model, self.given, 1).items()
        }
        if not self.model.lags:
            return columns
        for names, family in self.model.outputs.values():
            positive = not family.domain().check(np.zeros(()))
            first = (getattr(family, "symbols", None) or [0.5 if positive else 0])[0]
            columns |= {name: as_column(np.full(columns[name].shape, first), name) for name in names}
        return columns


def _fill_missing(values: np.ndarray) -> np.ndarray:
    """Replace missing entries by the first present one, or else by 1."""
    missing = is_missing(values)
    return np.where(missing, 1 if missing.all() else values[~missing][0], values)
