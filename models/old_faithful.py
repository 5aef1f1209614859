"""Eruptions of Old Faithful: the wait before each one and its duration, correlated within three states."""

import bayeshmm as bh

model = bh.HMM(3, {("waiting", "duration"): bh.MultivariateNormal()})
