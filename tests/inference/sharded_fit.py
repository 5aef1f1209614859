"""One process of a shared fit: `python sharded_fit.py PROCESS COUNT PORT` prints its results as JSON."""

import json
import sys

import jax
import numpy as np

import bayeshmm as bh
from bayeshmm.kernels import lanes
from tests.series import two_regimes

MODEL = bh.HMM(2, bh.Normal(sd=0.8), initial="uniform")
SEQUENCES = [two_regimes(seed, 10 + 3 * seed)[0] for seed in range(6)]
OPTIONS = {"em": {}, "gradient": {}, "nuts": {"num_chains": 1, "num_warmup": 100, "num_samples": 400}}


def results(sequences, methods, **options):
    fits = {method: bh.fit(MODEL, sequences, method, num_starts=2, **OPTIONS[method], **options) for method in methods}
    summaries = {method: fit.summary()[["estimate", "sd"]].to_numpy().tolist() for method, fit in fits.items()}
    return summaries | {"bic": fits["em"].bic}


if __name__ == "__main__":
    process, count, port = map(int, sys.argv[1:])
    jax.config.update("jax_num_cpu_devices", 2 // count)
    lanes._LEAST_ROWS, lanes._SHORTEST_STRETCH = 64, 16  # so that each device cuts its own rows into stretches
    if count > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, count, process, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    share = np.array_split(np.arange(len(SEQUENCES)), count)[process]
    print(json.dumps(results([SEQUENCES[index] for index in share], OPTIONS if count > 1 else ["em"], devices="all")))
