"""How well do 16 chords predict Bach chorales that the model has not heard? All 88 keys are scored."""

import json
from dataclasses import replace

import numpy as np

import bayeshmm as bh
from experiments.common import Row, data_path, run, save_picture
from models.chorales import model

PITCHES = np.arange(21, 109)  # the piano's keys, as MIDI numbers


def read():
    splits = json.loads(data_path("jsb_chorales", "jsb_chorales.json").read_text())
    return {
        split: [np.array([np.isin(PITCHES, step) for step in chorale], float) for chorale in chorales]
        for split, chorales in splits.items()
    }


def main():
    rolls, rows = read(), []
    for states in (1, model.num_states):
        fit = bh.fit(replace(model, states=states), rolls["train"], "em", estimate="map")
        for split in ("train", "test"):
            loss = -fit.log_likelihood(rolls[split]) / sum(map(len, rolls[split]))
            rows.append(Row(f"{states}-state model: {split} -log L a step", None, loss))
    for state, probabilities in enumerate(fit.params["y_prob"]):
        print(f"state {state}: likeliest MIDI pitches {np.sort(PITCHES[np.argsort(probabilities)[-4:]])}")
    save_picture(fit.plot_transitions(), "chorales_transitions")
    return rows


if __name__ == "__main__":
    run(main)
