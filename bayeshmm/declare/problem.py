"""What inference and queries see of a model that is bound to data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.layout import Layout
from bayeshmm.data.table import Table, rows_with_values
from bayeshmm.errors import ModelError
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.results import Counts

Values = dict[str, Any]  # parameters as the compiled programs hold them: centred, and non-centred effects
Params = dict[str, np.ndarray]  # parameters as users see them, in the data's units

# What is maximised: the likelihood, the posterior density, or that density in free coordinates.
Target = Literal["likelihood", "posterior", "sampler"]
Scale = Literal["real", "positive", "probability", "circle", "covariance"]


class Site(NamedTuple):
    """One named array of parameters."""

    name: str
    shape: tuple[int, ...]
    size: int  # of its free coordinates
    scale: Scale
    state_axes: tuple[int, ...] = ()

    @property
    def is_simplex(self) -> bool:
        """For a hand-written site, where nothing else takes coordinates away from probabilities."""
        return self.scale == "probability" and self.size < int(np.prod(self.shape))


class Reported(NamedTuple):
    """How to label and summarise one array of `Params`."""

    dims: tuple[str, ...]
    scale: Scale


def permute_states(array: np.ndarray, site: Site, order: np.ndarray) -> np.ndarray:
    """The array, which may have leading axes, with new state k being old state `order[k]`."""
    for axis in site.state_axes:
        index = np.concatenate([order, np.arange(len(order), site.shape[axis])])  # STOP keeps its place
        array = array.take(index, axis - len(site.shape))
    return array


class Problem(ABC):
    """A static structure plus arrays. It is a JAX tree, so it is passed whole to compiled programs.

    Methods above the line marked "on the host" are traced; those below it take and return NumPy arrays.
    """

    target: Target
    standardised: ClassVar[bool] = False  # whether every free coordinate is scaled to the data

    @property
    @abstractmethod
    def sites(self) -> tuple[Site, ...]: ...

    @property
    @abstractmethod
    def num_states(self) -> int: ...

    @abstractmethod
    def constrain(self, free: Values) -> tuple[Values, Values]:
        """Values from free coordinates, and each site's log Jacobian."""

    @abstractmethod
    def unconstrain(self, values: Values) -> Values: ...

    @abstractmethod
    def chain(self, values: Values) -> Chain: ...

    @abstractmethod
    def log_prior(self, values: Values) -> Array:
        """The priors that the target counts: for the likelihood, only those of random effects."""

    def other_log_likelihood(self, values: Values) -> Array:
        """Observations outside the chain."""
        return jnp.zeros(())

    @property
    @abstractmethod
    def has_derived(self) -> bool: ...

    @abstractmethod
    def derived(self, values: Values) -> Values:
        """Quantities to report that are functions of the values."""

    @abstractmethod
    def sample_prior(self, key: Array) -> Values: ...

    @abstractmethod
    def emit(self, values: Values, key: Array, path: Array, given: bool = False) -> Values:
        """Outputs along a path through the chain; if `given`, knowing each row's observed part."""

    @abstractmethod
    def cell_cdfs(self, values: Values) -> dict[str, tuple[Array, Array]]:
        """P(Y < y) and P(Y <= y) for each output, of shape (slots, states or arcs, columns)."""

    @property
    @abstractmethod
    def numerical(self) -> tuple[str, ...]:
        """The sites whose M-step has no closed form."""

    @abstractmethod
    def closed_form(self, values: Values, counts: Counts, guess: bool) -> Values:
        """The M-step of the sites that have a closed form; or, if `guess`, a first try at the others."""

    @abstractmethod
    def expected_score(self, counts: Counts) -> Callable[[Values], Array]:
        """The terms of the expected log-likelihood that depend on the numerical sites."""

    @property
    @abstractmethod
    def integrated(self) -> tuple[str, ...]:
        """The random effects, which point fits integrate out."""

    @property
    @abstractmethod
    def spreads(self) -> tuple[str, ...]:
        """The scales of the random effects, which EM holds still: their joint mode is degenerate."""

    @property
    def is_conjugate(self) -> bool:
        """Whether the states are all known and `sample_posterior` is exact."""
        return False

    def sample_posterior(self, key: Array, values: Values, counts: Counts) -> Values:
        raise ModelError("Only a declared model with every state known has a posterior in closed form.")

    def select_slots(self, array: Array) -> Array:
        """From one entry for each slot of the layout, return those of the slots that `for_inference` kept."""
        return array

    def expand_slots(self, array: Array) -> Array:
        """The inverse of `select_slots`: a slot that was merged into another gets that one's entry."""
        return array

    def aiming_at(self, target: Target) -> Self:
        return replace(self, target=target)  # type: ignore[type-var]

    def split(self, vector: Any) -> Values:
        ends = np.cumsum([site.size for site in self.sites])
        return {site.name: vector[end - site.size : end] for site, end in zip(self.sites, ends, strict=True)}

    def join(self, free: Values) -> Array:
        return jnp.concatenate([jnp.zeros(0), *(free[site.name] for site in self.sites)])

    @property
    def size(self) -> int:
        return sum(site.size for site in self.sites)

    def coordinates_of(self, names: Collection[str]) -> np.ndarray:
        return np.repeat([site.name in names for site in self.sites], [site.size for site in self.sites]).astype(bool)

    # On the host.

    def on_device(self) -> Self:
        return jax.device_put(self)

    def for_inference(self) -> Self:
        """Return the same likelihood on the device, in its cheapest form: only its total and M-step are defined."""
        return self.on_device()

    def parameters_alone(self) -> Self:
        """Only what the maps to and from free coordinates need, so that more problems share their programs."""
        return self.aiming_at("likelihood")

    def for_drawing(self) -> Self:
        """The problem as it must be passed to a program that draws from the priors or the outputs."""
        return self

    def start_region(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the width of plausible free coordinates."""
        return np.zeros(self.size), np.ones(self.size)

    def around(self, values: Values) -> Self:
        """The same problem, with each angle confined to one turn about these values, as a sampler needs."""
        return self

    @abstractmethod
    def report(self, values: Values) -> Params:
        """Parameters in the data's units. Leading axes, such as draws, pass through."""

    @abstractmethod
    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        """The inverse of `report`."""

    def permute(self, values: Values, order: np.ndarray) -> Values:
        return {site.name: permute_states(values[site.name], site, order) for site in self.sites}

    @abstractmethod
    def collapsed(self, values: Values) -> list[str]:
        """The entries, such as "y_sd[2]", where a state has shrunk onto single values."""


@dataclass(frozen=True, eq=False)
class Bound:
    """A problem, with the host's knowledge of its data."""

    problem: Problem
    layout: Layout
    table: Table
    outputs: dict[str, np.ndarray]  # each output as numbers or codes: one row for each of the table's
    new_levels: dict[str, tuple[int, int]] = field(default_factory=dict)  # effects: their axis, unseen groups
    labels: np.ndarray | None = None  # each row's known state, or -1
    processes: int = 1  # that each hold a layout like this one

    @property
    def slots(self) -> int:
        return self.layout.size * self.processes

    @cached_property
    def known_states(self) -> np.ndarray:
        return np.zeros(0, int) if self.labels is None else np.unique(self.labels[self.labels >= 0])

    @property
    def observed(self) -> np.ndarray:
        """The rows that add a term to the likelihood."""
        seen = np.zeros(self.table.num_rows, bool) if self.labels is None else self.labels >= 0
        for values in self.outputs.values():
            seen |= rows_with_values(values)
        return seen if self.layout.unscored is None else seen & ~self.layout.unscored

    def widen(self, values: Values, rng: np.random.Generator | None = None) -> Values:
        """Add the effects of groups that training never saw: random draws, or else the population's mean."""
        values = dict(values)
        for name, (axis, count) in self.new_levels.items():
            shape = list(values[name].shape)
            shape[axis] = count
            added = np.zeros(shape) if rng is None else rng.normal(size=shape)
            values[name] = np.concatenate([values[name], added], axis)
        return values


class Binding(ABC):
    """A model with all that it learned of its training data, which new data is then read with."""

    model: Any
    states: list[Any]
    named: bool  # whether results call states by name
    reported: dict[str, Reported]
    coords: dict[str, list[Any]]
    priors: dict[str, str]
    notes: list[str]  # doubts about the data, for the diagnostics
    emission_sites: dict[str, Any]  # the sites that tell states apart, and the unit each is measured in
    order_by: str | None
    training: Bound
    output_kinds: dict[str, str]  # "symbols" or "angles", for outputs that are not plain numbers
    whole_outputs: set[str]  # counts and codes
    target: Target
    is_thread_safe: bool = True
    one_way: bool = False  # whether the states can only be passed through in order
    has_one_optimum: bool = False
    has_weak_priors: bool = False  # whether every prior is a default one

    @property
    def alphabet_sizes(self) -> dict[str, int]:
        return {}

    @property
    def feeds_back(self) -> bool:
        """Whether outputs are known to depend on other outputs."""
        return False

    def centre(self, output: str) -> Any:
        """What was taken from an output's values."""
        return 0.0

    def by_column(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Numbers of shape (..., width) for each output, under the names of the user's columns."""
        return {name: values if values.shape[-1] > 1 else values[..., 0] for name, values in outputs.items()}

    def as_columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """`by_column` for values of the outputs themselves, with codes turned back into symbols."""
        return self.by_column(outputs)

    @abstractmethod
    def count_rows(self, data: Any) -> int: ...

    def screening_sample(self, rows: int, window: int, rng: np.random.Generator) -> Bound:
        """About this many of the training rows, to try starts on."""
        return self.training

    def batches(self, sequences: int | None, rng: np.random.Generator) -> list[Problem]:
        """The training data in batches of this many sequences."""
        if sequences is not None:
            raise ModelError("batch_size= needs a bh.HMM: a hand-written model's data cannot be split for it.")
        return [self.training.problem]

    @abstractmethod
    def bind(self, data: Any, after: Any = None, soften_start: bool = False) -> Bound:
        """Read new data. With `soften_start`, a sequence that does not open like a training one gets a start
        that rules no state out."""

    @abstractmethod
    def given_values(self, given: Params) -> Values:
        """The values of parameters that the user supplied: NaN where none was."""

    @abstractmethod
    def is_symmetric(self, order: np.ndarray) -> bool:
        """Whether renumbering the states like this leaves the target unchanged."""
