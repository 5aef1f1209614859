"""New sequences from a fitted model, and the missing values of old ones."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.data.frames import as_frame
from bayeshmm.data.limits import check_memory
from bayeshmm.data.table import Table, concatenate, is_missing
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.initial import smooth_initial
from bayeshmm.declare.packing import Packing, pack
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference.posterior import random_keys
from bayeshmm.inference.stays import compute_max_duration, extend_cut_off, extend_cut_off_for_sampling
from bayeshmm.queries.drawing import Drawn, draw_fresh, draw_missing
from bayeshmm.queries.feedback import draw_with_feedback
from bayeshmm.queries.knowledge import Knowledge

if TYPE_CHECKING:
    import pandas as pd

_FIRST_CAP, _LAST_CAP = 64, 2**22  # on the length of a sequence that ends by itself
_NUMBERS_PER_ROW = 8  # indices and masks that laying a row out takes


def simulate(
    knowledge: Knowledge,
    num_steps: int | None,
    data: Any,
    num_sequences: int,
    rng: np.random.Generator,
    uncertain: bool,
) -> "pd.DataFrame":
    model = knowledge.model
    if not knowledge.is_declared:
        _check_size(num_steps or 1, 1)
        binding: Any = knowledge.binding_for(data)
        subject = knowledge.on(
            binding.bind(binding.resized(data, num_steps, num_sequences)), 1, rng, uncertain, binding
        )
        return _frame(subject, draw_fresh(subject, random_keys(rng, 1)), subject.bound.table)
    if num_steps is None and data is None and not model.stops:
        raise ModelError("simulate() needs num_steps, or data= with the covariates of the rows to draw.")
    cap, seed = num_steps or _FIRST_CAP, rng.integers(2**63)
    while True:
        table = _rows_to_draw(knowledge, data, cap if data is None else num_steps, num_sequences)
        binding = knowledge.binding_for(table)
        assert isinstance(binding, DeclaredBinding)
        rng, bound = np.random.default_rng(seed), pack(binding, table, Packing(lanes=1, draw="all"))
        max_duration = compute_max_duration(binding, int(table.lengths.max()))
        bound = extend_cut_off_for_sampling(binding, bound, knowledge.values(binding), max_duration)
        subject = knowledge.on(bound, 1, rng, uncertain, binding)
        drawn = draw_with_feedback(subject, rng)
        if drawn.stops is None:
            return _frame(subject, drawn, table)
        layout = subject.bound.layout
        stopped = drawn.stops[0].cumsum() - drawn.stops[0]
        going = layout.unpack(stopped == stopped[layout.first][layout.sequence_of_slots()])
        if num_steps or data is not None or (layout.sum_by_sequence(drawn.stops[0]) > 0).all():
            return _frame(subject, drawn, table)[going].reset_index(drop=True)
        cap *= 4
        if cap > _LAST_CAP:
            raise ModelError(f"A sequence had not stopped after {cap // 4:,} steps. Pass num_steps= to cut it short.")


def _check_size(num_rows: int, num_columns: int) -> None:
    check_memory(
        (_NUMBERS_PER_ROW + 3.0 * num_columns) * num_rows, f"{num_rows:,} simulated rows", "Ask for fewer rows"
    )


def _repeat_sequence(model: Any, table: Table, num_sequences: int) -> Table:
    """Return `num_sequences` sequences with the covariates of `table`."""
    if num_sequences in (1, len(table.lengths)):
        return table
    if len(table.lengths) > 1 or model.sequence:
        raise ModelError(
            f"num_sequences is {num_sequences}, but data= defines its own sequences, and has {len(table.lengths)}. "
            "Leave num_sequences= out, and give data= the rows of every sequence to draw."
        )
    return concatenate([table] * num_sequences)


def _rows_to_draw(knowledge: Knowledge, data: Any, num_steps: int | None, num_sequences: int) -> Table:
    """The covariates, with stand-ins for the outputs: the first rows of these supply any lags."""
    model = knowledge.model
    openings = knowledge.opening_outputs()
    width = len(knowledge.states) + sum(opening[:1].size for opening in openings.values())
    if data is None:
        assert num_steps is not None
        _check_size(int(num_steps) * int(num_sequences), width)
        table = Table({}, np.full(num_sequences, num_steps), names=np.arange(num_sequences))
        table = table.with_columns(dict.fromkeys(model.sequence[:1], table.sequence))
    else:
        table = model.reader.read(data)
        if num_steps is not None and num_steps != table.num_rows:
            if (table.lengths < num_steps).any():
                raise DataError(
                    f"num_steps is {num_steps}, but data= has covariates for only {table.lengths.min()} rows."
                )
            table = table.take(np.flatnonzero(table.step < num_steps))
        _check_size(table.num_rows * int(num_sequences if len(table.lengths) == 1 else 1), width + len(table.columns))
        table = _repeat_sequence(model, table, num_sequences)
    columns = {}
    for name, opening in openings.items():
        filler = opening[np.minimum(table.step, len(opening) - 1)]
        given = table.columns.get(name, filler)
        columns[name] = np.where(is_missing(given), filler.reshape(given.shape), given) if model.lags else given
    return table.with_columns(columns)


def _frame(subject: Any, drawn: Drawn, table: Table) -> "pd.DataFrame":
    columns = table.columns | subject.binding.as_columns({name: values[0] for name, values in drawn.outputs.items()})
    columns.pop(getattr(subject.binding.model, "known_states", None), None)
    named = getattr(subject.binding.model, "sequence", ())
    numbering = {"sequence": table.sequence} if len(table.lengths) > 1 and not named else {}
    return as_frame(
        numbering | columns | {"hidden_state" if "state" in columns else "state": subject.state_names(drawn.states[0])}
    )


def impute(knowledge: Knowledge, data: Any, num_draws: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    binding = knowledge.binding_for(data)
    bound = knowledge.bind(binding, data)
    if isinstance(binding, DeclaredBinding):
        bound = pack(binding, bound.table, Packing(draw="missing"))
        if data is not None and knowledge.start_is_degenerate:
            bound = smooth_initial(bound, binding.training, exempt_training=True)
        if data is not None:
            bound = extend_cut_off(binding, bound, knowledge.values(binding))
    return binding.as_columns(draw_missing(knowledge.on(bound, num_draws, rng, True, binding), rng).outputs)
