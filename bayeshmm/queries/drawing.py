"""Drawing states and outputs. Simulation, forecasts and predictive checks share this one step."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.problem import Problem, Values
from bayeshmm.errors import DataError
from bayeshmm.inference.posterior import random_keys
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.paths import random_paths, run_forward
from bayeshmm.kernels.semirings import safe_log
from bayeshmm.queries.states import filtered
from bayeshmm.queries.subject import Subject, check_draws_size


class Drawn(NamedTuple):
    """With axes (draws, slots, ...)."""

    states: Any
    outputs: dict[str, Any]
    stops: Any  # whether a learned STOP would end the sequence here
    probabilities: Any  # of the states, where a starting belief was given
    chain_states: Any = None  # the path over the chain's own states, which stays by slot


def resumed(chain: Chain, belief: Array) -> Chain:
    """The chain with each sequence's leading slot in the state that an earlier filter ended in."""
    opening = chain.start if chain.padding is None else chain.start & ~chain.padding
    return replace(chain, initial=safe_log(belief)[opening.cumsum() - 1], final=None)


def _blind(chain: Chain) -> Chain:
    return replace(chain, scores=jnp.zeros_like(chain.scores), arc_scores=None)


def _fresh(problem: Problem, values: Values, key: Array, belief: Any, stopping: Array) -> Drawn:
    """A path that heeds no observation, and outputs along it. `stopping` is empty unless `final` is a STOP."""
    chain = _blind(problem.chain(values))
    path_key, output_key, stop_key = jax.random.split(key, 3)
    chain = chain if belief is None else resumed(chain, belief)
    stops = None
    if chain.final is not None and not len(stopping):
        path = random_paths(chain.fold(), path_key[None])[0]
    else:
        path = run_forward(chain.unfinished().fold(), path_key)
        if chain.final is not None:
            stops = jax.random.bernoulli(stop_key, jnp.exp(chain.final[path]))
    probabilities = None if belief is None else chain.pool(filtered(chain).states)
    return Drawn(chain.user_states(path), problem.emit(values, output_key, path), stops, probabilities, path)


def _given_the_data(problem: Problem, values: Values, key: Array, finished: Array) -> Drawn:
    chain = problem.chain(values)
    chain = chain if len(finished) else chain.unfinished()
    path_key, output_key = jax.random.split(key)
    path = random_paths(chain.fold(), path_key[None])[0]
    return Drawn(chain.user_states(path), problem.emit(values, output_key, path, given=True), None, None)


def _check_size(subject: Subject) -> None:
    width = 1 + sum(values.shape[1] for values in subject.bound.outputs.values())
    check_draws_size(subject.num_draws, subject.bound.layout.size, width, subject.values)


def _by_row(subject: Subject, drawn: Drawn) -> Drawn:
    """Outputs in the data's units, and everything but `stops` with one entry a row."""
    if (drawn.states < 0).any():
        subject.require(False)
        raise DataError("No path of this length ends in a final state. Ask for more steps.")
    layout = subject.bound.layout
    outputs = {
        name: layout.unpack(values, 1).astype(float) + subject.binding.centre(name)
        for name, values in drawn.outputs.items()
    }
    probabilities = None if drawn.probabilities is None else layout.unpack(drawn.probabilities, 1)
    return Drawn(layout.unpack(drawn.states, 1), outputs, drawn.stops, probabilities, drawn.chain_states)


def draw_fresh(subject: Subject, keys: np.ndarray, *, belief: Any = None, stopping: bool = False) -> Drawn:
    _check_size(subject)
    flag = np.zeros((subject.num_draws, int(stopping)))
    return _by_row(subject, subject.stack(_fresh, keys, belief, flag, drawing=True))


def draw_missing(subject: Subject, rng: np.random.Generator, finished: bool = True) -> Drawn:
    """Paths from the posterior, and outputs wherever the data has none."""
    _check_size(subject)
    keys, flag = random_keys(rng, subject.num_draws), np.zeros((subject.num_draws, int(finished)))
    drawn = _by_row(subject, subject.stack(_given_the_data, keys, flag, drawing=True))
    known = subject.bound.outputs
    return drawn._replace(
        outputs={name: np.where(np.isnan(known[name]), values, known[name]) for name, values in drawn.outputs.items()}
    )
