"""The accuracy and calibration that the defaults must keep."""

import pytest

from bayeshmm import tagging
from experiments.pos_tagging import calibration_error
from tests.shared import data_path


@pytest.mark.parametrize(
    ("folder", "prefix", "target"), [("ud_english_ewt", "en_ewt", 0.955), ("ud_wolof_wtb", "wo_wtb", 0.935)]
)
def test_accuracy_and_calibration(folder, prefix, target):
    train, test = (
        list(tagging.read_tagged(data_path(folder, f"{prefix}-ud-{split}.conllu.gz"))) for split in ("train", "test")
    )
    tagger = tagging.train(train)
    assert tagger.evaluate(test).accuracy >= target
    assert calibration_error(tagger, test) <= 0.02
