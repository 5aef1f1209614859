"""A switching policy rule for `bh.dataset("fedfunds")`: the rate on its last value, the output gap and inflation.

Inflation starts on the fifth row, so fit from the fourth on, which only supplies a lag.
"""

import bayeshmm as bh

rule = bh.Normal(mean="~ lag(fedfunds, 1) + ogap + inf", sd=bh.Param(shared=True))
model = bh.HMM(2, {"fedfunds": rule}, initial="stationary", time="quarter")
