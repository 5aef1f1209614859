"""How the programs that bayeshmm calls itself are compiled. The options leave JAX's global settings alone."""

from collections.abc import Callable
from functools import update_wrapper, wraps
from typing import Any

import jax

from bayeshmm.kernels.platforms import is_cpu

# LLVM's first level still vectorises, and the higher ones add a quarter to the compiling for no gain.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}


def with_tracing_settings[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Return `function`, run under the JAX settings that bayeshmm's results depend on, whatever the caller's are."""

    @wraps(function)
    def call_function(*arguments: P.args, **keywords: P.kwargs) -> T:
        with (
            # By default an accelerator rounds the float32 factors of a matrix product to two or three digits.
            jax.default_matmul_precision("highest"),
            # Keys are drawn on the host as pairs of uint32, and a seed must give the same draws for every user.
            jax.default_prng_impl("threefry2x32"),
            jax.threefry_partitionable(True),
            jax.legacy_prng_key("allow"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*arguments, **keywords)

    return call_function


class _DeferredJit:
    """The options wait for the first use, as asking for the backend starts it, which an import must not do."""

    def __init__(self, function: Callable[..., Any], static_argnums: Any) -> None:
        update_wrapper(self, function)
        self._function, self._static_argnums = with_tracing_settings(function), static_argnums
        self._by_platform: dict[bool, Any] = {}

    @property
    def _jitted(self) -> Any:
        on_cpu = is_cpu()
        if on_cpu not in self._by_platform:
            options = _CPU_OPTIONS if on_cpu else None
            jitted = jax.jit(self._function, static_argnums=self._static_argnums, compiler_options=options)
            self._by_platform.setdefault(on_cpu, jitted)
        return self._by_platform[on_cpu]

    def __call__(self, *arguments: Any) -> Any:
        return self._jitted(*arguments)

    def eval_shape(self, *arguments: Any) -> Any:
        return self._jitted.eval_shape(*arguments)


def program(function: Callable[..., Any], static_argnums: Any = None) -> _DeferredJit:
    """`jax.jit`, for a function that no other compiled function calls."""
    return _DeferredJit(function, static_argnums)
