"""Timing one call, running a contender in a process of its own, and the record of one comparison."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Cell(NamedTuple):
    """One line of a table. `ratio` is above 1 where bayeshmm wins, or where it is within a limit."""

    work: str
    figures: dict
    ratio: float | str | None = None


def cold_and_warm(call, seconds=0.6):
    """The first call's time, the best of the later ones, and the result."""
    times, began = [], time.perf_counter()
    while len(times) < 3 or (time.perf_counter() - began < times[0] + seconds and len(times) < 50):
        before = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - before)
        if len(times) == 2 and times[1] > 3:
            break
    return times[0], min(times[1:]), result


def in_fresh_process(module, *arguments, timeout=None, environment=None):
    """The JSON that a module prints last, and the whole process's seconds. No disk cache unless one is given."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMPILATION")}
    clean |= environment or {}
    command = [sys.executable, "-m", f"experiments.benchmarks.{module}", *map(str, arguments)]
    began = time.perf_counter()
    with subprocess.Popen(command, env=clean, cwd=ROOT, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired, KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)  # Stan's chains are processes of their own
            raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return json.loads(output.splitlines()[-1]), time.perf_counter() - began
