"""Spike counts of hippocampal units, which are independent Poisson variables given one of ten states."""

import bayeshmm as bh

model = bh.HMM(10, bh.Poisson())
