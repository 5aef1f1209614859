"""The one device policy: every default that differs between a CPU and an accelerator is decided from here."""

import jax


def is_cpu() -> bool:
    """Return whether computations run on a CPU. Unlike `jax.default_backend`, this follows `jax.default_device`."""
    device = jax.default_device.value
    if device is None:
        return jax.default_backend() == "cpu"
    return (device if isinstance(device, str) else device.platform) == "cpu"
