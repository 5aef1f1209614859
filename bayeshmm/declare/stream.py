"""One output of a declared model: its family and parameters, scored on every state or arc."""

from collections.abc import Callable, Collection
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.blocks.scalars import Scalars
from bayeshmm.declare.families.exponential import ExponentialFamily
from bayeshmm.declare.families.family import Arrays, Family
from bayeshmm.declare.formulas.predictor import Parameter, Predictor
from bayeshmm.declare.problem import Target, Values
from bayeshmm.declare.regression import compute_ridge, solve_regression
from bayeshmm.declare.rows import Rows
from bayeshmm.kernels.forward_backward import weighted_score
from bayeshmm.kernels.fusion import gather_rows, stored
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import safe_log

Step = Literal["closed", "newton", "numerical"]
# Gives a block's new value from its sufficient statistics: `Block.maximize`, or a draw from its posterior.
Assign = Callable[[Block, Array, Array, Any, Callable[..., Array]], Array]
_MAX_JACOBIAN_TERMS = 20_000_000  # held at once while a Hessian is built column by column


@record
class Stream:
    name: str = static()
    family: Family = static()
    parameters: dict[str, Parameter]
    arcs: Frozen | None = static(default=None)  # for outputs on arcs: each arc's flat index in a K x K matrix
    partial: bool = static(default=False)  # whether some rows are only partly missing
    group: int | None = static(default=None)  # where only distinct rows are held: which of `Rows.emission_indices`
    is_complete: bool = static(default=False)  # whether it is known that no row is partly missing, in any family

    def _by_cell(self, value: Array) -> Array:
        if self.arcs is not None:
            value = value.reshape(len(value), -1, *value.shape[3:])[:, self.arcs.array]
        return value[..., None] if value.ndim == 2 else value

    def _by_site(self, statistic: Array, block: Block) -> Array:
        if self.arcs is not None:
            every_arc = jnp.zeros((block.site.shape[0] ** 2, *statistic.shape[1:]), statistic.dtype)
            statistic = every_arc.at[self.arcs.array].set(statistic)
        states = block.site.shape[: len(block.site.state_axes)]
        return statistic.reshape(*states, *statistic.shape[1 : 1 + len(block.site.shape) - len(states)])

    def _gather_patterns(self, array: Array, rows: Rows) -> Array:
        """From one entry for each distinct covariate pattern, or one in all, to one for each row."""
        index = (rows.design_indices or {}).get(self.name)
        return array if index is None or len(array) == 1 else gather_rows(array, index)

    def _evaluate_parameters(self, values: Values, rows: Rows) -> dict[str, Array]:
        return {name: self._by_cell(item.at_rows(values, rows.designs)) for name, item in self.parameters.items()}

    def params(self, values: Values, rows: Rows) -> dict[str, Array]:
        params = {name: self._gather_patterns(x, rows) for name, x in self._evaluate_parameters(values, rows).items()}
        inputs = dict(rows.inputs[self.name])
        if self.name in rows.designs:
            inputs["lagged"] = rows.designs[self.name].fixed
        return params | {name: array if "pattern" in name else array[:, None] for name, array in inputs.items()}

    def get_statistics(self, rows: Rows) -> dict[str, Array]:
        if rows.statistics is not None:
            return rows.statistics[self.name]
        return self.family.compute_statistics(jnp.asarray(rows.outputs[self.name]), rows.inputs[self.name])

    def _compute_natural_parameters(self, values: Values, rows: Rows) -> list[Array]:
        assert isinstance(self.family, ExponentialFamily)
        params = self._evaluate_parameters(values, rows)
        for name, item in self.parameters.items():
            logs = {"log": safe_log(params[name]), "log1m": safe_log(1 - params[name])}
            if isinstance(item, Predictor):
                logs = {kind: self._by_cell(log) for kind, log in item.compute_logs(values, rows.designs).items()}
            params |= {f"{kind}_{name}": log for kind, log in logs.items()}
        return [self._gather_patterns(natural, rows) for natural in self.family.compute_natural_parameters(params)]

    def _score_value_table(self, values: Values, rows: Rows, table: Array) -> Array:
        """Return the log densities of each column's distinct values, of shape (columns * values, cells)."""

        def score_column(column: Array, params: dict[str, Array]) -> Array:
            params = {name: value[..., None] for name, value in params.items()}
            return self.family.log_density(
                column[:, None], params | self.family.compute_statistics(column[:, None], {})
            )

        return jax.vmap(score_column, (0, 2))(table, self._evaluate_parameters(values, rows)).reshape(table.size, -1)

    def scores(self, values: Values, rows: Rows) -> Array:
        if value_table := (rows.value_tables or {}).get(self.name):
            table, index = value_table
            return stored(self._score_value_table(values, rows, table))[index.T].sum(0)
        statistics = self.get_statistics(rows)
        if isinstance(self.family, ExponentialFamily):
            natural = self._compute_natural_parameters(values, rows)
            scores = self.family.score_statistics(statistics, natural)
            if self.family.multivariate and not self.is_complete:
                scores += self.family.compute_partial_correction(rows.outputs[self.name], natural)
            return scores
        return self.family.log_density(rows.outputs[self.name], self.params(values, rows) | statistics)

    def make_expected_score(self, rows: Rows, weights: Array) -> Callable[[Values], Array]:
        """Return the weighted sum of the log densities, up to a constant, as a function of the values."""
        if value_table := (rows.value_tables or {}).get(self.name):
            table, index = value_table
            counts = jnp.zeros((table.size, weights.shape[1]), weights.dtype).at[index].add(weights[:, None])
            return lambda values: weighted_score(counts, self._score_value_table(values, rows, table))
        has_formula = any(isinstance(item, Predictor) for item in self.parameters.values())
        is_partial = self.family.multivariate and not self.is_complete
        if has_formula or is_partial or not isinstance(self.family, ExponentialFamily):
            return lambda values: weighted_score(weights, self.scores(values, rows))
        totals = self.family.sum_statistics(self.get_statistics(rows), weights)
        return lambda values: weighted_score(totals, jnp.concatenate(self._compute_natural_parameters(values, rows)))

    def steps(self, target: Target) -> dict[str, Step]:
        """How the M-step treats each block."""
        exact = self.family.exact_steps(self.partial)
        steps: dict[str, Step] = {}
        for name, item in self.parameters.items():
            block = item.blocks[0]
            steps |= dict.fromkeys((block.name for block in item.blocks), "numerical")
            # A mean that states share has no ratio where their covariances weigh its columns differently.
            coupled = self.family.multivariate and name == "mean" and block.site.size < np.prod(block.site.shape)
            if isinstance(item, Block) and name in exact and item.has_closed_form(target, exact[name]) and not coupled:
                steps[block.name] = "closed"
            elif name in self.family.quadratic and self._takes_newton_step(item, target):
                steps[block.name] = "newton"
        return steps

    def _takes_newton_step(self, item: Parameter, target: Target) -> bool:
        block = item.blocks[0]
        if not isinstance(block, Scalars) or (isinstance(item, Predictor) and item.random):
            return False
        return block.lower is None and block.upper is None and block.has_closed_form(target, "Normal")

    def newton_step(self, name: str, values: Values, rows: Rows, weights: Array, target: Target) -> Values:
        """Weighted least squares under any constraints: one Newton step finds the top of a quadratic."""
        item, outputs = self.parameters[name], rows.outputs[self.name]
        block = item.blocks[0]
        assert isinstance(block, Scalars)
        terms = self.family.compute_residuals(outputs, self.params(values, rows) | self.get_statistics(rows))
        if terms is None or self.arcs is not None:
            return {block.name: self._solve_by_differentiation(block, values, rows, weights, target)}
        design = jnp.ones((len(outputs), 1), outputs.dtype)
        if isinstance(item, Predictor):
            design = self._gather_patterns(rows.designs[item.name].fixed, rows)
        if self.is_complete:
            terms = terms._replace(observed=terms.observed[:, :1])
        return {block.name: solve_regression(block, values[block.name], design, weights, terms, target)}

    def _solve_by_differentiation(
        self, block: Block, values: Values, rows: Rows, weights: Array, target: Target
    ) -> Array:
        def score(free: Array) -> Array:
            value = block.constrain(free)[0]
            prior = 0 if target == "likelihood" else block.log_prior(value)
            return weighted_score(weights, self.scores(values | {block.name: value}, rows)) + prior

        free = block.unconstrain(values[block.name])
        slope, multiply_hessian = jax.linearize(jax.grad(score), free)
        batch_size = max(_MAX_JACOBIAN_TERMS // (weights.size * rows.outputs[self.name].shape[1]), 1)
        information = -jax.lax.map(multiply_hessian, jnp.eye(len(free), dtype=free.dtype), batch_size=batch_size)
        step = jnp.linalg.solve(information + jnp.diag(compute_ridge(jnp.diagonal(information), 1)), slope)
        return block.constrain(free + jnp.where(jnp.isfinite(step).all(), step, 0))[0]

    def estimate(self, values: Values, rows: Rows, weights: Array, names: Collection[str], assign: Assign) -> Values:
        """The values, with the named blocks set from the family's sufficient statistics."""
        update = _Update(self, dict(values), rows, names, assign)
        self.family.estimate(update, rows.outputs[self.name], weights)
        return update.values


class _Update:
    def __init__(self, stream: Stream, values: Values, rows: Rows, names: Collection[str], assign: Assign) -> None:
        self.stream, self.values, self.rows, self.names, self.assign = stream, values, rows, names, assign
        self.statistics: Arrays = stream.get_statistics(rows)
        self.params: Any = stream.params(values, rows)

    def __call__(self, name: str, above: Array, below: Any = None, combine: Callable[..., Array] = jnp.divide) -> None:
        block = self.stream.parameters.get(name)
        if isinstance(block, Block) and block.name in self.names:
            above = self.stream._by_site(above, block)
            below = None if below is None else self.stream._by_site(below, block)
            self.values[block.name] = self.assign(block, self.values[block.name], above, below, combine)
            self.params = self.stream.params(self.values, self.rows)
