"""Reading and validating the sites of a NumPyro trace."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.distributions.util import is_identically_one

from bayeshmm.declare.problem import Scale
from bayeshmm.distributions.hidden_markov import HiddenMarkov
from bayeshmm.errors import ModelError
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.moves import Dense

type Message = dict[str, Any]  # one site, as NumPyro's handlers see it
type Trace = dict[str, Message]


class ChainSite(NamedTuple):
    """An observed `HiddenMarkov` site, with its plates and masks applied to its value."""

    hmm: HiddenMarkov
    value: Array  # NaN in masked sequences
    mask: Array | None  # of the batch shape: whether each member adds to the likelihood

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The batch shape, then the number of steps."""
        return self.value.shape[: self.value.ndim - self.hmm.event_dim + 1]

    def build_chain(self) -> Chain:
        """Return the chain. Masked sequences are normalized, so that their log-likelihood is exactly zero."""
        chain = self.hmm.chain(self.hmm.cell_scores(self.value))
        if self.mask is None:
            return chain
        is_scored = jnp.repeat(self.mask.ravel(), len(chain.start) // self.mask.size)[:, None]

        def normalize_weights(log_weights: Array) -> Array:
            return jax.nn.log_softmax(jnp.where((log_weights == -jnp.inf).all(-1, keepdims=True), 0, log_weights))

        weights = chain.moves.weights
        return replace(
            chain,
            initial=jnp.where(is_scored, chain.initial, normalize_weights(chain.initial)),
            moves=Dense(jnp.where(is_scored[..., None], weights, normalize_weights(weights))),
            final=None if chain.final is None else jnp.where(is_scored, chain.final, 0),
        )


def is_latent(site: Message) -> bool:
    return site["type"] == "param" or (site["type"] == "sample" and not site["is_observed"])


def is_in_control_flow(site: Message) -> bool:
    """Return whether a finished `scan` or `cond` recorded the site."""
    return site.get("_control_flow_done", False)


def support_of(site: Message) -> constraints.Constraint:
    support = site["kwargs"].get("constraint", constraints.real) if site["type"] == "param" else site["fn"].support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def scale_of(site: Message) -> Scale:
    support = support_of(site)
    known: list[tuple[Any, Scale]] = [
        (constraints.simplex, "probability"),
        (constraints.unit_interval, "probability"),
        (constraints.positive, "positive"),
        (constraints.nonnegative, "positive"),
        (constraints.circular, "circle"),
        (constraints.positive_definite, "covariance"),
    ]
    return next((scale for constraint, scale in known if type(support) is type(constraint)), "real")


def count_bounds(site: Message) -> int:
    """Return the number of bounds, 0 to 2, of an elementwise support that is not merely positive or circular."""
    support = support_of(site)
    if support.event_dim or scale_of(site) in ("positive", "circle"):
        return 0
    return hasattr(support, "lower_bound") + hasattr(support, "upper_bound")


def innermost(distribution: Any) -> Any:
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


def _read_chain_site(site: Message) -> ChainSite | None:
    """Return the site as part of the chain, or None unless it is an observed, unscaled `HiddenMarkov`."""
    if site["type"] != "sample" or not site["is_observed"] or _is_scaled(site):
        return None
    hmm, masks = _unwrap_masks(site["fn"])
    if not isinstance(hmm, HiddenMarkov):
        return None
    value = jnp.asarray(site["value"])
    try:
        own_batch, num_steps = hmm.split_shape(value)
        batch = jnp.broadcast_shapes(own_batch, site["fn"].shape()[: -hmm.event_dim])
    except ValueError as error:
        raise ModelError(f"The site {site['name']!r} cannot score its value. {error}") from None
    value = jnp.broadcast_to(value, (*batch, num_steps, *hmm.event_shape[1:]))
    if not masks:
        return ChainSite(hmm, value, None)
    mask = jnp.stack([jnp.broadcast_to(mask, (*batch, *(1,) * hmm.event_dim)) for mask in masks]).all(0)
    return ChainSite(hmm, jnp.where(mask, value, jnp.nan), mask.reshape(batch))


def _is_scaled(site: Message) -> bool:
    return site["scale"] is not None and not is_identically_one(site["scale"])


def _unwrap_masks(distribution: Any) -> tuple[Any, list[Array]]:
    """Return the distribution without its wrappers, and its masks, shaped to broadcast against a value."""
    masks = []
    while isinstance(distribution := innermost(distribution), dist.MaskedDistribution):
        masks.append(jnp.expand_dims(distribution._mask, range(-distribution.event_dim, 0)))
        distribution = distribution.base_dist
    return distribution, masks


def chain_sites(trace: Trace) -> dict[str, ChainSite]:
    """The sites whose sequences make up the chain: the first `HiddenMarkov`, and any others of its size."""
    found = {name: chain_site for name, site in trace.items() if (chain_site := _read_chain_site(site))}
    if not found:
        raise ModelError(_explain_missing_chain(trace))
    sizes = {name: (hmm.num_states, hmm.lead, hmm.event_shape[1:]) for name, (hmm, _, _) in found.items()}
    first_size = next(iter(sizes.values()))
    return {name: chain_site for name, chain_site in found.items() if sizes[name] == first_size}


def _explain_missing_chain(trace: Trace) -> str:
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    for name, site in samples.items():
        if not isinstance(_unwrap_masks(site["fn"])[0], HiddenMarkov):
            continue
        if not site["is_observed"]:
            return f"The model has no observed HiddenMarkov site: {name!r} has no value. Pass it obs=."
        return (
            f"The site {name!r} is scaled, and a scaled likelihood defines no state probabilities. "
            "Move it out of handlers.scale. For a whole-number weight, repeat the sequence."
        )
    observed = [
        f"{name!r} ({type(innermost(site['fn'])).__name__})" for name, site in samples.items() if site["is_observed"]
    ]
    return (
        f"The model has no observed HiddenMarkov site{', only ' * bool(observed)}{', '.join(observed)}. "
        "Add numpyro.sample(name, bh.HiddenMarkov(...), obs=...), outside any handlers.block."
    )


def compute_site_log_prob(site: Message) -> Array:
    if site["type"] == "param":
        return jnp.zeros(())
    return jnp.sum(site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"]))


def check_site(site: Message) -> None:
    """Raise a `ModelError` that names the site if a fit could not give it the meaning that it has in NumPyro."""
    name, kind = site["name"], site["type"]
    if kind == "plate" and site["kwargs"]["rng_key"] is not None:
        size, subsample_size = site["args"]
        raise ModelError(
            f"The plate {name!r} subsamples {subsample_size} of its {size} rows, but a fit needs the exact "
            "log-density. Remove subsample_size=."
        )
    if kind in ("param", "deterministic") and not isinstance(
        site["value"], Array | np.ndarray | np.generic | int | float
    ):
        raise ModelError(
            f"The {kind} site {name!r} holds a {type(site['value']).__name__}, but only arrays are supported. "
            f"Register each array with its own numpyro.{kind} call."
        )
    if kind == "param" and is_in_control_flow(site):
        raise ModelError(f"The param site {name!r} is inside scan or cond. Move its numpyro.param call outside.")
    if is_latent(site):
        _check_latent_site(site)


def _check_latent_site(site: Message) -> None:
    name, support = site["name"], support_of(site)
    if support is not None and support.is_discrete:
        raise ModelError(f"The site {name!r} is discrete and not observed. Sum it out with bh.HiddenMarkov.")
    if site["type"] == "sample" and isinstance(innermost(site["fn"]), dist.Delta):
        raise ModelError(f"The site {name!r} is an unobserved Delta, which has no density. Use numpyro.deterministic.")
    try:
        biject_to(support)
    except NotImplementedError:
        raise ModelError(
            f"The site {name!r} has the support {support}, which NumPyro cannot map to unconstrained coordinates. "
            "Reparameterize it with handlers.reparam."
        ) from None


def describe_support(site: Message) -> Array | None:
    """Return an array that changes when relabelling moves the site's value to a different support.

    For an elementwise support it is the image of two unconstrained points, with the value's shape after the first axis.
    For any other it is whether the value lies inside. It is None where every permutation preserves the support.
    """
    support = support_of(site)
    if scale_of(site) != "real" or type(support) is type(constraints.real):
        return None
    if support.event_dim:
        return jnp.all(support.check(site["value"])) * 1.0
    return jnp.stack([biject_to(support)(jnp.full(jnp.shape(site["value"]), point)) for point in (-1.0, 1.0)])
