"""The algorithms: arrays in, arrays out."""

from bayeshmm.kernels.arrays import filter, log_likelihood, smooth, viterbi

__all__ = ["filter", "log_likelihood", "smooth", "viterbi"]
