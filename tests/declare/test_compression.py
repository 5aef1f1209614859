"""A compressed problem has the likelihood, gradient and M-step of the rows that it came from."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeshmm as bh
from bayeshmm.data.patterns import find_patterns
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.kernels.compiling import program
from bayeshmm.kernels.forward_backward import run_smoother, total_log_likelihood


def make_panel():
    """240 sequences of uneven lengths, which are copies of 40 different ones."""
    rng = np.random.default_rng(0)
    kinds = []
    for _ in range(40):
        size = rng.integers(1, 12)
        stage = np.minimum(rng.poisson(0.3, size).cumsum(), 2)
        columns = {
            "group": rng.choice(["a", "b", "c"]),
            "x": rng.integers(2, size=size),
            "time": rng.choice([0.5, 1, 30], size).cumsum(),
            "symbol": np.where(rng.random(size) < 0.1, np.nan, rng.integers(3, size=size)),
            "count": np.where(rng.random(size) < 0.1, np.nan, rng.poisson(1, size)),
            "stage": stage,
        }
        kinds.append(pd.DataFrame(columns))
    table = pd.concat([kinds[kind].assign(id=index) for index, kind in enumerate(rng.integers(40, size=240))])
    vectors = {f"v{index}": rng.normal(size=len(table)) for index in range(3)}
    vectors |= {f"n{index}": rng.poisson(9, len(table)) for index in range(3)}
    vectors = {name: np.where(rng.random(len(table)) < 0.1, np.nan, values) for name, values in vectors.items()}
    return table.assign(y=rng.normal(size=len(table)), **vectors)


SYMBOL = {"symbol": bh.Categorical()}
PROGRESSIVE = np.triu(np.ones((3, 3)), 1)
# Each model, with the fields of `Rows` that its compression must set.
CASES = {
    "formulas": (
        bh.HMM(
            2,
            {"symbol": bh.Categorical("~ (1 | group)"), "count": bh.Poisson("~ x")},
            transitions="~ x",
            initial="~ group",
            sequence="id",
        ),
        ["emission_indices", "transition_index", "frequency"],
    ),
    "continuous output": (
        bh.HMM(
            2,
            {"y": bh.Normal("~ group", "~ x"), "count": bh.ZeroInflatedPoisson()},
            transitions="~ group",
            initial="stationary",
            sequence="id",
        ),
        ["emission_indices", "transition_index", "design_indices"],
    ),
    "vectors": (
        bh.HMM(2, {("v0", "v1", "v2"): bh.MultivariateNormal("~ y"), ("n0", "n1", "n2"): bh.NegativeBinomial()}),
        ["emission_indices", "value_tables"],
    ),
    "arcs": (bh.HMM(2, SYMBOL, emit_on="arcs", final="stop", sequence="id"), ["emission_indices", "frequency"]),
    "semi-Markov": (
        bh.HMM(2, SYMBOL, transitions=bh.SemiMarkov(bh.Poisson("~ x"), max_duration=4), sequence="id"),
        ["transition_index", "frequency"],
    ),
    "exact entry": (
        bh.HMM(
            3,
            SYMBOL,
            transitions=bh.ContinuousTime(PROGRESSIVE, "~ group", exact_entry=[2]),
            sequence="id",
            time="time",
        ),
        ["transition_index", "frequency"],
    ),
    "every state known": (
        bh.HMM(3, {}, transitions=bh.ContinuousTime(PROGRESSIVE), sequence="id", time="time", known_states="stage"),
        ["transition_index", "frequency", "path"],
    ),
}


@program
def evaluate_problem(problem, vector):
    def compute_log_likelihood(vector):
        return total_log_likelihood(problem.chain(problem.constrain(problem.split(vector))[0]).fold())

    values = problem.constrain(problem.split(vector))[0]
    counts = run_smoother(problem.chain(values).fold()).counts
    slopes = jax.grad(problem.expected_score(counts))(values)
    numerical = {name: slopes[name] for name in problem.numerical}
    return jax.value_and_grad(compute_log_likelihood)(vector), numerical, problem.closed_form(values, counts, False)


@pytest.mark.parametrize("name", CASES)
def test_compression_changes_no_result(name):
    model, fields = CASES[name]
    with jax.enable_x64(True):
        problem = DeclaredBinding(model, make_panel(), "likelihood").training.problem
        compressed, vector = problem.for_inference(), np.random.default_rng(1).normal(0, 0.5, problem.size)
        assert all(jax.tree.leaves(getattr(compressed.rows, field)) for field in fields)
        expected, actual = (jax.tree.leaves(evaluate_problem(own, vector)) for own in (problem, compressed))
    for own_actual, own_expected in zip(actual, expected, strict=True):
        assert np.isfinite(own_expected).all()
        assert_allclose(own_actual, own_expected, rtol=1e-9, atol=1e-9)


def test_merged_slots_map_to_identical_rows():
    with jax.enable_x64(True):
        problem = DeclaredBinding(bh.HMM(2, SYMBOL, sequence="id"), make_panel(), "likelihood").training.problem
        compressed, used = problem.for_inference(), ~problem.rows.padding
        symbols = problem.rows.outputs["symbol"]
        assert len(compressed.rows.start) < len(symbols) / 3
        np.testing.assert_array_equal(compressed.expand_slots(compressed.select_slots(symbols))[used], symbols[used])


def test_patterns_of_many_columns_agree_with_numpy():
    rng = np.random.default_rng(0)
    rows = rng.choice([0, 1.5, -2, np.nan], (50, 70))[rng.integers(50, size=3000)]
    rows[:, -1] = rng.integers(2, size=len(rows))
    index, first_rows = find_patterns([rows[:, :3], rows[:, 3:]], 1000)
    assert len(first_rows) == len(np.unique(np.nan_to_num(rows, nan=9), axis=0))
    np.testing.assert_array_equal(rows[first_rows][index], rows)
    assert find_patterns([rows], 60) is None
    assert find_patterns([rng.normal(size=3000)], 1000) is None


def simulate_regression(num_rows, num_terms, num_columns):
    rng = np.random.default_rng(0)
    design, state = rng.normal(size=(num_rows, num_terms)), np.arange(num_rows) // 25 % 2
    coef = rng.normal(size=(2, num_terms, num_columns))
    noise = rng.normal(size=(num_rows, num_columns)).cumsum(1)
    table = pd.DataFrame(design).add_prefix("x")
    formula = "~ " + " + ".join(table)
    return dict(table) | {"y": (design[..., None] * coef[state]).sum(1) + noise, "state": state}, formula


def test_one_em_iteration_solves_a_large_regression():
    data, formula = simulate_regression(2000, 30, 20)
    fit = bh.fit(bh.HMM(2, {"y": bh.MultivariateNormal(formula)}, known_states="state"), data, "em", max_iter=1)
    design = np.column_stack([np.ones(2000), *(data[f"x{index}"] for index in range(30))])
    for state in range(2):
        rows = data["state"] == state
        coef = np.linalg.lstsq(design[rows], data["y"][rows])[0]
        assert_allclose(fit.params["y_mean_coef"][state], coef.T, atol=1e-9)
        assert_allclose(fit.params["y_cov"][state], np.cov(data["y"][rows] - design[rows] @ coef, rowvar=False, ddof=0))


@pytest.mark.parametrize("shared", [False, ["x0"]])
def test_constrained_regression_with_missing_entries_reaches_the_gradient_optimum(shared):
    data, formula = simulate_regression(200, 2, 3)
    data["y"][np.random.default_rng(1).random((200, 3)) < 0.1] = np.nan
    fixed = np.full((2, 3, 3), np.nan)
    fixed[1, 0, 2] = 0.5
    mean = bh.Param(dist.Normal(0, 0.3), formula, shared=shared, fixed=fixed)
    model = bh.HMM(2, {"y": bh.MultivariateNormal(mean)}, known_states="state")
    by_em, by_gradient = (bh.fit(model, data, method, estimate="map") for method in ("em", "gradient"))
    for name, value in by_gradient.params.items():
        assert_allclose(by_em.params[name], value, atol=2e-3)
