"""Threads that call one compiled program side by side, which needs no change to JAX's device settings."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from threading import Event, Thread
from typing import Any

import jax

_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


# JAX keeps these for each thread. They choose the device or the checks, or are part of a compiled program's key.
_THREAD_LOCAL_SETTINGS = (
    jax.enable_x64,
    jax.default_device,
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.legacy_prng_key,
    jax.numpy_rank_promotion,
    jax.numpy_dtype_promotion,
    jax.debug_nans,
    jax.debug_infs,
    jax.log_compiles,
)


def _with_current_settings[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Return `function`, run in any thread under the JAX settings that this thread has now."""
    settings: list[tuple[Any, Any]] = [(setting, setting.value) for setting in _THREAD_LOCAL_SETTINGS]

    def call_function(*arguments: P.args, **keywords: P.kwargs) -> T:
        with ExitStack() as stack:
            for setting, value in settings:
                if setting.value != value:
                    stack.enter_context(setting(value))
            return function(*arguments, **keywords)

    return call_function


def stop_if_cancelled() -> None:
    """Let a long loop in a worker end once the caller has been interrupted."""
    event = _cancelled.get()
    if event is not None and event.is_set():
        raise KeyboardInterrupt


@contextmanager
def one_at_a_time(needed: bool = True) -> Iterator[None]:
    """Use no threads, for programs that could otherwise wait on each other, such as those that span devices."""
    token = _cancelled.set(Event() if needed else _cancelled.get())
    try:
        yield
    finally:
        _cancelled.reset(token)


def in_parallel[T](function: Callable[[Any], T], items: Iterable[Any], *, threads: int | None = None) -> list[T]:
    """`map`, under the caller's JAX settings. A worker starts no workers of its own."""
    items, event = list(items), Event()
    threads = min(len(items), threads or os.process_cpu_count() or 1)
    if threads <= 1 or _cancelled.get() is not None:
        return [function(item) for item in items]

    @_with_current_settings
    def work(item: Any) -> T:
        _cancelled.set(event)
        stop_if_cancelled()
        return function(item)

    with ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(work, items))
        finally:
            event.set()


def in_background(function: Callable[[], Any]) -> None:
    """Warm a cache, such as a compilation that will soon be needed. Whoever needs it next meets any error."""

    @_with_current_settings
    def work() -> None:
        with suppress(Exception):
            function()

    if _cancelled.get() is None:
        Thread(target=work).start()
