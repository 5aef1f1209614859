"""Speech as rows for an HMM. It needs the `speech` extra."""

from bayeshmm.speech.cepstra import features

__all__ = ["features"]
