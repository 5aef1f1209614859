"""All that a tagger has learnt, and its place in a saved file. The smoothed tables follow from it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayeshmm.errors import ModelError
from bayeshmm.tagging.candidates import Pruning
from bayeshmm.tagging.contextual import ContextualModel
from bayeshmm.tagging.events import FIRST_TAG, FIRST_WORD, Events
from bayeshmm.tagging.guesser import Guesser
from bayeshmm.tagging.model import Model
from bayeshmm.tagging.spelling import Spelling
from bayeshmm.tagging.textbook import TEXTBOOK_SMOOTHINGS, TextbookModel

if TYPE_CHECKING:
    from bayeshmm.storage.archive import Archive

KIND = "tagger"
SMOOTHINGS = ("backoff", *TEXTBOOK_SMOOTHINGS)


class Settings(NamedTuple):
    order: int
    smoothing: str
    pseudocount: float

    def checked(self) -> Settings:
        order, smoothing, pseudocount = self
        if order not in (1, 2):
            raise ModelError(f"order is {order!r}, but must be 1 (tag bigrams) or 2 (tag trigrams).")
        if smoothing not in SMOOTHINGS:
            raise ModelError(f"smoothing is {smoothing!r}, but must be one of {', '.join(SMOOTHINGS)}.")
        if smoothing in TEXTBOOK_SMOOTHINGS and order != 1:
            raise ModelError(f"smoothing {smoothing!r} is for the textbook bigram model: set order to 1 too.")
        return Settings(int(order), smoothing, positive("pseudocount", pseudocount))


def positive(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ModelError(f"{name} is {value!r}, but must be a positive number.")
    return float(value)


@dataclass(frozen=True, eq=False)
class Parameters:
    settings: Settings
    tagged: Events
    guesser: Guesser | None = None  # the textbook model has none
    expected: Events | None = None  # from untagged text
    history: tuple[float, ...] = ()
    column: str | None = None

    def model(self) -> Model:
        events = self.tagged if self.expected is None else self.tagged.plus(self.expected)
        if self.guesser is None:
            return TextbookModel(events, self.settings.smoothing, self.settings.pseudocount)
        return ContextualModel(events, self.guesser, self.settings.order)

    def default_pruning(self) -> Pruning:
        if self.guesser is None:
            return Pruning(64, 0.0)
        # A fine tag set spreads a word's probability over more tags.
        return Pruning(4, 0.01) if len(self.tagged.tags) <= 32 else Pruning(8, 0.005)


def to_archive(parameters: Parameters, pruning: Pruning) -> "Archive":
    import xarray as xr

    from bayeshmm.storage.archive import Archive

    header: dict[str, Any] = {
        "settings": parameters.settings._asdict(),
        "pruning": pruning._asdict(),
        "history": parameters.history,
        "column": parameters.column,
        "tags": parameters.tagged.tags,
        "words": {},
    }
    groups = {}
    for name, events in (("tagged", parameters.tagged), ("expected", parameters.expected)):
        if events is not None:
            header["words"][name] = events.words
            triples = {key: (("event", "place"), getattr(events, key)) for key in ("word_ids", "tag_ids")}
            groups[name] = xr.Dataset({**triples, "counts": ("event", events.counts)})
    if parameters.guesser is not None:
        header["features"] = parameters.guesser.features
        groups["guesser"] = xr.Dataset({"weights": (("feature", "tag"), parameters.guesser.weights)})
    return Archive(KIND, header, groups)


def from_archive(archive: "Archive") -> tuple[Parameters, Pruning]:
    """What is missing or malformed raises an error that `reading_archive` reports as damage."""
    header, groups = archive.header, archive.groups
    settings = Settings(**header["settings"]).checked()
    events = {name: _read_events(groups[name], words, header["tags"]) for name, words in header["words"].items()}
    tagged, guesser = events["tagged"], None
    if settings.smoothing not in TEXTBOOK_SMOOTHINGS:
        weights = groups["guesser"]["weights"].to_numpy()
        if weights.shape != (len(header["features"]) + 1, len(tagged.tags)) or not np.isfinite(weights).all():
            raise ValueError("the guesser's weights do not fit its features")
        guesser = Guesser(Spelling(tagged.words, tagged.word_tag_counts()), header["features"], weights)
    history, column = tuple(header["history"]), header["column"]
    parameters = Parameters(settings, tagged, guesser, events.get("expected"), history, column)
    return parameters, Pruning(**header["pruning"])


def _read_events(group: Any, words: list[str], tags: list[str]) -> Events:
    word_ids, tag_ids, counts = (group[name].to_numpy() for name in ("word_ids", "tag_ids", "counts"))
    for ids, names, first in ((word_ids, words, FIRST_WORD), (tag_ids, tags, FIRST_TAG)):
        named = all(isinstance(name, str) for name in names)
        if not (named and ((ids >= 0) & (ids < len(names) + first)).all()):
            raise ValueError("the counts do not fit the words and tags")
    if not ((counts > 0) & np.isfinite(counts)).all():
        raise ValueError("a count is not a positive number")
    return Events(words, tags, word_ids, tag_ids, counts)
