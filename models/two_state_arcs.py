"""The textbook's two-state model, which outputs A or B on its arcs.

bh.from_params(model, params).log_likelihood("BBA")    # log 0.17884259
"""

import bayeshmm as bh

model = bh.HMM(2, bh.Categorical(symbols="AB"), emit_on="arcs", initial=[1, 0])

params = {
    "transition": [[0.5, 0.5], [0.1, 0.9]],
    "y_probs": [[[2 / 3, 1 / 3], [0, 1]], [[1, 0], [1 / 2, 1 / 2]]],  # (from, to, symbol)
}
