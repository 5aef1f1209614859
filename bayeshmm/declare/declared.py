"""A declared model on packed rows, as a `Problem`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.blocks.scalars import Scalars
from bayeshmm.declare.compression import compress_problem, list_transition_designs, precompute_statistics
from bayeshmm.declare.dynamics.base import Dynamics
from bayeshmm.declare.dynamics.rates import Rates
from bayeshmm.declare.formulas.predictor import Parameter, Predictor
from bayeshmm.declare.problem import Params, Problem, Site, Target, Values
from bayeshmm.declare.rows import Rows
from bayeshmm.declare.stream import Assign, Step, Stream
from bayeshmm.kernels.chain import Chain, Schedule
from bayeshmm.kernels.forward_backward import weighted_score
from bayeshmm.kernels.fusion import gather_rows
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.results import Counts


@record
class Declared(Problem):
    dynamics: Dynamics
    streams: tuple[Stream, ...]
    rows: Rows
    target: Target = static()
    schedule: Schedule = static()
    labelled: bool = static(default=False)  # whether every state is known
    standardised: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.dynamics.parameters, *(item for stream in self.streams for item in stream.parameters.values()))

    @property
    def blocks(self) -> dict[str, Block]:
        return {block.name: block for item in self.parameters for block in item.blocks}

    @property
    def sites(self) -> tuple[Site, ...]:
        return tuple(sorted((block.site for block in self.blocks.values()), key=lambda site: site.name))

    @property
    def num_states(self) -> int:
        return self.dynamics.num_states

    @property
    def is_by_slot(self) -> bool:
        """Whether every array of the rows has one entry a slot, so that they can be parted."""
        rows = self.rows
        return rows.first is None and rows.gap_index is None and not any(stream.partial for stream in self.streams)

    def constrain(self, free: Values) -> tuple[Values, Values]:
        pairs = {name: block.constrain(free[name]) for name, block in self.blocks.items()}
        return {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}

    def unconstrain(self, values: Values) -> Values:
        return {name: block.unconstrain(values[name]) for name, block in self.blocks.items()}

    def log_prior(self, values: Values) -> Array:
        names = self.integrated if self.target == "likelihood" else self.blocks
        return sum(
            (self.blocks[name].log_prior(values[name]) for name in names if self.blocks[name].site.size), jnp.zeros(())
        )

    def sample_prior(self, key: Array) -> Values:
        keys = jax.random.split(key, len(self.blocks))
        return {name: block.sample(key) for (name, block), key in zip(sorted(self.blocks.items()), keys, strict=True)}

    def _cell_of_state(self, stream: Stream) -> np.ndarray:
        owners = self.dynamics.owners
        lags = stream.family.num_lags
        return np.arange(len(owners)) % self.num_states ** (lags + 1) if lags else owners

    def _gather_slots(self, stream: Stream, array: Array) -> Array:
        return array if stream.group is None else gather_rows(array, self.rows.emission_indices[stream.group])

    def _score_groups(self, values: Values) -> list[tuple[Stream, Array]]:
        """Return log densities by slot. Outputs that share their distinct rows are added up before the look-up."""
        groups: dict[int | str, list[Stream]] = {}
        for stream in self.streams:
            groups.setdefault(stream.name if stream.group is None else stream.group, []).append(stream)
        return [
            (
                group[0],
                self._gather_slots(group[0], reduce(jnp.add, (item.scores(values, self.rows) for item in group))),
            )
            for group in groups.values()
        ]

    def _find_observed_slots(self) -> Array:
        rows = self.rows
        observed = jnp.zeros_like(rows.start) if rows.labels is None else rows.labels >= 0
        for stream in self.streams:
            own = ~jnp.isnan(rows.outputs[stream.name]).all(-1)
            observed |= own if stream.group is None else own[rows.emission_indices[stream.group]]
        return observed

    def select_slots(self, array: Array) -> Array:
        return array if self.rows.original_slots is None else array[self.rows.original_slots]

    def expand_slots(self, array: Array) -> Array:
        return array if self.rows.merged_slots is None else array[self.rows.merged_slots]

    def chain(self, values: Values) -> Chain:
        rows, owners = self.rows, self.dynamics.owners
        initial, moves, arc_scores, final = self.dynamics.parts(values, rows)
        if rows.transition_index is not None:
            moves, arc_scores = jax.tree.map(
                lambda array: gather_rows(array, rows.transition_index), (moves, arc_scores)
            )
        if arc_scores is not None:
            arc_scores = jnp.where(self._find_observed_slots()[:, None, None], arc_scores, 0)
        expanded = len(owners) > self.num_states
        scores = jnp.zeros((len(rows.start), len(owners)), moves.weights.dtype)
        if rows.labels is not None:
            scores = jnp.where((rows.labels[:, None] == owners) | (rows.labels[:, None] < 0), scores, -jnp.inf)
        for stream, cells in self._score_groups(values):
            if stream.arcs is None:
                scores += cells[:, self._cell_of_state(stream)] if expanded else cells
            else:
                cells = cells.reshape(len(cells), *moves.weights.shape[-moves.step_ndim :])
                arc_scores = cells if arc_scores is None else arc_scores + cells
        if isinstance(self.dynamics, Rates) and arc_scores is not None and rows.labels is not None:
            scores, arc_scores = self.dynamics.forbid_unrecorded_entries(scores, arc_scores, rows)
        owned = Frozen(owners) if expanded else None
        chain = Chain(initial, moves, scores, rows.start, arc_scores, final, rows.padding, owned, self.schedule)
        chain = replace(chain, frequency=rows.frequency, path=rows.path)
        if expanded and self.dynamics.hides_history:
            return replace(chain, successors=Frozen(self.dynamics.successors))
        return chain

    @property
    def has_derived(self) -> bool:
        return self.dynamics.initial is None and not self.dynamics.varies

    def derived(self, values: Values) -> Values:
        if not self.has_derived:
            return {}
        weights = self.dynamics.equilibrium(values, self.rows)[0]
        return {"initial": jax.ops.segment_sum(weights, self.dynamics.owners, self.num_states)}

    def emit(self, values: Values, key: Array, path: Array, given: bool = False) -> Values:
        drawn = {}
        for stream, stream_key in zip(self.streams, jax.random.split(key, len(self.streams)), strict=True):
            if stream.arcs is None:
                cell = jnp.asarray(self._cell_of_state(stream))[path]
            else:
                cell = jnp.searchsorted(stream.arcs.array, jnp.roll(path, 1) * self.num_states + path)
            output = self.rows.outputs[stream.name]
            known = output if given else jnp.full_like(output, jnp.nan)
            params = stream.params(values, self.rows)
            if not given:
                params = {name: value for name, value in params.items() if "pattern" not in name}
            every_cell = stream.family.sample(stream_key, known, params)
            drawn[stream.name] = jnp.where(jnp.isnan(known), every_cell[jnp.arange(len(path)), cell], known)
        return drawn

    def cell_cdfs(self, values: Values) -> dict[str, tuple[Array, Array]]:
        cdfs = {}
        for stream in self.streams:
            lower, upper = stream.family.cdfs(self.rows.outputs[stream.name], stream.params(values, self.rows))
            cells = slice(None) if stream.arcs is not None else self._cell_of_state(stream)
            cdfs[stream.name] = lower[:, cells], upper[:, cells]
        return cdfs

    def _steps(self) -> dict[str, Step]:
        steps: dict[str, Step] = dict.fromkeys(self.blocks, "numerical")
        if self.dynamics.initial is not None:  # a stationary start ties the first state to the transitions
            counted = self.dynamics.counted
            steps |= {block.name: "closed" for block in counted if block.has_closed_form(self.target, None)}
        for stream in self.streams:
            steps |= stream.steps(self.target)
        return {name: step for name, step in steps.items() if self.blocks[name].site.size and name not in self.spreads}

    @property
    def numerical(self) -> tuple[str, ...]:
        return tuple(sorted(name for name, step in self._steps().items() if step == "numerical"))

    def _random_effects(self) -> list[Any]:
        return [effects for item in self.parameters if isinstance(item, Predictor) for effects in item.random]

    @property
    def integrated(self) -> tuple[str, ...]:
        return tuple(effects.standard.name for effects in self._random_effects())

    @property
    def spreads(self) -> tuple[str, ...]:
        return tuple(effects.sd.name for effects in self._random_effects())

    def _weights(self, stream: Stream, counts: Counts) -> Array:
        """The expected visits of each row to each of a stream's cells."""
        weights = counts.states if stream.arcs is None else counts.moves.reshape(len(counts.moves), -1)
        if stream.group is not None:
            num_rows = len(self.rows.outputs[stream.name])
            weights = jax.ops.segment_sum(weights, self.rows.emission_indices[stream.group], num_rows)
        cells = self._cell_of_state(stream)
        if stream.arcs is not None or len(cells) == cells.max() + 1:
            return weights
        return jnp.matmul(weights, np.eye(cells.max() + 1)[cells], precision="highest")

    def _dynamics_score(self, counts: Counts, with_start: bool = True) -> Callable[[Values], Array]:
        rows = self.rows
        first = jnp.where((rows.start & ~rows.padding)[:, None], counts.states, 0)
        last = jnp.where((jnp.roll(rows.start, -1) & ~rows.padding)[:, None], counts.states, 0)
        transitions = observed = counts.moves
        if isinstance(self.dynamics, Rates):
            observed = jnp.where(self._find_observed_slots()[:, None, None], transitions, 0)
        if rows.transition_index is not None:
            size = len(
                rows.gaps if rows.gaps is not None else rows.designs[list_transition_designs(self.dynamics)[0]].fixed
            )
            transitions, observed = (
                jax.ops.segment_sum(count, rows.transition_index, size) for count in (transitions, observed)
            )
        starts, crossings, entries, ends = ((count, count.sum(0)) for count in (first, transitions, observed, last))

        def score(values: Values) -> Array:
            initial, moves, arc_scores, final = self.dynamics.parts(values, rows)
            terms = [
                (starts, initial if with_start else None),
                (crossings, moves.weights),
                (entries, arc_scores),
                (ends, final),
            ]
            # Scores that are the same on every row meet counts that were added up once.
            return sum(
                (
                    weighted_score(by_row if by_row.ndim == logs.ndim else total, logs)
                    for (by_row, total), logs in terms
                    if logs is not None
                ),
                jnp.zeros(()),
            )

        return score

    def expected_score(self, counts: Counts) -> Callable[[Values], Array]:
        def is_numerical(parameters: Collection[Parameter]) -> bool:
            return any(block.name in self.numerical for item in parameters for block in item.blocks)

        dynamics = self._dynamics_score(counts) if is_numerical(self.dynamics.parameters) else lambda _: jnp.zeros(())
        emissions = [
            stream.make_expected_score(self.rows, self._weights(stream, counts))
            for stream in self.streams
            if is_numerical(stream.parameters.values())
        ]
        return lambda values: dynamics(values) + sum(emission(values) for emission in emissions)

    def _from_statistics(self, values: Values, counts: Counts, names: Collection[str], assign: Assign) -> Values:
        counted = {block.name: block for block in self.dynamics.counted if block.name in names}
        score = self._dynamics_score(counts, with_start=self.dynamics.initial is not None)
        slopes = jax.grad(lambda own: score(values | own))({name: values[name] for name in counted})
        # Where a score is linear in log(p), p times its slope in p is the expected count.
        values = values | {
            name: assign(block, values[name], values[name] * slopes[name], None, jnp.divide)
            for name, block in counted.items()
        }
        for stream in self.streams:
            values = stream.estimate(values, self.rows, self._weights(stream, counts), names, assign)
        return values

    def closed_form(self, values: Values, counts: Counts, guess: bool) -> Values:
        steps = self._steps()
        if not guess:
            for stream in self.streams:
                for name, item in stream.parameters.items():
                    if steps.get(item.blocks[0].name) == "newton":
                        weights = self._weights(stream, counts)
                        values = values | stream.newton_step(name, values, self.rows, weights, self.target)

        def maximize(block: Block, value: Array, *statistics: Any) -> Array:
            exact = not guess or (block.site.scale == "probability" and block.prior.kind == "Dirichlet")
            return block.maximize(value, self.target if exact else "likelihood", *statistics)

        names = [name for name, step in steps.items() if step == ("numerical" if guess else "closed")]
        return self._from_statistics(values, counts, names, maximize)

    @property
    def is_conjugate(self) -> bool:
        return self.labelled and set(self._steps().values()) <= {"closed"}

    def sample_posterior(self, key: Array, values: Values, counts: Counts) -> Values:
        keys = dict(zip(sorted(self.blocks), jax.random.split(key, len(self.blocks)), strict=True))

        def draw(block: Any, value: Array, above: Array, below: Any, combine: Any) -> Array:
            return block.sample_posterior(keys[block.name], above, below)

        return self._from_statistics(values, counts, list(self._steps()), draw)

    def parameters_alone(self) -> Self:
        return replace(self, rows=None, target="likelihood", schedule=Schedule(), labelled=False)  # type: ignore[arg-type]

    def on_device(self) -> Self:
        """Rows that lie across a mesh are in place already, and all else goes wherever it is needed."""
        if self.schedule.mesh is not None or not isinstance(self.rows.start, np.ndarray):
            return self
        return jax.device_put(replace(self, rows=precompute_statistics(self.streams, self.rows)))

    def for_inference(self) -> Self:
        if self.schedule.mesh is not None or not isinstance(self.rows.start, np.ndarray):
            return self
        streams, rows, lanes = compress_problem(self.dynamics, self.streams, self.rows, self.schedule.lanes)
        if self.labelled and len(self.dynamics.owners) == self.num_states and all(s.arcs is None for s in streams):
            rows = rows._replace(path=np.where(rows.padding, -1, rows.labels))
        return replace(self, streams=streams, rows=rows, schedule=self.schedule._replace(lanes=lanes)).on_device()

    def around(self, values: Values) -> Self:
        def windowed(node: Any) -> Any:
            if not isinstance(node, Scalars) or node.site.scale != "circle":
                return node
            centre = values[node.name]
            return replace(node, typical=centre, lower=centre - np.pi, upper=centre + np.pi)

        return jax.tree.map(windowed, self, is_leaf=lambda node: isinstance(node, Scalars))

    def report(self, values: Values) -> Params:
        params = self.dynamics.report(values)
        for stream in self.streams:
            for item in stream.parameters.values():
                params |= item.report(values)
        return params

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        values = self.dynamics.recover(params)
        for stream in self.streams:
            for item in stream.parameters.values():
                values |= item.recover(params)
        return values

    def collapsed(self, values: Values) -> list[str]:
        return [
            f"{name}{index.tolist()}"
            for name, block in self.blocks.items()
            for index in np.argwhere(block.collapsed(np.asarray(values[name])))
        ]
