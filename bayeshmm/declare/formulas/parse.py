"""Splitting a formula into fixed terms, lags, smooths and random effects, and refusing any other code.

formulaic runs a term as Python, so every term is first checked against a list of harmless forms. That
makes a formula from a saved file or a command line as safe as one typed in a script.
"""

import ast
import hashlib
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.errors import ModelError

MATHEMATICS = ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "maximum", "minimum", "sin", "sqrt", "tanh")
STATEFUL_TRANSFORMS = ("bs", "cc", "center", "cr", "poly", "scale", "standardize")
_TRANSFORMS = ("C", "I", *STATEFUL_TRANSFORMS)
_ATTRIBUTES = {"np": (*MATHEMATICS, "pi"), "contr": ("treatment", "sum", "helmert", "diff", "poly")}
_PLAIN_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.keyword)
_OPERATORS = (ast.operator, ast.unaryop, ast.cmpop, ast.Load)
_LAG = r"(?<![\w.])lag\(\s*(?:`(?P<quoted>[^`]+)`|(?P<plain>[\w.]+))\s*(?:,\s*(?:\w+\s*=\s*)?(?P<steps>[1-9]\d*)\s*)?\)"
_ALIASED = re.compile(rf"""(?P<literal>'[^']*'|"[^"]*")|`(?P<name>[^`]+)`|{_LAG}""")


class Variable(NamedTuple):
    column: str
    lag: int = 0

    def __str__(self) -> str:
        return f"lag({self.column}, {self.lag})" if self.lag else self.column


class Smooth(NamedTuple):
    variable: str
    k: int = 10
    period: float | None = None


class Grouped(NamedTuple):
    terms: str
    groups: tuple[str, ...]


class _Usage(NamedTuple):
    """The names that a formula's terms use, collected while they are checked."""

    variables: dict[str, None]
    categorical: set[str]
    constants: set[str]


class Formula(NamedTuple):
    text: str
    fixed: str
    smooths: tuple[Smooth, ...]
    grouped: tuple[Grouped, ...]
    variables: dict[str, Variable]  # by the Python name that stands for each in `fixed` and `terms`
    categorical: frozenset[str]
    optional_columns: frozenset[str]  # constants in use, such as pi, which a column of the same name replaces

    @property
    def lags(self) -> int:
        return max((variable.lag for variable in self.variables.values()), default=0)

    @property
    def columns(self) -> set[str]:
        groups = {group for term in self.grouped for group in term.groups}
        return groups | self.optional_columns | {variable.column for variable in self.variables.values()}

    @property
    def has_intercept(self) -> bool:
        import formulaic

        return any(term.degree == 0 for term in formulaic.Formula(self.fixed))

    def label(self, term: str) -> str:
        """A term's name with the user's own names put back."""
        prefix = _make_alias_prefix(self.text)
        term = re.sub(rf"{prefix}call\d+_", "", term)
        return re.sub(rf"{prefix}\d+_", lambda match: str(self.variables[match[0]]), term)

    def resolve_constants(self, columns: Collection[str]) -> Formula:
        """Return the formula with each constant that `columns` names turned into a variable."""
        shadowing = {name: Variable(name) for name in self.optional_columns if name in columns}
        return self._replace(variables=self.variables | shadowing, optional_columns=frozenset())

    def compile_terms(self, part: str) -> tuple[Any, dict[str, str]]:
        """Return `fixed`, or a random effect's terms, as a formulaic formula and the transform behind each alias.

        formulaic gives the training state to only one of two identical calls in a factor, such as the two in
        `I(center(x) * center(x))`, so each repeated call gets an alias of its own.
        """
        import formulaic

        terms, aliases = formulaic.Formula(part), {}
        for factor in (factor for term in terms for factor in term.factors if factor.eval_method.value == "python"):
            tree, seen = ast.parse(factor.expr, mode="eval"), set()
            for index, node in enumerate(ast.walk(tree)):
                if not (
                    isinstance(node, ast.Call)
                    and isinstance(node.func, ast.Name)
                    and node.func.id in STATEFUL_TRANSFORMS
                ):
                    continue
                if (call := ast.unparse(node)) in seen:
                    alias = f"{_make_alias_prefix(self.text)}call{index}_{node.func.id}"
                    aliases[alias], node.func.id = node.func.id, alias
                    factor.expr = ast.unparse(tree)
                seen.add(call)
        return terms, aliases


def make_context(transform_aliases: Mapping[str, str]) -> dict[str, Any]:
    """Return the names that a term may use besides columns and formulaic's own transforms."""
    from formulaic.transforms import TRANSFORMS

    transforms = {alias: TRANSFORMS[name] for alias, name in transform_aliases.items()}
    return {"np": np, "pi": np.pi, **{name: getattr(np, name) for name in MATHEMATICS}, **transforms}


def _make_alias_prefix(text: str) -> str:
    """Return a prefix for generated names. It holds a hash of the formula, so no column or level collides with it."""
    return f"_v{hashlib.sha256(text.encode()).hexdigest()[:16]}_"


@lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    left, tilde, right = text.partition("~") if isinstance(text, str) else ("", "", "")
    if not tilde or left.strip() or not right.strip():
        raise ModelError(f"A formula starts with a tilde and lists terms, as in '~ x + (1 | id)', but it is {text!r}.")
    aliases: dict[Variable, str] = {}

    def replace_with_alias(match: re.Match[str]) -> str:
        if match["literal"]:
            return match[0]
        lag = 0 if match["name"] else int(match["steps"] or 1)
        variable = Variable(match["name"] or match["quoted"] or match["plain"], lag)
        return aliases.setdefault(variable, f"{_make_alias_prefix(text)}{len(aliases)}_")

    right = _ALIASED.sub(replace_with_alias, right)
    known = {name: variable for variable, name in aliases.items()}

    fixed, smooths, grouped = ["1"], [], []
    for term in _top_level_terms(right):
        if match := re.fullmatch(r"\+\s*\((.+?)\|\|?([^|()]+)\)\s*", term):
            path = [known.get(name.strip(), Variable(name.strip())).column for name in re.split("[/:]", match[2])]
            depths = range(1, len(path) + 1) if "/" in match[2] else [len(path)]
            grouped += [Grouped(match[1].strip(), tuple(path[:depth])) for depth in depths]
        elif re.match(r"\+\s*s\(", term):
            smooths.append(_smooth(term[1:].strip(), text))
            fixed += [f"+ {smooths[-1].variable}"] if smooths[-1].period is None else []
        else:
            fixed.append(term)

    names = dict.fromkeys(smooth.variable for smooth in smooths)
    categorical: set[str] = set()
    constants: set[str] = set()
    for part in (" ".join(fixed), *(term.terms for term in grouped)):
        _check_terms(part, text, _Usage(names, categorical, constants))
    variables = {name: known.get(name, Variable(name)) for name in names}
    optional = frozenset(constants - names.keys())
    return Formula(text, " ".join(fixed), tuple(smooths), tuple(grouped), variables, frozenset(categorical), optional)


def _top_level_terms(text: str) -> list[str]:
    """The pieces between plus and minus signs outside any bracket, each with its sign."""
    terms, depth = ["+"], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth == 0 and character in "+-":
            terms.append("")
        terms[-1] += character
    return terms[1:] if terms[0].strip() == "+" else terms


def _smooth(term: str, text: str) -> Smooth:
    try:
        call = ast.parse(term, mode="eval").body
        (variable,) = call.args  # type: ignore[attr-defined]
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}  # type: ignore[attr-defined]
        smooth = Smooth(variable.id, **options)
        if type(smooth.k) is int and 4 <= smooth.k <= 200 and (smooth.period is None or smooth.period > 0):
            return smooth
    except SyntaxError, ValueError, AttributeError, TypeError:
        pass
    raise ModelError(f"In {text!r}, write a smooth as s(x), s(x, k=10) with k from 4 to 200, or s(x, period=24).")


def _check_terms(part: str, text: str, usage: _Usage) -> None:
    import formulaic
    from formulaic.errors import FormulaicError

    try:
        terms = formulaic.Formula(part)
        if not isinstance(terms, formulaic.SimpleFormula):
            raise ModelError(f"In {text!r}, a random effect needs brackets of its own, as in (1 | id).")
        for factor in (factor for term in terms for factor in term.factors):
            if factor.eval_method.value == "lookup":
                usage.variables[factor.expr] = None
            elif factor.eval_method.value == "python":
                _check_expression(ast.parse(factor.expr, mode="eval").body, text, usage)
    except (FormulaicError, SyntaxError) as error:
        raise ModelError(f"Cannot read the formula {text!r}: {str(error).splitlines()[0]}") from None


def _is_known_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in _ATTRIBUTES.get(getattr(node.value, "id", ""), ())


def _check_expression(node: ast.AST, text: str, usage: _Usage) -> None:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and node.id == "pi":
        usage.constants.add(node.id)
    elif isinstance(node, ast.Name):
        usage.variables[node.id] = None
    elif _is_known_attribute(node):
        return
    elif isinstance(node, ast.Call) and (
        _is_known_attribute(node.func) or getattr(node.func, "id", None) in MATHEMATICS + _TRANSFORMS
    ):
        children.remove(node.func)
        if getattr(node.func, "id", None) == "C" and node.args and isinstance(node.args[0], ast.Name):
            usage.categorical.add(node.args[0].id)
            usage.variables[node.args[0].id] = None
    elif not isinstance(node, _PLAIN_NODES + _OPERATORS):
        raise ModelError(
            f"The formula {text!r} uses {ast.unparse(node)!r}, which is not allowed. Terms may use arithmetic, "
            f"lag(column, n), s(column), {', '.join(_TRANSFORMS + MATHEMATICS)}. Compute anything else as a column."
        )
    for child in children:
        _check_expression(child, text, usage)
