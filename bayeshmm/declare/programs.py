"""Freezing a Python function as what it traces to, so that equal computations share one compilation."""

import gc
import hashlib
import re
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jax.tree_util import Partial

from bayeshmm.errors import ModelError
from bayeshmm.kernels.compiling import with_tracing_settings

_LAPACK = ("cholesky", "eigh", "lu", "qr", "svd", "triangular_solve")


def _describe(item: Any) -> Any:
    """A hashable account of a jaxpr or of one of its parameters, with every constant in it."""
    if hasattr(item, "eqns"):
        jaxpr = getattr(item, "jaxpr", item)
        numbers: dict[Any, int] = {}

        def name(atom: Any) -> Any:
            return (
                _describe(np.asarray(atom.val))
                if isinstance(atom, Literal)
                else (numbers.setdefault(atom, len(numbers)), atom.aval)
            )

        inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
        steps = tuple(
            (
                step.primitive,
                tuple(map(name, (*step.invars, *step.outvars))),
                _describe(tuple(sorted(step.params.items()))),
            )
            for step in jaxpr.eqns
        )
        return (
            inputs,
            steps,
            tuple(map(name, jaxpr.outvars)),
            _describe(tuple(map(np.asarray, getattr(item, "consts", ())))),
        )
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    if isinstance(item, tuple | list):
        return tuple(map(_describe, item))
    # A derivative rule is wrapped anew on every trace; the function that it belongs to is described beside it.
    return None if hasattr(item, "call_wrapped") else repr(item)


def _has_batched_lapack(jaxpr: Any) -> bool:
    return any(
        (step.primitive.name in _LAPACK and np.prod(step.invars[0].aval.shape[:-2]) > 1)
        or any(_has_batched_lapack(inner) for inner in jax.tree.leaves(step.params) if hasattr(inner, "eqns"))
        for step in jaxpr.eqns
    )


class Program:
    """A traced function of (constants, *arguments)."""

    def __init__(self, closed: Any, outputs: Any) -> None:
        self.jaxpr, self.outputs = closed.with_consts([]), jax.tree.structure(outputs)
        self.key = hashlib.sha256(repr(_describe(self.jaxpr)[:3]).encode()).digest(), self.outputs

    @property
    def is_thread_safe(self) -> bool:
        """See `each_matrix` for why a batched factorisation is not."""
        return not _has_batched_lapack(self.jaxpr)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.key == other.key

    def __call__(self, constants: list[Any], *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(self.jaxpr, [], *constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.outputs, results)


def _iterate_constants(jaxpr: Any) -> Iterator[Any]:
    yield from jaxpr.consts
    for step in jaxpr.eqns:
        yield from (atom.val for atom in step.invars if isinstance(atom, Literal))
        for inner in jax.tree.leaves(step.params):
            if hasattr(inner, "eqns"):
                yield from _iterate_constants(inner)


def _is_cached(constant: Any) -> bool:
    """Return whether the constant is JAX's conversion of a NumPy array. JAX reuses it while anything refers to it."""
    return isinstance(constant, np.ndarray) and weakref.getweakrefcount(constant) > 0


def _is_stale(constant: Any) -> bool:
    """Return whether JAX converted the constant from a closed-over array under the other `enable_x64` setting."""
    if not _is_cached(constant):
        return False
    if constant.dtype != jax.dtypes.canonicalize_dtype(constant.dtype):
        return True
    # An array that was 32-bit all along is its conversion's base, and a key of JAX's cache. A rounded copy is neither.
    is_narrow = constant.dtype in (np.float32, np.int32) and jax.enable_x64.value
    return is_narrow and not _is_cached(constant.base)


def _trace_unless_stale(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any] | None:
    closed, outputs = jax.make_jaxpr(with_tracing_settings(function), return_shape=True)(*arguments)
    return None if any(map(_is_stale, _iterate_constants(closed))) else (closed, outputs)


def freeze(function: Callable[..., Any], arrays: Any, *examples: Any) -> Partial:
    """`function(arrays, ...)` as a tree: the program is its structure, and all its arrays are its leaves.

    JAX's caches are cleared if they hold an array that `function` closes over in the wrong precision.
    """
    try:
        traced = _trace_unless_stale(function, arrays, *examples)
    except TypeError as error:
        if not all(re.search(rf"(float|int){bits}", str(error)) for bits in (32, 64)):
            raise
        traced = None
    if traced is None:
        jax.clear_caches()
        gc.collect()
        traced = _trace_unless_stale(function, arrays, *examples)
    if traced is None:
        raise ModelError(
            "The model closes over a NumPy array that a live JAX trace holds in another precision. "
            "Pass that array through data, or close over a copy of it."
        )
    # Copies release JAX's conversions, which the caller's own code in another precision would otherwise be given.
    constants = [np.array(constant) if _is_cached(constant) else constant for constant in traced[0].consts]
    return Partial(Program(*traced), constants, arrays)


def call_frozen(function: Callable[..., Any], arrays: Any, *arguments: Any) -> Any:
    """Return `function(arrays, *arguments)` inside another trace, with `freeze`'s care for closed-over arrays."""
    return freeze(function, arrays, *arguments)(*arguments)


@jax.jit
def run(frozen: Partial, *arguments: Any) -> Any:
    return frozen(*arguments)
