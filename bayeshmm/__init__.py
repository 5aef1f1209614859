"""Bayesian hidden Markov models on JAX, NumPyro, ArviZ and optax.

The public names are listed in `__init__.pyi`. They load on first use, so importing the package is
instant and touches no setting of any library.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
