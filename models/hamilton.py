"""Hamilton's (1989) business cycle for `bh.dataset("gnp")`: an AR(4) about a mean that switches."""

import bayeshmm as bh

growth = bh.SwitchingMeanAR(lags=4, sd=bh.Param(shared=True))
model = bh.HMM(2, {"growth": growth}, initial="stationary", time="quarter")
