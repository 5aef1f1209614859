import pytest

from bayeshmm import tagging
from tests.tagging.corpus import TAGGED


@pytest.fixture(scope="session")
def tagger():
    return tagging.train(TAGGED)
