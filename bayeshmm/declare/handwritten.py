"""Binding a hand-written NumPyro model to its data."""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.data.layout import lay_out
from bayeshmm.data.table import Table, as_column, blank_like, listed
from bayeshmm.declare.blocks.build import check_range, check_sums
from bayeshmm.declare.collapse import compute_reference_scores
from bayeshmm.declare.given import check_names
from bayeshmm.declare.probing import Probe
from bayeshmm.declare.problem import Binding, Bound, Params, Reported, Site, Target, Values
from bayeshmm.declare.programs import freeze, run
from bayeshmm.declare.sites import ChainSite, chain_sites, check_site, count_bounds, innermost, is_latent, scale_of
from bayeshmm.declare.traced import Traced
from bayeshmm.declare.tracing import Source, flat_prior_guess, free_coordinates
from bayeshmm.errors import DataError, ModelError

_NEEDS_CONCRETE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError)


def _as_arrays(data: Any) -> Any:
    """Tables and lists as NumPy arrays, which a model can index and JAX can trace."""
    if hasattr(data, "columns"):
        data = {name: data[name] for name in data.columns}
    if isinstance(data, Mapping):
        return {name: _as_arrays(value) for name, value in data.items()}
    is_series = hasattr(data, "to_numpy") or isinstance(data, np.ndarray | jax.Array)
    is_list = isinstance(data, list) and all(item is None or np.isscalar(item) for item in data)
    return (
        as_column(data.to_numpy() if hasattr(data, "to_numpy") else data, "data")
        if (is_series or is_list) and np.ndim(data)
        else data
    )


def _split(model: Callable[..., Any], data: Any, trace_arrays: bool) -> tuple[Source, list[Any]]:
    """Numeric arrays become arguments, so that new data reuses compiled programs."""
    leaves, structure = jax.tree.flatten(data)
    traced = [trace_arrays and isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf" for leaf in leaves]

    def call(arrays: list[Any]) -> Any:
        remaining = iter(arrays)
        return model(
            jax.tree.unflatten(
                structure, [next(remaining) if flag else leaf for leaf, flag in zip(leaves, traced, strict=True)]
            )
        )

    return Source(call), [leaf for leaf, flag in zip(leaves, traced, strict=True) if flag]


class _SiteLayout(NamedTuple):
    """The static facts of a chain site. It holds no arrays of the trace, which would keep them in JAX's caches."""

    name: str
    num_states: int
    lead: int
    row_shape: tuple[int, ...]
    kind: str | None  # "symbols" or "angles", for outputs that are not plain numbers
    is_continuous: np.ndarray  # by column
    has_support_bounds: bool
    mixture_sizes: set[int]


def _read_layout(name: str, site: ChainSite) -> _SiteLayout:
    hmm, emissions = site.hmm, site.hmm.emissions
    kinds = {"Categorical": "symbols", "VonMises": "angles", "WrappedCauchy": "angles"}
    emission = type(innermost(emissions[0])).__name__
    kind = next((kind for family, kind in kinds.items() if emission.startswith(family) and not hmm.in_columns), None)
    is_continuous = np.repeat(
        [not item.support.is_discrete for item in emissions], [math.prod(item.event_shape) for item in emissions]
    )
    has_bounds = any(isinstance(leaf, jax.Array) for item in emissions for leaf in jax.tree.leaves(item.support))
    sizes = {getattr(innermost(item), "mixture_size", 1) for item in emissions} - {1}
    return _SiteLayout(name, hmm.num_states, hmm.lead, site.row_shape, kind, is_continuous, has_bounds, sizes)


class HandwrittenBinding(Binding):
    def __init__(
        self,
        model: Callable[..., Any],
        data: Any,
        target: Target,
        *,
        state_axes: Mapping[str, Any] | None = None,
        integrate: Sequence[str] | None = None,
    ) -> None:
        self.model, self.target, self.data = model, target, _as_arrays(data)
        self.priors: dict[str, str] = {}
        self._param_sites: set[str] = set()
        self.notes, self.named, self.order_by = [], False, None
        bound = self._trace(self.data)
        problem = bound.problem
        assert isinstance(problem, Traced)
        names = [site.name for site in problem.sites]
        for argument, given in (("state_axes", state_axes), ("integrate", integrate)):
            if isinstance(given, str) or not set(given or ()) <= set(names):
                raise ModelError(f"{argument} is {given!r}, but it must name some of the sites {listed(names)}.")
        self.is_thread_safe = problem.evaluate.func.is_thread_safe  # type: ignore[attr-defined]
        self._probe = Probe(problem)
        self._probe.check_observations(bound)
        self._probe.check_deterministic()
        self.states = list(range(problem.num_states))
        component_axes = self._probe.find_component_axes(problem.source.mixture_sizes)
        self.state_axes = self._probe.state_axes(state_axes, dict(ChainMap(*component_axes)))
        self._sites = tuple(site._replace(state_axes=self.state_axes.get(site.name, ())) for site in problem.sites)
        self.integrate, self._held = self._probe.random_effects(integrate, target)
        self.mixtures = [self._probe.build_mixture(axes, self._sites, self.integrate) for axes in component_axes]
        self.training = self._annotated(bound)
        self.emission_sites = dict.fromkeys(self._probe.emission_sites(self._sites, self.integrate + self._held), 1.0)
        self._label(problem)

    def check_priors(self) -> None:
        """Raise a `ModelError` if a posterior is asked of `numpyro.param` sites, which have no prior."""
        if self.target == "sampler" and self._param_sites:
            raise ModelError(
                f"The model has the param sites {listed(sorted(self._param_sites))}, which NumPyro optimizes and never "
                "samples. Use method='em' or 'gradient', replace them with constants, or give them priors with "
                "numpyro.sample or handlers.lift."
            )

    def _label(self, problem: Traced) -> None:
        self.reported, self.coords = {}, {}
        derived = [Site(name, value.shape, 0, "real") for name, value in self._probe.evaluated.derived.items()]
        for site in (*self._sites, *derived):
            roles = ("state",) if len(site.state_axes) == 1 else ("from_state", "to_state")
            named = dict(zip(site.state_axes, roles, strict=False))
            dims = tuple(named.get(axis, f"{site.name}_dim_{axis}") for axis in range(len(site.shape)))
            self.reported[site.name] = Reported(dims, site.scale)
            self.coords |= {dim: list(range(length)) for dim, length in zip(dims, site.shape, strict=True)}

    def _annotated(self, bound: Bound) -> Bound:
        annotations: dict[str, Any] = {"site_list": self._sites, "random_effects": self.integrate, "held": self._held}
        annotations["deterministic"] = bool(self._probe.evaluated.derived)
        return replace(bound, problem=replace(bound.problem, **annotations))  # type: ignore[type-var]

    def _trace(self, data: Any) -> Bound:
        try:
            return self._trace_with(*_split(self.model, data, True))
        except _NEEDS_CONCRETE:  # the model reads its data with NumPy or Python, so that data must stay concrete
            return self._trace_with(*_split(self.model, data, False))

    def _trace_with(self, source: Source, arrays: list[Any]) -> Bound:
        sites: list[Site] = []
        layouts: list[_SiteLayout] = []
        bounded_sites: dict[str, int] = {}

        def inspect(arrays: list[Any]) -> list[Any]:
            trace = source.trace(arrays, flat_prior_guess)
            for site in trace.values():
                if site["type"] == "plate":  # a subsampled plate also scales its sites, which is not the cause
                    check_site(site)
            chained = chain_sites(trace)
            for site in trace.values():
                check_site(site)
            latent = {name: site for name, site in trace.items() if is_latent(site)}
            sites[:] = [
                Site(name, jnp.shape(site["value"]), free_coordinates(site).size, scale_of(site))
                for name, site in latent.items()
            ]
            self.priors |= {name: _prior_name(site) for name, site in latent.items()}
            self._param_sites |= {name for name, site in latent.items() if site["type"] == "param"}
            bounded_sites.update({name: count for name, site in latent.items() if (count := count_bounds(site))})
            layouts[:] = [_read_layout(name, site) for name, site in chained.items()]
            return [(site.value, site.hmm.lengths) for site in chained.values()]

        observed = jax.device_get(run(freeze(inspect, arrays)))
        dtype = jnp.result_type(float)
        values = {site.name: jax.ShapeDtypeStruct(site.shape, dtype) for site in sites}
        free = {site.name: jax.ShapeDtypeStruct((site.size,), dtype) for site in sites}
        evaluate = freeze(source.evaluate, arrays, values)
        shapes = {site.name: site.shape for site in sites}
        to_values = freeze(partial(source.constrain, shapes=shapes, allow_zeros=self.target != "sampler"), arrays, free)
        to_free = freeze(source.unconstrain, arrays, values)
        first = layouts[0]
        name = first.name
        self.output_kinds = {name: first.kind} if first.kind else {}
        self.whole_outputs = set() if first.is_continuous.any() else {name}
        source.key = (evaluate.func, to_values.func)
        source.continuous_columns = int(first.is_continuous.sum())
        source.mixture_sizes = sorted(set().union(*(layout.mixture_sizes for layout in layouts)))
        source.bounded_sites = bounded_sites
        source.has_support_bounds = any(layout.has_support_bounds for layout in layouts)
        problem = Traced(evaluate, to_values, to_free, source, arrays, tuple(sites), first.num_states, self.target)

        rows, lengths, references = [], [], []
        for site_layout, (value, own_lengths) in zip(layouts, observed, strict=True):
            shape = site_layout.row_shape
            rows.append(value.reshape(int(np.prod(shape)), len(site_layout.is_continuous)).astype(float))
            lengths.append(np.tile(shape[-1:] if own_lengths is None else own_lengths, int(np.prod(shape[:-1]))))
            if lengths[-1].sum() != len(rows[-1]) or not len(rows[-1]):
                raise DataError(
                    f"The site {site_layout.name!r} observes {len(rows[-1])} rows, "
                    f"but its lengths add up to {lengths[-1].sum()}."
                )
            references.append(compute_reference_scores(rows[-1][:, site_layout.is_continuous]))
        outputs, source.reference_scores = np.concatenate(rows), np.concatenate(references)
        table = Table({name: outputs if outputs.shape[1] > 1 else outputs[:, 0]}, np.concatenate(lengths))
        layout = lay_out(table, lead=first.lead, size=table.num_rows + first.lead * len(table.lengths))
        return Bound(problem, layout, table, {name: outputs})

    def bind(self, data: Any, after: Any = None, soften_start: bool = False) -> Bound:
        data = _as_arrays(data)
        if after is not None:
            data = jax.tree.map(
                lambda old, new: np.concatenate([old, new]) if np.ndim(new) else new, _as_arrays(after), data
            )
        bound = self._trace(data)
        if [site[:2] for site in bound.problem.sites] != [site[:2] for site in self._sites]:
            shapes = {site.name: site.shape for site in bound.problem.sites}
            raise DataError(f"On this data the model's sites have other shapes than in training: {shapes}.")
        return self._annotated(bound)

    @cached_property
    def feeds_back(self) -> bool:  # type: ignore[override]
        """Whether another array is the output shifted, or swapping two outputs changes the scores of a third row."""
        (observed,) = self.training.outputs.values()
        y = observed[:, 0]
        arrays = [
            leaf for leaf in jax.tree.leaves(self.data) if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"
        ]
        columns = [column for leaf in arrays if len(leaf) == len(y) > 8 for column in leaf.reshape(len(y), -1).T]
        if any(np.mean(column[1:] == y[:-1]) > 0.9 > np.mean(y[1:] == y[:-1]) for column in columns):
            return True
        return self._probe.reads_other_rows(self.training)

    def count_rows(self, data: Any) -> int:
        return self.bind(data).table.num_rows

    def _with_rows(self, data: Any, change: Callable[[str, np.ndarray, bool], Any]) -> Any:
        """The data, with `change(name, array, whether it is the observed one)` for each array of one row a step."""
        bound = self.training if data is None else self.bind(data)
        (observed,) = bound.outputs.values()
        if len(bound.table.lengths) > 1:
            raise DataError("A hand-written model can be lengthened only when its data is one sequence.")

        def visit(path: Any, leaf: Any) -> Any:
            if np.shape(leaf)[:1] != observed.shape[:1]:
                return leaf
            is_output = leaf.dtype.kind in "biuf" and any(
                np.array_equal(column, leaf.reshape(len(leaf), -1)[:, 0], equal_nan=True) for column in observed.T
            )
            return change(jax.tree_util.keystr(path, simple=True), leaf, is_output)

        return jax.tree.map_with_path(visit, self.data if data is None else _as_arrays(data))

    def resized(self, data: Any, num_steps: int | None, num_sequences: int) -> Any:
        """Data to simulate on: as it is, or cut or stretched to `num_steps` rows."""

        def resize(name: str, leaf: np.ndarray, is_output: bool) -> np.ndarray:
            if not is_output and len(leaf) < num_steps:  # type: ignore[operator]
                raise DataError(f"{num_steps} steps need as many rows of {name!r}. Pass them in data=.")
            return leaf[np.arange(num_steps) % len(leaf)]  # type: ignore[arg-type]

        if num_sequences != 1:
            raise ModelError(
                "A hand-written model simulates the sequences that its data has. Leave num_sequences= out."
            )
        return (self.data if data is None else data) if num_steps is None else self._with_rows(data, resize)

    def extended(self, data: Any, horizon: int, future: Any) -> Any:
        """The data, with `horizon` more rows: missing outputs, and covariates from `future`."""
        coming = {} if future is None else _as_arrays(future)

        def extend(name: str, leaf: np.ndarray, is_output: bool) -> np.ndarray:
            if not is_output and len(coming.get(name, ())) < horizon:
                raise DataError(
                    f"A forecast needs the coming values of {name!r}. Pass them as future=, one row a step."
                )
            return np.concatenate([leaf, blank_like(leaf, horizon) if is_output else coming[name][:horizon]])

        return self._with_rows(data, extend)

    def given_values(self, given: Params) -> Values:
        check_names(given, self.reported)
        values = {}
        for site in self._sites:
            value = given.get(site.name, np.nan)
            if np.shape(value) not in ((), site.shape):
                raise ModelError(f"{site.name} has shape {np.shape(value)}, but the model needs {site.shape}.")
            values[site.name] = np.broadcast_to(value, site.shape)
            check_range(site.name, values[site.name], site.scale)
            if site.is_simplex:
                check_sums(site.name, values[site.name])
        return values

    def is_symmetric(self, order: np.ndarray) -> bool:
        return bool(self.state_axes) and self._probe.is_symmetric(self._sites, order, integrated=self.integrate)


def _prior_name(site: dict[str, Any]) -> str:
    return "none" if site["type"] == "param" else f"{type(innermost(site['fn'])).__name__}, as written in the model"
