"""`HMM`: the declaration of a model, apart from any data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from bayeshmm.data.reader import Reader
from bayeshmm.data.table import listed
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.describe import describe
from bayeshmm.declare.families.family import Family
from bayeshmm.declare.formulas.parse import Formula, parse_formula
from bayeshmm.declare.numpyro_model import numpyro_model
from bayeshmm.declare.param import Param, as_param
from bayeshmm.declare.transitions import ContinuousTime, SemiMarkov, Transitions
from bayeshmm.errors import ModelError, check_count

_STARTS = ("estimated", "stationary", "uniform")


class _Emissions(Mapping[Any, Family]):
    """A read-only dict that can still be copied and pickled."""

    def __init__(self, families: Mapping[Any, Family]) -> None:
        self._families = dict(families)

    def __getitem__(self, key: Any) -> Family:
        return self._families[key]

    def __iter__(self) -> Any:
        return iter(self._families)

    def __len__(self) -> int:
        return len(self._families)


@dataclass(frozen=True, eq=False)
class HMM:
    """A hidden Markov model. It is immutable: fitting returns a `Fit` and changes nothing here.

    Args:
        states: a count, or a list of names.
        emissions: {column: family}, where a tuple of columns is one vector. A bare family reads an array
            and is called "y".
        transitions: `Transitions`, `ContinuousTime` or `SemiMarkov`.
        initial: "estimated", "stationary", "uniform", fixed probabilities, a Dirichlet prior, or a formula.
        final: the states that a sequence must end in, or "stop" for a learned chance of ending in each.
        emit_on: "states", or "arcs" for outputs that depend on the move i -> j.
        order: how many past states a move depends on.
        order_by: the parameter that numbers exchangeable states, such as "ret_sd".
        sequence: the column, or columns, that say which sequence a row belongs to.
        time: the column of time stamps.
        known_states: a column of state labels, empty where unknown.
    """

    states: Any
    emissions: Any
    _: KW_ONLY
    transitions: Any = None
    initial: Any = "estimated"
    final: Any = None
    emit_on: str = "states"
    order: int = 1
    order_by: str | None = None
    sequence: Any = None
    time: str | None = None
    known_states: str | None = None

    def __post_init__(self) -> None:
        normalised = {
            "states": _states(self.states),
            "emissions": _emissions(self.emissions),
            "transitions": _transitions(self.transitions),
            "initial": _initial(self.initial),
            "sequence": _as_tuple(self.sequence),
            "final": self.final if self.final is None or _is_stop(self.final) else _as_tuple(self.final),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)
        check_count("order", self.order, 1)
        if self.emit_on not in ("states", "arcs"):
            raise ModelError(f"emit_on is {self.emit_on!r}, but it must be 'states' or 'arcs'.")
        if not self.emissions and self.known_states is None:
            raise ModelError("emissions is empty. A model needs an output, or known_states=.")
        if len(self.outputs) < len(self.emissions):
            raise ModelError(f"Two outputs share a name: {listed(self.emissions)}.")
        if self.transitions.allowed is not None:
            self.transitions.mask(self.num_states)
        self._check_combination()

    def _check_combination(self) -> None:
        stepwise = isinstance(self.transitions, Transitions)
        kind = type(self.transitions).__name__
        conflicts = {
            f"order={self.order} with {kind}": self.order > 1 and not stepwise,
            f"SwitchingMeanAR with {kind}": self.memory > 1 and not stepwise,
            f"emit_on='arcs' with {kind}": self.on_arcs and not stepwise,
            "emit_on='arcs' with order above 1 or SwitchingMeanAR": self.on_arcs and max(self.order, self.memory) > 1,
            f"final='stop' with {kind}": self.stops and not stepwise,
            "final='stop' with a formula on transitions": self.stops and self.transitions.formula is not None,
            "final='stop' with a stationary start": self.stops and self.initial == "stationary",
        }
        for combination, present in conflicts.items():
            if present:
                raise ModelError(f"A model cannot combine {combination}. Leave one of them out.")
        if isinstance(self.transitions, ContinuousTime) and self.time is None:
            raise ModelError("ContinuousTime needs time=, the column of time stamps.")

    @property
    def num_states(self) -> int:
        return self.states if isinstance(self.states, int) else len(self.states)

    @property
    def on_arcs(self) -> bool:
        return self.emit_on == "arcs"

    @property
    def stops(self) -> bool:
        return _is_stop(self.final)

    @property
    def memory(self) -> int:
        """The number of states in a row that one output depends on."""
        return 1 + max((family.num_lags for family in self.emissions.values()), default=0)

    @property
    def outputs(self) -> dict[str, tuple[tuple[str, ...], Family]]:
        """Each output's columns and family. A tuple of columns is named by joining them with underscores."""
        return {"_".join(_as_tuple(key)): (_as_tuple(key), family) for key, family in self.emissions.items()}

    @property
    def formulas(self) -> list[Formula]:
        return [*self.row_formulas, *_parse_formulas([self.initial])]

    @property
    def row_formulas(self) -> list[Formula]:
        """The formulas that act on every row: all but that of `initial`."""
        return [*_parse_formulas(_list_params(self.emissions.values())), *self._transition_formulas]

    @property
    def _transition_formulas(self) -> list[Formula]:
        durations = [self.transitions.durations] if isinstance(self.transitions, SemiMarkov) else []
        return _parse_formulas([*_list_params(durations), self.transitions])

    @property
    def max_lag(self) -> int:
        """The largest number of earlier rows that any row depends on."""
        return max([self.memory - 1, *(formula.lags for formula in self.formulas)])

    @property
    def lags(self) -> int:
        """The number of rows at the start of each sequence that only supply lags.

        No transition enters the first scored row, so a lagged covariate of the transitions needs one row fewer.
        """
        if self.on_arcs or self.memory > 1:
            return self.max_lag
        outputs = {column for columns, _ in self.outputs.values() for column in columns}
        other_formulas = _parse_formulas([*_list_params(self.emissions.values()), self.initial])
        transition_lags = [
            lag if column in outputs else lag - 1
            for formula in self._transition_formulas
            for column, lag in formula.variables.values()
        ]
        return max([0, *transition_lags, *(formula.lags for formula in other_formulas)])

    @property
    def reader(self) -> Reader:
        outputs = self.outputs.values()
        columns = tuple(column for names, _ in outputs for column in names)
        wanted = {*columns, *self.sequence, *filter(None, (self.time, self.known_states))}
        wanted.update(*(formula.columns for formula in self.formulas), *(family.input_columns for _, family in outputs))
        multivariate = len(columns) > 1 or any(family.multivariate for _, family in outputs)
        return Reader(wanted, columns or (str(self.known_states),), multivariate, self.sequence)

    def numpyro(self, data: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """The model as a NumPyro function, and its arguments: `MCMC(NUTS(function), ...).run(key, *arguments)`."""
        return numpyro_model(DeclaredBinding(self, data, "sampler"))

    def __repr__(self) -> str:
        return describe(self)


def _list_params(families: Iterable[Family]) -> list[Param]:
    return [param for family in families for param, *_ in family.parameters.values()]


def _parse_formulas(settings: Iterable[Any]) -> list[Formula]:
    return [parse_formula(setting.formula) for setting in settings if getattr(setting, "formula", None)]


def _is_stop(final: Any) -> bool:
    return isinstance(final, str) and final == "stop"


def _as_tuple(given: Any) -> tuple[Any, ...]:
    items = () if given is None else [given] if isinstance(given, str | int | np.integer) else given
    return tuple(item.item() if isinstance(item, np.generic) else item for item in items)


def _states(given: Any) -> int | tuple[Any, ...]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        check_count("states", given, 1)
        return int(given)
    names = _as_tuple(given)
    if len(set(names)) < max(len(names), 1) or not all(isinstance(name, str | int) for name in names):
        raise ModelError(f"states must be a count or a list of different names, but it is [{listed(names)}].")
    return names


def _emissions(given: Any) -> _Emissions:
    families = given if isinstance(given, Mapping) else {"y": given}
    for key, family in families.items():
        if not isinstance(key, str | tuple) or not key or not all(isinstance(name, str) for name in key):
            raise ModelError(f"The key {key!r} of emissions must be a column's name, or a tuple of names.")
        if not isinstance(family, Family):
            raise ModelError(f"The emission of {key!r} is {family!r}, but it must be a family, such as bh.Normal().")
    return _Emissions(families)


def _transitions(given: Any) -> Any:
    if given is None or isinstance(given, str):
        return Transitions(formula=given)
    return given if isinstance(given, Transitions | ContinuousTime | SemiMarkov) else Transitions(fixed=given)


def _initial(given: Any) -> str | Param:
    if not isinstance(given, str) or "~" in given:
        return as_param(given)
    if given not in _STARTS:
        raise ModelError(f"initial is {given!r}, but it must be {listed(_STARTS)}, probabilities or a formula.")
    return given
