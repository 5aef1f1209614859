"""What a fit knows of the parameters, ready to be set against any data."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.initial import is_initial_degenerate
from bayeshmm.declare.problem import Binding, Bound, Params, Values
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference.estimate import Estimate
from bayeshmm.inference.laplace import DRAW_SHAPE, MOST_PARAMETERS, Laplace, StoredLaplace
from bayeshmm.inference.objective import report, to_values
from bayeshmm.inference.relabel import stacked
from bayeshmm.inference.stays import extend_cut_off
from bayeshmm.queries.intervals import EntryUncertainty
from bayeshmm.queries.subject import Subject, check_draws_size


class Knowledge:
    """Parameters that were estimated from a binding's training data."""

    def __init__(
        self,
        model: Any,
        binding: Binding | None,
        estimate: Estimate,
        seed: int = 0,
        dtype: str = "float64",
        options: dict[str, Any] | None = None,
    ) -> None:
        """`options` are the plain settings that a refit on other rows should use again."""
        self.dtype, self.options = dtype, options or {}
        self.model, self.binding, self.estimate, self.seed = model, binding, estimate, seed
        self.is_declared = isinstance(model, HMM)

    def binding_for(self, data: Any) -> Binding:
        assert self.binding is not None
        return self.binding

    @property
    def states(self) -> list[Any]:
        if self.binding is not None:
            return self.binding.states
        return list(range(self.model.states) if isinstance(self.model.states, int) else self.model.states)

    def trained(self, what: str) -> Binding:
        """The binding, for a question that needs the parameters to have been estimated."""
        return self.binding_for(None)

    def with_data(self, what: str) -> Binding:
        """The binding, for a question about all of its training rows."""
        if self.estimate.shared:
            raise DataError(f"{what} needs all the training data, which several processes shared.")
        return self.trained(what)

    def declared(self, what: str, data: Any = None) -> DeclaredBinding:
        if not self.is_declared:
            raise ModelError(f"{what} needs a bh.HMM: it cannot be read from a hand-written model.")
        binding = self.binding_for(data)
        assert isinstance(binding, DeclaredBinding)
        return binding

    def values(self, binding: Binding) -> Values:
        return self._values

    @cached_property
    def _values(self) -> Values:
        return self.binding_for(None).training.problem.recover(self.estimate.params)

    @cached_property
    def laplace(self) -> Laplace | StoredLaplace:
        if "laplace" in self.estimate.shared:
            return StoredLaplace.from_arrays(self.estimate.shared["laplace"])
        problem = self.with_data("Standard errors").training.problem
        return Laplace(problem, self._values, self.seed, self.options.get("progress"))

    @cached_property
    def entry_uncertainty(self) -> EntryUncertainty:
        return EntryUncertainty(self.trained("Standard errors"), self.estimate.params, self.laplace)

    @cached_property
    def extremes(self) -> Values | None:
        """For a point fit, values along a leading axis that the data supports and `draws` does not reach."""
        if self.estimate.draws is not None or not self.is_uncertain or not len(self.laplace.extremes):
            return None
        return to_values(self.binding_for(None).training.problem, self.laplace.extremes)

    @property
    def is_uncertain(self) -> bool:
        return self.estimate.draws is not None or self.binding_for(None).training.problem.size <= MOST_PARAMETERS

    @cached_property
    def draws(self) -> Params:
        """The posterior's, or Laplace draws for a point fit: (chains, draws, ...)."""
        if self.estimate.draws is not None:
            return self.estimate.draws
        binding = self.trained("Drawing parameters")
        points = self.laplace.points.reshape(*DRAW_SHAPE, len(self.laplace.center))
        return report(binding, to_values(binding.training.problem, points))

    @cached_property
    def _flat_draws(self) -> Values:
        flat = {
            name: value.reshape(value.shape[0] * value.shape[1], *value.shape[2:]) for name, value in self.draws.items()
        }
        return self.binding_for(None).training.problem.recover(flat)

    @cached_property
    def start_is_degenerate(self) -> bool:
        """Whether a point estimate has all but ruled a first state out."""
        training = self.binding_for(None).training
        return self.estimate.draws is None and is_initial_degenerate(training, self.estimate.params)

    def bind(self, binding: Binding, data: Any, after: Any = None) -> Bound:
        if data is None and after is not None:
            raise DataError("after= is the history that data= continues, so it needs data= too.")
        if data is None and self.estimate.shared:
            raise DataError("Several processes shared the training data, so this Fit does not hold it. Pass data=.")
        return binding.training if data is None else binding.bind(data, after, self.start_is_degenerate)

    def subject(self, data: Any, after: Any = None, *, averaged: bool = False, num_draws: int | None = None) -> Subject:
        """With `averaged`, a posterior brings its draws, thinned evenly to at most `num_draws`."""
        binding = self.binding_for(data)
        bound = self.bind(binding, data, after)
        if data is None:
            return self.on_bound(binding, bound, averaged, num_draws)
        subject = self.on_bound(binding, extend_cut_off(binding, bound, self.values(binding)), averaged, num_draws)
        history_rows = 0 if after is None else binding.count_rows(after)
        return replace(subject, history_rows=history_rows, smooths_initial=self.start_is_degenerate)

    def on_bound(self, binding: Binding, bound: Bound, averaged: bool, num_draws: int | None = None) -> Subject:
        values = bound.widen(self.values(binding))
        if not averaged or self.estimate.draws is None:
            return Subject(binding, bound, values, stacked(values))
        return Subject(binding, bound, values, bound.widen(self.thinned(num_draws), np.random.default_rng(self.seed)))

    def thinned(self, num_draws: int | None) -> Values:
        total = len(next(iter(self._flat_draws.values())))
        if num_draws is None or num_draws >= total:
            return self._flat_draws
        return {name: value[np.arange(num_draws) * total // num_draws] for name, value in self._flat_draws.items()}

    def on(
        self, bound: Bound, count: int, rng: np.random.Generator, uncertain: bool, binding: Binding | None = None
    ) -> Subject:
        """A subject with exactly `count` random draws of the parameters, and of the effects of new groups."""
        binding = binding or self.binding_for(None)
        values = self.values(binding)
        check_draws_size(count, bound.layout.size, 1, values)
        pool = self._flat_draws if uncertain and self.is_uncertain else stacked(values)
        chosen = np.resize(rng.permutation(len(next(iter(pool.values())))), count)
        return Subject(
            binding, bound, bound.widen(values), bound.widen({name: value[chosen] for name, value in pool.items()}, rng)
        )

    def opening_outputs(self) -> dict[str, np.ndarray]:
        """Each output column's first rows, to supply the lags of a simulation that was given none."""
        binding = self.declared("Simulation")
        table = binding.training.table
        rows = table.sorted_rows[: max(binding.lags, 1)]
        blank = {name: np.full((1, output.width), np.nan) for name, output in binding.outputs.items()}
        columns = binding.as_columns(blank)
        return {name: table[name][rows] for name in columns} if binding.lags else columns
