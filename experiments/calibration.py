"""Simulation-based calibration of the whole default pipeline: starts, preconditioning, warm-up and relabelling.

Parameters are drawn from fixed priors and a series from each, by NumPy and SciPy alone. If the posterior is right, the
truth's rank among the draws is uniform. No fit is left out, converged or not.
"""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.linalg import expm
from scipy.special import expit

import bayeshmm as bh
from experiments.benchmarks.workloads import paths
from experiments.common import Row, run, save_picture

DATA_SETS = {"Gaussian": 400, "Poisson": 200, "random effects": 150, "covariate": 200, "continuous time": 150}
KEPT = 99  # thinned draws, so that there are 100 ranks
ROWS = np.array([[4.0, 1], [1, 4]])
NUM_GROUPS, GROUP_ROWS, NUM_TRIALS = 5, 12, 10
INTERCEPT_MEANS = np.array([[-2.0], [2.0]])
STICKY = np.array([[0.8, 0.2], [0.2, 0.8]])
VISIT_TIMES = np.cumsum(np.resize([0.3, 1.0, 0.5, 2.0, 0.1], 40))


class Design(NamedTuple):
    model: bh.HMM
    draw: object  # rng -> the true parameters, and the data
    select: object  # parameters, with any leading axes -> the ranked quantities, along the last axis


def _chain(rng, transition, initial):
    """The first state comes from `initial`: a row before it moves there from anywhere."""
    by_row = np.concatenate([np.broadcast_to(initial, (2, 2, 2)), transition[1:]])
    return paths(rng, by_row, [len(by_row)])[1:]


def _plain_chain(rng):
    params = {"initial": rng.dirichlet([1, 1]), "transition": np.array([rng.dirichlet(row) for row in ROWS])}
    steps = rng.choice([20, 30, 100])
    return params, _chain(rng, np.broadcast_to(params["transition"], (steps, 2, 2)), params["initial"])


def _gaussian(rng):
    params, path = _plain_chain(rng)
    params |= {"y_mean": rng.normal(0, 2, 2), "y_sd": rng.lognormal(0, 0.3, 2)}
    return params, {"y": rng.normal(params["y_mean"][path], params["y_sd"][path])}


def _poisson(rng):
    params, path = _plain_chain(rng)
    params["y_rate"] = rng.gamma(3, 3, 2)
    return params, {"y": rng.poisson(params["y_rate"][path])}


def _covariate(rng):
    x = rng.normal(size=rng.choice([30, 100]))
    coef = rng.normal([-1.5, 0], 0.8, (2, 2, 2)) * (1 - np.eye(2))[..., None]
    leaving = expit(coef[[0, 1], [1, 0], 0] + coef[[0, 1], [1, 0], 1] * x[:, None])[..., None]
    path = _chain(rng, np.where(np.eye(2), 1 - leaving, leaving), [0.5, 0.5])
    params = {"transition_coef": coef, "y_mean": rng.normal(0, 2, 2)}
    return params, {"x": x, "y": rng.normal(params["y_mean"][path], 1)}


def _simulate_random_effects(rng):
    """The sds follow the default prior for log odds, HalfNormal(1), so some groups are informative and some not."""
    coef, sd = rng.normal(INTERCEPT_MEANS, 0.5), np.abs(rng.normal(size=2))
    effects = rng.normal(0, sd[:, None], (2, NUM_GROUPS))
    group, path = np.repeat(np.arange(NUM_GROUPS), GROUP_ROWS), paths(rng, STICKY, [GROUP_ROWS] * NUM_GROUPS)
    params = {"y_prob_coef": coef, "y_prob_by_id_sd": sd, "y_prob_by_id": effects}
    return params, {"id": group, "y": rng.binomial(NUM_TRIALS, expit((coef + effects)[path, group]))}


def _simulate_continuous_time(rng):
    rates = rng.lognormal(-1, 0.7, (2, 2)) * (1 - np.eye(2))
    intervals = np.diff(VISIT_TIMES, prepend=0)[:, None, None]
    path = _chain(rng, expm(intervals * (rates - np.diag(rates.sum(1)))), [0.5, 0.5])
    params = {"transition_rate": rates, "y_mean": rng.normal(0, 2, 2)}
    return params, {"time": VISIT_TIMES, "y": rng.normal(params["y_mean"][path], 1)}


def designs():
    rows, driven = bh.Transitions(prior=ROWS), bh.Transitions(formula="~ x", prior=dist.Normal([-1.5, 0], 0.8))
    unit_normal = bh.Normal(dist.Normal(0, 2), 1.0)
    by_group = bh.Binomial(NUM_TRIALS, bh.Param(formula="~ (1 | id)", prior=dist.Normal(INTERCEPT_MEANS, 0.5)))
    rates = bh.ContinuousTime(prior=dist.LogNormal(-1, 0.7))
    return {
        "Gaussian": Design(
            bh.HMM(2, bh.Normal(dist.Normal(0, 2), dist.LogNormal(0, 0.3)), transitions=rows), _gaussian, quantities
        ),
        "Poisson": Design(bh.HMM(2, bh.Poisson(dist.Gamma(3, 1 / 3)), transitions=rows), _poisson, quantities),
        "random effects": Design(
            bh.HMM(2, {"y": by_group}, transitions=STICKY, initial="uniform", sequence="id"),
            _simulate_random_effects,
            select_group_quantities,
        ),
        "covariate": Design(bh.HMM(2, unit_normal, transitions=driven, initial="uniform"), _covariate, quantities),
        "continuous time": Design(
            bh.HMM(2, {"y": unit_normal}, transitions=rates, initial="uniform", time="time"),
            _simulate_continuous_time,
            quantities,
        ),
    }


def quantities(params):
    """Functions of the parameters that no renumbering changes: those of the lower state, and of the higher."""
    level = params.get("y_mean", params.get("y_rate"))
    if "transition_coef" in params:
        by_state = [level, *np.moveaxis(params["transition_coef"][..., [0, 1], [1, 0], :], -1, 0)]
    elif "transition_rate" in params:
        by_state = [level, params["transition_rate"][..., [0, 1], [1, 0]]]
    else:
        by_state = [level, params["transition"][..., [0, 1], [0, 1]], *([params["y_sd"]] if "y_sd" in params else [])]
    return np.concatenate([np.take_along_axis(values, level.argsort(-1), -1) for values in by_state], -1)


def select_group_quantities(params):
    """Each state's intercept, sd and first group's effect. The intercepts' priors pin the states down."""
    return np.concatenate(
        [params["y_prob_coef"][..., 0], params["y_prob_by_id_sd"], params["y_prob_by_id"][..., 0]], -1
    )


def band(count, quantities_tested, rng):
    """ECDF limits that uniform ranks stay within 95% of the time, at all ranks and for all quantities at once."""
    shares = np.arange(1, KEPT + 1) / (KEPT + 1)
    simulated = rng.multinomial(count, np.full(KEPT + 1, 1 / (KEPT + 1)), 20_000).cumsum(1)[:, :-1]
    tails = np.minimum(stats.binom.cdf(simulated, count, shares), stats.binom.sf(simulated - 1, count, shares)).min(1)
    level = np.quantile(tails, 0.05 / quantities_tested)
    return stats.binom.ppf(level, count, shares), stats.binom.isf(level, count, shares)


def ecdfs(ranks):
    return (ranks[..., None] < np.arange(1, KEPT + 1)).sum(0)


def study(name, count):
    """The truth's ranks under our sampler and under a wrong one, whether 90% intervals held it, and the verdicts."""
    design, rng = designs()[name], np.random.default_rng(list(DATA_SETS).index(name))
    ranks, wrong_ranks, covered, converged = [], [], [], []
    for seed in range(count):
        truth, data = design.draw(rng)
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
            fit = bh.fit(design.model, data, seed=seed, progress=False)
        true, draws = design.select(truth), np.concatenate(design.select(fit.draws))
        kept = draws[np.arange(KEPT) * len(draws) // KEPT]
        ranks.append((kept < true).sum(0))
        wrong_ranks.append((draws.mean(0) + 0.6 * (kept - draws.mean(0)) < true).sum(0))
        lower, upper = np.quantile(draws, [0.05, 0.95], 0)
        covered.append((lower < true) & (true < upper))
        converged.append(fit.converged)
    return tuple(map(np.array, (ranks, wrong_ranks, covered, converged)))


def plot(results, limits):
    from matplotlib.figure import Figure

    figure, shares = Figure((15, 5), layout="constrained"), np.arange(1, KEPT + 1) / (KEPT + 1)
    for column, (name, result) in zip(
        figure.subplots(2, len(results), sharex=True, sharey=True).T, results.items(), strict=True
    ):
        for ax, ranks, title in zip(column, result, (name, f"{name},\nwrong sampler"), strict=False):
            ax.fill_between(shares, *(limit / len(ranks) - shares for limit in limits[name]), color="0.88")
            ax.plot(shares, ecdfs(ranks).T / len(ranks) - shares[:, None], linewidth=1)
            ax.set_title(title)
    figure.supxlabel("rank of the truth, as a share")
    figure.supylabel("ECDF less the uniform one")
    save_picture(figure, "calibration")


def main():
    rng, rows = np.random.default_rng(0), []
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:  # a design to each, compiled once
        results = dict(zip(DATA_SETS, pool.map(study, DATA_SETS, DATA_SETS.values()), strict=True))
    tested = sum(result[0].shape[1] for result in results.values())
    limits = {name: band(count, tested, rng) for name, count in DATA_SETS.items()}
    for name, (ranks, wrong_ranks, covered, converged) in results.items():
        lower, upper = limits[name]
        ours, wrong = (int(((ecdfs(own) < lower) | (ecdfs(own) > upper)).any(1).sum()) for own in (ranks, wrong_ranks))
        print(
            f"{name}: {ranks.shape[1]} quantities, {wrong} outside for the wrong sampler; "
            f"{converged.sum()} called converged"
        )
        rows.append(Row(f"{name}: quantities outside the band", 0, ours, 0))
        rows.append(Row(f"{name}: the wrong sampler is caught", 1, int(wrong > 0), 0))
        rows.append(Row(f"{name}: coverage of 90% intervals", 0.9, covered.mean(), 0.03))
    plot(results, limits)
    return rows


if __name__ == "__main__":
    run(main)
