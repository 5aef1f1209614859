"""What a fitting method returns, and the options that it takes."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from bayeshmm.declare.problem import Params


class Finding(NamedTuple):
    """A "fault" means that the figures should not be used; a "doubt" deserves a warning; a "note" informs."""

    severity: Literal["note", "doubt", "fault"]
    message: str
    kind: str = ""  # for code that acts on a finding


@dataclass(frozen=True, eq=False)
class Estimate:
    method: str
    params: Params
    findings: list[Finding] = field(default_factory=list)
    history: np.ndarray = field(default_factory=lambda: np.zeros(0))
    maximum: float | None = None  # the maximised likelihood, where the method found it
    draws: Params | None = None  # (chains, draws, ...)
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    # Where several processes shared the data: what had to be worked out while they were together.
    shared: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Options:
    seed: int = 0
    num_starts: int | None = None
    progress: bool | None = None
    estimate: str = "mle"
    max_iter: int | None = None
    tol: float | None = None
    optimizer: Any = None
    batch_size: int | None = None
    num_chains: int = 4
    num_warmup: int | None = None
    num_samples: int = 1000
    target_accept: float | None = None
    chain_method: str | None = None
    checkpoint: str | os.PathLike[str] | None = None
