"""A private disk cache of compiled programs."""

import os
import stat
import sys
import warnings
from pathlib import Path


def use_disk_cache(path: str | os.PathLike[str] | None = None) -> Path | None:
    """Keep every compiled program on disk, so that later processes skip compiling it.

    The default folder is `bayeshmm` in the user's cache folder. Returns the folder in use. One that cannot
    be written, or that others can reach, gives a warning and None, and JAX's settings stay as they were.
    """
    try:
        folder = (_user_cache() / "bayeshmm" if path is None else Path(path)).expanduser().resolve()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _check_private(folder)
    except (OSError, RuntimeError) as error:  # pathlib raises RuntimeError for a user with no home
        warnings.warn(f"Compiled programs will not be kept on disk: {error}", stacklevel=2)
        return None
    _configure(jax_compilation_cache_dir=str(folder), jax_persistent_cache_min_compile_time_secs=0)
    return folder


def _user_cache() -> Path:
    chosen = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME", "")
    if os.path.isabs(chosen):
        return Path(chosen)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")


def _check_private(folder: Path) -> None:
    """The cache holds machine code that JAX runs, so whoever can write there can act as this user."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise PermissionError(f"{folder} cannot be written.")
    if os.name != "posix":
        return
    status = folder.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user.")
    if status.st_mode & 0o077:
        raise PermissionError(f"{folder} is open to other users. Remove it, or set its mode to 700.")
    for parent in folder.parents:
        if parent.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            raise PermissionError(f"any user can replace {folder}, as all can write to {parent}.")


def _configure(**settings: object) -> None:
    if "jax" not in sys.modules:  # JAX reads these on import, which a command may never get as far as
        os.environ.update({name.upper(): str(value) for name, value in settings.items()})
        return
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
