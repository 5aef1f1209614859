"""Finding the design columns that depend on a model's own outputs, which simulation must feed back."""

from typing import NamedTuple

import numpy as np

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.builder import FormulaUse

_UNARY_FUNCTIONS = ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt", "tanh")


class DirectTerm(NamedTuple):
    """A design column that compiled code can compute: `function(lagged + inner_offset) + outer_offset`."""

    design: str
    column: int
    output: str
    output_column: int
    lag: int
    function: str | None = None  # a name in `jax.numpy`


class FeedbackTerms(NamedTuple):
    direct: tuple[DirectTerm, ...]
    offsets: np.ndarray  # (direct terms, 2): the inner and the outer offset of each, for centred outputs
    indirect: tuple[str, ...]  # formulas with other terms in the outputs, which only the host can evaluate
    drives_transitions: bool


def find_feedback_terms(binding: DeclaredBinding) -> FeedbackTerms:
    """Classify every use of an output as a covariate, other than by the formula of `initial`."""
    offsets: dict[DirectTerm, tuple[float, float]] = {
        DirectTerm(name, lag - 1, name, 0, lag): (0.0, 0.0)
        for name, output in binding.outputs.items()
        for lag in range(1, output.family.num_lags + 1)
    }
    indirect, drives_transitions = [], False
    for name, use in binding.formulas.items():
        if use.rows == "first":
            continue
        direct, has_indirect = _classify_terms(binding, name, use)
        offsets |= direct
        indirect += [name] * has_indirect
        drives_transitions |= use.rows == "moves" and (has_indirect or bool(direct))
    return FeedbackTerms(
        tuple(offsets), np.reshape(list(offsets.values()), (-1, 2)), tuple(indirect), drives_transitions
    )


def _classify_terms(
    binding: DeclaredBinding, name: str, use: FormulaUse
) -> tuple[dict[DirectTerm, tuple[float, float]], bool]:
    """Return a formula's direct terms with their offsets, and whether any other term depends on an output."""
    encoding, formula = use.encoding, use.encoding.formula
    outputs = {column: output for output in binding.outputs.values() for column in output.columns}
    direct, has_indirect = {}, False
    for alias, variable in formula.variables.items():
        output = outputs.get(variable.column)
        if output is None:
            continue
        if not variable.lag or output.symbols is not None or alias in encoding.levels:
            has_indirect = True
            continue
        has_indirect |= any(alias in term.terms for term in formula.grouped)
        has_indirect |= any(alias == smooth.variable for smooth in formula.smooths)
        functions: dict[str, str | None] = {str(variable): None}
        functions |= {f"{prefix}{call}({variable})": call for call in _UNARY_FUNCTIONS for prefix in ("", "np.")}
        output_column = output.columns.index(variable.column)
        center = float(np.broadcast_to(output.centre, output.width)[output_column])
        for column, label in enumerate(encoding.terms):
            if label not in functions:
                has_indirect |= str(variable) in label
                continue
            term = DirectTerm(name, column, output.name, output_column, variable.lag, functions[label])
            mean = encoding.means[column] * use.centred
            # Cancelling the two offsets here keeps the digits that float32 would lose.
            direct[term] = (0.0, center - mean) if term.function is None else (center, -mean)
    return direct, has_indirect
