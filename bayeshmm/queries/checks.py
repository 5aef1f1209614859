"""Checking a fit against its data: leave-one-out densities, pseudo-residuals, and the entropy of the path."""

import functools
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from bayeshmm.data.limits import check_memory
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.problem import Problem, Values
from bayeshmm.kernels.chain import Chain, push_rows
from bayeshmm.kernels.forward_backward import expected_score, row_terms, run_smoother
from bayeshmm.kernels.logspace import log_beliefs
from bayeshmm.kernels.semirings import LOG, log_sum_exp, safe_log
from bayeshmm.queries.states import filtered, is_possible, log_predicted
from bayeshmm.queries.subject import Subject

_PSIS_COPIES = 4


def _compute_held_out_densities(chain: Chain, reduced: list[Chain]) -> list[Array]:
    """For each reduced chain, log P(the part of a row that it lacks | all else): the ratio of the two totals."""
    trellis = chain.fold()
    arriving, _, beliefs = log_beliefs(trellis)
    leaving = log_beliefs(trellis, reverse=True)[0]
    total = log_sum_exp(arriving + trellis.scores + leaving)
    densities = []
    for item in reduced:
        bare, unseen = item.fold(), arriving
        if chain.arc_scores is not None:
            unseen = jnp.where(chain.start[:, None], 0, push_rows(bare.moves, jnp.roll(beliefs, 1, 0)))
        densities.append(total - log_sum_exp(unseen + bare.scores + leaving))
    return densities


def _remove_outputs(chain: Chain) -> Chain:
    return replace(chain, scores=jnp.zeros_like(chain.scores), arc_scores=None)


def _held_out(problem: Problem, values: Values) -> Array:
    """log P(a row's outputs | all other rows)."""
    chain = problem.chain(values)
    return _compute_held_out_densities(chain, [_remove_outputs(chain)])[0]


def _compute_densities_by_output(problem: Problem, values: Values) -> tuple[list[Array], Array]:
    """Return log P(one output on a row | all other data) for each output, and the log-likelihood."""
    chain = problem.chain(values)
    reduced = [_remove_outputs(chain)]
    if isinstance(problem, Declared) and len(problem.streams) > 1:
        singles = [replace(problem, streams=(stream,)).chain(values) for stream in problem.streams]
        others = [singles[:index] + singles[index + 1 :] for index in range(len(singles))]
        reduced = [functools.reduce(_combine_outputs, chains) for chains in others]
    joint = row_terms(chain.fold()).sum() + problem.other_log_likelihood(values)
    return _compute_held_out_densities(chain, reduced), joint


def _combine_outputs(first: Chain, second: Chain) -> Chain:
    arcs = [chain.arc_scores for chain in (first, second) if chain.arc_scores is not None]
    return replace(first, scores=first.scores + second.scores, arc_scores=sum(arcs[1:], arcs[0]) if arcs else None)


def compute_output_log_densities(subject: Subject) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return each output's (draws, rows) log densities given all other data, and each draw's log-likelihood."""
    densities, joint = subject.stack(_compute_densities_by_output)
    problem = subject.bound.problem
    names = [stream.name for stream in problem.streams] if isinstance(problem, Declared) else subject.bound.outputs
    by_row = {name: subject.by_row(values, 1).astype(float) for name, values in zip(names, densities, strict=True)}
    return by_row, joint.astype(float)


def _terms(problem: Problem, values: Values) -> Array:
    return row_terms(problem.chain(values).fold())


def pointwise_log_likelihood(subject: Subject, by_sequence: bool) -> np.ndarray:
    """For each draw, the held-out density of each observed row, or of each sequence that has one."""
    layout, observed = subject.bound.layout, subject.bound.observed
    if by_sequence:
        totals = np.concatenate([layout.sum_by_sequence(terms) for terms in subject.ask_draws(_terms)])
        return totals[:, np.unique(subject.bound.table.sequence[observed])]
    what = f"The densities of {observed.sum():,} rows under {subject.num_draws:,} draws"
    check_memory(_PSIS_COPIES * float(subject.num_draws) * observed.sum(), what, "Thin the draws with num_draws=")
    return np.concatenate(
        [layout.unpack(scores, 1)[:, observed] for scores in subject.ask_draws(_held_out)], dtype=float
    )


def _predictive_cdfs(problem: Problem, values: Values, lead: Array) -> tuple[Values, Array]:
    chain = problem.chain(values)
    log_scores, states = filtered(chain)
    if len(lead):
        before = safe_log(jnp.roll(states, 1, 0))
        logs = LOG.normalize(
            (chain.moves.join(before, jnp.zeros_like(before)) + chain.moves.weights).reshape(len(before), -1)
        )
    else:
        logs = log_predicted(chain, states)
    weights = jnp.exp(logs)[..., None]
    cdfs = {name: [(weights * bound).sum(1) for bound in bounds] for name, bounds in problem.cell_cdfs(values).items()}
    return cdfs, is_possible(log_scores)


def residuals(subject: Subject, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Normal quantiles of each output's cdf given the earlier rows, randomised across the jump at a count."""
    subject = subject.for_filtering()
    cdfs, possible = subject.ask(_predictive_cdfs, np.zeros(subject.bound.layout.lead), drawing=True)
    subject.require(possible)
    result = {}
    for name, values in subject.bound.outputs.items():
        lower, upper = (subject.by_row(bound).astype(float) for bound in cdfs[name])
        quantiles = ndtri(np.clip(lower + rng.uniform(size=lower.shape) * (upper - lower), 1e-16, 1 - 1e-16))
        result[name] = subject.where_unscored(
            np.nan, np.where(np.isnan(values[subject.history_rows :]), np.nan, quantiles)
        )
    return result


def _entropy(problem: Problem, values: Values) -> Array:
    chain = problem.chain(values)
    trellis = chain.fold()
    log_scores, counts = run_smoother(trellis)
    padding = 0 if chain.padding is None else chain.padding.sum() * np.log(chain.scores.shape[1])
    return log_scores.sum() - expected_score(trellis, counts) - padding


def path_entropy(subject: Subject) -> float:
    """How unsure the posterior over whole paths is, in nats."""
    return max(float(subject.ask(_entropy)), 0.0)
