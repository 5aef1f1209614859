"""`HiddenMarkov` as a NumPyro distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from scipy import stats

import bayeshmm as bh
from tests.series import STICKY, forward_log_likelihood, two_regimes

RNG = np.random.default_rng(0)
INITIAL, MEANS = np.array([0.3, 0.7]), np.array([0.0, 3.0])
Y = RNG.normal(1.5, 1.5, (2, 2))  # as many sequences as steps as states: no axis can be told by its length


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def log_prob(value, *arguments, **options):
    return jax.jit(lambda: bh.HiddenMarkov(*arguments, **options).log_prob(value))()


def expected(y, initial=INITIAL, transition=STICKY, means=MEANS):
    return forward_log_likelihood(initial, transition, stats.norm.pdf(y[:, None], means))


def test_batch_axes_are_read_from_initial_alone():
    means = RNG.normal(size=(2, 2))
    by_step = log_prob(Y, INITIAL, STICKY, dist.Normal(means))
    assert_allclose(by_step, [expected(y, means=means) for y in Y])
    transitions = np.stack([STICKY, STICKY[::-1]])
    by_member = log_prob(Y, np.stack([INITIAL] * 2), transitions, dist.Normal(means))
    assert_allclose(by_member, [expected(*member) for member in zip(Y, [INITIAL] * 2, transitions, means, strict=True)])


def test_moves_by_step_lengths_and_final_states():
    y, moves = RNG.normal(size=5), RNG.dirichlet([1, 1], (5, 2))
    got = log_prob(y, INITIAL, moves[1:], dist.Normal(MEANS), lengths=[3, 2])
    assert got == pytest.approx(expected(y[:3], transition=moves[:3]) + expected(y[3:], transition=moves[3:]))
    ends = [log_prob(y, INITIAL, STICKY, dist.Normal(MEANS), final=[state]) for state in (0, 1)]
    assert np.logaddexp(*ends) == pytest.approx(expected(y))


def test_columns_with_gaps_and_values_outside_the_support():
    rows = np.array([[0.1, 0.3, 2], [np.nan, 2.0, np.nan], [2.5, 3.1, 5]])
    emissions = [
        dist.MultivariateNormal(np.stack([MEANS] * 2, 1), np.array([[1, 0.5], [0.5, 1]])),
        dist.Poisson(np.array([1.0, 4])),
    ]
    pairs = [
        [stats.multivariate_normal.pdf(row[:2], [mean] * 2, [[1, 0.5], [0.5, 1]]) for mean in MEANS]
        for row in np.nan_to_num(rows)
    ]
    pairs[1] = stats.norm.pdf(2.0, MEANS)
    emission = pairs * np.nan_to_num(stats.poisson.pmf(rows[:, 2:], [1, 4]), nan=1)
    assert log_prob(rows, INITIAL, STICKY, emissions) == pytest.approx(
        forward_log_likelihood(INITIAL, STICKY, emission)
    )
    assert log_prob(np.array([0, 2]), INITIAL, STICKY, dist.Categorical(STICKY)) == -np.inf


def test_outputs_on_arcs_and_their_samples():
    probs = np.array([[[2 / 3, 1 / 3], [0, 1]], [[1, 0], [0.5, 0.5]]])
    hmm = bh.HiddenMarkov([1, 0], [[0.5, 0.5], [0.1, 0.9]], dist.Categorical(probs), emit_on="arcs", num_steps=3)
    assert np.exp(jax.jit(hmm.log_prob)(np.array([1, 1, 0]))) == pytest.approx(0.17884259)
    drawn = jax.jit(lambda key: hmm.sample(key, (20_000,)))(jax.random.key(0))
    assert (drawn == np.array([1, 1, 0])).all(1).mean() == pytest.approx(0.1788, abs=0.01)


def test_it_passes_through_jit_and_vmap():
    build = jax.vmap(
        lambda means: bh.HiddenMarkov(jnp.asarray(INITIAL), jnp.asarray(STICKY), dist.Normal(means), num_steps=2)
    )
    scores = jax.jit(jax.vmap(lambda hmm, y: hmm.log_prob(y)))(build(np.stack([MEANS, -MEANS])), Y)
    assert_allclose(scores, [expected(Y[0]), expected(Y[1], means=-MEANS)])


def test_shapes_that_cannot_be_right_are_named():
    with pytest.raises(bh.ModelError, match="disagree on the number of steps"):
        bh.HiddenMarkov(INITIAL, np.stack([STICKY] * 4), dist.Normal(MEANS), num_steps=4)
    with pytest.raises(bh.ModelError, match="to_event"):
        bh.HiddenMarkov(INITIAL, STICKY, dist.Normal(np.zeros((2, 3))))


@pytest.mark.parametrize(
    ("make_emission", "reference"),
    [
        (lambda: dist.Uniform(MEANS, MEANS + 4), stats.uniform(MEANS, 4)),
        (lambda: dist.Pareto(MEANS + 0.5, 3.0), stats.pareto(3, scale=MEANS + 0.5)),
        (lambda: dist.TruncatedNormal(1.0, 2.0, low=MEANS), stats.truncnorm((MEANS - 1) / 2, np.inf, 1, 2)),
    ],
)
def test_emission_support_may_differ_by_state(make_emission, reference):
    y = np.array([3.7, 1.0, np.nan, 3.9])
    actual = jax.jit(lambda: bh.HiddenMarkov(INITIAL, STICKY, make_emission()).log_prob(y))()
    densities = np.nan_to_num(reference.pdf(y[:, None]), nan=1)
    assert actual == pytest.approx(forward_log_likelihood(INITIAL, STICKY, densities))


def test_masked_emission_ignores_values_outside_its_support():
    counts = np.array([2, -1, 5])
    emission = dist.Poisson(MEANS + 1).mask(counts[:, None] >= 0)
    masses = np.where(counts[:, None] < 0, 1, stats.poisson.pmf(counts[:, None], MEANS + 1))
    assert log_prob(counts, INITIAL, STICKY, emission) == pytest.approx(forward_log_likelihood(INITIAL, STICKY, masses))


def test_support_and_reparameterization_follow_numpyro():
    counts, lengths = dist.Poisson(MEANS + 1), dist.Exponential(MEANS + 1)
    cases = [(counts, True), (dist.Binomial(np.array([3, 5]), 0.5), True), ([counts, counts], True), (lengths, False)]
    for emission, is_discrete in [*cases, ([counts, lengths], False)]:
        hmm = bh.HiddenMarkov(INITIAL, STICKY, emission, num_steps=3)
        assert (hmm.support.is_discrete, hmm.support.event_dim, hmm.has_rsample) == (is_discrete, hmm.event_dim, False)
        assert hmm.support(np.ones(hmm.event_shape))
        assert hmm.support(np.full(hmm.event_shape, 0.5)) != is_discrete


def test_arguments_are_validated_unless_disabled():
    emission = dist.Normal(MEANS)
    for initial, transition, message in [([2, 3], STICKY, "initial.*5"), (INITIAL, [[1.5, -0.5], [0, 1]], "-0.5")]:
        with pytest.raises(ValueError, match=message):
            bh.HiddenMarkov(initial, transition, emission)
        with numpyro.validation_enabled(False):
            bh.HiddenMarkov(initial, transition, emission)
    assert log_prob(Y[0], 2 * INITIAL, STICKY, emission, validate_args=False) == pytest.approx(
        expected(Y[0]) + np.log(2)
    )
    assert log_prob(Y[0], INITIAL, STICKY / 2, emission, final=np.full(2, 0.5)) == pytest.approx(
        expected(Y[0]) + np.log(0.25)
    )


def model(y=None):
    means = numpyro.sample("means", dist.Normal(np.array([-1.0, 2.0]), 1).to_event(1))
    with numpyro.plate("series", 3):
        numpyro.sample("y", bh.HiddenMarkov(INITIAL, STICKY, dist.Normal(means, 0.8), num_steps=40), obs=y)


def test_plain_svi_and_predictive_under_a_plate():
    y = two_regimes()[0].reshape(3, 40)
    guide = autoguide.AutoDelta(model)
    fitted = SVI(model, guide, numpyro.optim.Adam(0.1), Trace_ELBO()).run(jax.random.key(0), 150, y, progress_bar=False)
    assert_allclose(guide.median(fitted.params)["means"], MEANS, atol=0.3)
    assert jax.jit(Predictive(model, num_samples=5))(jax.random.key(1))["y"].shape == (5, 3, 40)


def test_a_declared_model_runs_under_plain_mcmc():
    function, arguments = bh.HMM(2, bh.Normal(bh.Param(ordered=True), 0.8)).numpyro(two_regimes()[0] + 1000)
    sampler = MCMC(NUTS(function), num_warmup=100, num_samples=100, progress_bar=False)
    sampler.run(jax.random.key(0), *arguments)
    assert_allclose(sampler.get_samples()["y_mean"].mean(0), MEANS + 1000, atol=0.3)
