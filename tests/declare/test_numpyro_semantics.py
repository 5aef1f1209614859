"""A hand-written model has NumPyro's log-density, or raises a `ModelError` that names the site."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from numpyro.infer.util import log_density, potential_energy

import bayeshmm as bh
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.kernels.forward_backward import total_log_likelihood

INITIAL, TRANSITION = np.array([0.4, 0.6]), np.array([[0.9, 0.1], [0.3, 0.7]])
DATA = {"y": np.random.default_rng(0).normal(size=12)}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def sample_mean():
    return numpyro.sample("mean", dist.Normal(np.array([-1.0, 1.0]), 2).to_event(1))


def make_hmm(mean, sd=1.0, **options):
    return bh.HiddenMarkov(INITIAL, TRANSITION, dist.Normal(mean, sd), **options)


def observe_series(data, mean=None, sd=1.0):
    numpyro.sample("y", make_hmm(sample_mean() if mean is None else mean, sd), obs=data["y"])


def use_primitives(data):
    sd = numpyro.param("sd", 1.5, constraint=dist.constraints.positive)
    shift = numpyro.param("shift", lambda key: jax.random.normal(key))
    gain = numpyro.primitives.mutable("gain", 2.0)
    mean = numpyro.deterministic("shifted", gain * sample_mean() + shift)
    numpyro.factor("penalty", -(mean**2).sum())
    with numpyro.plate("rows", 12, subsample_size=12):
        numpyro.sample("w", dist.Normal(shift, 2), obs=numpyro.subsample(data["y"], 0))
    numpyro.sample("gaps", dist.Normal(shift, np.ones(3)), obs=data["y"][:3], obs_mask=np.array([True, False, True]))
    observe_series(data, mean, sd)


def use_handlers(data):
    with handlers.scope(prefix="outer"), handlers.scale(scale=0.3):
        sd = jnp.exp(numpyro.sample("log_sd", dist.Normal()))
    with handlers.lift(prior={"lifted": dist.Normal(1, 3)}), handlers.infer_config(config_fn=lambda site: {}):
        shift = numpyro.param("lifted", 0.0)
    with handlers.condition(data={"conditioned": 0.7}), handlers.do(data={"intervened": 0.2}):
        shift += numpyro.sample("conditioned", dist.Normal(shift)) + numpyro.sample("intervened", dist.Normal())
    with handlers.substitute(data={"substituted": 0.1}), handlers.mask(mask=False):
        shift += numpyro.sample("substituted", dist.Normal())
    with handlers.replay(trace={"replayed": {"type": "sample", "is_observed": False, "value": 0.4, "infer": {}}}):
        shift += numpyro.sample("replayed", dist.Normal())
    with handlers.block(), handlers.seed(rng_seed=3):
        shift += numpyro.sample("blocked", dist.Normal())
    with handlers.uncondition():
        shift += numpyro.sample("unconditioned", dist.Normal(), obs=5.0)
    with handlers.reparam(config={"mean": LocScaleReparam(0), "moved": TransformReparam()}):
        shift += numpyro.sample("moved", dist.TransformedDistribution(dist.Normal(), dist.transforms.ExpTransform()))
        mean = sample_mean()
    with handlers.scale(scale=0.5):
        numpyro.sample("tempered", make_hmm(mean), obs=data["y"][:5])
    observe_series(data, mean + shift, sd)


def use_flat_and_dependent_supports(data):
    sd = numpyro.sample("sd", dist.ImproperUniform(dist.constraints.positive, (), ()), sample_shape=(2,))
    low = numpyro.sample("low", dist.ImproperUniform(dist.constraints.real, (), ()).mask(False))
    observe_series(data, numpyro.sample("mean", dist.Uniform(low, low + sd).to_event(1)), sd)


def use_control_flow(data):
    def sample_step(previous, _):
        level = numpyro.sample("level", dist.Gamma(2.0, 1 / previous))
        numpyro.sample("w", dist.Normal(level), obs=0.5)
        return level, level

    _, level = scan(sample_step, 1.0, None, length=12)
    sd = cond(
        data["y"][0] > 0,
        lambda _: numpyro.sample("sd", dist.HalfNormal(1.0)),
        lambda _: numpyro.sample("sd", dist.HalfNormal(9.0)),
        None,
    )
    observe_series(data, sample_mean() + level[:, None], sd)


def scan_over_sequences(data):
    mean = sample_mean()

    def observe_sequence(shift, y):
        numpyro.sample("y", make_hmm(mean + shift), obs=y)
        return shift + 1, None

    scan(observe_sequence, 0.0, data["y"].reshape(3, 4))


def broadcast_over_plates(data):
    mean = sample_mean()
    with numpyro.plate_stack("copies", (2, 3)):
        numpyro.sample("y", make_hmm(mean), obs=data["y"].reshape(3, 4))
    numpyro.sample("z", make_hmm(mean).expand([2]).to_event(1), obs=data["y"])


def mask_sequences(data):
    mean = sample_mean()
    with numpyro.plate("subjects", 3), handlers.mask(mask=np.array([True, False, True])):
        numpyro.sample("y", make_hmm(mean, final=[1]), obs=data["y"].reshape(3, 4))
    unnormalized = bh.HiddenMarkov(2 * INITIAL, TRANSITION / 2, dist.Normal(mean), validate_args=False)
    numpyro.sample("z", unnormalized.mask(np.array([False, True])).to_event(1), obs=data["y"].reshape(2, 6))


def observe_two_widths(data):
    mean = sample_mean()
    observe_series(data, mean)
    emission = dist.Normal(mean[:, None] * np.array([1.0, 2.0])).to_event(1)
    numpyro.sample("z", bh.HiddenMarkov(INITIAL, TRANSITION, emission), obs=data["y"].reshape(6, 2))


def estimate_emission_bounds(data):
    high = numpyro.sample("high", dist.LogNormal(np.zeros(2)).to_event(1))
    emission = dist.Uniform(-4 - high, 3 + high)
    numpyro.sample("y", bh.HiddenMarkov(INITIAL, TRANSITION, emission), obs=data["y"])


@pytest.mark.parametrize(
    "model",
    [
        use_primitives,
        use_handlers,
        use_flat_and_dependent_supports,
        use_control_flow,
        scan_over_sequences,
        broadcast_over_plates,
        mask_sequences,
        observe_two_widths,
        estimate_emission_bounds,
    ],
)
def test_log_density_equals_numpyro(model):
    problem = HandwrittenBinding(model, DATA, "posterior", integrate=[]).training.problem

    @jax.jit
    def compute_both(vector):
        free = problem.split(vector)
        values, log_jacobians = problem.constrain(free)
        actual = total_log_likelihood(problem.chain(values).fold()) + problem.other_log_likelihood(values)
        actual += problem.log_prior(values)
        expected, trace = log_density(model, (DATA,), {}, values)
        # NumPyro takes a param site in its own units, with no Jacobian.
        sampled = [name for name in values if trace[name]["type"] == "sample"]
        unconstrained = values | {name: free[name].reshape(values[name].shape) for name in sampled}
        energy = potential_energy(model, (DATA,), {}, unconstrained)
        return [actual, actual + sum(log_jacobians[name] for name in sampled)], [expected, -energy]

    actual, expected = compute_both(np.random.default_rng(1).uniform(-1, 1, problem.size))
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-10)


def test_sample_shape_shapes_an_improper_site():
    problem = HandwrittenBinding(use_flat_and_dependent_supports, DATA, "posterior", integrate=[]).training.problem
    assert {site.name: site.shape for site in problem.sites} == {"sd": (2,), "low": (), "mean": (2,)}


def subsample_rows(data):
    with numpyro.plate("culprit", 12, subsample_size=4):
        numpyro.sample("y", make_hmm(np.zeros(2)), obs=numpyro.subsample(data["y"][:, None], 1))


def scale_chain(data):
    with handlers.scale(scale=0.5):
        numpyro.sample("culprit", make_hmm(np.zeros(2)), obs=data["y"])


def block_latent_site(data):
    with handlers.block():
        shift = numpyro.sample("hidden", dist.Normal())
    numpyro.sample("culprit", make_hmm(sample_mean() + shift), obs=data["y"])


def declare_param_in_scan(data):
    scan(lambda total, _: (total + numpyro.param("culprit", 1.0), None), 0.0, None, length=2)
    observe_series(data)


def add_site(declare_site):
    return lambda data: (declare_site("culprit"), observe_series(data))


REFUSED_MODELS = {
    "subsample": subsample_rows,
    "scale": scale_chain,
    "block": block_latent_site,
    "param in scan": declare_param_in_scan,
    "pytree param": add_site(lambda name: numpyro.param(name, {"weight": np.zeros(2)})),
    "pytree deterministic": add_site(lambda name: numpyro.deterministic(name, (1.0, 2.0))),
    "module": add_site(lambda name: numpyro.module(name, (lambda key, shape: (shape, [jnp.ones(2)]), print), (2,))),
    "prng_key": add_site(lambda name: numpyro.factor(name, jax.random.normal(numpyro.prng_key()))),
    "discrete": add_site(lambda name: numpyro.sample(name, dist.Bernoulli(0.5), infer={"enumerate": "parallel"})),
    "delta": add_site(lambda name: numpyro.sample(name, dist.Delta(1.0))),
    "sphere": add_site(lambda name: numpyro.sample(name, dist.ProjectedNormal(np.ones(3)))),
    "unobserved": lambda data: numpyro.sample("culprit", make_hmm(np.zeros(2))),
    "no chain": lambda data: numpyro.sample("culprit", dist.Normal(), obs=data["y"]),
}


@pytest.mark.parametrize("name", REFUSED_MODELS)
def test_unsupported_site_is_named(name):
    with pytest.raises(bh.ModelError, match="'culprit"):
        bh.fit(REFUSED_MODELS[name], DATA, "em")


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_param_sites_are_never_sampled(method):
    with pytest.raises(bh.ModelError, match="param sites 'culprit'"):
        bh.fit(add_site(lambda name: numpyro.param(name, 1.0)), DATA, method)


@pytest.mark.parametrize("log_probability", [-3.0, -200.0, -2000.0])
def test_sparse_dirichlet_density_is_exact_below_underflow(log_probability):
    def model(data):
        numpyro.sample("shares", dist.Dirichlet(np.array([0.01, 0.01])))
        observe_series(data, np.zeros(2))

    problem = HandwrittenBinding(model, DATA, "sampler").training.problem

    @jax.jit
    def compute_log_target(free):
        values, log_jacobians = problem.constrain({"shares": free})
        return problem.log_prior(values) + log_jacobians["shares"]

    # The coordinate is the log odds over the square root of 2, and the density in it is proportional to (p q)^0.01.
    log_odds = log_probability - np.log1p(-np.exp(log_probability))
    change = compute_log_target(np.array([log_odds / np.sqrt(2)])) - compute_log_target(np.zeros(1))
    assert change == pytest.approx(0.01 * (2 * log_probability - log_odds - np.log(0.25)))
