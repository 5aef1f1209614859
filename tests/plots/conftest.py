import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayeshmm as bh
from tests.plots.looking import KNOWN, ODD_COLUMN, ODD_STATES, counting


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def known():
    return bh.from_params(bh.HMM(2, bh.Normal()), KNOWN)


@pytest.fixture(scope="session")
def gnp():
    return bh.dataset("gnp")


@pytest.fixture(scope="session")
def posterior(gnp):
    model = bh.HMM(["low", "high"], {"growth": bh.Normal()}, time="quarter")
    return bh.fit(model, gnp, num_chains=2, num_samples=800, num_starts=4)


@pytest.fixture(scope="session")
def panel():
    """Three interleaved sequences with a gap, under names that matplotlib or a browser could misread."""
    rng = np.random.default_rng(0)
    state = np.repeat(rng.integers(2, size=(10, 3)), 5, 0).ravel()
    table = pd.DataFrame({"id": ["a", "_b", "$c$"] * 50, ODD_COLUMN: rng.normal(4.0 * state)})
    table.loc[[30, 33], ODD_COLUMN] = np.nan
    return table.assign(heat=rng.normal(size=150), site=rng.choice(["wood", "field"], 150))


@pytest.fixture(scope="session")
def driven(panel):
    model = bh.HMM(ODD_STATES, {ODD_COLUMN: bh.Normal(mean="~ site")}, transitions="~ heat", sequence="id")
    return bh.fit(model, panel, method="em", num_starts=4)


@pytest.fixture(scope="session")
def counts():
    return {"count": np.random.default_rng(1).poisson(np.repeat([3, 12, 3, 12], 10))}


@pytest.fixture(scope="session")
def handwritten(counts):
    init = {"rate": [3.0, 12.0], "transition": KNOWN["transition"]}
    return bh.fit(counting, counts, method="em", init=init)


@pytest.fixture(scope="session")
def arcs():
    model = bh.HMM(2, bh.Categorical(symbols="AB"), emit_on="arcs", initial=[1, 0], final=[1])
    probs = [[[0.8, 0.2], [0.45, 0.55]], [[0.5, 0.5], [0.3, 0.7]]]
    return bh.from_params(model, {"transition": [[0.6, 0.4], [0, 1]], "y_probs": probs})


@pytest.fixture(scope="session")
def illness():
    model = bh.HMM(["well", "ill", "dead"], bh.Normal(), transitions=bh.ContinuousTime(), time="age")
    rates = [[0, 0.2, 0.05], [0.1, 0, 0.4], [0, 0, 0]]
    params = {"initial": [1, 0, 0], "transition_rate": rates, "y_mean": [0, 2, 9], "y_sd": [1, 1, 1]}
    return bh.from_params(model, params)
