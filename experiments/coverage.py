"""How often the 95% intervals and bands of point fits cover the truth, where a normal approximation is poor.

Each design keeps one data shape, so it compiles once. Fits start at the truth, which fixes the numbering of the states.
`python -m experiments.coverage NAME ...` runs only the named designs.
"""

import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
from scipy.special import logit

import bayeshmm as bh
from experiments.common import Row, run

MIN_COVERAGE = 0.9
STICKY = np.array([[0.9, 0.1], [0.1, 0.9]])
GRID = np.linspace(0.05, 0.95, 10)


def simulate_states(rng, transitions, num_steps):
    """Return the states of one sequence for each matrix. The sequences start in states 0, 1, 0, ..."""
    states = [np.arange(len(transitions)) % 2]
    for _ in range(num_steps - 1):
        entry_probabilities = transitions[np.arange(len(transitions)), states[-1], 1]
        states.append((rng.random(len(transitions)) < entry_probabilities).astype(int))
    return np.transpose(states).ravel()


def check_intervals(table, truth):
    """Return whether each row's interval covers `truth`. An end that is NaN counts as a miss."""
    return np.atleast_1d((table["lower"] <= truth) & (truth <= table["upper"])).astype(bool)


def run_rare_transition(rng, probability):
    """About 330 steps are spent in state 0, so `probability` = 0.003 gives one transition out of it."""
    transition = np.array([[1 - probability, probability], [0.15, 0.85]])
    states = simulate_states(rng, np.tile(transition, (20, 1, 1)), 21)
    table = {"id": np.repeat(np.arange(20), 21), "y": rng.normal(4.0 * states)}
    start = {"transition": transition, "y_mean": [0.0, 4.0], "y_sd": [1.0, 1.0]}
    fit = bh.fit(bh.HMM(2, {"y": bh.Normal()}, sequence="id"), table, "em", init=start)
    return {"interval": check_intervals(fit.summary().loc["transition[0, 1]"], probability)}


def run_separation(rng, probability):
    """The treated half of the subjects leaves state 0 with `probability`, and often never does."""
    is_treated = np.arange(24) >= 12
    transitions = np.tile([[0.85, 0.15], [0.2, 0.8]], (24, 1, 1))
    transitions[is_treated, 0] = 1 - probability, probability
    states = simulate_states(rng, transitions, 21)
    table = {"id": np.repeat(np.arange(24), 21), "y": rng.normal(5.0 * states)}
    table["group"] = np.repeat(np.where(is_treated, "treated", "control"), 21)
    coefficients = np.zeros((2, 2, 2))
    coefficients[0, 1], coefficients[1, 0, 0] = [logit(0.15), logit(probability) - logit(0.15)], logit(0.2)
    start = {"transition_coef": coefficients, "y_mean": [0.0, 5.0], "y_sd": [1.0, 1.0]}
    fit = bh.fit(bh.HMM(2, {"y": bh.Normal()}, transitions="~ group", sequence="id"), table, "em", init=start)
    band = fit.effects("group", ["treated"]).query("parameter == 'transition' and entry == '0, 1'")
    return {"band": check_intervals(band, probability)}


def run_near_zero_rate(rng, rate):
    """About 250 rows have `rate`, and the others a rate of 3. Only the counts tell the states apart."""
    states = simulate_states(rng, np.array([[[0.96, 0.04], [0.04, 0.96]]]), 500)
    start = {"transition": STICKY, "y_rate": [rate, 3.0]}
    fit = bh.fit(bh.HMM(2, bh.Poisson(), initial="uniform"), rng.poisson(np.where(states, 3, rate)), "em", init=start)
    return {"interval": check_intervals(fit.summary().loc["y_rate[0]"], rate)}


def run_spline(rng, amplitude):
    """Each state's mean is a sine wave of `amplitude` in a covariate, under noise of sd 0.5."""

    def compute_means(x):
        return np.stack([amplitude * np.sin(7 * x), 5 + amplitude * np.cos(5 * x)])

    x, states = np.random.default_rng(0).random(300), simulate_states(rng, STICKY[None], 300)
    table = {"x": x, "y": rng.normal(compute_means(x)[states, np.arange(300)], 0.5)}
    model = bh.HMM(2, {"y": bh.Normal("~ s(x)")}, initial="uniform")
    start = {"transition": STICKY, "y_mean_coef": [[0.0, 0.0], [5.0, 0.0]], "y_sd": [1.0, 1.0]}
    band = bh.fit(model, table, "em", init=start).effects("x", GRID)
    return {"band": check_intervals(band, compute_means(GRID).ravel())}


def run_random_effects(rng, sd):
    """Ten subjects have Poisson counts, whose log rates in each state vary with `sd`."""
    intercepts, effects = np.array([1.0, 3.0]), rng.normal(0, sd, (2, 10))
    subjects, states = np.repeat(np.arange(10), 30), simulate_states(rng, np.tile(STICKY, (10, 1, 1)), 30)
    table = {"id": subjects, "y": rng.poisson(np.exp(intercepts[states] + effects[states, subjects]))}
    model = bh.HMM(2, {"y": bh.Poisson("~ (1 | id)")}, sequence="id", initial="uniform")
    summary = bh.fit(model, table, "em", init={"transition": STICKY, "y_rate_coef": intercepts[:, None]}).summary()
    return {
        "intercepts": check_intervals(summary.filter(like="y_rate_coef[", axis=0), intercepts),
        "sds": check_intervals(summary.filter(like="y_rate_by_id_sd[", axis=0), sd),
        "effects": check_intervals(summary.filter(like="y_rate_by_id[", axis=0), effects.ravel()),
    }


# For each design: its function, the values of its parameter, and the number of data sets at each value.
DESIGNS = {
    "rare_transition": (run_rare_transition, (0.0005, 0.003, 0.011), 200),
    "separation": (run_separation, (0.001, 0.016), 100),
    "near_zero_rate": (run_near_zero_rate, (0.0005, 0.004, 0.014), 200),
    "spline": (run_spline, (0.15, 1.0), 25),
    "random_effects": (run_random_effects, (0.05, 0.3), 50),
}


def measure_coverage(name):
    run_design, values, num_data_sets = DESIGNS[name]
    rows = []
    for value in values:
        covered = defaultdict(list)
        for seed in range(num_data_sets):
            for quantity, hits in run_design(np.random.default_rng(seed), value).items():
                covered[quantity].extend(hits)
        for quantity, hits in covered.items():
            label = f"{name} at {value:g}: {quantity} ({len(hits)} in {num_data_sets} data sets)"
            rows.append(Row(label, MIN_COVERAGE, np.mean(hits), rule="at least"))
            print(f"{label}: {np.mean(hits):.3f}", flush=True)
    return rows


def main(names=tuple(DESIGNS)):
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        return [row for name in names for row in measure_coverage(name)]


if __name__ == "__main__":
    run(partial(main, sys.argv[1:] or tuple(DESIGNS)))
