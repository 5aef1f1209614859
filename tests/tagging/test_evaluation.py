import math

import pytest
from matplotlib.figure import Figure

from bayeshmm.errors import DataError
from bayeshmm.tagging.evaluation import Tally
from tests.tagging.corpus import TAGGED


@pytest.fixture
def scores():
    tally = Tally(["a", "b"])
    tally.add([["a", "b", "c"]], [["N", "N", "V"]], [["N", "V", "V"]])
    tally.add([["d", "a"]], [["$X$", "N"]], [["N", "N"]])
    return tally.evaluation()


def test_accuracies_and_scores_per_tag(scores):
    assert (scores.accuracy, scores.known_accuracy, scores.unknown_accuracy) == (3 / 5, 2 / 3, 1 / 2)
    assert scores.per_tag().loc["V"].to_dict() == {"precision": 0.5, "recall": 1, "f1": 2 / 3, "words": 1}
    assert "60.00% of 5 words" in str(scores)


def test_the_plot_shows_the_mistakes(scores):
    ax = scores.plot_confusion(Figure().subplots())
    assert [(text.get_position(), text.get_text()) for text in ax.texts] == [((1, 0), "1"), ((2, 1), "1")]
    fewer = scores.plot_confusion(Figure().subplots(), max_tags=1)
    assert [label.get_text() for label in fewer.get_xticklabels()] == ["N"]


def test_no_unknown_words_and_no_words(tagger):
    scores = tagger.evaluate(iter(TAGGED[:1]))
    assert scores.accuracy == 1 and math.isnan(scores.unknown_accuracy)
    with pytest.raises(DataError, match="no tagged words"):
        tagger.evaluate([[]])
