"""Counting the programs that JAX lowers, each of which it then compiles or fetches from a disk cache."""

from contextlib import contextmanager

import jax.monitoring

_events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: _events.append(event))


@contextmanager
def compilations():
    before, counted = len(_events), []
    yield counted
    counted += [event for event in _events[before:] if event.endswith("jaxpr_to_mlir_module_duration")]
