"""Nested containers of arrays, with every name and bit kept, as a manifest and one netCDF group."""

import dataclasses
import json
from collections import namedtuple
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from bayeshmm.data.columns import find_levels
from bayeshmm.data.table import Table
from bayeshmm.errors import DataError
from bayeshmm.storage.archive import FORMAT_VERSION
from bayeshmm.storage.values import decode_value, encode_value, is_encodable

_SEQUENCE_TYPES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class Shelf:
    """Arrays are stored under numbers, since netCDF does not take every name that a column may have.

    `dataset` is an xarray Dataset or, only to read from, any mapping of names to arrays.
    """

    def __init__(self, dataset: Any = None, version: int = FORMAT_VERSION) -> None:
        self.version = version  # the format version of the file that `dataset` came from
        self.dataset = xr.Dataset() if dataset is None else dataset

    def put(self, value: Any) -> Any:
        """Store the arrays in a value, and return the JSON that `get` rebuilds it from.

        A named tuple or a dataclass keeps its fields. Its class is the user's code, and is not stored.
        """
        if isinstance(value, Table):
            return {"table": self.put(_get_table_fields(value))}
        if isinstance(value, np.ndarray):
            return self._put_array(value)
        if isinstance(value, jax.Array):
            is_key = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
            return {"key" if is_key else "jax": self.put(np.asarray(jax.random.key_data(value) if is_key else value))}
        if isinstance(value, pd.Series):
            return {"series": self.put([value.to_numpy(), value.index.to_numpy()])}
        if isinstance(value, pd.DataFrame):
            return {"frame": self.put(dict(value.items()))}
        if isinstance(value, Mapping):
            return {"dict": [[self.put(key), self.put(item)] for key, item in value.items()]}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return {"namedtuple": self.put(value._asdict())}
        if isinstance(value, SimpleNamespace):
            return {"namespace": self.put(vars(value))}
        if dataclasses.is_dataclass(value):
            return {
                "namespace": self.put({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
            }
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        for name, kind in _SEQUENCE_TYPES.items():
            if isinstance(value, kind):
                return {name: [self.put(item) for item in value]}
        if not is_encodable(value):
            raise DataError(
                f"Cannot save the {type(value).__name__} {value!r} in the data, because a file holds no code. "
                "Pass its numbers as arrays, or refer to it from the model function instead of passing it as data."
            )
        return encode_value(value)

    def _put_array(self, array: np.ndarray) -> Any:
        name = f"array_{len(self.dataset.data_vars)}"
        if array.dtype.kind in "OU":
            raw = json.dumps([_encode_element(item) for item in array.ravel().tolist()]).encode()
        else:
            raw = array.astype(array.dtype.newbyteorder("<")).tobytes()
        self.dataset[name] = (f"{name}_byte", np.frombuffer(raw, np.uint8))
        return {"array": name, "dtype": array.dtype.newbyteorder("<").str, "shape": array.shape}

    def get(self, manifest: Any) -> Any:
        if not isinstance(manifest, dict) or "value" in manifest:
            return decode_value(manifest)
        if "array" in manifest:
            return self._get_array(manifest)
        ((kind, content),) = manifest.items()
        if kind in _SEQUENCE_TYPES:
            return _SEQUENCE_TYPES[kind](map(self.get, content))
        if kind == "dict":
            return {self.get(key): self.get(item) for key, item in content}
        if kind == "range":
            return range(*content)
        return _BUILDERS[kind](self.get(content))

    def _get_array(self, manifest: dict[str, Any]) -> np.ndarray:
        raw, dtype = np.asarray(self.dataset[manifest["array"]]).tobytes(), np.dtype(manifest["dtype"])
        if dtype.kind == "O":
            flat = np.fromiter(map(decode_value, json.loads(raw)), object)
        else:
            flat = np.array(json.loads(raw), dtype) if dtype.kind == "U" else np.frombuffer(raw, dtype).copy()
        return flat.reshape(manifest["shape"])


_BUILDERS: dict[str, Any] = {
    "table": lambda fields: Table(**fields),
    "jax": jnp.asarray,
    "key": jax.random.wrap_key_data,
    "series": lambda parts: pd.Series(*parts),
    "frame": pd.DataFrame,
    "namedtuple": lambda fields: namedtuple("Data", fields, rename=True)(*fields.values()),
    "namespace": SimpleNamespace,
}


def _encode_element(value: Any) -> Any:
    try:
        return encode_value(value)
    except TypeError:
        return str(value)


def _get_table_fields(table: Table) -> dict[str, Any]:
    """Objects of the user's own classes are stored as text, so their order is stored too, as categories."""
    categories = dict(table.categories)
    for name, values in table.columns.items():
        if values.dtype.kind != "O" and name not in categories:
            continue
        levels = find_levels(table, name, keep_unused=True)
        if all(map(is_encodable, levels)):
            continue
        categories[name] = tuple(level if is_encodable(level) else str(level) for level in levels)
        if len(set(categories[name])) < len(levels):
            raise DataError(
                f"Cannot save column {name!r}: different values in it have the same str(). Convert it to text."
            )
    fields = {name: getattr(table, name) for name in ("columns", "lengths", "order", "names", "stamps", "clocks")}
    available = tuple(name for name in table.available if name in table.columns)
    return fields | {"categories": categories, "available": available}
