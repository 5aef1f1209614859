"""A genome, given as one string, in stretches of two base compositions."""

import bayeshmm as bh

model = bh.HMM(2, bh.Categorical(symbols="ACGT"))
