"""Diagnostics of a conflict between prior and data."""

import numpy as np
from scipy.special import chdtri

from bayeshmm.data.tracks import wrap_angle
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.problem import Binding, Params, Scale
from bayeshmm.inference.em import Climber
from bayeshmm.inference.estimate import Estimate, Finding
from bayeshmm.inference.objective import report

PRIOR_CONFLICT = "prior_conflict"
_MAX_ITERATIONS = 30
_MAX_SHIFT = 4.0  # posterior sds
_SIGNIFICANCE = 1e-3
_MAX_NAMED_ENTRIES = 4


def find_prior_conflicts(binding: Binding, estimate: Estimate, draws: Params, prior_draws: Params) -> list[Finding]:
    """Return the gravest conflict that the estimate does not report already. This may compile EM."""
    if any(finding.kind == PRIOR_CONFLICT for finding in estimate.findings):
        return []
    findings = []
    if not estimate.shared:  # otherwise this process holds only a sample of the rows
        climber = Climber(binding.training.problem.aiming_at("likelihood"), binding.training.slots)
        findings = check_prior_conflict(binding, climber, estimate.params, draws)
    return findings or _check_prior_range(binding, estimate.params, prior_draws)


def check_prior_conflict(binding: Binding, climber: Climber, params: Params, draws: Params) -> list[Finding]:
    """Name the estimates that a prior holds far from the likelihood's maximum, at a significant cost in likelihood.

    Both conditions are needed: in a flat direction the maximum is far away but no better, and many parameters
    together gain likelihood without any one moving far.

    Args:
        climber: runs EM on the likelihood alone.
        params: the posterior mean or mode.
        draws: of shape (chains, draws, ...).
    """
    problem = binding.training.problem
    optimum = climber.climb(problem.recover(params), _MAX_ITERATIONS, 1e-2)
    if optimum.collapsed or not np.isfinite(optimum.objective):
        return []
    maximizer = report(binding, optimum.values)

    def compute_loss(candidate: Params) -> float:
        return optimum.objective - climber.climb(problem.recover(candidate), 0, 1.0).objective

    descriptions = []
    for site in problem.sites:
        name = site.name
        if name not in params or name in problem.integrated + problem.spreads or _is_uniform(binding, name):
            continue
        shifts = _measure_shifts(maximizer[name], params[name], draws[name], site.scale)
        indices = np.argwhere(shifts > _MAX_SHIFT)
        min_loss = (chdtri(max(len(indices), 1), _SIGNIFICANCE) + site.size) / 2
        if site.size and len(indices) and min(map(compute_loss, (params, maximizer | {name: params[name]}))) > min_loss:
            descriptions += [
                f"{_format_entry(binding, name, index)} is {params[name][*index]:.4g}, but the data alone gives "
                f"{maximizer[name][*index]:.4g}"
                for index in indices
            ]
    if not descriptions:
        return []
    message = (
        f"The prior conflicts with the data and overrules it: {_join_descriptions(descriptions)}. Check fit.priors "
        "and the units of the data, then give a wider prior or fit by maximum likelihood."
    )
    return [Finding("doubt", message, PRIOR_CONFLICT)]


def _check_prior_range(binding: Binding, params: Params, prior_draws: Params) -> list[Finding]:
    """Name the estimates far outside the range of `prior_draws`: about 5 sds out, for 1,000 draws of a normal."""
    descriptions = []
    for name, item in binding.reported.items():
        if item.scale == "circle" or name in binding.training.problem.integrated:
            continue
        low, median, high = np.quantile(prior_draws[name], [0, 0.5, 1], 0)
        is_outside = (params[name] < low - (median - low) / 2) | (params[name] > high + (high - median) / 2)
        descriptions += [
            f"{_format_entry(binding, name, index)} is {params[name][*index]:.4g}, but its prior's median is "
            f"{median[*index]:.4g}"
            for index in np.argwhere(is_outside & (high - low > 1e-9 * np.abs(median)))
        ]
    if not descriptions:
        return []
    message = (
        f"The prior conflicts with the data, which puts estimates far in its tail: {_join_descriptions(descriptions)}. "
        "Check fit.priors and the units of the data."
    )
    return [Finding("note", message, PRIOR_CONFLICT)]


def _is_uniform(binding: Binding, name: str) -> bool:
    """A uniform prior on probabilities smooths them, but conflicts with no value."""
    problem = binding.training.problem
    if not isinstance(problem, Declared):
        return False
    prior = problem.blocks[name].prior
    return prior.kind in ("Dirichlet", "Beta") and all((array == 1).all() for array in prior.arrays())


def _measure_shifts(value: np.ndarray, estimate: np.ndarray, draws: np.ndarray, scale: Scale) -> np.ndarray:
    """Return each entry's distance from its estimate in posterior sds. A positive one is also measured in logs."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if scale == "circle":
            return np.abs(wrap_angle(value - estimate)) / wrap_angle(draws - estimate).std((0, 1))
        shifts = np.abs(value - estimate) / draws.std((0, 1))
        if scale == "positive":
            shifts = np.fmax(shifts, _measure_shifts(np.log(value), np.log(estimate), np.log(draws), "real"))
    return np.where(np.isclose(value, estimate, rtol=1e-12, atol=0), 0, shifts)


def _format_entry(binding: Binding, name: str, index: np.ndarray) -> str:
    labels = [str(binding.coords[dim][at]) for dim, at in zip(binding.reported[name].dims, index, strict=True)]
    return f"{name}[{', '.join(labels)}]" if labels else name


def _join_descriptions(descriptions: list[str]) -> str:
    num_omitted = len(descriptions) - _MAX_NAMED_ENTRIES
    return "; ".join(descriptions[:_MAX_NAMED_ENTRIES] + [f"and likewise for {num_omitted} more"] * (num_omitted > 0))
