"""Random effects: integrated out by the point methods, and sampled by NUTS."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayeshmm as bh
from tests.series import markov_path

SUBJECTS, STEPS = 40, 25
MODEL = bh.HMM(2, {"count": bh.Poisson("~ x + (1 | id)")}, sequence="id", initial="uniform")


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(2, SUBJECTS))
    effects = (effects - effects.mean(1, keepdims=True)) / effects.std(1, keepdims=True) * [[0.4], [0.2]]
    subject, x = np.repeat(np.arange(SUBJECTS), STEPS), rng.normal(size=SUBJECTS * STEPS)
    path = np.concatenate([markov_path(rng, STEPS, first=number % 2) for number in range(SUBJECTS)])
    rate = np.exp(np.take([1.0, 3.0], path) + np.take([0.3, -0.2], path) * x + effects[path, subject])
    return pd.DataFrame({"id": subject, "x": x, "count": rng.poisson(rate)})


@pytest.fixture(scope="module")
def declared(panel):
    return bh.fit(MODEL, panel, "em", num_starts=4)


def handwritten(data):
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    coef = numpyro.sample("coef", dist.Normal(0, 3).expand([2, 2]).to_event(2))
    spread = numpyro.sample("spread", dist.HalfNormal(1).expand([2]).to_event(1))
    standard = numpyro.sample("standard", dist.Normal(0, 1).expand([SUBJECTS, 2]).to_event(2))
    rate = jnp.exp(coef[:, 0] + coef[:, 1] * data["x"][:, None] + (spread * standard)[data["id"]])
    hmm = bh.HiddenMarkov(jnp.full(2, 0.5), transition, dist.Poisson(rate), lengths=[STEPS] * SUBJECTS)
    numpyro.sample("count", hmm, obs=data["count"])


def test_the_population_sd_is_recovered_by_every_method(panel, declared):
    for fit in (
        declared,
        bh.fit(MODEL, panel, "gradient", num_starts=4),
        bh.fit(MODEL, panel, num_starts=4, num_samples=600),
    ):
        assert_allclose(fit.params["count_rate_by_id_sd"], [0.4, 0.2], rtol=0.2)
    assert fit.params["count_rate_by_id"].shape == (2, SUBJECTS)


def test_a_handwritten_model_matches_its_formula_twin(panel, declared):
    with pytest.raises(bh.ModelError, match=r"integrate=\['standard'\]"):
        bh.fit(handwritten, panel, "em")
    fit = bh.fit(handwritten, panel, "em", integrate=["standard"], num_starts=4)
    assert fit.max_log_likelihood == pytest.approx(declared.max_log_likelihood, abs=1e-3)
    assert_allclose(fit.params["coef"], declared.params["count_rate_coef"], atol=2e-3)


def test_a_new_group_draws_from_the_population(declared):
    newcomers = pd.DataFrame({"id": np.repeat(np.arange(1000, 1100), 10), "x": 0.0})
    drawn = declared.simulate(data=newcomers, uncertainty=False).query("state == 1")
    assert np.log(drawn.groupby("id")["count"].mean()).std() == pytest.approx(0.23, abs=0.06)
    assert declared.forecast(2, newcomers.assign(id=newcomers["id"] - 1000)[:20], num_draws=10).states.shape == (4, 2)


def test_laplace_is_exact_for_a_linear_model_with_nested_groups_and_slopes():
    rng = np.random.default_rng(1)
    animal, visit, x = (np.repeat(np.arange(8), 12), np.tile(np.repeat(np.arange(3), 4), 8), rng.normal(size=96))
    y = (
        rng.normal(size=8)[animal]
        + 0.7 * rng.normal(size=(8, 3))[animal, visit]
        + 0.6 * rng.normal(size=8)[animal] * x
        + rng.normal(0, 0.5, 96)
    )
    model = bh.HMM(1, {"y": bh.Normal("~ (1 | animal/visit) + (0 + x | animal2)")}, sequence=["animal", "visit"])
    fit = bh.fit(model, {"animal": animal, "animal2": animal, "visit": visit, "x": x, "y": y}, "em")
    same = animal[:, None] == animal
    parts = np.array([same, same & (visit[:, None] == visit), same * np.outer(x, x), np.eye(96)])

    def loss(point):
        return -stats.multivariate_normal.logpdf(y, np.full(96, point[0]), np.tensordot(point[1:] ** 2, parts, 1))

    exact = optimize.minimize(loss, np.ones(5))
    assert fit.max_log_likelihood == pytest.approx(-exact.fun, abs=1e-4)
    names = [
        "y_mean_coef[0, Intercept]",
        "y_mean_by_animal_sd[0]",
        "y_mean_by_animal_visit_sd[0]",
        "y_mean_by_animal2_sd[0, x]",
        "y_sd[0]",
    ]
    steps = 1e-3 * np.eye(5)
    curvature = [
        [loss(exact.x + a + b) - loss(exact.x + a - b) - loss(exact.x - a + b) + loss(exact.x - a - b) for a in steps]
        for b in steps
    ]
    assert_allclose(
        fit.summary().loc[names, "sd"], np.sqrt(np.diag(np.linalg.inv(np.array(curvature) / 4e-6))), rtol=0.01
    )


def test_a_forgotten_sequence_column_is_pointed_out(panel):
    model = bh.HMM(2, MODEL.emissions, initial="uniform")
    with pytest.warns(bh.FitWarning, match="'id' changes within a sequence, first on row 25"):
        bh.fit(model, panel, "em", num_starts=1)
