"""Opening anything that bayeshmm saved."""

import os
from typing import Any

import jax

from bayeshmm.api.classifier import Classifier
from bayeshmm.api.result import Fit
from bayeshmm.storage.archive import reading_archive
from bayeshmm.storage.arrays import Shelf
from bayeshmm.storage.fits import unshelve_fit


def load(path: str | os.PathLike[str], model: Any = None) -> Any:
    """A saved `Fit`, classifier or tagger. The file holds no code: pass a model with your own as `model=`."""
    with reading_archive(path, "fit", "classifier", "tagger") as archive, jax.enable_x64(True):
        if archive.kind == "tagger":
            from bayeshmm.tagging import Tagger

            return Tagger.from_archive(archive)
        if archive.kind == "classifier":
            return Classifier.from_archive(archive, model)
        return Fit(unshelve_fit(archive.header, Shelf(archive.groups["bayeshmm"], archive.version), model))
