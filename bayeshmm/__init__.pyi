from . import kernels, speech, tagging
from .api.backtest import backtest
from .api.classifier import Classifier, fit_classifier
from .api.front import fit, from_params, prior_predictive
from .api.hmmlearn import from_hmmlearn
from .api.joining import join
from .api.result import Fit
from .api.selection import compare, select_states
from .cache import use_disk_cache
from .data.datasets import dataset
from .data.reader import sequences
from .data.tracks import steps_and_angles
from .declare.families import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Exponential,
    Gamma,
    GaussianMixture,
    LogNormal,
    Multinomial,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    SwitchingMeanAR,
    VonMises,
    Weibull,
    WrappedCauchy,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from .declare.families.family import Family, parameter
from .declare.hmm import HMM
from .declare.param import Param
from .declare.transitions import ContinuousTime, SemiMarkov, Transitions, left_to_right
from .distributions.hidden_markov import HiddenMarkov
from .errors import DataError, FitWarning, ModelError
from .loading import load

__version__: str

__all__ = [
    "HMM",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Classifier",
    "ContinuousTime",
    "DataError",
    "Exponential",
    "Family",
    "Fit",
    "FitWarning",
    "Gamma",
    "GaussianMixture",
    "HiddenMarkov",
    "LogNormal",
    "ModelError",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Param",
    "Poisson",
    "SemiMarkov",
    "StudentT",
    "SwitchingMeanAR",
    "Transitions",
    "VonMises",
    "Weibull",
    "WrappedCauchy",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "backtest",
    "compare",
    "dataset",
    "fit",
    "fit_classifier",
    "from_hmmlearn",
    "from_params",
    "join",
    "kernels",
    "left_to_right",
    "load",
    "parameter",
    "prior_predictive",
    "select_states",
    "sequences",
    "speech",
    "steps_and_angles",
    "tagging",
    "use_disk_cache",
]
