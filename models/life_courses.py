"""Marriage, children and leaving home between the ages of 15 and 30, in five stages (Helske and Helske, 2019)."""

import numpy as np

import bayeshmm as bh

model = bh.HMM(
    5,
    dict.fromkeys(("married", "children", "left"), bh.Categorical()),
    transitions=bh.Transitions(np.triu(np.ones((5, 5)))),
    sequence="id",
)
