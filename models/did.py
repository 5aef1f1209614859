"""The word "did", joined from two phoneme models of which one is used twice.

The symbols stand for quantised sounds, and the probabilities are made up.

    word.viterbi(["closure", "burst", "vowel", "vowel", "closure", "burst"])
    bh.fit(model, recordings, method="em", init=word)    # trains the two copies of "d" apart
"""

import bayeshmm as bh

sounds = bh.Categorical(symbols=["closure", "burst", "vowel"])


def phoneme(states, params):
    return bh.from_params(bh.HMM(states, sounds, transitions=bh.left_to_right(), final="stop"), params)


d = phoneme(
    ["hold", "release"],
    {"transition": [[0.6, 0.4], [0, 0.3]], "stop": [0, 0.7], "y_probs": [[0.9, 0.05, 0.05], [0.1, 0.8, 0.1]]},
)
ih = phoneme(["steady"], {"transition": [[0.8]], "stop": [0.2], "y_probs": [[0.05, 0.05, 0.9]]})

word = bh.join(d, ih, d)
model = word.model
