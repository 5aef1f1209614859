"""A factorial HMM in plain NumPyro: two appliances switch on and off independently, and one meter reads their sum.

The hidden state is the pair (small, large), so its transition matrix is the Kronecker product of theirs.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import bayeshmm as bh

IS_ON = ((0, 0), (0, 1), (1, 0), (1, 1))


def model(data):
    moves = numpyro.sample("moves", dist.Dirichlet(jnp.ones((2, 2, 2))).to_event(2))  # (appliance, from, to)
    # Positive increments tell on from off, and one appliance from the other.
    increments = numpyro.sample("increments", dist.LogNormal(0.0, 1.0).expand([2]).to_event(1))
    power = numpyro.deterministic("power", jnp.cumsum(increments))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    reading = dist.Normal(jnp.array(IS_ON) @ power, noise)
    hmm = bh.HiddenMarkov(jnp.full(4, 0.25), jnp.kron(moves[0], moves[1]), reading, num_steps=len(data["meter"]))
    numpyro.sample("meter", hmm, obs=data["meter"])
