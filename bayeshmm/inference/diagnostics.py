"""What is wrong with a fit, in plain words, each with what to try next."""

import itertools
from collections.abc import Sequence

import numpy as np

from bayeshmm.data.table import listed, shown
from bayeshmm.declare.problem import Binding, Params, Values
from bayeshmm.inference.entries import entry_names, entry_scales, find_effect_entries, flattened
from bayeshmm.inference.estimate import Finding
from bayeshmm.inference.mixing import mixing, unwrapped
from bayeshmm.inference.nuts import MAX_TREE_DEPTH
from bayeshmm.inference.objective import report, to_values
from bayeshmm.inference.relabel import Labeller

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
_DIVERGENCES = {"fault": 0.01, "doubt": 0.005}
_UNUSED_ROWS = 0.5
_NEAR_BOUNDARY = 1e-5


def _some(names: Sequence[str] | np.ndarray) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def free_entries(binding: Binding) -> np.ndarray:
    """Which entries the model leaves to be estimated."""
    problem = binding.training.problem
    points = np.random.default_rng(0).uniform(-1, 1, (2, problem.size))
    first, second = (flattened(binding, report(binding, to_values(problem, point))) for point in points)
    return np.abs(first - second) > 1e-13 * np.abs(first)


def unwrapped_entries(binding: Binding, draws: Params) -> np.ndarray:
    return flattened(binding, {name: unwrapped(draws[name], item.scale) for name, item in binding.reported.items()}, 2)


def of_chains(binding: Binding, draws: Params, statistics: dict[str, np.ndarray]) -> list[Finding]:
    free = free_entries(binding)
    entries, names = unwrapped_entries(binding, draws)[..., free], entry_names(binding)[free]
    # A derived quantity, such as an indicator, may be constant. Only if every entry is are the chains stuck.
    varies = np.ptp(entries, axis=(0, 1)) != 0
    if varies.any():
        entries, names = entries[..., varies], names[varies]
    r_hat, bulk, tail = mixing(entries)
    needed = MIN_ESS_PER_CHAIN * len(entries)
    longer = "Try more draws (num_samples=), fewer states, or firmer priors."
    findings = []
    if not (r_hat < MAX_R_HAT).all():
        worst = np.nan_to_num(r_hat, nan=np.inf).argmax()
        findings.append(
            Finding(
                "fault",
                f"The chains disagree: R-hat is {r_hat[worst]:.3f} for {names[worst]}, "
                f"and should be under {MAX_R_HAT}. {longer}",
                "r_hat",
            )
        )
    for kind, ess in (("bulk", bulk), ("tail", tail)):
        if (ess < needed).any():
            message = (
                f"The {kind} effective sample size (ESS) of {names[ess.argmin()]} is {ess.min():.0f}, "
                f"and should be {needed} or more. {longer}"
            )
            findings.append(Finding("fault" if kind == "bulk" else "doubt", message))
    if len(names) and not findings:
        findings.append(
            Finding(
                "note",
                f"The chains agree: R-hat is at most {r_hat.max():.3f}, and the bulk ESS at least {bulk.min():.0f}.",
            )
        )

    diverging = statistics["diverging"]
    counted = f"{diverging.sum()} of {diverging.size} transitions were divergent."
    advice = "The sampler may have missed part of the posterior. Try target_accept=0.99, or firmer priors."
    if diverging.mean() > _DIVERGENCES["doubt"]:
        findings.append(
            Finding("fault" if diverging.mean() > _DIVERGENCES["fault"] else "doubt", f"{counted} {advice}")
        )
    else:
        findings.append(Finding("note", counted))
    if (deep := (statistics["tree_depth"] >= MAX_TREE_DEPTH).mean()) > 0.1:
        findings.append(
            Finding(
                "note",
                f"{deep:.0%} of the trajectories hit their length limit, which is slow. Try a longer num_warmup=.",
            )
        )
    return findings


def of_rival_modes(binding: Binding, modes: Sequence[tuple[float, Params]], mixed: bool) -> list[Finding]:
    if len(modes) < 2:
        return []
    if mixed:
        masses = ", ".join(f"{mass:.0%}" for mass, _ in modes)
        return [
            Finding(
                "note",
                f"The posterior has {len(modes)} modes, of approximate mass {masses}. Chains began in each, and mixed.",
            )
        ]
    entries = np.array([flattened(binding, params) for _, params in modes])
    contrast, names = np.ptp(entries, axis=0) / (np.abs(entries).max(0) + 1e-300), entry_names(binding)
    telling = np.argsort(-contrast * np.where(entry_scales(binding) == "probability", 0.3, 1))[
        : min(4, np.count_nonzero(contrast))
    ]
    described = [
        f"mode {number} has approximate mass {mass:.0%}, at "
        + ", ".join(f"{names[index]} = {row[index]:.4g}" for index in np.sort(telling))
        for number, ((mass, _), row) in enumerate(zip(modes, entries, strict=True), 1)
    ]
    advice = "params describes the first. Choose one with init= or a prior, or try fewer states."
    return [
        Finding(
            "fault",
            f"The posterior has rival modes that the draws do not move between: {'; '.join(described)}. {advice}",
        )
    ]


def of_collapse(collapsed: Sequence[str]) -> list[Finding]:
    message = (
        f"A variance is at its floor ({_some(collapsed)}): a state has collapsed onto one value, which any likelihood "
        "would reward without limit. Try fewer states, a shared sd, or a family for rounded or repeated values."
    )
    if any("_cov[" in name for name in collapsed):
        message += (
            " A covariance is also singular if, within its state, a column is a linear combination of others or the "
            "rows are too few. Then try fewer columns, or covariance='tied' or 'diag'."
        )
    return [Finding("fault", message, "collapse")] if collapsed else []


def of_states(labeller: Labeller, visits: np.ndarray, values: Values) -> list[Finding]:
    """Unused and twin states. `values` has a leading axis of draws, which is one long for a point fit."""
    binding = labeller.binding
    findings = [
        Finding(
            "doubt",
            f"The fit leaves state {shown(binding.states[state])} unused: it holds {visits[state]:.2g} rows, "
            "so its parameters are not estimates. Try fewer states.",
        )
        for state in np.flatnonzero(visits < _UNUSED_ROWS)
    ]
    features = labeller.emission_features(values)
    mean, variance = features.mean(0), features.var(0)
    for pair in itertools.combinations(np.flatnonzero(visits >= _UNUSED_ROWS).tolist(), 2) if features.size else ():
        first, second = pair
        alike = np.abs(mean[first] - mean[second]) <= np.maximum(
            1e-3, 1.2 * np.sqrt(variance[first] + variance[second])
        )
        if (
            alike.all()
            and (mean[first] != mean[second]).any()
            and labeller.binding.is_symmetric(labeller.symmetry.swap(*pair))
        ):
            names = listed(binding.states[state] for state in pair)
            findings.append(
                Finding(
                    "doubt", f"States {names} are twins: the data barely tells their outputs apart. Try fewer states."
                )
            )
    return findings


def find_boundary_probabilities(binding: Binding, params: Params) -> np.ndarray:
    """Return which entries are estimated probabilities at 0 or 1. This needs no Hessian."""
    entries = flattened(binding, params)
    is_boundary = (entry_scales(binding) == "probability") & (np.minimum(entries, 1 - entries) < _NEAR_BOUNDARY)
    return is_boundary & (is_boundary.any() and free_entries(binding))


def describe_degenerate_entries(
    binding: Binding, is_degenerate: np.ndarray, is_unidentified: np.ndarray
) -> list[Finding]:
    """Name the entries of a point fit that have no standard error, by cause."""
    names, is_real = entry_names(binding), np.isin(entry_scales(binding), ("real", "circle"))
    is_boundary = is_degenerate & ~is_unidentified & ~find_effect_entries(binding)
    findings = []
    if is_unidentified.any():
        message = (
            f"The data does not identify {_some(names[is_unidentified])}: the Hessian is singular, and other values "
            "give the same likelihood. They have no interval, and AIC and BIC count only the combinations that are "
            "identified. Fix or share some of them, or use method='nuts' with informative priors."
        )
        findings.append(Finding("doubt", message, "unidentified"))
    if (is_boundary & is_real).any():
        message = (
            f"The data does not bound {_some(names[is_boundary & is_real])}, as under separation, where an event never "
            "occurs at some covariate values. The size of these estimates is arbitrary, and they have no standard "
            "error. Use effects(), merge levels, or use method='nuts'."
        )
        findings.append(Finding("doubt", message, "separation"))
    if (is_boundary & ~is_real).any():
        message = (
            f"The estimates of {_some(names[is_boundary & ~is_real])} are on the boundary of their range, and have no "
            "standard error. Their intervals come from the profile likelihood, and the other intervals hold."
        )
        findings.append(Finding("note", message, "boundary"))
    return findings


def of_priors(binding: Binding, draws: Params, prior: Params) -> list[Finding]:
    """Entries that the data left as it found them. A start is one observation a sequence, so it is let off."""

    def deciles(values: Params) -> np.ndarray:
        return np.quantile(flattened(binding, values, 2), [0.1, 0.9], (0, 1))

    before, after = deciles(prior), deciles(draws)
    width = before[1] - before[0]
    names = entry_names(binding)
    exempt = np.array([name.split("[")[0] in ("initial", *binding.training.problem.integrated) for name in names])
    unmoved = (np.abs(after - before) < 0.12 * width).all(0) & free_entries(binding) & ~exempt
    message = (
        f"The posterior of {_some(names[unmoved])} is only its prior: the data says little of it. "
        "Check that prior, or simplify the model."
    )
    return [Finding("note", message)] if unmoved.any() else []
