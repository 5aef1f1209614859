"""US GNP growth in `bh.dataset("gnp")`. States are numbered by mean growth, so state 0 is recession."""

import bayeshmm as bh

model = bh.HMM(2, {"growth": bh.Normal()}, order_by="growth_mean", time="quarter")
