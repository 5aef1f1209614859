"""Multi-start search: short EM runs on a sample, split-merge moves, then successive elimination on more rows."""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayeshmm.declare.problem import Binding, Bound, Problem, Values
from bayeshmm.inference.em import Guide
from bayeshmm.inference.objective import nudged_inside, to_values
from bayeshmm.inference.optimum import Discarded, Optimum
from bayeshmm.inference.progress import ProgressBar
from bayeshmm.inference.race import Race, Start
from bayeshmm.inference.relabel import Symmetry
from bayeshmm.inference.starts import Guesser
from bayeshmm.inference.workers import in_parallel

_SCREEN_ROWS = 20_000
_WINDOW = 500
_SAMPLE_GROWTH = 6  # the ratio of the rows in successive samples
_SMALL = 4_000  # rows times states, below which iterations cost little beside their compilation
_LARGE = 100_000  # rows times states, above which split-merge moves replace half of the starts
_MIN_CELLS_FOR_STAGES = 5e6  # rows times states, below which a further sample costs more to compile than it saves
_WIDE_MARGIN = 30.0  # nats, for small data, where runs are cheap, and for a sample, which can rank them wrongly

Finish = Callable[[Optimum], Optimum]


class Search:
    def __init__(
        self, binding: Binding, problem: Problem, symmetry: Symmetry, rng: np.random.Generator, bar: ProgressBar
    ) -> None:
        self.binding, self.problem, self.symmetry, self.rng, self.bar = binding, problem, symmetry, rng, bar
        self.sample = binding.screening_sample(_SCREEN_ROWS, _WINDOW, rng)
        self.race = self._make_race(self.sample)
        self.guesser = Guesser(self.sample, binding.output_kinds, rng)
        self.centre, self.width = problem.start_region()
        self.num_cells = self.sample.table.num_rows * problem.num_states
        self.is_small = self.num_cells <= _SMALL
        # Iterations of a short run, and rounds of split-merge moves without a gain that end them.
        self.short_run, self.max_failures = (8, 3) if self.num_cells > _LARGE else (12, 4)
        if self.is_small:
            self.short_run, self.max_failures = 20, 2

    def _make_race(self, bound: Bound) -> Race:
        return Race(bound, self.problem.target, self.symmetry.is_complete, self.bar)

    @cached_property
    def _complete_race(self) -> Race:
        return self.race if self.sample is self.binding.training else self._make_race(self.binding.training)

    def _random_values(self, jitter: float) -> Values:
        noise = self.rng.normal(size=self.problem.size) * ~self.problem.coordinates_of(
            self.problem.spreads + self.problem.integrated
        )
        return to_values(self.race.climber.problem, self.centre + jitter * self.width * noise)

    def _start(self, labels: np.ndarray | None, strength: float | None = None) -> Start:
        if labels is None:
            return self._random_values(1.0), None
        guide = Guide(
            self.guesser.by_slot(labels), strength or self.rng.uniform(3, 10) + np.log(self.problem.num_states)
        )
        return self._random_values(0.3), guide

    def _path(self, optimum: Optimum) -> np.ndarray:
        path = self.sample.layout.unpack(self.race.climber.likeliest(optimum.values))
        return path[self.sample.table.sorted_rows]

    def _count_default_starts(self) -> int:
        count = min(8 * self.problem.num_states, 16 if self.num_cells > _LARGE else 32)
        return count * int(np.clip(self.problem.num_states - 1, 1, 4)) if self.is_small else count

    def run(self, num_starts: int | None, margin: float, finish: Finish) -> list[Optimum]:
        """Return the distinct optima that were reached, best first.

        Args:
            num_starts: The number of starts, or None to choose it from the size and the results.
            margin: How many nats below the best an optimum is still of use to the caller.
            finish: Refines a candidate on all the rows.
        """
        if num_starts is None and self.binding.has_one_optimum:
            return [finish(Optimum(self._random_values(0.0), -np.inf, np.zeros(0), False))]
        count = num_starts or self._count_default_starts()
        runs = self._run_starts(count, may_stop_early=num_starts is None and not self.is_small)
        if count == 1 or not np.isfinite(runs[0].objective):
            return self._finish_candidates(runs[:1], margin, finish)
        runs = self._continue_best(runs, max(2, len(runs) // 4), np.inf)
        runs = self._reorder_states(self._split_and_merge(runs, count // 8))

        candidates = self._select_candidates(runs, margin)
        optima = self._finish_candidates(candidates, margin, finish)
        if optima[0].collapsed and (sound := [run for run in runs if not run.collapsed]):
            # A leader that collapsed late may have eliminated the best sound runs.
            sound = self.race.continue_runs(self.race.select_contenders(sound, np.inf, 8), 60)
            if not sound[0].collapsed:
                candidates = self._select_candidates(sound, margin)
                optima = self._sort_optima(optima + self._finish_candidates(candidates, margin, finish))
        discarded = _find_discarded(optima, optima[0]) or _find_discarded(runs + candidates, candidates[0])
        return [optima[0]._replace(discarded=discarded), *optima[1:]]

    def _select_candidates(self, runs: list[Optimum], margin: float) -> list[Optimum]:
        if self.is_small or self.sample is not self.binding.training:
            margin = max(margin, _WIDE_MARGIN)
        max_count = (8 if self.is_small else 4) * (1 if self.symmetry.is_complete else 2)
        candidates = self.race.release_zeros(self.race.select_contenders(runs, margin, max_count), self.short_run)
        return self.race.eliminate_runs(candidates, margin, (15, 30, 60))

    def _finish_candidates(self, candidates: list[Optimum], margin: float, finish: Finish) -> list[Optimum]:
        if self.sample is not self.binding.training:
            candidates = self._grow_sample(candidates, margin)
        return self._sort_optima(in_parallel(finish, candidates))

    def _sort_optima(self, optima: list[Optimum]) -> list[Optimum]:
        if len(optima) > 1 and any(optimum.collapsed for optimum in optima):
            return self._complete_race.sort_runs(optima)
        return sorted(optima, key=lambda optimum: optimum.rank)

    def _run_starts(self, count: int, may_stop_early: bool) -> list[Optimum]:
        """Run one start of each kind at a time. Stop early, if allowed, once most have reached the best optimum."""
        plan = self.guesser.plan(self.binding.one_way)
        runs: list[Optimum] = []
        for guesses in itertools.batched(itertools.islice(itertools.cycle(plan), count), len(plan), strict=False):
            starts = [
                self._start(guess and guess(), 20.0 if index == 0 else None)
                for index, guess in enumerate(guesses, len(runs))
            ]
            runs = self.race.sort_runs(runs + self.race.start_runs(starts, self.short_run))
            if may_stop_early and 2 * sum(self.race.is_duplicate(run, runs[0]) for run in runs) > len(runs):
                break
        return runs

    def _continue_best(self, runs: list[Optimum], max_count: int, margin: float) -> list[Optimum]:
        """Return all the runs, with up to `max_count` contenders among them continued."""
        contenders = self.race.select_contenders(runs, margin, max_count)
        others = [run for run in runs if not any(run is contender for contender in contenders)]
        return self.race.sort_runs(self.race.continue_runs(contenders, 15) + others)

    def _try_labels(self, runs: list[Optimum], labellings: list[np.ndarray], strength: float) -> list[Optimum]:
        """Add a run from each labelling. The best two are continued if they can still overtake the leader."""
        added = self.race.start_runs([self._start(labels, strength) for labels in labellings], self.short_run)
        if self.race.can_reach(added[0], runs[0], 0):
            added = self._continue_best(added, 2, 0)
        return self.race.sort_runs(runs + added)

    def _split_and_merge(self, runs: list[Optimum], count: int) -> list[Optimum]:
        """Try `count` split-merge moves of the leader at a time, until `max_failures` rounds in a row gain nothing."""
        num_failures = 0
        for _ in range(4 * self.problem.num_states if self.problem.num_states >= 3 and count else 0):
            leader, path = runs[0], self._path(runs[0])
            labellings = [self.guesser.regrouped(path) for _ in range(count)]
            if self.binding.one_way:
                labellings = [self.guesser.sort_by_time(labels) for labels in labellings]
            runs = self._try_labels(runs, labellings, 12.0)
            num_failures = 0 if self._has_improved(runs[0], leader) else num_failures + 1
            if num_failures == self.max_failures:
                break
        return runs

    def _has_improved(self, leader: Optimum, previous: Optimum) -> bool:
        return self.race.compute_score(leader) > self.race.compute_score(previous) + 1

    def _list_reorderings(self) -> list[np.ndarray]:
        """Other ways to assign a fit's regimes to the states, where the states are not exchangeable."""
        size = self.problem.num_states
        if self.symmetry.is_complete or size > 8:
            return []
        if self.binding.one_way:
            return [self.symmetry.swap(state, state + 1) for state in range(size - 1)]
        if size <= 4:
            return [np.array(order) for order in itertools.permutations(range(size))][1:]
        return [self.symmetry.swap(*pair) for pair in itertools.combinations(range(size), 2)]

    def _reorder_states(self, runs: list[Optimum]) -> list[Optimum]:
        orders = self._list_reorderings()
        for _ in range(self.problem.num_states - 1 if orders else 0):
            leader, path = runs[0], self._path(runs[0])
            runs = self._try_labels(runs, [order[path] for order in orders], 20.0)
            if not self._has_improved(runs[0], leader):
                break
        return runs

    def _grow_sample(self, candidates: list[Optimum], margin: float) -> list[Optimum]:
        """Continue on ever larger samples. All the rows are used only to decide between several candidates."""
        race, num_rows = self.race, _SCREEN_ROWS
        while True:
            # A transition or symbol that the last sample lacked may be in the next one.
            share = min(0.01, self.problem.num_states**2 / race.bound.table.num_rows)
            starts = [(nudged_inside(race.climber.problem, run.values, share), None) for run in candidates]
            num_rows *= _SAMPLE_GROWTH
            bound = self.binding.screening_sample(num_rows, _WINDOW, self.rng)
            is_complete = bound.table.num_rows <= race.bound.table.num_rows or bound is self.binding.training
            is_cheap = self.binding.training.slots * self.problem.num_states < _MIN_CELLS_FOR_STAGES
            if len(starts) == 1 and (is_complete or is_cheap):
                return [Optimum(starts[0][0], -np.inf, np.zeros(0), False)]
            race = self._complete_race if is_complete else self._make_race(bound)
            runs = race.select_contenders(race.start_runs(starts, 10), max(margin, _WIDE_MARGIN), len(starts))
            candidates = race.eliminate_runs(runs, margin if is_complete else _WIDE_MARGIN, (20, 20, 40))
            if is_complete:
                return candidates
            candidates = race.continue_runs(candidates, 30)


def _find_discarded(runs: list[Optimum], leader: Optimum) -> Discarded | None:
    highest = max((run for run in runs if run.collapsed), key=lambda run: run.objective, default=None)
    if highest is None or leader.collapsed or not highest.objective > leader.objective:
        return None
    return Discarded(highest.values, highest.collapsed, highest.objective - leader.objective)
