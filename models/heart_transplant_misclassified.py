"""Vasculopathy that only worsens, but may be graded one step too high or too low: 1 none, 2 mild, 3 severe, 4 dead.

Everyone starts in state 1. Leave `grade` empty on the row of the transplant, where no examination was made.
"""

from math import nan

import bayeshmm as bh

allowed = [[0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]]
grading = [[nan, nan, 0, 0], [nan, nan, nan, 0], [0, nan, nan, 0], [0, 0, 0, 1]]  # NaN entries are estimated

model = bh.HMM(
    [1, 2, 3, 4],
    {"grade": bh.Categorical(grading, symbols=[1, 2, 3, 4])},
    transitions=bh.ContinuousTime(allowed, exact_entry=[4]),
    initial=[1, 0, 0, 0],
    sequence="PTNUM",
    time="years",
)
