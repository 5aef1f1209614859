"""How time and memory grow. Each measurement is a process: `python -m experiments.benchmarks.scaling TASK ...`."""

import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np

import bayeshmm as bh
from experiments.benchmarks.timing import Cell, cold_and_warm, in_fresh_process
from experiments.benchmarks.workloads import simulate

LENGTHS = {
    "steps": [200_000],
    "10x steps": [2_000_000],
    "sequences": [100] * 2_000,
    "10x sequences": [100] * 20_000,
    "uneven": [100_000] + [10] * 10_000,
    "even": [20] * 10_000,
    "huge": [10_000_000],
}


def _peak_gb():
    """From Linux's own count: `getrusage` would carry over the peak of the process that started this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def em(layout, states, iterations):
    work = simulate("normal", int(states), [100_000])
    data = bh.sequences(np.resize(work.data, sum(LENGTHS[layout])), LENGTHS[layout])
    model = bh.HMM(int(states), bh.Normal())
    seconds = cold_and_warm(lambda: bh.fit(model, data, "em", init=work.params, max_iter=int(iterations), tol=0), 2)[1]
    return {"seconds": seconds, "gb": _peak_gb()}


def over_draws():
    """4,000 draws, set against 100,000 steps. They come from SVI, which is the quickest way to have them."""
    fit = bh.fit(bh.HMM(2, bh.Normal()), simulate("normal", 2, [100_000]).data, "svi", max_iter=20, num_starts=2)
    fit.smooth()
    try:
        fit.loo()
    except bh.ModelError as refusal:
        return {"gb": _peak_gb(), "loo": f"refused: {refusal}"}
    return {"gb": _peak_gb(), "loo": "done"}


def _measure(*arguments):
    return in_fresh_process("scaling", *arguments)[0]


def run():
    for small, large, limit in (("steps", "10x steps", 12), ("sequences", "10x sequences", 12), ("even", "uneven", 2)):
        first, second = (_measure("em", layout, 4, 5) for layout in (small, large))
        work = large if limit > 2 else "one sequence of 100,000 among 10,000 of 10, against equal lengths"
        yield Cell(f"{work}: times the seconds", {"measured": second["seconds"] / first["seconds"], "limit": limit})
        if limit > 2:
            yield Cell(f"{work}: times the peak memory", {"measured": second["gb"] / first["gb"], "limit": 10})
    yield Cell(
        "EM on 10 million steps and 8 states: peak GB", {"measured": _measure("em", "huge", 8, 1)["gb"], "limit": 4}
    )
    result = _measure("over_draws")
    print("loo:", result["loo"])
    work = f"smooth, and loo ({result['loo'].split(':')[0]}), over 4,000 draws of 100,000 steps: peak GB"
    yield Cell(work, {"measured": result["gb"], "limit": 4})


if __name__ == "__main__":
    warnings.simplefilter("ignore", bh.FitWarning)
    print(json.dumps({"em": em, "over_draws": over_draws}[sys.argv[1]](*sys.argv[2:])))
