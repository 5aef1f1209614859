"""NumPyro's NUTS in coordinates whitened at a mode, run a stretch at a time from one compiled program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from bayeshmm.declare.problem import Problem
from bayeshmm.inference.centering import Centering, make_identity_centering
from bayeshmm.inference.curvature import Loss
from bayeshmm.inference.modes import MOST_DENSE, Mode, colour
from bayeshmm.inference.objective import finite_or_worst, loss
from bayeshmm.inference.workers import in_parallel
from bayeshmm.kernels.compiling import program

BUFFER = 250
MAX_TREE_DEPTH = 10
STATISTICS = ("lp", "energy", "n_steps", "acceptance_rate", "diverging", "step_size")


class Walker(NamedTuple):
    """One chain's whole state."""

    centering: Centering
    centre: Any
    root: Any
    position: Any  # whitened
    potential: Any
    gradient: Any
    averaging: Any  # of the log step size: its current value, its average, the mean error, the count, the anchor
    seed: Any

    def to_free(self, positions: np.ndarray) -> np.ndarray:
        return self.centering.to_free(self.centre + colour(self.root, positions))


class Segment(NamedTuple):
    """Consecutive iterations, as arrays of shape (chains, iterations, ...)."""

    positions: Any
    gradients: Any
    statistics: Any


def place(evaluate: Loss, mode: Mode, position: np.ndarray, step_size: float, seed: Any) -> Walker:
    potential, gradient = mode.centering.transform_loss(evaluate)(mode.centre + colour(mode.root, position))
    log_step = np.log(step_size)
    return Walker(
        mode.centering,
        mode.centre,
        mode.root,
        position,
        np.float64(potential),
        colour(mode.root.T, gradient),
        np.array([log_step, log_step, 0, 0, log_step]),
        np.asarray(seed, np.uint32),
    )


def launch(evaluate: Loss, mode: Mode, rng: np.random.Generator) -> Walker:
    """A chain at a draw from the mode's normal approximation, pulled in until the density there is plausible."""
    size, seed = len(mode.centre), rng.integers(2**32, size=2)
    position = rng.normal(size=size)
    for _ in range(30):
        walker = place(evaluate, mode, position, 1.5 * max(size, 1) ** -0.25, seed)
        if walker.potential < mode.loss + 10 + 2 * size:
            break
        position = position / 2
    return walker


def _stretch(problem: Problem, walker: Walker, controls: Array) -> tuple[Walker, Segment]:
    first, count, target_accept = controls[0].astype(jnp.uint32), controls[1].astype(int), controls[2]
    adapting, max_depth, size = target_accept > 0, controls[3].astype(int), len(walker.position)

    def compute_potential(position: Array) -> Array:
        # XLA's CPU backend runs this product and its gradient twice as fast as a reduction than as a `dot`.
        offset = walker.root * position if walker.root.ndim == 1 else (walker.root * position).sum(1)
        free, log_jacobian = walker.centering.trace_to_free(walker.centre + offset)
        return loss(problem, free, np.float64(1)) - log_jacobian

    leapfrog = velocity_verlet(compute_potential, euclidean_kinetic_energy)[1]
    key = jax.random.wrap_key_data(walker.seed, impl="threefry2x32")
    average = dual_averaging(gamma=0.1)[1]

    def step(index: Array, carry: tuple[Walker, Segment]) -> tuple[Walker, Segment]:
        state, segment = carry
        step_size = jnp.exp(jnp.where(adapting, state.averaging[0], state.averaging[1]))
        momentum_key, tree_key = jax.random.split(jax.random.fold_in(key, first + index.astype(jnp.uint32)))
        start = IntegratorState(
            state.position, jax.random.normal(momentum_key, (size,)), state.potential, state.gradient
        )
        depths = (max_depth, MAX_TREE_DEPTH)
        tree = build_tree(
            leapfrog, euclidean_kinetic_energy, start, jnp.ones(size), step_size, tree_key, max_tree_depth=depths
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        averaging = jnp.stack(average(target_accept - acceptance, tuple(state.averaging)))
        state = state._replace(
            position=tree.z_proposal,
            potential=tree.z_proposal_pe,
            gradient=tree.z_proposal_grad,
            averaging=jnp.where(adapting, averaging, state.averaging),
        )
        statistics = [
            -state.potential,
            tree.z_proposal_energy,
            tree.num_proposals,
            acceptance,
            tree.diverging,
            step_size,
        ]
        row = Segment(state.position, state.gradient, jnp.array(statistics))
        return state, jax.tree.map(lambda buffer, values: buffer.at[index].set(values), segment, row)

    buffers = Segment(*(jnp.zeros((BUFFER, width)) for width in (size, size, len(STATISTICS))))
    # The metric is constant, so it is neither carried through the loop nor copied back to the host.
    return lax.fori_loop(0, count, step, (walker._replace(centering=None, centre=None, root=None), buffers))  # type: ignore[arg-type]


_one_chain = program(_stretch)
_all_chains = program(jax.vmap(_stretch, (None, 0, None)))


def advance(
    problem: Problem,
    walkers: Sequence[Walker],
    first: int,
    count: int,
    target_accept: float,
    max_depth: int,
    vectorized: bool,
) -> tuple[list[Walker], Segment]:
    """Run `count` iterations from number `first`, tuning the step size unless `target_accept` is zero.

    Each iteration's randomness comes from its number, so the draws do not depend on how a run is cut up.
    """
    controls = np.array([first, count, target_accept, max_depth], float)
    if vectorized:
        joined = jax.device_get(_all_chains(problem, jax.tree.map(lambda *parts: np.stack(parts), *walkers), controls))
        results = [jax.tree.map(lambda array, chain=chain: array[chain], joined) for chain in range(len(walkers))]
    else:
        results = in_parallel(
            lambda walker: jax.device_get(_one_chain(problem, walker, controls)), walkers, threads=len(walkers)
        )
    states, segments = zip(*results, strict=True)
    moved = [
        state._replace(centering=walker.centering, centre=walker.centre, root=walker.root)
        for walker, state in zip(walkers, states, strict=True)
    ]
    return moved, jax.tree.map(lambda *buffers: np.array([buffer[:count] for buffer in buffers], float), *segments)


def loss_by_sampler(problem: Problem) -> Loss:
    """The loss and its gradient from one chain's program, which saves compiling another.

    A step of size zero, from a point that is said to be as bad as can be, is taken whatever the loss there.
    """
    zero, worst = np.zeros(problem.size), np.float64(np.finfo(np.float32).max)
    root = np.eye(problem.size) if problem.size <= MOST_DENSE else zero + 1
    centering = make_identity_centering(problem)
    still = Walker(
        centering, zero, jax.device_put(root), zero, worst, zero, np.full(5, -np.inf), np.zeros(2, np.uint32)
    )
    controls = np.array([0.0, 1, 0, 1])

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        moved = _one_chain(problem, still._replace(centre=np.asarray(point, float)), controls)[0]
        return finite_or_worst(moved.potential if float(moved.potential) < worst else np.inf, moved.gradient)

    return evaluate
