"""Keeping a NUTS run on disk, so that after a kill it resumes to the same draws."""

import hashlib
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bayeshmm.atomic import replacing
from bayeshmm.errors import DataError
from bayeshmm.inference.centering import Centering
from bayeshmm.inference.nuts import Segment, Walker
from bayeshmm.inference.sampling import Run

_COUNTERS = ("done", "careful", "began", "target_index", "thinning")
_CHAIN_ARRAYS = (*Centering._fields, *Walker._fields[1:])
_SHARE_OF_TIME = 0.05  # at most, spent on writing


class Checkpoint:
    """With no path it keeps nothing. `identity` is a tree of all that decides the draws."""

    def __init__(self, path: str | os.PathLike[str] | None, identity: Any) -> None:
        self.path, self.next_write = path, 0.0
        if path is not None:
            leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(identity))
            self.fingerprint = hashlib.sha256(b"".join(leaves)).hexdigest()

    def resume(self) -> Run | None:
        if self.path is None or not Path(self.path).exists():
            return None
        advice = "Name another file for checkpoint=, or delete this one to start again."
        try:
            with np.load(self.path, allow_pickle=False) as saved:
                fingerprint = str(saved["fingerprint"])
                chains = zip(*(saved[name] for name in _CHAIN_ARRAYS), strict=True)
                split = len(Centering._fields)
                walkers = [Walker(Centering(*arrays[:split]), *arrays[split:]) for arrays in chains]
                segments = [Segment(*(saved[name] for name in Segment._fields))] if "positions" in saved else []
                run = Run(walkers, **{name: saved[name].item() for name in _COUNTERS}, segments=segments)
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise DataError(f"{self.path} is damaged, or is not a checkpoint of this version. {advice}") from error
        if fingerprint != self.fingerprint:
            raise DataError(f"{self.path} belongs to a run with another model, data, seed or settings. {advice}")
        return run

    def keep(self, run: Run) -> None:
        began = time.monotonic()
        if self.path is None or began < self.next_write:
            return
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *run.walkers)
        arrays: dict[str, Any] = dict(zip(_CHAIN_ARRAYS, jax.tree.leaves(stacked), strict=True))
        if run.segments:
            arrays |= run.join_segments()._asdict()
        with replacing(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, fingerprint=self.fingerprint, **{name: getattr(run, name) for name in _COUNTERS}, **arrays)
        self.next_write = began + (time.monotonic() - began) / _SHARE_OF_TIME
