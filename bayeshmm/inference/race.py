"""Comparing EM runs on one set of rows, and continuing only those that can still reach the best objective."""

from collections.abc import Iterable, Sequence

import numpy as np

from bayeshmm.declare.problem import Bound, Target, Values
from bayeshmm.inference.collapse import compute_collapse_penalty
from bayeshmm.inference.em import Climber, Guide
from bayeshmm.inference.objective import nudged_inside
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.progress import ProgressBar
from bayeshmm.inference.workers import in_parallel

_TOL = 1e-2
_RECENT_ITERATIONS = 5
_GAIN_MULTIPLE = 3.0  # of the recent gain, which a run is assumed to be able to add
_SAME_OBJECTIVE = 0.05
_INTERIOR_ROWS = 5  # for each state, that a rerun spreads evenly
_INTERIOR_SHARES = (1e-3, 0.2)  # the least and the most

type Start = tuple[Values, Guide | None]


class Race:
    """Every list of runs that a method returns is sorted, best first.

    Args:
        bound: The rows.
        target: The objective.
        is_exchangeable: Whether any relabelling of the states leaves the objective unchanged.
        bar: Counts the iterations.
    """

    def __init__(self, bound: Bound, target: Target, is_exchangeable: bool, bar: ProgressBar) -> None:
        self.bound, self.is_exchangeable, self.bar = bound, is_exchangeable, bar
        self.climber = Climber(bound.problem.aiming_at(target), bound.slots)
        self.num_columns = sum(values.shape[1] for values in bound.outputs.values())

    def compute_score(self, run: Optimum) -> float:
        """Return the objective without what a collapse adds to it, or -inf if it is not finite."""
        if not np.isfinite(run.objective):
            return -np.inf
        if run.collapsed and run.visits is None:
            run = run._replace(visits=self.climber.visits(run.values))
        return run.objective - compute_collapse_penalty(run, self.num_columns)

    def sort_runs(self, runs: Iterable[Optimum]) -> list[Optimum]:
        return sorted(runs, key=self.compute_score, reverse=True)

    def _run_em(self, start: Start, max_iter: int) -> Optimum:
        run = self.climber.climb(start[0], max_iter, _TOL, start[1])
        self.bar.update(len(run.history))
        return run

    def start_runs(self, starts: Iterable[Start], max_iter: int) -> list[Optimum]:
        return self.sort_runs(in_parallel(lambda start: self._run_em(start, max_iter), starts))

    def continue_runs(self, runs: Sequence[Optimum], max_iter: int) -> list[Optimum]:
        def continue_run(run: Optimum) -> Optimum:
            if run.converged:
                return run
            continued = self._run_em((run.values, None), max_iter)
            return continued._replace(history=np.concatenate([run.history, continued.history]))

        return self.sort_runs(in_parallel(continue_run, runs))

    def release_zeros(self, runs: Sequence[Optimum], max_iter: int) -> list[Optimum]:
        """Rerun from just inside the boundary: EM multiplies probabilities, so one near zero recovers too slowly."""
        share = float(
            np.clip(_INTERIOR_ROWS * self.bound.problem.num_states / self.bound.table.num_rows, *_INTERIOR_SHARES)
        )

        def rerun(run: Optimum) -> Optimum:
            values = nudged_inside(self.climber.problem, run.values, share)
            if all(value is run.values[name] for name, value in values.items()):
                return run
            released = self._run_em((values, None), max_iter)
            if not released.objective > run.objective:
                return run
            return released._replace(history=np.concatenate([run.history, np.maximum(released.history, run.objective)]))

        return self.sort_runs(in_parallel(rerun, runs))

    def can_reach(self, run: Optimum, leader: Optimum, margin: float) -> bool:
        """Whether `run` is likely to end less than `margin` nats below where `leader` is now."""
        return self.compute_score(run) + _estimate_remaining_gain(run) > self.compute_score(leader) - margin

    def select_contenders(self, runs: Sequence[Optimum], margin: float, max_count: int) -> list[Optimum]:
        """Return at most `max_count` distinct runs that can reach the first one."""
        contenders = [runs[0]]
        for run in runs[1:]:
            if len(contenders) == max_count:
                break
            if self.can_reach(run, runs[0], margin) and not any(self.is_duplicate(run, other) for other in contenders):
                contenders.append(run)
        return contenders

    def eliminate_runs(self, runs: Sequence[Optimum], margin: float, rounds: Sequence[int]) -> list[Optimum]:
        """Continue the contenders for each number of iterations in `rounds`, until only one is left."""
        contenders = list(runs)
        for max_iter in rounds:
            if len(contenders) > 1:
                contenders = self.select_contenders(self.continue_runs(contenders, max_iter), margin, len(runs))
        return contenders

    def is_duplicate(self, run: Optimum, better: Optimum) -> bool:
        """Whether `run` is approaching the same optimum as `better`, possibly with other state labels."""

        def is_close(name: str) -> bool:
            first, second = np.sort(run.values[name], None), np.sort(better.values[name], None)
            return bool((np.abs(first - second) <= 0.05 * np.abs(first).max(initial=0)).all())

        # Where the labels matter, only the objective distinguishes two orders of the same parameters.
        tolerance = _SAME_OBJECTIVE + (_estimate_remaining_gain(run) if self.is_exchangeable else 0)
        return abs(run.objective - better.objective) < tolerance and all(map(is_close, run.values))


def _estimate_remaining_gain(run: Optimum) -> float:
    if run.converged or not len(run.history):
        return 0.0
    return _GAIN_MULTIPLE * float(run.history[-1] - run.history[-_RECENT_ITERATIONS:][0])
