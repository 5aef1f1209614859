"""Immutable records that JAX treats as trees: static fields key compilation, the rest are arguments."""

import dataclasses
from typing import Any, dataclass_transform

import jax
import numpy as np


def static(**options: Any) -> Any:
    """Mark a field as structure: it must be hashable, and a new value means a new compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def record[T](cls: type[T]) -> type[T]:
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


class Frozen:
    """A NumPy array that hashes by content, so that masks and indices can be static fields."""

    def __init__(self, array: Any) -> None:
        # JAX remembers what it converted an array to, so indices take the type that both precisions leave alone.
        self.array = np.array(array, bool if np.asarray(array).dtype == bool else np.int32)
        self.array.flags.writeable = False
        self._key = (self.array.shape, self.array.dtype.str, self.array.tobytes())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self._key == other._key
