"""Yearly counts of major earthquakes, with three levels of activity (Zucchini, MacDonald and Langrock)."""

import bayeshmm as bh

model = bh.HMM(3, {"count": bh.Poisson()}, initial="stationary")
