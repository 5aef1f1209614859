"""Telling two simulated appliances apart from one meter, with a model written by hand in NumPyro."""

import numpy as np

import bayeshmm as bh
from experiments.common import Row, r_hat_row, run, save_picture
from models.factorial import IS_ON, model

POWER = np.array([1.0, 2.5])
SWITCHING = np.array([0.1, 0.03])
NOISE = 0.4


def simulate(rng, steps=1000):
    is_on = (rng.random((steps, 2)) < SWITCHING).cumsum(0) % 2
    return {"meter": rng.normal(is_on @ POWER, NOISE)}, is_on


def main():
    data, is_on = simulate(np.random.default_rng(0))
    fit = bh.fit(model, data)
    print(fit)
    save_picture(fit.plot_states(), "factorial_states")
    moves, decoded = fit.params["moves"], fit.smooth() @ IS_ON > 0.5
    # Tolerances are about three standard errors for a sample of this size.
    return [
        Row("power (simulated)", POWER, fit.params["power"], 0.08),
        Row("chance of switching on (simulated)", SWITCHING, moves[:, 0, 1], 0.05),
        Row("chance of switching off (simulated)", SWITCHING, moves[:, 1, 0], 0.05),
        Row("share of steps decoded rightly, by appliance", None, (decoded == is_on).mean(0)),
        r_hat_row(fit),
    ]


if __name__ == "__main__":
    run(main)
