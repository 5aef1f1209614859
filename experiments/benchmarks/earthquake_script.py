"""The 3-state earthquake posterior as a whole script, with default settings: `... CONTENDER CSV [CACHE]`."""

import json
import sys

import numpy as np


def main(contender, path, cache=None):
    counts = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1]
    if contender == "NumPyro":
        from experiments import plain_numpyro

        plain_numpyro.prepare(4)
        return plain_numpyro.sample(counts, 3, "poisson")[0]["rate"].mean((0, 1))
    import bayeshmm as bh

    if cache:
        bh.use_disk_cache(cache)
    return bh.fit(bh.HMM(3, bh.Poisson()), counts).params["y_rate"]


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:]).tolist()))
