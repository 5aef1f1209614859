"""Part-of-speech tagging: tags are the hidden states, and words the outputs."""

from bayeshmm.tagging.evaluation import Evaluation
from bayeshmm.tagging.formats import read_tagged, read_untagged
from bayeshmm.tagging.tagger import Tagger, Tagging, load
from bayeshmm.tagging.training import train

__all__ = ["Evaluation", "Tagger", "Tagging", "load", "read_tagged", "read_untagged", "train"]
