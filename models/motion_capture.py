"""Twelve joint angles as a first-order vector autoregression that switches between twelve actions."""

import bayeshmm as bh

CHANNELS = tuple(f"x{index}" for index in range(12))
FORMULA = "~ " + " + ".join(f"lag({channel}, 1)" for channel in CHANNELS)

model = bh.HMM(12, {CHANNELS: bh.MultivariateNormal(FORMULA)}, sequence="trial")
