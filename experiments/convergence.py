"""How often default NUTS converges on simulated series, and whether it ever says so from a poor mode.

`python -m experiments.convergence --peer` counts the same for plain NumPyro, which takes over an hour.
"""

import multiprocessing
import signal
import sys
import warnings
from collections import Counter

import numpy as np

import bayeshmm as bh
from bayeshmm.inference.mixing import mixing
from experiments import plain_numpyro
from experiments.benchmarks.workloads import simulate
from experiments.common import Row, run

DATA_SETS = 100
LENGTHS = (300, 1000, 300, 1000, 5000)
FAR_BELOW = 5.0  # nats by which the best draw may trail the best known likelihood, beyond half the parameters
PEER_CPU_SECONDS = 240  # a chain that is stuck can take hours
_NOT_CONVERGED = 3


def series(number):
    return simulate("normal", 2 + number % 4, [LENGTHS[number % 5]], seed=number)


def ours(number):
    """Whether the fit converged, and whether its posterior mean lies far below the best likelihood known."""
    work = series(number)
    model = bh.HMM(len(work.params["initial"]), bh.Normal())
    fit = bh.fit(model, work.data, seed=number, progress=False)
    best = max(fit.max_log_likelihood, bh.fit(model, work.data, "em", init=work.params).log_likelihood())
    return fit.converged, fit.log_likelihood() < best - fit.num_parameters / 2 - FAR_BELOW


def _peer_process(number):
    """The same thresholds as ours. The verdict is the exit code."""
    signal.setitimer(signal.ITIMER_PROF, PEER_CPU_SECONDS)
    plain_numpyro.prepare(4)
    work = series(number)
    draws, divergent = plain_numpyro.sample(work.data, len(work.params["initial"]), seed=number)
    r_hat, bulk, _ = mixing(np.concatenate([values.reshape(*values.shape[:2], -1) for values in draws.values()], -1))
    sys.exit(0 if r_hat.max() < 1.01 and bulk.min() >= 400 and divergent <= 0.01 else _NOT_CONVERGED)


def peer(number):
    process = multiprocessing.get_context("spawn").Process(target=_peer_process, args=(number,))
    process.start()
    process.join()
    verdicts = {0: "converged", _NOT_CONVERGED: "not converged", -signal.SIGPROF: "out of time"}
    return verdicts.get(process.exitcode, f"ended with code {process.exitcode}")


def main():
    converged, poor = np.array([ours(number) for number in range(DATA_SETS)]).T
    print(f"Not converged: series {np.flatnonzero(~converged).tolist()}")
    return [
        Row(f"fits that converged, of {DATA_SETS}", DATA_SETS, int(converged.sum()), 5),
        Row("fits called converged in a poor mode", 0, int((converged & poor).sum()), 0),
    ]


def count_the_peer():
    verdicts = Counter()
    for number in sorted(range(DATA_SETS), key=lambda number: LENGTHS[number % 5]):
        verdict = peer(number)
        verdicts[verdict] += 1
        print(f"series {number}, of {LENGTHS[number % 5]} steps: {verdict}. So far: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bh.FitWarning)
    if sys.argv[1:] == ["--peer"]:
        count_the_peer()
    else:
        run(main)
