"""What parameters mean without their training data: the encodings that a model can state, and those it cannot."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.formulas.parse import STATEFUL_TRANSFORMS, Formula
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.problem import Binding, Params
from bayeshmm.errors import ModelError

_SPLINE_ARGUMENTS = {"knots", "lower_bound", "upper_bound"}


def declare_learned_labels(model: Any, binding: Binding | None) -> Any:
    """Return `model` with the symbols and state names of its training data, where other data could suggest others.

    Sorted text needs no declaration: it cannot be mistaken for the codes 0 to n-1.
    """
    if not isinstance(binding, DeclaredBinding):
        return model
    emissions = {}
    for key, output in zip(model.emissions, binding.outputs.values(), strict=True):
        symbols = list(output.symbols or ())
        is_sorted_text = all(isinstance(symbol, str) for symbol in symbols) and symbols == sorted(symbols)
        if not is_sorted_text and symbols != list(range(len(symbols))) and model.emissions[key].symbols is None:
            emissions[key] = replace(model.emissions[key], symbols=symbols)
    changes: dict[str, Any] = {"emissions": {**model.emissions, **emissions}} if emissions else {}
    if binding.named and isinstance(model.states, int) and all(isinstance(name, str | int) for name in binding.states):
        changes["states"] = binding.states
    return replace(model, **changes) if changes else model


def check_transforms(model: HMM) -> None:
    """Raise a `ModelError` if a formula has a term whose meaning is learned from training data."""
    for formula in model.formulas:
        smooths = [f"s({formula.label(smooth.variable)})" for smooth in formula.smooths]
        if learned := smooths + [
            formula.label(ast.unparse(call)) for call in _find_calls(formula) if _is_learned(call)
        ]:
            raise ModelError(
                f"{learned[0]} in {formula.text!r} takes its centre, scale or knots from training data, and a Fit "
                "made from known parameters has none. Write the numbers out, as in I((x - 5) / 2) or "
                "bs(x, knots=[...], lower_bound=..., upper_bound=...), or use the original Fit."
            )


def _find_calls(formula: Formula) -> Iterator[ast.Call]:
    import formulaic

    parts = [formula.fixed, *(term.terms for term in formula.grouped)]
    factors = (factor for part in parts for term in formulaic.Formula(part) for factor in term.factors)
    trees = (ast.parse(factor.expr, mode="eval") for factor in factors if factor.eval_method.value == "python")
    return (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))


def _is_learned(call: ast.Call) -> bool:
    arguments = {keyword.arg: getattr(keyword.value, "value", None) for keyword in call.keywords}
    has_given_knots = arguments.keys() >= _SPLINE_ARGUMENTS and "constraints" not in arguments
    is_stateful = getattr(call.func, "id", None) in STATEFUL_TRANSFORMS
    return is_stateful and not has_given_knots and arguments.get("raw") is not True


def admit_declared_levels(binding: DeclaredBinding) -> None:
    """Let each `C(x, levels=[...])` accept all of its levels, though the binding's data may show only some."""
    for encoding in (use.encoding for use in binding.formulas.values()):
        for call in _find_calls(encoding.formula):
            levels = next((keyword.value for keyword in call.keywords if keyword.arg == "levels"), None)
            if isinstance(levels, ast.List | ast.Tuple) and call.args and isinstance(call.args[0], ast.Name):
                encoding.levels[call.args[0].id] = list(ast.literal_eval(levels))


def check_encodings(binding: DeclaredBinding, given: Params) -> None:
    """Raise a `ModelError` unless the categories and groups of the binding's data identify the entries of `given`."""
    for name, use in binding.formulas.items():
        encoding, coef = use.encoding, given.get(f"{name}_coef")
        if encoding.levels and coef is not None and coef.shape[-1:] not in ((), (len(encoding.terms),)):
            raise ModelError(
                f"{name}_coef has {coef.shape[-1]} terms, but the categories in this data give {encoding.terms}. "
                "A Fit made from known parameters has no training categories. List them, as in C(x, levels=[...])."
            )
        for term, effects in zip(encoding.random, use.effects, strict=True):
            site = effects.standard.name
            if site not in given or given[site].ndim < -effects.level_axis:
                continue
            if term.levels != list(range(given[site].shape[effects.level_axis])):
                raise ModelError(
                    f"{site} does not say which {term.group!r} each effect belongs to. Number the groups from 0, "
                    f"and pass data that has them all; leave {site} out, for new groups; or use the original Fit."
                )
