"""A whole NUTS run: chains launched at the modes, warm-up that adapts only as far as it must, and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from bayeshmm.declare.problem import Problem, Values
from bayeshmm.inference.curvature import Loss
from bayeshmm.inference.estimate import Finding
from bayeshmm.inference.metric import adapt_root
from bayeshmm.inference.modes import Mode, colour, whiten
from bayeshmm.inference.nuts import BUFFER, MAX_TREE_DEPTH, STATISTICS, Segment, Walker, advance, launch, place

_PILOT = 60  # iterations under the mode's own curvature, after which the shape of the posterior is judged
_SHORT_WARMUP, _LONG_WARMUP = 120, 300
_STEP_SIZE_WINDOW = 50  # iterations that tune the step size alone, under the final metric
_PILOT_TREE_DEPTH = 6
_TARGET_ACCEPTS = (0.8, 0.9, 0.95, 0.99)
_MAX_DIVERGENCE_RATE, _UNUSABLE_DIVERGENCE_RATE = 0.004, 0.01
_MAX_WARMUP_DIVERGENCE_RATE = 0.01  # higher, since tuning tries steps that are too long
_CHECKS = (0.1, 0.25, 0.5)  # shares of the draws, at which divergences are counted
_FULL_RUN = 1000
_MAX_THINNING, _MAX_COSTLY_THINNING = 8, 3
_NEARLY_CONVERGED = 1.5  # the length ratio below which a run at its limit gets one more unit of length
_CHEAP = 2e8  # leapfrog steps times the cost of each: a few seconds
_VERY_CHEAP = 4e7  # about a second
_AFFORDABLE = 3e9  # about a minute
_NEARLY_NORMAL = 1.0  # the sd of the log density's departure from a normal one, per ten coordinates
_SECONDS_PER_STRETCH = 1.0
_SHARED_STRETCH = 25  # processes must keep step, so no one's clock may decide


class Settings(NamedTuple):
    num_chains: int
    num_warmup: int | None
    num_samples: int
    target_accept: float | None
    vectorized: bool
    step_cost: int  # the numbers that one gradient works through

    @property
    def is_adaptive(self) -> bool:
        """Whether the run may be restarted or extended: not where the user chose its tuning, or a short run."""
        return self.num_warmup is None and not self.target_accept and self.num_samples >= _FULL_RUN


class Judged(NamedTuple):
    draws: Values
    findings: list[Finding]
    length_ratio: float  # the estimated length at which R-hat and ESS pass, over this run's; 0 if they do


@dataclass
class Run:
    """All that is needed to go on from the middle of a run."""

    walkers: list[Walker]
    done: int = 0
    careful: bool = False  # whether the pilot window found the posterior far from normal
    began: int = 0  # the iteration of the last restart
    target_index: int = 0  # in _TARGET_ACCEPTS
    thinning: int = 1
    segments: list[Segment] = field(default_factory=list)  # of this window, or of the draws

    def join_segments(self) -> Segment:
        return jax.tree.map(lambda *parts: np.concatenate(parts, 1), *self.segments)

    def join_positions(self) -> np.ndarray:
        return np.concatenate([segment.positions for segment in self.segments], 1)

    def get_statistic(self, name: str) -> np.ndarray:
        return np.concatenate([segment.statistics[..., STATISTICS.index(name)] for segment in self.segments], 1)


def mode_of_each_chain(modes: Sequence[Mode], num_chains: int) -> list[int]:
    """One chain for each rival, and the rest for the heaviest mode."""
    rivals = min(len(modes), num_chains) - 1
    return [0] * (num_chains - rivals) + list(range(1, rivals + 1))


def _compute_window_ends(run: Run, settings: Settings) -> list[int]:
    """Return the iterations at which the warm-up windows end. All but the last may change the metric."""
    if run.began:
        return [run.began + _STEP_SIZE_WINDOW]
    warmup = (_LONG_WARMUP if run.careful else _SHORT_WARMUP) if settings.num_warmup is None else settings.num_warmup
    pilot = min(_PILOT, warmup // 2)
    if not run.careful or warmup < 150:
        return [pilot, warmup]
    last = warmup - max(_STEP_SIZE_WINDOW, warmup // 6)
    return [pilot, pilot + (last - pilot) // 3, last, warmup]


def _is_far_from_normal(run: Run) -> bool:
    positions = run.join_positions()
    departure = (run.get_statistic("lp") + 0.5 * (positions**2).sum(-1))[:, positions.shape[1] // 4 :]
    return bool(departure.std() > _NEARLY_NORMAL * np.sqrt(max(positions.shape[-1], 10) / 10))


def _adapt_metrics(loss: Loss, run: Run, homes: np.ndarray, num_skipped: int) -> None:
    """Fit one metric to the chains of each mode, and restart the tuning of their step sizes."""
    positions, gradients, _ = run.join_segments()
    for home in np.unique(homes):
        chains = np.flatnonzero(homes == home)
        root = adapt_root(run.walkers[chains[0]].root, positions[chains, num_skipped:], gradients[chains, num_skipped:])
        for chain in chains:
            walker = run.walkers[chain]
            mode = Mode(walker.centering, walker.centre, root, walker.potential)
            position = whiten(root, colour(walker.root, walker.position))
            run.walkers[chain] = place(loss, mode, position, np.exp(walker.averaging[1]), walker.seed)


def _pool_step_sizes(run: Run, homes: np.ndarray) -> None:
    """Give chains that share a metric their median step size, unless one needs under half of that."""
    log_steps = np.array([walker.averaging[1] for walker in run.walkers])
    for chain, walker in enumerate(run.walkers):
        pooled = min(np.median(log_steps[homes == homes[chain]]), log_steps[chain] + np.log(2))
        run.walkers[chain] = walker._replace(averaging=np.array([pooled, pooled, 0, 0, pooled]))


def _end_window(loss: Loss, run: Run, settings: Settings, homes: np.ndarray, is_pilot: bool) -> None:
    if is_pilot:
        run.careful = _is_far_from_normal(run)
        # Short data gives long tails that warm-up may not reach, and there smaller steps cost next to nothing.
        run.target_index = run.careful * sum(_estimate_cost(run, settings) <= limit for limit in (_CHEAP, _VERY_CHEAP))
    ends = _compute_window_ends(run, settings)
    if run.done == ends[-1]:
        _pool_step_sizes(run, homes)
    elif len(ends) > 2:
        if not is_pilot and run.get_statistic("diverging").mean() > _MAX_WARMUP_DIVERGENCE_RATE:
            run.target_index = min(run.target_index + 1, len(_TARGET_ACCEPTS) - 2)
        _adapt_metrics(loss, run, homes, _PILOT // 6 if is_pilot else 0)
    run.segments = []


def _estimate_cost(run: Run, settings: Settings) -> float:
    """Return the cost of `num_samples` draws at the trajectory length so far, in the unit of `_CHEAP`."""
    return float(run.get_statistic("n_steps").mean()) * settings.num_chains * settings.num_samples * settings.step_cost


def _diverges_too_often(run: Run, settings: Settings, is_complete: bool) -> bool:
    """Whether the draws so far diverge too often, and a higher target acceptance is worth its cost."""
    diverging, is_cheap = run.get_statistic("diverging"), _estimate_cost(run, settings) <= _CHEAP
    allowed = _MAX_DIVERGENCE_RATE * diverging.size
    if not is_complete:
        allowed += np.sqrt(allowed)  # one standard error
    elif not is_cheap:  # a whole costly run is discarded only if it is unusable
        allowed = _UNUSABLE_DIVERGENCE_RATE * diverging.size
    num_targets = len(_TARGET_ACCEPTS) - (not is_cheap)
    return settings.is_adaptive and bool(diverging.sum() > allowed) and run.target_index + 1 < num_targets


def _restart(loss: Loss, run: Run, homes: np.ndarray) -> None:
    """Treat the draws so far as warm-up, and go on with a higher target acceptance."""
    _adapt_metrics(loss, run, homes, 0)
    run.began, run.target_index, run.thinning, run.segments = run.done, run.target_index + 1, 1, []


def _choose_thinning(run: Run, settings: Settings, length_ratio: float) -> int:
    """Return the run's new length, in units of `num_samples`: the same if no affordable length would converge."""
    limit = int(np.clip(_AFFORDABLE / _estimate_cost(run, settings), _MAX_COSTLY_THINNING, _MAX_THINNING))
    if run.thinning >= limit and length_ratio < _NEARLY_CONVERGED:
        limit = min(run.thinning + 1, _MAX_THINNING)
    needed = length_ratio * run.thinning
    # The estimate is the worst of many noisy ones, so it errs on the high side.
    if not settings.is_adaptive or not 0 < needed <= 1.5 * limit:
        return run.thinning
    return min(max(int(np.ceil(1.3 * needed)), run.thinning + 1), max(limit, run.thinning))


def _collect_points(run: Run) -> np.ndarray:
    """Return the thinned draws in free coordinates, of shape (chains, draws, size)."""
    positions = run.join_positions()[:, :: run.thinning]
    return np.stack([walker.to_free(white) for walker, white in zip(run.walkers, positions, strict=True)])


def _collect_statistics(run: Run, thinning: int) -> dict[str, np.ndarray]:
    """A draw's `n_steps` and `diverging` cover the transitions that were thinned out too, so none is hidden."""
    grouped = {name: run.get_statistic(name).reshape(len(run.walkers), -1, thinning) for name in STATISTICS}
    steps = grouped["n_steps"].astype(int)
    return {name: values[..., 0] for name, values in grouped.items()} | {
        "n_steps": steps.sum(-1),
        "diverging": grouped["diverging"].any(-1),
        "tree_depth": np.log2(steps[..., 0]).astype(int) + 1,
    }


def sample(
    problem: Problem,
    loss: Loss,
    modes: Sequence[Mode],
    settings: Settings,
    rng: np.random.Generator,
    bar: Any,
    checkpoint: Any,
    judge: Callable[[np.ndarray, dict[str, np.ndarray]], Judged],
) -> tuple[Judged, dict[str, np.ndarray]]:
    """Warm up and draw. Divergences restart the draws; a low ESS or high R-hat extends them."""
    homes = np.array(mode_of_each_chain(modes, settings.num_chains))
    run = checkpoint.resume() or Run([launch(loss, modes[home], rng) for home in homes.tolist()])
    while True:
        _finish(problem, loss, run, settings, homes, bar, checkpoint)
        judged = judge(_collect_points(run), _collect_statistics(run, 1))
        thinning = _choose_thinning(run, settings, judged.length_ratio)
        if thinning == run.thinning:
            return judged, _collect_statistics(run, thinning)
        run.thinning = thinning


def _finish(
    problem: Problem, loss: Loss, run: Run, settings: Settings, homes: np.ndarray, bar: Any, checkpoint: Any
) -> None:
    stretch = 5
    while True:
        window_ends = _compute_window_ends(run, settings)
        shares = (*_CHECKS, run.thinning)
        ends = window_ends + [window_ends[-1] + int(share * settings.num_samples) for share in shares]
        if run.done == ends[-1]:
            return
        end = next(end for end in ends if end > run.done)
        is_warmup, is_pilot = end <= window_ends[-1], end == window_ends[0] and not run.began
        target = (settings.target_accept or _TARGET_ACCEPTS[run.target_index]) * is_warmup
        depth = _PILOT_TREE_DEPTH if is_pilot else MAX_TREE_DEPTH
        count, began = min(stretch, end - run.done), time.perf_counter()
        run.walkers, segment = advance(problem, run.walkers, run.done, count, target, depth, settings.vectorized)
        fitting = np.clip(count * _SECONDS_PER_STRETCH / (time.perf_counter() - began), 1, min(BUFFER, 8 * stretch))
        stretch = int(fitting) if jax.process_count() == 1 else _SHARED_STRETCH
        run.done += count
        run.segments.append(segment)
        if run.done == end and is_warmup:
            _end_window(loss, run, settings, homes, is_pilot)
        elif run.done == end and _diverges_too_often(run, settings, end == ends[-1]):
            _restart(loss, run, homes)
        checkpoint.keep(run)
        bar.total = ends[-1]
        bar.update(run.done - bar.n)
