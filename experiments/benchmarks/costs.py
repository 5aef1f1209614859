"""The cost of one gradient and one EM iteration for each kind of model, relative to `Normal` at the same size.

Counts are large and covariates continuous, so that rows rarely repeat: that is the worst case for each model.
"""

import sys
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import bayeshmm as bh
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.inference.em import Climber
from bayeshmm.inference.objective import loss, to_values
from bayeshmm.inference.room import make_room
from bayeshmm.kernels.compiling import program
from experiments.benchmarks.timing import Cell, cold_and_warm
from experiments.benchmarks.workloads import paths, sticky

NUM_STATES = 4
SIZES = {"small": (1_000, 1), "large": (30_000, 1), "wide": (4_000, 16)}  # rows, and columns
NUM_GRADIENTS = EM_ITERATIONS = 8


class Case(NamedTuple):
    family: bh.Family
    output: str = "real"
    options: dict = {}  # noqa: RUF012
    sizes: tuple = tuple(SIZES)


NARROW, WIDE = ("small", "large"), ("wide",)


def make_dynamics_case(**options):
    return Case(bh.Normal(), options=options, sizes=NARROW)


CASES = {
    "Normal": Case(bh.Normal()),
    "StudentT": Case(bh.StudentT()),
    "LogNormal": Case(bh.LogNormal(), "positive"),
    "Gamma": Case(bh.Gamma(), "positive"),
    "Weibull": Case(bh.Weibull(), "positive"),
    "Exponential": Case(bh.Exponential(), "positive"),
    "Beta": Case(bh.Beta(), "fraction"),
    "VonMises": Case(bh.VonMises(), "angle"),
    "WrappedCauchy": Case(bh.WrappedCauchy(), "angle"),
    "Poisson": Case(bh.Poisson(), "count"),
    "NegativeBinomial": Case(bh.NegativeBinomial(), "count"),
    "ZeroInflatedPoisson": Case(bh.ZeroInflatedPoisson(), "count"),
    "ZeroInflatedNegativeBinomial": Case(bh.ZeroInflatedNegativeBinomial(), "count"),
    "Bernoulli": Case(bh.Bernoulli(), "binary"),
    "Binomial": Case(bh.Binomial(1000), "count"),
    "Categorical": Case(bh.Categorical(), "symbol", sizes=NARROW),
    "Multinomial": Case(bh.Multinomial(), "count", sizes=WIDE),
    "MultivariateNormal, diagonal": Case(bh.MultivariateNormal(covariance="diag"), sizes=WIDE),
    "MultivariateNormal, full": Case(bh.MultivariateNormal(), sizes=WIDE),
    "MultivariateNormal, full, partly missing": Case(bh.MultivariateNormal(), "partial", sizes=WIDE),
    "GaussianMixture, 2 components": Case(bh.GaussianMixture(2), sizes=("large", "wide")),
    "SwitchingMeanAR, 1 lag": Case(bh.SwitchingMeanAR(1), sizes=NARROW),
    "Normal mean ~ x + z": Case(bh.Normal("~ x + z")),
    "Normal mean ~ factor": Case(bh.Normal("~ factor"), sizes=NARROW),
    "Normal mean ~ s(x)": Case(bh.Normal("~ s(x)"), sizes=NARROW),
    "Normal mean ~ (1 \\| id)": Case(bh.Normal("~ (1 | id)"), sizes=NARROW),
    "MultivariateNormal mean ~ x + z": Case(bh.MultivariateNormal("~ x + z"), sizes=WIDE),
    "Poisson rate ~ x + z": Case(bh.Poisson("~ x + z"), "count"),
    "Bernoulli prob ~ x + z": Case(bh.Bernoulli("~ x + z"), "binary", sizes=NARROW),
    "Categorical probs ~ x + z": Case(bh.Categorical("~ x + z"), "symbol", sizes=NARROW),
    "stationary start": make_dynamics_case(initial="stationary"),
    "initial ~ x": make_dynamics_case(initial="~ x"),
    "left to right": make_dynamics_case(transitions=bh.left_to_right()),
    "transitions ~ x": make_dynamics_case(transitions="~ x"),
    "transitions ~ factor": make_dynamics_case(transitions="~ factor"),
    "transitions ~ (1 \\| id)": make_dynamics_case(transitions="~ (1 | id)"),
    "outputs on arcs": make_dynamics_case(emit_on="arcs"),
    "second order": make_dynamics_case(order=2),
    "semi-Markov, durations to 16": make_dynamics_case(transitions=bh.SemiMarkov(max_duration=16)),
    "continuous time": make_dynamics_case(transitions=bh.ContinuousTime(), time="time"),
    "continuous time ~ factor": make_dynamics_case(transitions=bh.ContinuousTime(formula="~ factor"), time="time"),
    "continuous time ~ x": make_dynamics_case(transitions=bh.ContinuousTime(formula="~ x"), time="time"),
}


def simulate_table(output, num_rows, num_columns):
    rng = np.random.default_rng(0)
    path = paths(rng, sticky(rng, NUM_STATES), [num_rows])
    real = rng.normal(rng.normal(0, 1.5, (NUM_STATES, num_columns))[path])
    outputs = {
        "real": real,
        "partial": np.where((rng.random(real.shape) < 0.1) & (np.arange(num_columns) < 4), np.nan, real),
        "positive": np.exp(real / 2),
        "fraction": 1 / (1 + np.exp(real)),
        "angle": np.arctan(real),
        "count": rng.poisson(20 * np.exp(real / 4)),
        "binary": real > 0,
        "symbol": np.digitize(real, [-1, 0, 1]),
    }
    return {
        "y": outputs[output] if num_columns > 1 else outputs[output][:, 0],
        "x": rng.normal(size=num_rows),
        "z": rng.normal(size=num_rows),
        "factor": rng.choice(list("abc"), num_rows),
        "id": np.arange(num_rows) * 20 // num_rows,
        "time": rng.integers(1, 100, num_rows).cumsum() / 50,
    }


def measure_seconds(call):
    return cold_and_warm(call, 0.15)[1]


@program
def repeat_gradient(problem, start):
    """In one compiled loop, as the sampler takes them."""

    def step(_, point):
        return point - 1e-9 * jax.grad(loss, 1)(problem, point, 1.0)

    return jax.lax.fori_loop(0, NUM_GRADIENTS, step, start)


def measure_case(case, size):
    """The seconds for one gradient of the log posterior, and for one iteration of maximum likelihood EM."""
    make_room()
    model = bh.HMM(NUM_STATES, {"y": case.family}, sequence="id", **case.options)
    bound = DeclaredBinding(model, simulate_table(case.output, *SIZES[size]), "likelihood").training
    start = np.random.default_rng(0).normal(0, 0.3, bound.problem.size)
    problem = bound.problem.aiming_at("sampler").for_inference()
    gradient_seconds = measure_seconds(lambda: np.asarray(repeat_gradient(problem, start))) / NUM_GRADIENTS
    run_em = partial(Climber(bound.problem, bound.slots).climb, to_values(bound.problem, start), EM_ITERATIONS, 1e-12)
    return np.array([gradient_seconds, measure_seconds(run_em) / (len(run_em().history) + 1)])


def run(names=tuple(CASES), sizes=tuple(SIZES)):
    with jax.enable_x64(True):
        reference = {size: measure_case(CASES["Normal"], size) for size in sizes}
        yield Cell("Normal, in ms", {size: _format_pair(1e3 * seconds) for size, seconds in reference.items()})
        for name in (name for name in names if name != "Normal"):
            figures = {
                size: _format_pair(measure_case(CASES[name], size) / seconds) if size in CASES[name].sizes else ""
                for size, seconds in reference.items()
            }
            yield Cell(name, figures)


def _format_pair(pair):
    return " / ".join(f"{value:.2g}" if value < 10 else f"{value:.0f}" for value in pair)


if __name__ == "__main__":
    for cell in run(sys.argv[2:] or tuple(CASES), sys.argv[1].split(",") if sys.argv[1:] else tuple(SIZES)):
        print(cell.work, cell.figures, flush=True)
