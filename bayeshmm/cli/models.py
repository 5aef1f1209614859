"""From options, or from a Python file, to a model."""

import ast
import dataclasses
import difflib
import re
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import bayeshmm as bh
from bayeshmm.cli.console import flag
from bayeshmm.cli.options import ModelOptions, given
from bayeshmm.errors import DataError, ModelError

_EMIT = re.compile(r"(.+?)=\s*([\w -]+?)\s*(?:\((.*)\))?\s*")
_FIELDS_OF_HMM = ("initial", "order", "order_by", "sequence", "time", "known_states")
_WORDS = {"true": True, "false": False, "nan": float("nan")}


def parse_states(text: str) -> int | list[Any]:
    """A count, or names between commas."""
    names = [int(name) if re.fullmatch(r"0|-?[1-9]\d*", name) else name for name in _items(text)]
    if len(names) > 1 and all(name != "" for name in names):
        return names
    if len(names) > 1 or not isinstance(names[0], int) or names[0] < 1:
        raise ModelError(f"--states is {text!r}, but it must be a count such as 3, or names such as low,high.")
    return names[0]


def parse_counts(text: str) -> list[int]:
    """Counts and ranges between commas."""
    matches = [re.fullmatch(r"([1-9]\d{0,3})(?:-([1-9]\d{0,3}))?", item) for item in _items(text)]
    ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else () for match in matches]
    if not all(ranges):
        raise ModelError(f"--states is {text!r}, but it must list counts to try, such as 1-5 or 2,3,4.")
    return sorted(set().union(*ranges))


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def build_model(states: int | list[Any] | None, options: ModelOptions) -> Any:
    fields = {name: value for name, value in given(options).items() if name in _FIELDS_OF_HMM}
    fields |= {} if states is None else {"states": states}
    if options.model is None:
        return _declared(fields, options)
    model = read_model(options.model)
    if fields and not isinstance(model, bh.HMM):
        raise ModelError(f"{flag(next(iter(fields)))} needs a bh.HMM, but {options.model} defines a function.")
    return dataclasses.replace(model, **fields) if fields else model


def read_model(path: Path) -> Any:
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    with running_users_code(path):
        names = runpy.run_path(str(path))
    if not (isinstance(names.get("model"), bh.HMM) or callable(names.get("model"))):
        raise ModelError(f"{path} must define `model`, as a bh.HMM or a NumPyro function of the data.")
    return names["model"]


@contextmanager
def running_users_code(path: Path | None) -> Iterator[None]:
    """Keep a model file's printing out of the results, and report its failures by line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines.append(error.lineno)
        if not lines:
            raise
        raise ModelError(f"{path}, line {lines[-1]}: {type(error).__name__}: {error}") from error


def _declared(fields: dict[str, Any], options: ModelOptions) -> Any:
    outputs = [_parse_emit(text) for text in options.emit]
    columns = [column for names, _, _ in outputs for column in names]
    if len(set(columns)) < len(columns):
        raise ModelError(f"--emit names {max(columns, key=columns.count)!r} twice. A column has one family.")
    formulas = _parse_formulas(options.formula)
    emissions, parameters = {}, []
    for names, family, settings in outputs:
        for key, (param, _, _) in family(**settings).parameters.items():
            parameters.append(name := "_".join([*names, key]))
            changes: dict[str, Any] = {"formula": formulas[name]} if name in formulas else {}
            changes |= {"shared": True} if name in options.shared else {}
            settings |= {key: dataclasses.replace(param, **changes)} if changes else {}
        emissions[names if len(names) > 1 else names[0]] = family(**settings)
    _check_names("--shared", options.shared, parameters)
    _check_names("--formula", formulas, [*parameters, "transition", "initial"])
    if "initial" in formulas and fields.setdefault("initial", formulas["initial"]) != formulas["initial"]:
        raise ModelError("--initial cannot be combined with a formula for initial. Leave one of them out.")
    moves = _transitions(options.transitions, formulas.get("transition"))
    return bh.HMM(emissions=emissions, transitions=moves, **fields)


def _transitions(kind: str | None, formula: str | None) -> Any:
    if kind == "continuous-time":
        return bh.ContinuousTime(formula=formula)
    if kind == "semi-markov":
        return bh.SemiMarkov(formula=formula)
    return bh.Transitions(formula=formula, max_skip=0 if kind == "left-to-right" else None)


def _check_names(option: str, names: Iterable[str], valid: list[str]) -> None:
    for name in names:
        if name not in valid:
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, valid, 1))
            raise ModelError(f"{option} names {name!r}, which is not one of {', '.join(valid)}.{hint}")


def _parse_formulas(texts: Iterable[str]) -> dict[str, str]:
    formulas = {}
    for text in texts:
        name, tilde, terms = (part.strip() for part in text.partition("~"))
        if not name or not tilde:
            raise ModelError(f"--formula is {text!r}, but it must name a parameter, as in 'count_rate ~ x'.")
        if name in formulas:
            raise ModelError(f"--formula names {name} twice. Join its terms, as in '{name} ~ x + z'.")
        formulas[name] = f"~ {terms}"
    return formulas


def _parse_emit(text: str) -> tuple[tuple[str, ...], Any, dict[str, Any]]:
    match = _EMIT.fullmatch(text)
    if match is None:
        raise ModelError(f"--emit is {text!r}, but it must be COLUMN=FAMILY, as in count=poisson.")
    family, settings = _family(match[2]), _parse_settings(match[3] or "")
    _check_names(f"--emit {text}", settings, [field.name for field in dataclasses.fields(family)])
    return tuple(_items(match[1])), family, settings


def _family(name: str) -> Any:
    from bayeshmm.declare.families import FAMILIES

    spelled = {re.sub(r"(?<=[a-z])(?=[A-Z])", "-", key).lower(): family for key, family in FAMILIES.items()}
    letters = re.sub(r"[ _-]", "", name).lower()
    chosen = next((key for key in spelled if key.replace("-", "") == letters), name)
    _check_names("--emit", [chosen], list(spelled))
    return spelled[chosen]


class _BareWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))


def _parse_settings(text: str) -> dict[str, Any]:
    """Literals only: nothing here is run."""
    try:
        call: Any = _BareWords().visit(ast.parse(f"family({text})", mode="eval")).body
        if not call.args and all(keyword.arg for keyword in call.keywords):
            return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError, TypeError, AttributeError:
        pass
    raise ModelError(f"--emit cannot read ({text}). Write name=value pairs, as in normal(mean=0, sd=[1, 2]).")
