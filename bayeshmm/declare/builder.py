"""Building each parameter of a declared model from the training data, and keeping the labels that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.data.limits import check_memory
from bayeshmm.data.table import Table, listed
from bayeshmm.declare.blocks.block import Block, broadcasts
from bayeshmm.declare.blocks.build import Slot, build_covariances, build_scalars, build_simplexes, state_index
from bayeshmm.declare.blocks.scalars import Scalars
from bayeshmm.declare.collinearity import check_full_rank
from bayeshmm.declare.defaults import Defaults
from bayeshmm.declare.formulas.design import INTERCEPT, Encoding, RandomTerm
from bayeshmm.declare.formulas.parse import parse_formula
from bayeshmm.declare.formulas.predictor import Parameter, Predictor, RandomEffects
from bayeshmm.declare.param import Param
from bayeshmm.declare.priors import brief, named
from bayeshmm.declare.problem import Reported, Target
from bayeshmm.declare.roles import Role, Summary
from bayeshmm.errors import ModelError
from bayeshmm.kernels.records import Frozen


class FormulaUse(NamedTuple):
    encoding: Encoding
    rows: str  # the key in `needs` of the rows it acts on
    centred: bool
    effects: tuple[RandomEffects, ...]


@dataclass(eq=False)
class Builder:
    table: Table
    states: list[Any]
    target: Target
    needs: dict[str, np.ndarray]  # the rows that "moves", "first" and each output act on
    given: Mapping[str, np.ndarray]  # parameters that the user supplied, which show shapes
    zeros: Mapping[str, np.ndarray]  # the entries that are structural zeros because a start had them so
    fitting: bool
    defaults: Defaults = field(default_factory=Defaults)
    reported: dict[str, Reported] = field(default_factory=dict)
    coords: dict[str, list[Any]] = field(default_factory=dict)
    priors: dict[str, str] = field(default_factory=dict)
    formulas: dict[str, FormulaUse] = field(default_factory=dict)
    slots: dict[str, Slot] = field(default_factory=dict)
    user_priors: bool = False

    def slot(self, name: str, num_state_axes: int, more: Mapping[str, list[Any]] | None = None, **masks: Any) -> Slot:
        lagged = [f"state_lag{lag}" for lag in range(num_state_axes - 1, 1, -1)]
        dims = ["state"] if num_state_axes == 1 else [*lagged, "from_state", "to_state"]
        return Slot(name, dict.fromkeys(dims, self.states) | dict(more or {}), num_state_axes, **masks)

    def pinned(self, slot: Slot) -> Slot:
        zeros = self.zeros.get(slot.name)
        if zeros is None:
            return slot
        zeros = slot.fitted(zeros, "The given") & ~slot.spread_out(slot.inactive)
        return replace(slot, zero=slot.spread_out(slot.zero) | zeros)

    def register(self, block: Any, slot: Slot) -> Any:
        if slot.name in self.slots:
            raise ModelError(f"Two parameters would both be called {slot.name!r}. Rename the column.")
        block = self.defaults.resolve_block(block)
        self.slots[slot.name] = slot
        self.reported[slot.name] = Reported(tuple(slot.axes), block.site.scale)
        self.coords |= slot.axes
        self.priors[slot.name] = _prior_in_words(block, self.target)
        if self.target == "posterior" and block.site.size and _is_unbounded(block):
            raise ModelError(
                f"The prior {block.prior} on {slot.name} is infinite at zero, so there is no posterior mode. "
                "Use concentrations of 1 or more, or method='nuts'."
            )
        return block

    def effective(self, param: Param) -> Param:
        """Maximum likelihood drops the user's priors, and with them any bounds or order that they imply."""
        self.user_priors |= param.prior is not None
        return replace(param, prior=None) if self.target == "likelihood" and param.prior is not None else param

    def _sharing(self, slot: Slot, param: Param, terms: list[str] | None = None) -> Slot:
        if not param.shared:
            return slot
        groups = np.zeros(len(self.states), int)
        if param.shared is True:
            return replace(slot, groups=groups)
        if all(isinstance(group, tuple) for group in param.shared):
            groups = np.arange(len(self.states))
            for group in param.shared:
                members = [state_index(state, self.states, f"shared= of {slot.name}") for state in group]
                groups[np.isin(groups, groups[members])] = groups[members].min()
            return replace(slot, groups=groups)
        if terms is None or not set(param.shared) <= set(terms):
            valid = "lists of states, such as [[0, 1]]" if terms is None else f"some of the terms {listed(terms)}"
            raise ModelError(f"shared= of {slot.name} is [{listed(param.shared)}], but it must be True or {valid}.")
        return replace(slot, groups=groups, shared_entries=np.isin(terms, param.shared))

    def _check_fixed_axes(
        self, slot: Slot, param: Param, shape: tuple[int, ...], base_shape: tuple[int, ...], last_axis: str
    ) -> None:
        """Reject fixed values that fit both `shape` and its leading axes `base_shape`, with different meanings."""
        fixed = param.fixed
        if fixed is None or self.defaults.is_saved or not all(broadcasts(fixed.shape, s) for s in (shape, base_shape)):
            return
        by_leading_axes = fixed.reshape(fixed.shape + (1,) * (len(shape) - len(base_shape)))
        if np.array_equal(np.broadcast_to(fixed, shape), np.broadcast_to(by_leading_axes, shape), equal_nan=True):
            return
        units = " of coefficients on the link scale" if param.formula else ""
        raise ModelError(
            f"The fixed values {brief(fixed)} of {slot.name} are ambiguous: their last axis could run over "
            f"{list(slot.axes)[len(base_shape) - 1]} or over {last_axis}. Pass an array{units} of shape {shape}, "
            "with states first and NaN in the free entries."
        )

    def simplex(self, slot: Slot, param: Param, sticky: Any = None) -> Block:
        check_memory(
            20 * np.prod(slot.shape, dtype=float), f"{slot.name}, of shape {slot.shape},", "Use fewer states or symbols"
        )
        slot = self._sharing(self.pinned(slot), param)
        return self.register(build_simplexes(slot, self.effective(param), sticky), slot)

    def emission(
        self, slot: Slot, param: Param, role: Role, summary: Summary, rows: str, offset: Any, form: str
    ) -> Parameter:
        """A family's parameter, whatever its role. `summary` is of centred data where `offset` is given."""
        role, summary = self.defaults.resolve_role(role, summary)
        if role.scale == "covariance":
            return self._build_covariances(slot, param, role, summary, form)
        centre, width = role.guess(summary)
        typical_width = width if role.typical_width is None else role.typical_width(summary)
        floor = summary.floor * self.fitting if role.floored else None
        if param.formula and role.is_simplex:
            return self.softmax(slot, param, rows, np.arange(slot.shape[-1]) == 0, centre, width)
        if param.formula:
            predictor = self.predictor(slot, param, rows, centre, width, offset=offset, typical_width=typical_width)
            return replace(predictor, scale=role.scale, floor=self.defaults.resolve_array(slot.name, "floor", floor))
        if role.is_simplex:
            return self.simplex(slot, param)
        if len(slot.shape) > slot.num_state_axes and not param.shared:
            self._check_fixed_axes(slot, param, slot.shape, slot.shape[: slot.num_state_axes], list(slot.axes)[-1])
        typical = np.exp(centre) if role.scale == "positive" else 0.5 if role.scale == "probability" else centre
        unit = typical_width / 1.5 if role.scale == "real" else 1.0
        slot = self._sharing(slot, param)
        default = role.default_prior(summary)
        block = build_scalars(
            slot,
            self.effective(param),
            role.scale,
            default,
            typical,
            unit,
            offset=offset,
            floor=floor,
            ceiling=None if role.ceiling is None else role.ceiling(summary),
            sharpens=role.sharpens,
        )
        return self.register(block, slot)

    def _build_covariances(self, slot: Slot, param: Param, role: Role, summary: Summary, form: str) -> Block:
        if param.formula:
            raise ModelError(f"{slot.name} takes no formula. Put one on the mean, or on the sds of Normal columns.")
        slot = self._sharing(slot, replace(param, shared=True) if form == "tied" else param)
        form, param = "full" if form == "tied" else form, self.effective(param)
        dependence = self.defaults.measure_dependence(summary) if form == "full" and self.fitting else None
        block = build_covariances(slot, param, role, summary, form, dependence)
        # A Wishart prior can keep the matrices away from singularity, and a saved fit must open as it is.
        if dependence is not None and block.site.size and block.prior_on_sds and not self.defaults.is_saved:
            check_full_rank(dependence, slot.name, list(slot.axes.values())[-1])
        return self.register(block, slot)

    def softmax(self, slot: Slot, param: Param, rows: str, reference: np.ndarray, centre: Any, width: Any) -> Predictor:
        """Probabilities along the last axis, driven by a formula through log odds against the reference."""
        allowed = ~slot.spread_out(slot.zero)
        predictor = self.predictor(replace(slot, zero=~allowed | reference), param, rows, centre, width)
        return replace(predictor, scale="probability", allowed=Frozen(allowed))

    def predictor(
        self,
        slot: Slot,
        param: Param,
        rows: str,
        centre: Any,
        width: Any,
        *,
        offset: Any = None,
        typical_width: Any = None,
        kind: type[Scalars] = Scalars,
    ) -> Predictor:
        """Coefficients whose default priors say: the intercept is near `centre`, and a term of ordinary size
        moves the parameter by about `width`, both on the link scale. `typical_width`, by default `width`, scales
        the free coordinates."""
        param = self.effective(param)
        typical_width = width if typical_width is None else typical_width
        encoding = Encoding(parse_formula(str(param.formula)), self.table, self.needs[rows])
        self._check_fixed_axes(slot, param, (*slot.shape, len(encoding.terms)), slot.shape, "the terms of the formula")
        if self.fitting and param.fixed is None:
            encoding.check_identified(slot.name)
        if self.fitting:
            self.defaults.scale_terms(slot.name, encoding, self.table, self.needs[rows])
        # Centring mixes slopes into the intercept, so it must wait where the user has spoken of the intercept.
        shares_terms = isinstance(param.shared, tuple) and INTERCEPT in param.shared
        centred = self.fitting and param.prior is None and param.fixed is None and not shares_terms
        is_intercept = np.array(encoding.terms) == INTERCEPT
        sizes = encoding.sizes if centred else np.hypot(encoding.sizes, encoding.means)
        typical = np.where(is_intercept, np.expand_dims(centre, -1), 0)
        level = np.expand_dims(centre, -1) if encoding.intercept is None else 0  # the terms then carry it too
        spread, unit = (np.hypot(np.expand_dims(own, -1), level) / sizes for own in (width, typical_width))

        axes = slot.axes | {f"{slot.name}_term": encoding.terms}
        coef_slot = self._sharing(replace(slot, name=f"{slot.name}_coef", axes=axes), param, encoding.terms)
        shift = None if offset is None else np.where(is_intercept, np.expand_dims(offset, -1), 0)
        default = named("Normal", loc=typical, scale=spread)
        coef = build_scalars(coef_slot, param, "real", default, typical, unit / 1.5, offset=shift, kind=kind)
        coef = self.register(coef, coef_slot)
        if centred and encoding.means.any() and self.target != "likelihood":
            self.priors[coef.name] += ", with the terms centred"

        shared = replace(slot, groups=coef_slot.groups if coef_slot.shared_entries is True else None)
        if kind is not Scalars:
            shared = replace(shared, zero=False)
        random = []
        for index, term in enumerate(encoding.random):
            if not self.fitting and term.group and f"{slot.name}_{term.suffix}" not in self.given:
                term = encoding.random[index] = term._replace(levels=[])
            random.append(self._random_effects(shared, term, width, typical_width, one_sd=kind is not Scalars))
        self.formulas[slot.name] = FormulaUse(encoding, rows, centred, tuple(random))
        return Predictor(slot.name, "real", coef, tuple(random), encoding.means * centred, encoding.intercept)

    def _random_effects(
        self, slot: Slot, term: RandomTerm, width: Any, typical_width: Any, one_sd: bool
    ) -> RandomEffects:
        name = f"{slot.name}_{term.suffix}"
        slopes = term.group is not None and term.terms != [INTERCEPT]
        terms = {f"{name}_term": term.terms} if slopes else {}
        levels = {f"{name}_piece": term.terms} if term.group is None else {f"{name}_level": term.levels}
        idle = slot.spread_out(slot.zero) | slot.spread_out(slot.inactive)
        effects_slot = replace(slot, name=name, axes=slot.axes | levels | terms, zero=idle, inactive=False)
        standard = build_scalars(effects_slot, Param(), "real", named("Normal", loc=0, scale=1), 0.0, 1.0)
        sd_slot = replace(effects_slot, name=f"{name}_sd", axes=slot.axes | terms)
        sd_slot = replace(sd_slot, groups=np.zeros(len(self.states), int)) if one_sd else sd_slot
        size, typical = (
            np.expand_dims(own, -1) / term.sizes if slopes else own / term.sizes[0] for own in (width, typical_width)
        )
        sd = build_scalars(sd_slot, Param(), "positive", named("HalfNormal", scale=size / 1.5), typical / 5, 1.0)
        effects = RandomEffects(self.register(standard, effects_slot), self.register(sd, sd_slot), -2 if slopes else -1)
        self.priors[name] = f"Normal(0, {sd.name})"
        return effects


def _prior_in_words(block: Any, target: Target) -> str:
    if not block.site.size:
        return "fixed"
    if target == "likelihood":
        return "none: maximum likelihood"
    prior = block.prior
    if getattr(block, "offset", None) is not None and block.default_prior:
        prior = replace(prior, arguments=prior.arguments | {"loc": prior.arguments["loc"] + block.offset})
    if getattr(block, "sticky", None) is not None:
        return f"{prior}, with {brief(block.sticky.max())} more on staying put unless the data says otherwise"
    return f"uniform correlations; sds {prior}" if getattr(block, "prior_on_sds", False) else str(prior)


def _is_unbounded(block: Block) -> bool:
    arguments = block.prior.arguments
    shapes = [value for name, value in arguments.items() if name.startswith("concentration")]
    return block.prior.kind in ("Dirichlet", "Beta") and any((shape < 1).any() for shape in shapes)
