"""Design matrices: learned from the training rows, then applied unchanged to any others."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.data.columns import codes, distinct, find_levels, is_text, lookup, numbers, refuse
from bayeshmm.data.table import Table, factorize, is_missing, join_keys
from bayeshmm.declare.formulas.parse import Formula, Grouped, make_context
from bayeshmm.declare.formulas.splines import SplineBasis
from bayeshmm.errors import DataError

INTERCEPT = "Intercept"


class Design(NamedTuple):
    fixed: Any  # (rows, terms)
    random: tuple[tuple[Any, Any], ...] = ()  # for each random term: each row's level, and its (rows, terms)


class RandomTerm(NamedTuple):
    suffix: str  # what follows the parameter's name, such as "by_id"
    group: str | None  # None for a smooth, whose effects share one sd
    levels: list[Any]
    terms: list[Any]
    sizes: np.ndarray  # of each term's values


class Encoding:
    """All that a formula learned from its training rows: levels, knots, centres and scales."""

    def __init__(self, formula: Formula, table: Table, needed: np.ndarray) -> None:
        # A table from a format 1 file lists no available columns, so `pi` stays the constant that it was fitted with.
        self.formula = formula = formula.resolve_constants(table.available)
        rows = np.flatnonzero(needed)
        if not len(rows):
            raise DataError(f"No row of the data is left for the formula {formula.text!r} to act on.")
        self.levels = {
            name: find_levels(table, column, table.earlier(lag)[rows])
            for name, (column, lag) in formula.variables.items()
            if name in formula.categorical or column in table.categories or is_text(table[column])
        }
        self._ordered = set(table.categories)
        self._float_groups = {
            term.groups for term in formula.grouped if len(term.groups) == 1 and table[term.groups[0]].dtype == float
        }
        self._transform_aliases: dict[str, str] = {}
        frame = self._frame(table, rows)
        fixed, self._spec = self._matrix(formula.fixed, frame, table, rows)
        self.terms = [formula.label(term) for term in self._spec.column_names]
        self.intercept = self.terms.index(INTERCEPT) if INTERCEPT in self.terms else None
        self.means = np.where(np.array(self.terms) == INTERCEPT, 0, fixed.mean(0)) * (self.intercept is not None)
        self.sizes = _root_mean_square(fixed - self.means)
        self._training = (fixed - self.means) / self.sizes

        self.random: list[RandomTerm] = []
        self._group_specs, self._bases = [], []
        for term in formula.grouped:
            matrix, spec = self._matrix(term.terms, frame, table, rows)
            self._group_specs.append(spec)
            group = "_".join(term.groups)
            names = [formula.label(name) for name in spec.column_names]
            keys = _group_keys(term, table, rows)
            levels = find_levels(table, term.groups[0], rows) if len(term.groups) == 1 else distinct(keys)
            self.random.append(RandomTerm(f"by_{group}", group, levels, names, _root_mean_square(matrix)))
        for smooth in formula.smooths:
            column = formula.variables[smooth.variable].column
            if column in table.categories:
                raise DataError(f"{formula.text!r} smooths {column!r}, which is categorical. Convert it to numbers.")
            numbers(table, column)
            self._bases.append(SplineBasis(smooth, frame[smooth.variable].to_numpy()))
            pieces = list(range(self._bases[-1].mixing.shape[1]))
            self.random.append(RandomTerm(f"smooth_{formula.label(smooth.variable)}", None, [0], pieces, np.ones(1)))

    def check_identified(self, name: str) -> None:
        triangle = np.linalg.qr(self._training / np.sqrt(len(self._training)), "r")
        pivots = np.pad(np.abs(np.diagonal(triangle)), (0, len(self.terms) - len(triangle)))
        if (pivots < 1e-8).any():
            index = int((pivots < 1e-8).argmax())
            weights = np.linalg.lstsq(self._training[:, :index], self._training[:, index])[0]
            partners = [term for term, weight in zip(self.terms, weights, strict=False) if abs(weight) > 1e-6]
            cause = f"a combination of {', '.join(map(repr, partners))}" if partners else "constant"
            raise DataError(
                f"The terms of {self.formula.text!r} for {name} are collinear: {self.terms[index]!r} is {cause} "
                "on every row that the formula uses. Remove one of these terms."
            )

    def _frame(self, table: Table, rows: np.ndarray) -> Any:
        import pandas as pd

        columns = {}
        for name, (column, lag) in self.formula.variables.items():
            source = table.earlier(lag)[rows] if lag else rows
            used = np.zeros(table.num_rows, bool)
            used[source] = True
            values = table[column]
            if values.size != len(values):
                raise DataError(f"{self.formula.text!r} uses {column!r}, which has several columns. Name them apart.")
            advice = "Fill it in, or start a new sequence after the gap" if lag else "Fill it in: no row is dropped"
            refuse(table, column, used & is_missing(values).ravel(), f"{self.formula.text!r} needs it. {advice}")
            if name in self.levels:
                found = codes(
                    table.with_columns({column: np.where(used, values, np.array(None))}),
                    column,
                    self.levels[name],
                    "categories seen in training",
                )
                columns[name] = pd.Categorical.from_codes(found[source], self.levels[name], column in self._ordered)
            else:
                columns[name] = numbers(table, column).ravel()[source]
        return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))

    def _matrix(self, spec: Any, frame: Any, table: Table, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        import formulaic
        from formulaic.errors import DataMismatchWarning, FormulaicError

        options = {}
        if isinstance(spec, str):
            spec, aliases = self.formula.compile_terms(spec)
            self._transform_aliases |= aliases
            options = {"output": "numpy", "na_action": "ignore"}
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                result = formulaic.model_matrix(spec, frame, context=make_context(self._transform_aliases), **options)
        except (FormulaicError, DataMismatchWarning, ValueError) as error:
            raise DataError(f"Cannot evaluate {self.formula.text!r}: {self.formula.label(str(error))}") from None
        matrix = np.asarray(result, float).reshape(len(rows), -1)
        if not np.isfinite(matrix).all():
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            term = self.formula.label(result.model_spec.column_names[column])
            raise DataError(
                f"The term {term!r} is {matrix[row, column]} on {table.place(rows[row])}. It must be finite."
            )
        return matrix, result.model_spec

    def design(self, table: Table, needed: np.ndarray, centred: bool) -> tuple[Design, list[int]]:
        """The matrices, zero on rows that are not needed, and the number of new groups in each random term."""
        rows = np.flatnonzero(needed)

        def placed(values: np.ndarray) -> np.ndarray:
            full = np.zeros((table.num_rows, *values.shape[1:]), values.dtype)
            full[rows] = values
            return full

        if not len(rows):
            random = tuple((placed(rows), placed(np.zeros((0, len(term.terms))))) for term in self.random)
            return Design(placed(np.zeros((0, len(self.terms)))), random), [0] * len(random)
        frame = self._frame(table, rows)
        matrices, unseen = [], []
        for grouped, spec, term in zip(self.formula.grouped, self._group_specs, self.random, strict=False):
            keys = _group_keys(grouped, table, rows)
            if grouped.groups in self._float_groups and not is_text(keys) and keys.dtype.kind in "iuO":
                keys = keys.astype(float)  # IDs above 2**53 must be rounded as the training levels were
            level = lookup(keys, term.levels)
            new, names = factorize(keys[level < 0])
            level[level < 0] = len(term.levels) + new
            matrices.append((placed(level), placed(self._matrix(spec, frame, table, rows)[0])))
            unseen.append(len(names))
        for smooth, basis in zip(self.formula.smooths, self._bases, strict=True):
            matrices.append((placed(0 * rows), placed(basis(frame[smooth.variable].to_numpy()))))
            unseen.append(0)
        fixed = self._matrix(self._spec, frame, table, rows)[0] - self.means * centred
        return Design(placed(fixed), tuple(matrices)), unseen

    def wandering_groups(self, table: Table) -> list[str]:
        """A note for each group that changes within a sequence."""
        notes = []
        for column in dict.fromkeys(term.groups[0] for term in self.formula.grouped):
            level = factorize(table[column])[0]
            changes = (table.step > 0) & (level != level[table.earlier(1)])
            if changes.any():
                notes.append(
                    f"The random-effect group {column!r} changes within a sequence, first on "
                    f"{table.place(int(changes.argmax()))}. If each group is its own series, pass sequence={column!r}."
                )
        return notes


def _root_mean_square(matrix: np.ndarray) -> np.ndarray:
    sizes = np.sqrt((matrix**2).mean(0))
    return np.where(sizes > 0, sizes, 1)


def _group_keys(term: Grouped, table: Table, rows: np.ndarray) -> np.ndarray:
    for column in term.groups:
        refuse(
            table,
            column,
            np.isin(np.arange(table.num_rows), rows) & is_missing(table[column]),
            "every row needs a group",
        )
    if len(term.groups) == 1:
        return table[term.groups[0]][rows]
    return join_keys(table[column][rows] for column in term.groups)
