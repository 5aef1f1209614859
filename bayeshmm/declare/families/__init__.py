"""Emission families: what a state outputs."""

from bayeshmm.declare.families.autoregression import SwitchingMeanAR
from bayeshmm.declare.families.categorical import Categorical
from bayeshmm.declare.families.circular import VonMises, WrappedCauchy
from bayeshmm.declare.families.continuous import Beta, Exponential, Gamma, LogNormal, Normal, StudentT, Weibull
from bayeshmm.declare.families.counts import (
    Bernoulli,
    Binomial,
    Multinomial,
    NegativeBinomial,
    Poisson,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from bayeshmm.declare.families.family import Family
from bayeshmm.declare.families.gaussian import GaussianMixture, MultivariateNormal

FAMILIES: dict[str, type[Family]] = {
    family.__name__: family
    for family in (
        Bernoulli, Beta, Binomial, Categorical, Exponential, Gamma, GaussianMixture, LogNormal, Multinomial,
        MultivariateNormal, NegativeBinomial, Normal, Poisson, StudentT, SwitchingMeanAR, VonMises, Weibull,
        WrappedCauchy, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson,
    )
}  # fmt: skip
