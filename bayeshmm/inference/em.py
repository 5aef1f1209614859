"""Expectation-maximisation from one start, accelerated by Nesterov momentum with adaptive restarts.

Each E-step is taken at the last M-step's result, extrapolated in unconstrained coordinates. One that lowers the
objective is discarded and resets the momentum (O'Donoghue and Candes, 2015), so the objective never decreases.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from bayeshmm.declare.problem import Problem, Values
from bayeshmm.inference.mstep import Effort, blank_curvature, maximize
from bayeshmm.inference.objective import log_penalty, on_host
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.progress import ProgressBar
from bayeshmm.inference.workers import stop_if_cancelled
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.compiling import program
from bayeshmm.kernels.forward_backward import run_smoother

_BUFFER = 64  # iterations in one call of the compiled loop
_SCORES_PER_CALL = 1e8  # so that an interrupt is heard within seconds
_NUMERICAL_COST = 5  # of an iteration with a numerical M-step, against one without
_SLOW_GAIN_RATIO = 0.4  # of successive gains; below it plain EM converges as fast as with momentum
_ROUGH_TOL, _SHORT_RUN = 1e-3, 100  # a short run to such a tolerance takes few steps in a numerical M-step
_ROUGH, _QUICK, _THOROUGH = Effort(8, 0.05), Effort(20, 1e-2), Effort(500, 0.0)


class Guide(NamedTuple):
    """A start given as a guess at each slot's state, or -1. The first E-step sees it in place of the outputs."""

    states: np.ndarray
    strength: float


class _Convergence(NamedTuple):
    """The scalars of the momentum schedule and the stopping rule. They pass between calls as one array."""

    objective: Any = -np.inf  # of the last accepted E-step
    gain: Any = np.inf
    num_iterations: Any = 0
    momentum_steps: Any = -1  # accepted steps since the last restart, or -1 while plain EM is fast
    window_objective: Any = -np.inf  # at the start of the current window of iterations
    window_end: Any = 0


class _Loop(NamedTuple):
    evaluated: Values  # the values that the last objective belongs to
    values: Values  # the M-step from them
    previous: Array  # the M-step before that, in unconstrained coordinates
    convergence: Array
    curvature: Any
    history: Array
    done: Array
    settled: Array
    visits: Array
    likeliest: Array  # each slot's most probable state


def _guided(chain: Chain, states: Array, strength: Array) -> Chain:
    def blind(scores: Array) -> Array:
        return jnp.where((strength > 0) & (scores > -jnp.inf), 0, scores)

    owners = np.arange(chain.scores.shape[1]) if chain.owners is None else chain.owners.array
    scores = blind(chain.scores) - jnp.where(states[:, None] == owners, 0, strength)
    return replace(chain, scores=scores, arc_scores=None if chain.arc_scores is None else blind(chain.arc_scores))


def _occupancy(problem: Problem, chain: Chain, states: Array) -> tuple[Array, Array]:
    real = jnp.ones(len(states), states.dtype) if chain.padding is None else (~chain.padding).astype(states.dtype)
    return chain.pool(real @ states), problem.expand_slots(chain.user_states(states.argmax(1)).astype(jnp.int16))


def _update_convergence(last: _Convergence, objective: Array, tol: Array) -> tuple[_Convergence, Array]:
    """Return the state after an accepted E-step, and whether less than `tol` is estimated to remain."""
    gain = objective - last.objective
    is_accelerated = (last.momentum_steps >= 0) | ((tol > 0) & (gain > _SLOW_GAIN_RATIO * last.gain))
    # Momentum makes single gains irregular. The window is long enough for the remainder to shrink severalfold.
    ends_window = last.num_iterations >= last.window_end
    is_converged = jnp.where(
        is_accelerated, ends_window & (objective - last.window_objective < tol), gain < (1 - _SLOW_GAIN_RATIO) * tol
    )
    is_noise = (last.momentum_steps <= 0) & (gain < 4 * jnp.finfo(objective.dtype).eps * jnp.abs(objective))
    updated = _Convergence(
        objective,
        gain,
        last.num_iterations + 1,
        last.momentum_steps + is_accelerated,
        jnp.where(ends_window, objective, last.window_objective),
        jnp.where(ends_window, 1.1 * last.num_iterations + 3, last.window_end),
    )
    return updated, ((tol > 0) & (is_converged | is_noise)) | ~jnp.isfinite(objective)


@program
def _iterate(problem: Problem, values: Values, previous: Array, guide: Array, controls: Array) -> _Loop:
    """`controls` holds the E-steps left in the run and in this call, tol, strength, `Effort` and `_Convergence`."""
    budget, steps, tol, strength, *effort = controls[:6]
    states = problem.select_slots(guide)

    def iteration(loop: _Loop) -> _Loop:
        last = _Convergence(*loop.convergence)
        free = problem.join(problem.unconstrain(loop.values))
        step = last.momentum_steps / (last.momentum_steps + 3) * (free - loop.previous)
        # A run ends with a plain step, which is always accepted.
        extrapolates = (last.momentum_steps > 0) & (loop.done + 1 < budget) & jnp.isfinite(step.sum())
        extrapolated, log_jacobians = problem.constrain(problem.split(free + jnp.where(extrapolates, step, 0)))
        trial = optax.tree.where(extrapolates, extrapolated, loop.values)

        guiding = jnp.where(loop.done == 0, strength, 0)
        chain = _guided(problem.chain(trial), states, guiding)
        log_scores, counts = run_smoother(chain.fold())
        objective = log_scores.sum() + problem.other_log_likelihood(trial) + log_penalty(problem, trial, log_jacobians)
        spent = Effort(jnp.where(guiding > 0, 30, effort[0]), jnp.where(guiding > 0, 1e-4, effort[1]))
        values, curvature = maximize(problem, trial, counts, loop.curvature, spent)

        is_accepted = ~extrapolates | ((objective >= last.objective) & jnp.isfinite(objective))
        updated, settled = _update_convergence(last, objective, tol)
        updated = updated._replace(objective=jnp.where(guiding > 0, -jnp.inf, objective))
        convergence = jnp.where(is_accepted, jnp.array(updated), jnp.array(last._replace(momentum_steps=0.0)))
        evaluated, values = optax.tree.where(is_accepted, (trial, values), loop[:2])
        history = loop.history.at[loop.done].set(jnp.where(is_accepted, objective, last.objective))
        settled &= is_accepted
        is_last = settled | (loop.done + 1 >= budget)
        occupancy = lax.cond(is_last, lambda: _occupancy(problem, chain, counts.states), lambda: loop[-2:])
        return _Loop(evaluated, values, free, convergence, curvature, history, loop.done + 1, settled, *occupancy)

    loop = _Loop(
        values,
        values,
        previous,
        controls[6:],
        blank_curvature(problem),
        jnp.zeros(_BUFFER, controls.dtype),
        jnp.int32(0),
        jnp.array(False),
        jnp.zeros(problem.num_states),
        jnp.zeros(len(guide), jnp.int16),
    )
    return lax.while_loop(lambda loop: ~loop.settled & (loop.done < steps), iteration, loop)._replace(curvature=None)


class Climber:
    """Runs EM on one problem, from as many starts as it is given."""

    def __init__(self, problem: Problem, slots: int) -> None:
        self.host, self.problem = problem, problem.for_inference()
        self.no_guide = jax.device_put(np.full(slots, -1, np.int32))
        cost = slots * problem.num_states * (_NUMERICAL_COST if problem.numerical else 1)
        self.chunk = int(np.clip(_SCORES_PER_CALL / cost, 2, _BUFFER))

    def _run(
        self, values: Values, guide: Guide | None, budget: int, tol: float, last: _Loop | None, effort: Effort
    ) -> _Loop:
        stop_if_cancelled()
        convergence = _Convergence() if last is None else last.convergence
        previous = np.zeros(self.host.size) if last is None else np.asarray(last.previous, float)
        strength = guide.strength if guide else 0
        controls = np.array([budget, min(budget, self.chunk), tol, strength, *effort, *convergence], float)
        states = self.no_guide if guide is None else jax.device_put(guide.states.astype(np.int32))
        loop = _iterate(self.problem, values, previous, states, controls)
        return jax.device_get(loop._replace(likeliest=None))._replace(likeliest=loop.likeliest)  # it may span machines

    def visits(self, values: Values) -> np.ndarray:
        """The expected number of rows in each state."""
        return np.asarray(self._run(values, None, 1, 0, None, Effort(0, 0)).visits)

    def likeliest(self, values: Values) -> np.ndarray:
        """Each slot's most probable state."""
        return np.asarray(self._run(values, None, 1, 0, None, Effort(0, 0)).likeliest, int)

    def climb(
        self, values: Values, max_iter: int, tol: float, guide: Guide | None = None, bar: ProgressBar | None = None
    ) -> Optimum:
        """At most `max_iter` M-steps, which are plain ones if `tol` is zero. `bar` counts them."""
        effort = _ROUGH if tol >= _ROUGH_TOL and max_iter <= _SHORT_RUN else _QUICK
        effort = _THOROUGH if tol == 0 or max_iter == 1 else effort
        num_unrecorded = 1 + (guide is not None)
        budget = max_iter + num_unrecorded
        history: list[float] = []
        loop = None
        while loop is None or (len(history) < budget and not loop.settled):
            loop = self._run(values, guide, budget - len(history), tol, loop, effort)
            values, guide = loop.values, None
            history += loop.history[: loop.done].tolist()
            if bar is not None:
                bar.set_postfix(objective=f"{history[-1]:.3f}", refresh=False)
                bar.update(int(loop.done))
        values, is_finite = on_host(loop.evaluated), bool(np.isfinite(history[-1]))
        return Optimum(
            values,
            history[-1],
            np.array(history[num_unrecorded:]),
            bool(loop.settled) and is_finite,
            tuple(self.host.collapsed(values)) if is_finite else (),
            np.asarray(loop.visits),
        )
