"""Binding a declared model to its training data, and reading any other data the same way."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeshmm.data.columns import find_levels
from bayeshmm.data.table import Table, has_gaps, listed
from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.builder import Builder
from bayeshmm.declare.continuation import join_continuation, read_continuation
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.defaults import Defaults
from bayeshmm.declare.dynamics.build import build_dynamics
from bayeshmm.declare.dynamics.stays import Stays
from bayeshmm.declare.formulas.parse import Variable
from bayeshmm.declare.given import check_names, given_values
from bayeshmm.declare.initial import smooth_initial
from bayeshmm.declare.outputs import build_stream, learn_output
from bayeshmm.declare.packing import Packing, needed_rows, pack
from bayeshmm.declare.problem import Binding, Bound, Params, Problem, Target, Values
from bayeshmm.errors import DataError, ModelError

FIRST_LONGEST_STAY = 32
# A saved fit keeps the revision of the likelihood that it was estimated under. In revision 1, every lag cost a
# sequence its first rows, those rows took the first scored row's covariates, and an unlabelled row could enter an
# `exact_entry` state.
REVISION = 2
_BATCH_ROWS = 5_000
_SAMPLE_ROWS_PER_PARAMETER = 20


class DeclaredBinding(Binding):
    """`given` holds parameters that the user supplied; unless `fitting`, nothing is learned from the data."""

    unsharded: DeclaredBinding | None = None  # where `training` lies across devices

    def __init__(
        self,
        model: Any,
        data: Any,
        target: Target,
        *,
        given: Params | None = None,
        zeros: Mapping[str, np.ndarray] | None = None,
        fitting: bool = True,
        longest_stay: int | None = None,
        packing: Packing | None = None,
        defaults: Defaults | None = None,
        revision: int = REVISION,
    ) -> None:
        self.model, self.target, self.reader, self.revision = model, target, model.reader, revision
        self.max_lag = model.max_lag
        self.lags = model.lags if revision > 1 else self.max_lag
        self.given, self.zeros = dict(given or {}), dict(zeros or {})
        table = self.reader.read(data)
        if fitting:
            _check_trainable(model, table)
        self.states = _state_names(model, table)
        self.named = self.states != list(range(model.num_states))

        outputs = [
            learn_output(name, columns, family, table, given or {}) for name, (columns, family) in model.outputs.items()
        ]
        values = {output.name: output.read(table) for output in outputs}
        needs = needed_rows(self, table, values, draw=not fitting)
        if fitting:
            _check_observed(model, table, values, needs)
        self.defaults = defaults or Defaults()
        builder = Builder(table, self.states, target, needs, given or {}, self.zeros, fitting, self.defaults)
        self.longest_stay = getattr(model.transitions, "max_duration", None) or longest_stay or FIRST_LONGEST_STAY
        self.dynamics, self.allowed = build_dynamics(model, builder, self.longest_stay)
        dynamic_sites = set(builder.slots)
        built = [
            build_stream(output, values[output.name], builder, self.allowed if model.on_arcs else None)
            for output in outputs
        ]
        self.outputs = {output.name: output for output, _ in built}
        self.streams = tuple(stream for _, stream in built)
        self.formulas, self._slots = builder.formulas, builder.slots
        self.reported, self.coords, self.priors = builder.reported, builder.coords, builder.priors
        if model.order_by is not None and model.order_by not in self.reported:
            raise ModelError(f"order_by is {model.order_by!r}, but the parameters are {listed(self.reported, 40)}.")
        self.order_by = model.order_by

        self.packing = packing or Packing()
        self.training = pack(self, table, self.packing, values)
        problem = self.training.problem
        assert isinstance(problem, Declared)
        self.emission_sites = {
            name: getattr(problem.blocks[name], "unit", 1.0)
            for name in builder.slots
            if name not in dynamic_sites and name not in problem.integrated + problem.spreads
        }
        self.output_kinds = {name: kind for name, output in self.outputs.items() if (kind := output.kind)}
        self.whole_outputs = {name for name, output in self.outputs.items() if output.family.domain().is_discrete}
        self.one_way = model.num_states > 1 and not np.tril(self.allowed, -1).any()
        mixes = any("components" in output.family.options for output in outputs)
        self.has_one_optimum = (problem.labelled or model.num_states == 1) and not mixes
        self.has_weak_priors = not builder.user_priors and not problem.integrated
        wandering = (note for use in self.formulas.values() for note in use.encoding.wandering_groups(table))
        self.notes = list(dict.fromkeys(wandering)) if fitting else []

    def bind(self, data: Any, after: Any = None, soften_start: bool = False) -> Bound:
        if after is None:
            table = self.reader.read(data)
        else:
            table = join_continuation(self.model, self.reader.read(after), read_continuation(self.model, data))
        if not table.num_rows and not self.model.on_arcs:
            raise DataError("The data is empty: it has no rows.")
        bound = pack(self, table, Packing(parallel=self.packing.parallel))
        return smooth_initial(bound, self.training, exempt_training=True) if soften_start else bound

    def count_rows(self, data: Any) -> int:
        return self.reader.read(data).num_rows

    def by_column(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            column: values
            for name, rows in outputs.items()
            for column, values in self.outputs[name].by_column(rows).items()
        }

    def as_columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self.by_column({name: self.outputs[name].decode(rows) for name, rows in outputs.items()})

    def centre(self, output: str) -> Any:
        return self.outputs[output].centre

    def centre_of_parameter(self, name: str) -> Any:
        located = (
            output
            for output in self.outputs.values()
            for key, (_, role, _) in output.family.parameters.items()
            if role == "location" and name == f"{output.name}_{key}"
        )
        return next((output.centre for output in located), 0.0)

    @property
    def alphabet_sizes(self) -> dict[str, int]:
        return {name: len(output.symbols) for name, output in self.outputs.items() if output.symbols is not None}

    @property
    def variables(self) -> set[Variable]:
        """The columns that the formulas read, each with its lag."""
        return {variable for use in self.formulas.values() for variable in use.encoding.formula.variables.values()}

    @property
    def feeds_back(self) -> bool:
        used = {variable.column for variable in self.variables}
        return self.model.memory > 1 or any(used & set(output.columns) for output in self.outputs.values())

    @property
    def may_lengthen_stays(self) -> bool:
        """Whether the cut-off of a semi-Markov model's stays is ours to choose."""
        return (
            isinstance(self.dynamics, Stays)
            and self.model.transitions.max_duration is None
            and self.dynamics.longest == self.longest_stay
        )

    def screening_sample(self, rows: int, window: int, rng: np.random.Generator) -> Bound:
        """Whole sequences or, where nothing ties a row to its place in one, windows: some around each extreme."""
        if self.unsharded is not None:
            return self.unsharded.screening_sample(rows, window, rng)
        table = self.training.table
        rows = max(rows, _SAMPLE_ROWS_PER_PARAMETER * self.training.problem.size)
        # A sample could lack some labels or groups.
        partial_view = self.training.problem.integrated or self.training.labels is not None
        if table.num_rows <= 2 * rows or partial_view:
            return self.training
        start = self.dynamics.initial
        anywhere = not (self.one_way or self.model.final or (isinstance(start, Block) and start.has_fixed))
        piece = np.cumsum((table.step % window == 0 if anywhere else table.step == 0)[table.sorted_rows]) - 1
        sizes = np.bincount(piece)
        priority = rng.uniform(size=len(sizes))
        for values in self.training.outputs.values():
            for column in values[table.sorted_rows, :4].T:
                priority[piece[[np.nanargmin(column), np.nanargmax(column)]]] = -1
        ranked = np.argsort(priority)
        chosen = np.sort(ranked[: max(1, np.searchsorted(sizes[ranked].cumsum(), rows))])
        return pack(self, table.take(table.sorted_rows[np.isin(piece, chosen)], sizes[chosen]), Packing())

    def batches(self, sequences: int | None, rng: np.random.Generator) -> list[Problem]:
        table = self.training.table
        count = len(table.lengths) // sequences if sequences else min(len(table.lengths), table.num_rows // _BATCH_ROWS)
        if count <= 1:
            return [self.training.problem]
        batch = np.empty(len(table.lengths), int)
        batch[np.lexsort((rng.uniform(size=len(batch)), table.lengths))] = np.arange(len(batch)) % count
        rows = np.split(
            np.argsort(batch[table.sequence], kind="stable"),
            np.bincount(batch, table.lengths).cumsum()[:-1].astype(int),
        )
        return [pack(self, table.take(own), Packing()).problem for own in rows]

    def given_values(self, given: Params) -> Values:
        check_names(
            given, [*self.reported, *(["initial"] if self.dynamics.initial is None and self.dynamics.varies else [])]
        )
        return given_values(self.training.problem, self._slots, given)  # type: ignore[arg-type]

    def is_symmetric(self, order: np.ndarray) -> bool:
        if self.unsharded is not None:
            return self.unsharded.is_symmetric(order)
        problem = self.training.problem
        assert isinstance(problem, Declared)
        known = self.training.known_states
        return (
            (order[known] == known).all()
            and self.dynamics.is_symmetric(order)
            and all(block.is_symmetric(order) for block in problem.blocks.values())
        )


def _state_names(model: Any, table: Table) -> list[Any]:
    """A count of states takes its names from the labels, unless these are already state numbers."""
    if not isinstance(model.states, int):
        return list(model.states)
    numbers = list(range(model.states))
    labels = []
    if model.known_states in table.columns:
        declared = find_levels(table, model.known_states, keep_unused=True)
        labels = declared if len(declared) == model.states else find_levels(table, model.known_states)
    if set(labels) <= set(numbers):
        return numbers
    if len(labels) > model.states:
        raise DataError(
            f"Column {model.known_states!r} names {len(labels)} states ({listed(labels)}), "
            f"but the model has {model.states}."
        )
    if all(type(label) is int for label in labels):
        if len(labels) < model.states:
            raise DataError(
                f"Column {model.known_states!r} holds {listed(labels)}, "
                f"but the states are 0 to {model.states - 1}. List your own with states=[...]."
            )
        return labels
    return labels + [f"state {number}" for number in numbers[len(labels) :]]


def _check_trainable(model: Any, table: Table) -> None:
    if not table.num_rows:
        raise DataError("The data is empty: it has no rows.")
    for column in filter(None, (model.time, model.known_states)):
        table[column]


def _check_observed(
    model: Any, table: Table, values: Mapping[str, np.ndarray], needs: Mapping[str, np.ndarray]
) -> None:
    if not needs["first"].any():
        raise DataError(f"No sequence has more rows than the {model.lags} that only supply lags.")
    for name, output in values.items():
        empty = np.isnan(output).all(0) if has_gaps(output) else np.zeros(1, bool)
        if empty.any():
            where = f"column {int(empty.argmax())} of " if len(empty) > 1 else ""
            raise DataError(f"Every value of {where}{name!r} is missing, so there is nothing to fit.")
    rows = sum(int(needs[f"output {name}"].sum()) for name in values) if values else table.num_rows
    if rows < model.num_states and model.known_states is None:
        raise DataError(
            f"The data has {rows} observed row{'s' * (rows != 1)}, fewer than the {model.num_states} states. "
            "Use more rows or fewer states."
        )
