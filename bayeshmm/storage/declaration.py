"""A declared model as JSON. Reading one builds only the classes listed here, through their own checks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeshmm.declare.families import FAMILIES
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.param import Param
from bayeshmm.declare.priors import Prior, is_standard, named
from bayeshmm.declare.transitions import ContinuousTime, SemiMarkov, Transitions
from bayeshmm.storage.values import decode_value, encode_value, is_encodable

_CLASSES: dict[str, Any] = FAMILIES | {
    kind.__name__: kind for kind in (HMM, Param, Transitions, ContinuousTime, SemiMarkov)
}


class _UsersCode(Exception):
    pass


def _encode(value: Any) -> Any:
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"pairs": [_encode(pair) for pair in value.items()]}
    if isinstance(value, Prior) and value.custom is None:
        return {"prior": value.kind, "arguments": {name: _encode(array) for name, array in value.arguments.items()}}
    if is_encodable(value):
        return encode_value(value)
    if _CLASSES.get(type(value).__name__) is not type(value):
        raise _UsersCode
    fields = {field.name: _encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return {"class": type(value).__name__, "fields": fields}


def to_json(model: Any) -> Any:
    """None for a model that holds the user's own code."""
    try:
        return _encode(model)
    except _UsersCode:
        return None


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(from_json, value))
    if not isinstance(value, dict):
        return value
    if "value" in value:
        return decode_value(value)
    if "pairs" in value:
        return dict(map(from_json, value["pairs"]))
    if "prior" in value:
        if not is_standard(value["prior"]):
            raise ValueError(f"{value['prior']!r} is not a NumPyro distribution")
        return named(value["prior"], **value["arguments"])
    return _CLASSES[value["class"]](**{name: from_json(field) for name, field in value["fields"].items()})
