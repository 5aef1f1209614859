"""Counts of events in many subjects, who share two states and a dose effect but each have their own rates."""

import bayeshmm as bh

model = bh.HMM(2, {"events": bh.Poisson(rate="~ dose + (1 | subject)")}, sequence="subject")
