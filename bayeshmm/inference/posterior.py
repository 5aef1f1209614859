"""Posterior draws: exact where the model is conjugate, and otherwise by NUTS or SVI from the modes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from bayeshmm.data.limits import check_memory
from bayeshmm.declare.problem import Binding, Params, Problem, Values
from bayeshmm.inference import diagnostics
from bayeshmm.inference.centering import make_identity_centering
from bayeshmm.inference.checkpoint import Checkpoint
from bayeshmm.inference.collapse import describe_collapses
from bayeshmm.inference.curvature import Loss
from bayeshmm.inference.em import Climber
from bayeshmm.inference.estimate import Estimate, Finding, Options
from bayeshmm.inference.gradient import Minibatches
from bayeshmm.inference.mixing import mean_of, mixing, preload_arviz_stats
from bayeshmm.inference.modes import Mode, find_modes, measure_mode
from bayeshmm.inference.nuts import loss_by_sampler
from bayeshmm.inference.objective import loss_and_gradient, on_host, report, to_values
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.point import find_optima
from bayeshmm.inference.prior_conflict import check_prior_conflict
from bayeshmm.inference.progress import make_progress_bar
from bayeshmm.inference.relabel import Labeller, single, stacked
from bayeshmm.inference.sampling import Judged, Settings, mode_of_each_chain, sample
from bayeshmm.inference.svi import fit_normal
from bayeshmm.inference.workers import in_background
from bayeshmm.kernels.compiling import program
from bayeshmm.kernels.forward_backward import run_smoother
from bayeshmm.kernels.platforms import is_cpu

_SVI_STEPS = 1500
_STEP_OVERHEAD = 500  # what a leapfrog step costs with no data, in rows times states


@program
def _exact_draws(problem: Problem, values: Values, keys: Array) -> Values:
    counts = run_smoother(problem.chain(values).fold()).counts
    return jax.vmap(lambda key: problem.sample_posterior(key, values, counts))(keys)


def random_keys(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def fit_posterior(binding: Binding, method: str, start: Values | None, options: Options) -> Estimate:
    problem, rng = binding.training.problem, np.random.default_rng(options.seed)
    shape = (options.num_chains, options.num_samples)
    numbers = sum(int(np.prod(site.shape)) for site in problem.sites)
    check_memory(
        5.0 * np.prod(shape) * numbers,
        f"{np.prod(shape):,} draws of {numbers:,} numbers",
        "Lower num_samples=, use method='em'",
    )
    vectorized = (options.chain_method or ("parallel" if is_cpu() else "vectorized")) == "vectorized"
    has_angles = any(site.scale == "circle" for site in problem.sites)
    chain_by_chain = method == "nuts" and not vectorized
    if chain_by_chain and problem.size and not (has_angles or problem.is_conjugate):
        in_background(partial(loss_by_sampler(problem.for_inference()), np.zeros(problem.size)))
    if method == "nuts" and not problem.is_conjugate:
        in_background(preload_arviz_stats)

    labeller = Labeller(binding)
    # Default priors are weak, so the likelihood's closed forms lead to the same places, and sooner.
    climber = Climber(problem.aiming_at("likelihood") if binding.has_weak_priors else problem, binding.training.slots)

    def finish(brief: Optimum) -> Optimum:
        return climber.climb(brief.values, 80, 1e-2)

    optima = find_optima(labeller, climber.host, start, options.num_starts, rng, finish, options.progress)
    collapses = describe_collapses(binding.training, climber, optima[0])
    if start is None:
        optima[0] = optima[0]._replace(values=single(labeller.sorted(stacked(optima[0].values))))
    if problem.is_conjugate or not problem.size:
        middle = to_values(problem, np.zeros(problem.size))
        flat = on_host(_exact_draws(problem.for_inference(), middle, random_keys(rng, int(np.prod(shape)))))
        note = Finding(
            "note", "Every state is known and every prior conjugate, so the draws are exact and independent."
        )
        return _estimate(method, labeller, climber, flat, shape, [note], range(shape[0]))

    problem = problem.around(optima[0].values)
    device = problem.for_inference()
    loss = loss_by_sampler(device) if chain_by_chain else partial(loss_and_gradient, device)
    modes = find_modes(problem, device, loss, optima, labeller, binding.training.slots)
    peaks = [to_values(device, mode.centre) for mode in modes]
    if optima[0].collapsed and not problem.collapsed(peaks[0]):  # the priors prevent what the likelihood allowed
        collapses = []

    def relabelled(points: np.ndarray) -> Values:
        flat = labeller.aligned(to_values(device, points.reshape(-1, problem.size)), stacked(peaks[0]), rounds=10)
        return labeller.sorted(flat, judged_by=stacked(peaks[0])) if start is None else flat

    if method == "svi":
        batches = Minibatches(
            [batch.around(optima[0].values) for batch in binding.batches(options.batch_size, rng)], rng
        )
        mode = modes[0]
        if mode.centering.weight.size:  # the variational family is normal in free coordinates
            mode = measure_mode(device, loss, mode.centre, make_identity_centering(problem))
        with make_progress_bar("SVI", options.progress) as bar:
            fitted = fit_normal(batches, mode, options.optimizer, options.max_iter or _SVI_STEPS, shape, rng, bar)
        flat = relabelled(fitted.points)
        findings = _of_modes(labeller, modes, peaks, flat, mixed=False) + _of_svi(fitted.settled) + collapses
        return _estimate(method, labeller, climber, flat, shape, findings, range(shape[0]), history=fitted.history)

    def judge(points: np.ndarray, statistics: dict[str, np.ndarray]) -> Judged:
        flat = relabelled(points)
        draws = report(binding, _by_chain(flat, shape))
        findings = diagnostics.of_chains(binding, draws, statistics)
        passed = all(finding.severity == "note" for finding in findings)
        return Judged(flat, findings, 0.0 if passed else _estimate_length_ratio(binding, draws))

    cost = jax.eval_shape(type(device).chain, device, peaks[0]).scores.size + _STEP_OVERHEAD
    settings = Settings(shape[0], options.num_warmup, shape[1], options.target_accept, vectorized, cost)
    checkpoint = Checkpoint(
        options.checkpoint,
        (problem, settings, options.seed, options.num_starts, start, _shape_of_target(loss, problem.size)),
    )
    with make_progress_bar("NUTS", options.progress) as bar:
        (flat, findings, _), statistics = sample(device, loss, modes, settings, rng, bar, checkpoint, judge)
    mixed = len(modes) <= shape[0] and all(finding.kind != "r_hat" for finding in findings)
    findings = _of_modes(labeller, modes, peaks, flat, mixed) + findings + collapses
    leading = np.flatnonzero(mixed | np.equal(mode_of_each_chain(modes, shape[0]), 0))
    return _estimate(
        method, labeller, climber, flat, shape, findings, leading, history=optima[0].history, statistics=statistics
    )


def _estimate_length_ratio(binding: Binding, draws: Params) -> float:
    """Return how many times longer the chains must be for R-hat and ESS to pass, or 0 if they pass.

    In chains that mix, ESS grows with the length, and R-hat squared less one falls with it.
    """
    entries = diagnostics.unwrapped_entries(binding, draws)[..., diagnostics.free_entries(binding)]
    r_hat, *sample_sizes = mixing(entries[..., np.ptp(entries, axis=(0, 1)) != 0])
    ratios = np.append(
        (r_hat**2 - 1) / (diagnostics.MAX_R_HAT**2 - 1),
        diagnostics.MIN_ESS_PER_CHAIN * len(entries) / np.array(sample_sizes),
    )
    return float(np.max(ratios, where=ratios >= 1, initial=0))


def _shape_of_target(loss: Loss, size: int) -> np.ndarray:
    """The loss at a fixed point, which tells apart models whose arrays are all the same."""
    return np.array(loss(np.cos(np.arange(size)))[0], np.float32)


def _by_chain(flat: Values, shape: tuple[int, int]) -> Values:
    return {name: value.reshape(*shape, *value.shape[1:]) for name, value in flat.items()}


def _of_svi(settled: bool) -> list[Finding]:
    if not settled:
        return [
            Finding(
                "fault", "The variational fit was still moving when it stopped. Raise max_iter=, or use method='nuts'."
            )
        ]
    return [
        Finding(
            "note",
            "The variational fit settled. Its draws are normal in free coordinates; "
            "method='nuts' would check their width.",
        )
    ]


def _of_modes(
    labeller: Labeller, modes: Sequence[Mode], peaks: Sequence[Values], flat: Values, mixed: bool
) -> list[Finding]:
    if len(modes) < 2:
        return []
    reference = {name: np.median(value, 0)[None] for name, value in flat.items()}
    numbered = (report(labeller.binding, single(labeller.aligned(stacked(peak), reference))) for peak in peaks)
    return diagnostics.of_rival_modes(
        labeller.binding, list(zip((mode.mass for mode in modes), numbered, strict=True)), mixed
    )


def _estimate(
    method: str,
    labeller: Labeller,
    climber: Climber,
    flat: Values,
    shape: tuple[int, int],
    findings: list[Finding],
    leading: Any,
    **more: Any,
) -> Estimate:
    """`leading` lists the chains that the posterior mean is taken over."""
    binding = labeller.binding
    draws = report(binding, _by_chain(flat, shape))
    params = {name: mean_of(draws[name][list(leading)], item.scale) for name, item in binding.reported.items()}
    values = binding.training.problem.recover(params)
    findings = findings + diagnostics.of_collapse(binding.training.problem.collapsed(values))
    findings += diagnostics.of_states(labeller, climber.visits(values), flat)
    if binding.has_weak_priors:  # the climber is then compiled for the likelihood already
        findings += check_prior_conflict(binding, climber, params, draws)
    return Estimate(method, params, findings, draws=draws, **more)
