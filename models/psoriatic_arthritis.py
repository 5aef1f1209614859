"""Joint damage in psoriatic arthritis: four progressive stages, at uneven visits (Gladman and Farewell, 1999)."""

import numpy as np

import bayeshmm as bh

model = bh.HMM(
    [1, 2, 3, 4],
    {},
    transitions=bh.ContinuousTime(np.eye(4, k=1), "~ hieffusn + ollwsdrt"),
    sequence="ptnum",
    time="months",
    known_states="state",
)
