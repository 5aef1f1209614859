"""An HMM as one would write it in NumPyro alone: a log-space scan under autodiff, and NUTS with its defaults."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro.infer import MCMC, NUTS, init_to_value


def forward(log_initial, log_transition, log_emission):
    """`log_transition` is one matrix, or one for the move into each row."""

    def step(alpha, row):
        moves = log_transition if row[1] is None else row[1]
        return logsumexp(alpha[:, None] + moves, 0) + row[0], None

    by_row = log_transition[1:] if log_transition.ndim == 3 else None
    return logsumexp(jax.lax.scan(step, log_initial + log_emission[0], (log_emission[1:], by_row))[0])


def ordered(name, prior, states):
    """Sorted values, without which the chains would each settle on their own numbering of the states."""
    support = (
        dist.constraints.positive_ordered_vector if isinstance(prior, dist.Gamma) else dist.constraints.ordered_vector
    )
    values = numpyro.sample(name, dist.ImproperUniform(support, (), (states,)))
    numpyro.factor(f"{name}_prior", prior.log_prob(values).sum())
    return values


def model(y, states, family="normal", x=None):
    """`y` is (steps,), or (sequences, steps) with a covariate `x` of the same shape on the transitions."""
    initial = numpyro.sample("initial", dist.Dirichlet(jnp.ones(states)))
    if family == "poisson":
        emission = dist.Poisson(ordered("rate", dist.Gamma(3.0, 3.0 / y.mean()), states))
    else:  # on standardised data, where NumPyro's random starts are sensible
        y = (y - y.mean()) / y.std()
        sd = numpyro.sample("sd", dist.LogNormal(np.log(0.5), 0.75).expand([states]).to_event(1))
        emission = dist.Normal(ordered("mean", dist.Normal(0, 1.5), states), sd)
    scores = emission.log_prob(y[..., None])
    if x is None:
        transition = numpyro.sample("transition", dist.Dirichlet(1 + 4 * jnp.eye(states)).to_event(1))
        numpyro.factor("y", forward(jnp.log(initial), jnp.log(transition), scores))
        return
    coef = numpyro.sample("coef", dist.Normal(jnp.array([-1.7, 0]), 1.5).expand([states * (states - 1), 2]).to_event(2))
    full = jnp.zeros((states, states, 2)).at[~np.eye(states, dtype=bool)].set(coef)
    log_transition = jax.nn.log_softmax(full[..., 0] + full[..., 1] * x[..., None, None])
    numpyro.factor("y", jax.vmap(forward, (None, 0, 0))(jnp.log(initial), log_transition, scores).sum())


def prepare(chains):
    """Call before any other use of JAX: double precision, and a device for each chain."""
    # With XLA's library fusions inside the scan, parallel chains run slower and grow until memory runs out.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_experimental_ynn_fusion_type="
    numpyro.enable_x64()
    numpyro.set_host_device_count(chains)


def sample(*arguments, chains=4, warmup=1000, draws=1000, seed=0, start=None):
    """Draws by chain, and the share of transitions that diverged. Sites that `start` leaves out begin at random."""
    kernel = NUTS(model) if start is None else NUTS(model, init_strategy=init_to_value(values=start))
    sampler = MCMC(kernel, num_warmup=warmup, num_samples=draws, num_chains=chains, progress_bar=False)
    sampler.run(jax.random.key(seed), *arguments)
    return jax.device_get(sampler.get_samples(True)), float(sampler.get_extra_fields()["diverging"].mean())
