"""Bach chorales as arrays of (steps, 88 piano keys). A state is a chord, in which keys sound independently.

Under `estimate="map"` the prior adds a tenth of a hearing to each key, so a note absent from training stays possible.
"""

import numpyro.distributions as dist

import bayeshmm as bh

model = bh.HMM(16, bh.Bernoulli(prob=dist.Beta(1.1, 1.9)))
