"""What a command says to the terminal, and to the shell that ran it."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any

_KEYWORDS = re.compile(
    r"(?<![\w'(])(after|checkpoint|estimate|future|known_states|max_iter|num_chains|num_samples|num_starts"
    r"|num_warmup|order_by|sequence|target_accept|time|tol)=(?=[\s.,;]|$)"
)
_PHRASES = {
    "transitions=bh.ContinuousTime()": "--transitions continuous-time",
    "bh.load(path, model=...)": "--model FILE.py",
}
_DAMAGED_CACHE = "Part of the disk cache of compiled programs cannot be read or written. It is safe to delete."


class Exit(IntEnum):
    SUCCESS = 0
    BAD_INPUT = 2
    NOT_CONVERGED = 3
    INTERRUPTED = 130


def tell(message: str) -> None:
    with suppress(BrokenPipeError):
        print(message, file=sys.stderr, flush=True)


def show(text: str) -> None:
    with allowing_closed_pipe():
        print(text)


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def with_flags(message: str) -> str:
    """The library's advice, with its keywords spelled as options."""
    for phrase, option in _PHRASES.items():
        message = message.replace(phrase, option)
    return _KEYWORDS.sub(lambda match: flag(match[1]), message)


@contextmanager
def allowing_closed_pipe() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader such as `head` has had enough. Without this, the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print each warning once, without the line of code that raised it."""
    seen = set()

    def report(message: Warning | str, *details: Any) -> None:
        text = _DAMAGED_CACHE if "persistent compilation cache" in str(message) else with_flags(str(message))
        if text not in seen:
            seen.add(text)
            tell(f"warning: {text}")

    with warnings.catch_warnings():
        warnings.showwarning = report  # type: ignore[assignment]
        yield
