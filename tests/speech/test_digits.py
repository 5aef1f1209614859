import io
import tarfile

import bayeshmm as bh
from bayeshmm.speech import features
from models.word import model
from tests.shared import data_path


def test_digits_of_one_speaker_are_recognised():
    parts = {True: ([], []), False: ([], [])}
    with tarfile.open(data_path("fsdd", "recordings.tar.gz")) as archive:
        for member in archive:
            if "_jackson_" in member.name:
                digit, _, take = member.name.removeprefix("recordings/").removesuffix(".wav").split("_")
                sequences, digits = parts[int(take) >= 40]
                sequences.append(features(io.BytesIO(archive.extractfile(member).read())))
                digits.append(digit)
    sequences, digits = parts[True]
    assert (bh.fit_classifier(model, *parts[False]).predict(sequences) == digits).mean() >= 0.95
