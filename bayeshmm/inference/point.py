"""Point estimates, by EM or by gradient ascent."""

from functools import partial
from typing import Any

import numpy as np
import optax

from bayeshmm.declare.problem import Binding, Problem, Values
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference import diagnostics
from bayeshmm.inference.collapse import describe_collapses
from bayeshmm.inference.em import Climber
from bayeshmm.inference.estimate import Estimate, Finding, Options
from bayeshmm.inference.gradient import LBFGS, Minibatches, ascend, ascend_in_batches
from bayeshmm.inference.impossible import check_possible
from bayeshmm.inference.marginal import integrate_out
from bayeshmm.inference.objective import loss_and_gradient, nudged_inside, report, to_values
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.progress import ProgressBar, make_progress_bar
from bayeshmm.inference.relabel import Labeller, single, stacked
from bayeshmm.inference.search import Finish, Search
from bayeshmm.inference.workers import in_background

TOL = 1e-7
_MAX_TOL = 1e-2
_CHEAP_CELLS = 3000  # rows times states, up to which the default tolerance is TOL
_MAX_ITER = 3000
_POINT_MARGIN = 1.0  # nats behind the leader, beyond which a converged run is not refined
_MARGINAL_MARGIN = 200.0  # the same with random effects, whose sds are held fixed while the search ranks its runs
_POSTERIOR_MARGIN = 20.0  # a wide mode can have comparable mass at a lower density
_EPOCHS = 60
_LABELS = {"em": "EM", "gradient": "Gradient ascent"}


def completed(problem: Problem, start: Values) -> Values:
    """A start in which whatever the user left out takes a middling value."""
    if not any(np.isnan(value).any() for value in start.values()):
        return start
    middle = to_values(problem, problem.start_region()[0])
    return {name: np.where(np.isnan(value), middle[name], value) for name, value in start.items()}


def find_optima(
    labeller: Labeller,
    problem: Problem,
    start: Values | None,
    num_starts: int | None,
    rng: np.random.Generator,
    finish: Finish,
    progress: bool | None = False,
) -> list[Optimum]:
    """The optima that a posterior's modes may lie near, best first: from the user's start, or from a search."""
    with make_progress_bar("Search", progress if start is None else False) as bar:
        return _optimize(labeller, problem, start, num_starts, rng, finish, _POSTERIOR_MARGIN, bar)


def _optimize(
    labeller: Labeller,
    problem: Problem,
    start: Values | None,
    num_starts: int | None,
    rng: np.random.Generator,
    finish: Finish,
    margin: float,
    bar: ProgressBar,
) -> list[Optimum]:
    bound = labeller.binding.training
    if start is None:
        optima = Search(labeller.binding, problem, labeller.symmetry, rng, bar).run(num_starts, margin, finish)
    else:
        start = completed(problem, start)
        optima = [finish(Optimum(start, -np.inf, np.zeros(0), False))]
    if not np.isfinite(optima[0].objective):
        try:
            check_possible(bound, start or to_values(problem, problem.start_region()[0]))
        except DataError as error:
            raise DataError(f"{error}{' The zeros of init= count too.' if start else ''}") from None
        raise ModelError(
            "No start gave a finite likelihood. Check the fixed values and priors against the data, or pass init=."
        )
    return optima


def compute_default_tol(num_cells: int) -> float:
    """Return the tolerance in nats for this many rows times states.

    With `tol` nats left to gain, an estimate is within sqrt(2 tol) standard errors of the optimum, at any data size.
    Digits beyond that are computed only where iterations are cheap.
    """
    return float(np.clip(TOL * (num_cells / _CHEAP_CELLS) ** 2, TOL, _MAX_TOL))


def _finisher(
    binding: Binding,
    climber: Climber,
    method: str,
    options: Options,
    searched: bool,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> Finish:
    problem, slots = climber.host, binding.training.slots
    tol = compute_default_tol(slots * problem.num_states) if options.tol is None else options.tol
    max_iter = (_EPOCHS if options.batch_size else _MAX_ITER) if options.max_iter is None else options.max_iter
    batches = binding.batches(options.batch_size, rng) if options.batch_size else []

    def inside(brief: Optimum) -> Values:
        return nudged_inside(climber.problem, brief.values, 1e-3) if searched else brief.values

    def finish(brief: Optimum) -> Optimum:
        bar.set_description("Random effects" if problem.integrated else _LABELS[method])
        if problem.integrated:
            # The search has already tried each probability away from the boundary.
            values = nudged_inside(climber.problem, brief.values, 1e-7 if searched else 1e-3)
            return integrate_out(problem, values, max_iter, tol, options.optimizer, bar)
        if batches:
            optimizer: Any = options.optimizer or optax.adam(
                optax.cosine_decay_schedule(0.03, max(max_iter, 1) * len(batches), 1e-3), b2=0.9
            )
            steps = Minibatches(batches, np.random.default_rng(options.seed))
            return ascend_in_batches(
                problem, steps, inside(brief), optimizer, max_iter, 0.01 if options.tol is None else tol, bar
            )
        if method == "gradient":
            return ascend(problem, slots, inside(brief), options.optimizer or LBFGS, max_iter, tol, bar)
        optimum = climber.climb(brief.values, max_iter, tol, bar=bar)
        earlier = brief.history if options.max_iter is None else np.zeros(0)
        return optimum._replace(history=np.concatenate([earlier, optimum.history]))

    return finish


def _find_best(
    labeller: Labeller, climber: Climber, method: str, start: Values | None, options: Options, rng: np.random.Generator
) -> Optimum:
    margin = _MARGINAL_MARGIN if climber.host.integrated else _POINT_MARGIN
    with make_progress_bar("Search" if start is None else _LABELS[method], options.progress) as bar:
        finish = _finisher(labeller.binding, climber, method, options, start is None, rng, bar)
        return _optimize(labeller, climber.host, start, options.num_starts, rng, finish, margin, bar)[0]


def fit_point(binding: Binding, method: str, start: Values | None, options: Options) -> Estimate:
    problem, rng = binding.training.problem, np.random.default_rng(options.seed)
    if problem.integrated and options.batch_size:
        raise ModelError(
            "Random effects are integrated over all the data at once. Leave batch_size= out, or use method='svi'."
        )
    labeller, climber = Labeller(binding), Climber(problem, binding.training.slots)
    if problem.integrated and start is None:  # compiled while the search runs
        in_background(partial(loss_and_gradient, climber.problem, np.zeros(problem.size)))
    best = _find_best(labeller, climber, method, start, options, rng)
    values = best.values if start is not None else single(labeller.sorted(stacked(best.values)))
    params = report(binding, values)

    if best.converged:
        findings = [
            Finding("note", f"The objective settled at {best.objective:.4f} after {len(best.history)} iterations.")
        ]
    else:
        message = (
            f"The objective had not settled after {len(best.history)} iterations. Raise max_iter=, "
            "or try fewer states or another optimizer."
        )
        findings = [Finding("fault", message)]
    findings += diagnostics.of_collapse(problem.collapsed(values))
    findings += describe_collapses(binding.training, climber, best)
    visits = best.visits if values is best.values and best.visits is not None else climber.visits(values)
    findings += diagnostics.of_states(labeller, visits, stacked(values))
    return Estimate(method, params, findings, best.history, best.objective if problem.target == "likelihood" else None)


def maximize_likelihood(binding: Binding, values: Values) -> Optimum:
    """The maximum-likelihood optimum, for a fit that had another objective and ended near these values."""
    climber = Climber(binding.training.problem.aiming_at("likelihood"), binding.training.slots)
    labeller, rng = Labeller(binding), np.random.default_rng(0)
    optima = (_find_best(labeller, climber, "em", start, Options(progress=False), rng) for start in (None, values))
    return min(optima, key=lambda optimum: optimum.rank)
