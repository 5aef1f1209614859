"""The tagger: strings in, strings out."""

import os
import reprlib
from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayeshmm.errors import DataError, ModelError, check_count
from bayeshmm.kernels.arrays import impossible_sequence
from bayeshmm.tagging import lattice
from bayeshmm.tagging.candidates import GAP, SLOTS, WIDTH, Dictionary, Pruning, boundary_rows, candidate_rows
from bayeshmm.tagging.decoder import Decoder
from bayeshmm.tagging.evaluation import Evaluation, Tally
from bayeshmm.tagging.events import FIRST_TAG, id_stream, numbering
from bayeshmm.tagging.model import Description
from bayeshmm.tagging.parameters import KIND, Parameters, from_archive, to_archive
from bayeshmm.tagging.sentences import Sentences, TaggedSentences, as_sentences, batches, tagged_batches
from bayeshmm.tagging.textbook import Tables, TextbookModel

if TYPE_CHECKING:
    from bayeshmm.storage.archive import Archive

_MAX_ARCS_A_WORD = 2**18
_PART_WORDS = 3072  # looked up at a time, while earlier ones are decoded
Batch = Sequence[Sequence[str]]


class Tagging(NamedTuple):
    tags: list[str]
    log_probability: float  # log P(words, tags)


class Tagger:
    """A trained tagger, from `train` or `load`. Each method takes a list of sentences."""

    def __init__(self, parameters: Parameters, pruning: Pruning | None = None) -> None:
        self._parameters = parameters
        self.pruning = _checked(pruning or parameters.default_pruning(), parameters)
        self._model = parameters.model()
        self._dictionary = Dictionary(self._model, self.pruning)
        self._decoder = Decoder(self._model)
        self._names = np.array([None, *self._model.tags], object)
        self._has_zeros = parameters.settings.smoothing == "none"

    def __repr__(self) -> str:
        order, smoothing, _ = self._parameters.settings
        return f"Tagger({order=}, {smoothing=}, {len(self.tags)} tags, {len(self._model.words)} words)"

    @property
    def tags(self) -> list[str]:
        """The tags, in the order of the columns of `tag_proba`."""
        return list(self._model.tags)

    @property
    def column(self) -> str | None:
        """The CoNLL-U column that the tags belong in, if training was told."""
        return self._parameters.column

    @property
    def history(self) -> list[float]:
        """The log-likelihood of the untagged text at the start of each EM iteration."""
        return list(self._parameters.history)

    def tag(self, sentences: Sentences) -> list[list[str]]:
        """The most probable tags of each sentence."""
        tagged: list[list[str]] = []
        for batch in batches(as_sentences(sentences), len):
            parts = sum(map(len, batch)) // _PART_WORDS
            if isinstance(self._model, TextbookModel) or not parts:
                tags = self._decoder.run(lattice.best_tags, self._stream(batch))
            else:
                size = -(-len(batch) // parts)
                streams = (self._stream(batch[first : first + size]) for first in range(0, len(batch), size))
                tags = self._decoder.best_tags_by_stretch(streams, self._dictionary.slots)
            tagged += _by_sentence(self._names[tags].tolist(), batch)
        return tagged

    def tag_proba(self, sentences: Sentences) -> list[np.ndarray]:
        """For each sentence, P(tag | all its words) with a row for each word and a column for each of `tags`.

        A tag that is not among a word's candidates keeps the small probability that it has out of context.
        """
        tables: list[np.ndarray] = []
        for batch, stream in self._streams(sentences):
            by_slot = self._decoder.run(lattice.slot_probabilities, stream, self._model.temperature)
            rows, (described, kinds) = stream[GAP:], self._describe(batch)
            table = np.pad(described.tag_probabilities, ((1, 0), (0, 0)))[kinds]
            row, slot = np.nonzero((np.arange(by_slot.shape[1]) < rows[:, WIDTH, None]) & (kinds > 0)[:, None])
            tag = rows[row, SLOTS + 2 * slot].astype(int) - FIRST_TAG
            table[row, tag] = by_slot[row, slot] * np.bincount(row, table[row, tag])[row]
            tables += _by_sentence(table, batch)
        return tables

    def best_taggings(self, sentences: Sentences, k: int = 5) -> list[list[Tagging]]:
        """The k most probable taggings of each sentence, best first: fewer if its candidates allow fewer."""
        check_count("k", k, 1)
        ranked = []
        for batch, stream in self._streams(sentences):
            tags, totals = self._decoder.run(lattice.ranked_tags, stream, int(k))
            rows = zip(_by_sentence(self._names[tags], batch), _by_sentence(totals, batch, 1), strict=True)
            for names, scores in rows:
                paths = zip(names.T.tolist(), scores[-1].tolist(), strict=True)
                ranked.append([Tagging(path, score) for path, score in paths if score > -np.inf])
        return ranked

    def log_likelihood(self, sentences: Sentences) -> np.ndarray:
        """log P(words) of each sentence, summed over the taggings that its candidates allow."""
        totals = []
        for batch in batches(as_sentences(sentences), len):
            totals += self._sentence_totals(self._dictionary.stream(batch), batch)
        return np.array(totals)

    def log_probability(self, sentences: TaggedSentences) -> np.ndarray:
        """log P(words, tags) of each tagged sentence, STOP included. Pruning plays no part."""
        tag_ids, totals = numbering(self._model.tags, FIRST_TAG), []
        for words, tags in tagged_batches(sentences):
            if strangers := set(chain.from_iterable(tags)).difference(tag_ids):
                raise DataError(f"The tag {min(strangers)!r} is not one of the tagger's: {', '.join(self.tags)}.")
            described, kinds = self._describe(words)
            each_word = Description(*(part[kinds[kinds > 0] - 1] for part in described))
            given = id_stream(tags, tag_ids)[GAP:][kinds > 0] - FIRST_TAG
            stream = boundary_rows(len(kinds) + GAP, SLOTS + 2)
            stream[GAP:][kinds > 0] = candidate_rows(each_word, given[:, None], 0)
            totals += self._sentence_totals(stream, words)
        return np.array(totals)

    def evaluate(self, sentences: TaggedSentences) -> Evaluation:
        """Compare the tagger's tags with the given ones."""
        tally = Tally(self._parameters.tagged.words)
        for words, tags in tagged_batches(sentences):
            tally.add(words, tags, self.tag(words))
        return tally.evaluation()

    def tables(self) -> Tables:
        """The textbook model's initial, transition and emission probabilities, as pandas tables."""
        if not isinstance(self._model, TextbookModel):
            raise ModelError(
                "Only the textbook model is three tables. Train it with order=1 and a smoothing such as 'witten-bell'."
            )
        return self._model.tables()

    def with_pruning(self, max_candidates: int | None, threshold: float = 0.0) -> Tagger:
        """The same model with other candidates. `with_pruning(None)` decodes exactly, over all tags.

        A word keeps its `max_candidates` likeliest tags, if above `threshold` times the likeliest.
        """
        limit = len(self.tags) if max_candidates is None else max_candidates
        return Tagger(self._parameters, Pruning(limit, threshold))

    def save(self, path: str | os.PathLike[str]) -> None:
        from bayeshmm.storage.archive import write_archive

        write_archive(path, to_archive(self._parameters, self.pruning))

    @classmethod
    def from_archive(cls, archive: "Archive") -> Tagger:
        return cls(*from_archive(archive))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and worker processes rebuild the tables, which live on a device of this process."""
        return Tagger, (self._parameters, self.pruning)

    def _streams(self, sentences: Sentences) -> Iterator[tuple[Batch, np.ndarray]]:
        return ((batch, self._stream(batch)) for batch in batches(as_sentences(sentences), len))

    def _stream(self, batch: Batch) -> np.ndarray:
        stream = self._dictionary.stream(batch)
        if self._has_zeros:
            check_possible(self._decoder.run(lattice.log_terms, stream), batch)
        return stream

    def _describe(self, batch: Batch) -> tuple[Description, np.ndarray]:
        """The distinct words, and which of them each row holds: counting from 1, with 0 for a boundary."""
        kinds = numbering(chain(*batch, [""]), 1)  # the empty word keeps the list from being empty
        return self._model.describe(list(kinds)), id_stream(batch, kinds)[GAP:]

    def _sentence_totals(self, stream: np.ndarray, batch: Batch) -> list[float]:
        terms = self._decoder.run(lattice.log_terms, stream)
        return [part.sum() for part in _by_sentence(terms, batch, stop_rows=1)]


def load(path: str | os.PathLike[str]) -> Tagger:
    """Open a saved tagger. The file holds only numbers and text, so no code runs."""
    from bayeshmm.storage.archive import reading_archive

    with reading_archive(path, KIND) as archive:
        return Tagger.from_archive(archive)


def check_possible(log_terms: np.ndarray, batch: Batch) -> None:
    if (log_terms > -np.inf).all():
        return
    for sentence, terms in zip(batch, _by_sentence(log_terms, batch, 1), strict=True):
        if not (terms > -np.inf).all():
            place = int(np.argmin(terms > -np.inf))
            step = f"word {place} ({sentence[place]!r})" if place < len(sentence) else "the end"
            error = impossible_sequence(f"{step} of {reprlib.repr(list(sentence))}")
            raise DataError(f"{error} Any smoothing but 'none' avoids this.")


def _by_sentence(rows: Any, batch: Batch, stop_rows: int = 0) -> list[Any]:
    parts, start = [], 0
    for length in map(len, batch):
        parts.append(rows[start : start + length + stop_rows])
        start += length + GAP
    return parts


def _checked(pruning: Pruning, parameters: Parameters) -> Pruning:
    check_count("max_candidates", pruning.max_candidates, 1)
    limit, threshold = int(pruning.max_candidates), pruning.threshold
    if not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise ModelError(f"threshold is {threshold!r}, but must be a number from 0 to 1.")
    slots, power = min(limit, len(parameters.tagged.tags)), parameters.settings.order + 1
    if slots**power > _MAX_ARCS_A_WORD:
        raise ModelError(
            f"{slots} candidates make {slots**power:,} arcs a word, which is too many. "
            f"Set max_candidates to {round(_MAX_ARCS_A_WORD ** (1 / power))} or fewer."
        )
    return Pruning(limit, float(threshold))
