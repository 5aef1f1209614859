"""A spoken word: eight states, passed through in order, each a diagonal Gaussian over one frame's features.

bh.fit_classifier(model, [bayeshmm.speech.features(path) for path in paths], words)
"""

import bayeshmm as bh

model = bh.HMM(8, bh.MultivariateNormal(covariance="diag"), transitions=bh.left_to_right(), final=[7])
