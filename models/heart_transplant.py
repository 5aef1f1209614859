"""Vasculopathy after a heart transplant, graded at uneven visits: 1 none, 2 mild, 3 severe, 4 dead.

Each grade is taken as the true state, and the time of death is exact (Sharples and others, 2003).
"""

import bayeshmm as bh

allowed = [[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]]

model = bh.HMM(
    [1, 2, 3, 4],
    {},
    transitions=bh.ContinuousTime(allowed, exact_entry=[4]),
    initial=[1, 0, 0, 0],
    sequence="PTNUM",
    time="years",
    known_states="state",
)
