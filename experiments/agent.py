"""Learning what an agent's actions do to a machine whose state it cannot see, from a simulated log."""

import numpy as np
import pandas as pd

import bayeshmm as bh
from experiments.common import Row, r_hat_row, run, save_picture
from models.agent import model

SOUND_NEXT = {"run": (0.05, 0.85), "service": (0.8, 0.95)}  # the chance of being sound next, if worn or sound now
OUTPUT = (6.0, 10.0)


def simulate(rng, steps=2000):
    """The agent mostly services the machine after a poor output, and seldom otherwise."""
    state, output, log = 1, OUTPUT[1], []
    for _ in range(steps):
        action = "service" if rng.random() < (0.6 if output < 8 else 0.2) else "run"
        state = int(rng.random() < SOUND_NEXT[action][state])
        output = rng.normal(OUTPUT[state], 1)
        log.append({"action": action, "output": output})
    return pd.DataFrame(log)


def main():
    fit = bh.fit(model, simulate(np.random.default_rng(0)))
    effects = fit.effects("action")
    print(fit, effects.round(3).to_string(), sep="\n\n")
    save_picture(fit.plot_effects("action"), "agent_effects")
    sound_next = effects.query("entry in ['0, 1', '1, 1']").groupby("action")["estimate"]
    # The tolerance is about three standard errors for the rarest pair of state and action.
    rows = [
        Row(f"P(sound next) if worn, sound: {action} (simulated)", truth, sound_next.get_group(action), 0.08)
        for action, truth in SOUND_NEXT.items()
    ]
    return [*rows, r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
