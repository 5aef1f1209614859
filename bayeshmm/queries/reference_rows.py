"""Synthetic rows at which to evaluate a model's parameters: some covariates varied, and the others typical."""

import copy
from typing import Any

import numpy as np

from bayeshmm.data.columns import lookup
from bayeshmm.data.table import Table, factorize, is_missing
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.dynamics.rates import Rates
from bayeshmm.declare.formulas.design import Encoding
from bayeshmm.declare.packing import Packing, pack
from bayeshmm.declare.problem import Bound


def _compute_typical_value(values: np.ndarray, is_categorical: bool) -> np.ndarray:
    """Return the mean, or the commonest category, as one row."""
    present = values[~is_missing(values).reshape(len(values), -1).any(1)]
    if not len(present) or present.ndim > 1:
        return values[:1]
    if not is_categorical:
        return np.array([present.mean()])
    codes, levels = factorize(present)
    return levels[[np.bincount(codes).argmax()]]


def list_categorical_columns(encoding: Encoding) -> set[str]:
    return {encoding.formula.variables[name].column for name in encoding.levels}


def find_known_values(encoding: Encoding, column: str, values: np.ndarray) -> np.ndarray:
    """Return which `values` of `column` a formula can take. It knows only the categories of the rows it acts on."""
    own = [levels for name, levels in encoding.levels.items() if encoding.formula.variables[name].column == column]
    return np.all([np.ones(len(values), bool), *(lookup(values, levels) >= 0 for levels in own)], 0)


class _SubstitutingEncoding:
    """An encoding that replaces each category it does not know with the commonest one that it does."""

    def __init__(self, encoding: Encoding, training: Table) -> None:
        self._encoding, self._training = encoding, training

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoding, name)

    def design(self, table: Table, *args: Any) -> Any:
        for column in list_categorical_columns(self._encoding):
            seen = self._training[column]
            typical = _compute_typical_value(seen[find_known_values(self._encoding, column, seen)], True)
            is_known = find_known_values(self._encoding, column, table[column])
            table = table.with_columns({column: np.where(is_known, table[column], typical)})
        return self._encoding.design(table, *args)


def pack_reference_rows(binding: DeclaredBinding, varied: dict[str, np.ndarray], num_steps: int = 1) -> Bound:
    """Return sequences whose other covariates are typical, and which belong to no known group.

    Args:
        binding: The model and its training data.
        varied: For each varied column, `num_steps` values for each sequence.
        num_steps: The rows of each sequence that follow its lags and its first row. Those leading rows continue the
            sequence's values backwards, as a cycle.
    """
    model, training = binding.model, binding.training.table
    count, length = len(next(iter(varied.values()), [0])) // num_steps, binding.max_lag + 1 + num_steps
    categorical = {column for use in binding.formulas.values() for column in list_categorical_columns(use.encoding)}
    formulas = [use.encoding.formula for use in binding.formulas.values()]
    covariates = {variable.column for formula in formulas for variable in formula.variables.values()}
    columns = {
        name: values[:1] for name, values in training.columns.items() if name not in (model.time, model.known_states)
    }
    columns |= {name: _compute_typical_value(training[name], name in categorical) for name in covariates}
    groups = {group for formula in formulas for term in formula.grouped for group in term.groups}
    columns |= dict.fromkeys(groups - covariates, np.array(["a new group"], object))
    columns = {name: np.repeat(values, count * length, 0) for name, values in columns.items()}
    index = (num_steps * np.arange(count)[:, None] + np.arange(-length, 0) % num_steps).ravel()
    columns |= {name: values[index] for name, values in varied.items()}
    if isinstance(binding.dynamics, Rates):
        columns.setdefault(model.time, np.zeros(count * length))
    blank = {name: np.zeros((count * length, output.width)) for name, output in binding.outputs.items()}
    lenient = copy.copy(binding)
    lenient.formulas = {
        name: use._replace(encoding=_SubstitutingEncoding(use.encoding, training))  # type: ignore[arg-type]
        for name, use in binding.formulas.items()
    }
    return pack(lenient, Table(columns, np.full(count, length)), Packing(lanes=1, draw="all", timed=False), blank)
