"""Running a hand-written NumPyro model under handlers, to read its chain, priors and coordinates."""

from collections.abc import Callable
from dataclasses import replace
from threading import RLock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from bayeshmm.declare.blocks.simplexes import from_zero_sum, to_zero_sum
from bayeshmm.declare.problem import Values
from bayeshmm.declare.sites import (
    Message,
    Trace,
    chain_sites,
    compute_site_log_prob,
    describe_support,
    innermost,
    is_in_control_flow,
    is_latent,
    support_of,
)
from bayeshmm.distributions.missing import cdf_bounds
from bayeshmm.errors import ModelError
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.moves import Dense

_HANDLER_LOCK = RLock()  # all threads share NumPyro's stack of handlers


class Evaluated(NamedTuple):
    chain: Chain
    priors: dict[str, Array]
    other: Array
    derived: Values
    supports: dict[str, Array]  # see `describe_support`


class _KeyRequests(Messenger):
    """Records whether a model asks for a random key other than to sample a visible site."""

    is_requested = False

    def process_message(self, message: Message) -> None:
        self.is_requested |= message["type"] in ("prng_key", "control_flow")


def _end_to_end(chains: list[Chain]) -> Chain:
    if len(chains) == 1:
        return chains[0]

    def by_row(chain: Chain) -> Chain:
        rows, states = chain.scores.shape
        initial, final = (
            jnp.broadcast_to(0.0 if x is None else x, (rows, states)) for x in (chain.initial, chain.final)
        )
        return replace(
            chain,
            initial=initial,
            final=final,
            moves=Dense(jnp.broadcast_to(chain.moves.weights, (rows, states, states))),
        )

    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *map(by_row, chains))


class Source:
    """A model function with the parts of its data that stay concrete. `arrays` are the parts that are traced.

    It compares as what it traced to, so a program that calls it afresh must be keyed on its identity too.
    """

    def __init__(self, call: Callable[[Any], Any]) -> None:
        self.call = call
        self.key: Any = None  # set once the model has been traced, to what it traced to
        self.requests_keys = False
        self.continuous_columns = 0
        self.mixture_sizes: list[int] = []  # the numbers of components of the mixture emissions
        self.bounded_sites: dict[str, int] = {}  # see `count_bounds`
        self.has_support_bounds = False  # whether an emission's support has bounds, which may be estimated
        self.reference_scores = np.zeros(0)  # see `compute_reference_scores`
        self.has_estimated_width: np.ndarray | None = None  # by state; found when a density first spikes

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self.key == other.key

    def trace(self, arrays: Any, choose: Callable[[Message], Any], key: Any = None) -> Trace:
        requests = _KeyRequests(self.call)
        seeded = handlers.seed(requests, jax.random.key(0) if key is None else key)
        chosen = handlers.substitute(seeded, substitute_fn=lambda site: choose(site) if is_latent(site) else None)
        with _HANDLER_LOCK:
            trace = handlers.trace(chosen).get_trace(arrays)
        self.requests_keys |= requests.is_requested
        return trace

    def at(self, arrays: Any, values: Values, key: Any = None) -> Trace:
        return self.trace(arrays, lambda site: values[site["name"]], key)

    def compute_log_probs(self, arrays: Any, values: Values, key: Array) -> Values:
        """Return the log-density of each sample site, with the model seeded by `key`."""
        trace = self.at(arrays, values, key)
        return {name: compute_site_log_prob(site) for name, site in trace.items() if site["type"] == "sample"}

    def evaluate(self, arrays: Any, values: Values) -> Evaluated:
        trace = self.at(arrays, values)
        chained = chain_sites(trace)
        chain = _end_to_end([site.build_chain() for site in chained.values()])
        latent = {name: site for name, site in trace.items() if is_latent(site)}
        observed = [
            site
            for name, site in trace.items()
            if site["type"] == "sample" and site["is_observed"] and name not in chained
        ]
        return Evaluated(
            chain,
            {name: compute_site_log_prob(site) for name, site in latent.items()},
            sum(map(compute_site_log_prob, observed), jnp.zeros(())),
            {name: jnp.asarray(site["value"]) for name, site in trace.items() if site["type"] == "deterministic"},
            {name: support for name, site in latent.items() if (support := describe_support(site)) is not None},
        )

    def constrain(
        self, arrays: Any, free: Values, shapes: dict[str, tuple[int, ...]], allow_zeros: bool
    ) -> tuple[Values, Values]:
        """The model runs, since one site's support may depend on another's value."""
        log_jacobians = {}

        def choose(site: Message) -> Array:
            name = site["name"]
            coordinates, shape = free[name], shapes[name]
            if (step := site.get("infer", {}).get("_scan_current_index")) is not None:
                coordinates, shape = coordinates.reshape(shape[0], -1)[step], _get_sample_shape(site)
            value, log_jacobians[name] = _constrain_site(site, coordinates, shape, allow_zeros)
            return value

        latent = {name: site for name, site in self.trace(arrays, choose).items() if is_latent(site)}
        for name, site in latent.items():
            if is_in_control_flow(site):  # what `choose` recorded belongs to the body's trace
                log_jacobians[name] = _constrain_site(site, free[name], shapes[name], allow_zeros)[1]
        return {name: site["value"] for name, site in latent.items()}, log_jacobians

    def unconstrain(self, arrays: Any, values: Values) -> Values:
        return {name: free_coordinates(site) for name, site in self.at(arrays, values).items() if is_latent(site)}

    def sample_prior(self, arrays: Any, key: Array) -> Values:
        return {
            name: site["value"] for name, site in self.trace(arrays, flat_prior_guess, key).items() if is_latent(site)
        }

    def emit(self, arrays: Any, values: Values, key: Array, path: Array, given: bool) -> Values:
        """Outputs with one row a slot, as for a declared model; the sequences of all sites are end to end."""
        drawn, used = [], 0
        sites = chain_sites(self.at(arrays, values))
        for site, site_key in zip(sites.values(), jax.random.split(key, len(sites)), strict=True):
            hmm, value, shape, chain = site.hmm, site.value, site.row_shape, site.build_chain()
            rows = hmm.emit(site_key, chain, path[used : used + len(chain.start)], shape)
            rows = jnp.where(jnp.isnan(value), rows, value) if given else rows
            drawn.append(_by_slot(rows.reshape(int(np.prod(shape)), -1), chain, hmm.lead))
            used += len(chain.start)
        return {next(iter(sites)): jnp.concatenate(drawn)}

    def cell_cdfs(self, arrays: Any, values: Values) -> dict[str, tuple[Array, Array]]:
        sites = chain_sites(self.at(arrays, values))
        parts = []
        for site in sites.values():
            hmm, chain = site.hmm, site.build_chain()
            bounds = jnp.concatenate(hmm.by_cell(cdf_bounds, site.value), -2)
            parts.append(
                _by_slot(bounds.reshape(-1, hmm.num_states ** (1 + hmm.lead), *bounds.shape[-2:]), chain, hmm.lead)
            )
        joined = jnp.concatenate(parts)
        return {next(iter(sites)): (joined[..., 0], joined[..., 1])}

    def score_own_samples(self, arrays: Any, values: Values) -> Array:
        """Return each state's log-density of a fixed random draw from itself. Shifting a state does not change it."""
        total = jnp.zeros(())
        for hmm, _, _ in chain_sites(self.at(arrays, values)).values():
            for emission in hmm.emissions:
                if not emission.support.is_discrete:
                    total += emission.log_prob(emission.sample(jax.random.key(0))).reshape(-1, hmm.num_states).mean(0)
        return total


def _by_slot(rows: Array, chain: Chain, lead: int) -> Array:
    return rows[jnp.arange(len(chain.start)) - chain.start.cumsum()] if lead else rows


def _get_sample_shape(site: Message) -> tuple[int, ...]:
    return site["fn"].shape(site["kwargs"]["sample_shape"])


def _constrain_site(site: Message, free: Array, shape: tuple[int, ...], allow_zeros: bool) -> tuple[Array, Array]:
    """Return the site's value and log Jacobian. With `allow_zeros`, negligible probabilities become exact zeros."""
    support = support_of(site)
    if type(support) is not type(constraints.simplex):
        transform = biject_to(support)
        x = free.reshape(transform.inverse_shape(shape))
        value = transform(x)
        return value, jnp.sum(transform.log_abs_det_jacobian(x, value))
    logs = jax.nn.log_softmax(from_zero_sum(free, np.ones(shape, bool)))
    log_tiny = float(np.log(jnp.finfo(logs.dtype).tiny))
    if allow_zeros:  # an exact zero has no coordinates, so it goes to a tiny value, and comes back from one
        return jnp.where(logs < 0.24 * log_tiny, 0, jnp.exp(logs)), logs.sum()
    # A sparse Dirichlet is infinite at zero, yet has mass below any float. The value stops short of underflow, and the
    # Jacobian term takes over the rest of the prior's log-density, so that their sum stays exact.
    representable = jnp.maximum(logs, 0.45 * log_tiny)
    log_jacobian = logs.sum()
    if site["type"] == "sample" and isinstance(prior := innermost(site["fn"]), dist.Dirichlet):
        weight = 1 if site["scale"] is None else jnp.expand_dims(site["scale"], range(-site["fn"].event_dim, 0))
        log_jacobian += jnp.sum(weight * (prior.concentration - 1) * (logs - representable))
    return jnp.exp(representable), log_jacobian


def flat_prior_guess(site: Message) -> Any:
    """A draw from the site's prior, or a random point of its support if it has no sampler. None keeps a param's own."""
    if site["type"] == "param":
        return None
    key = site["kwargs"]["rng_key"]
    if key is None:  # a handler inside the model has set the value
        return None
    try:
        return site["fn"].sample(key, site["kwargs"]["sample_shape"])
    except ModelError as error:
        raise ModelError(f"The site {site['name']!r} is not observed, so it is sampled. {error}") from None
    except NotImplementedError:
        transform = biject_to(site["fn"].support)
        return transform(jax.random.normal(key, transform.inverse_shape(_get_sample_shape(site))))


def free_coordinates(site: Message) -> Array:
    support, value = support_of(site), jnp.asarray(site["value"], float)
    if type(support) is type(constraints.simplex):
        return to_zero_sum(value, np.ones(value.shape, bool))
    return jnp.nan_to_num(biject_to(support).inv(value), nan=jnp.nan, posinf=36.0, neginf=-36.0).ravel()
