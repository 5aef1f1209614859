"""Training: count tagged sentences, then if asked add the expected counts of untagged ones."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from bayeshmm.errors import DataError, check_count
from bayeshmm.tagging import lattice
from bayeshmm.tagging.candidates import GAP, SLOTS, Dictionary
from bayeshmm.tagging.decoder import Decoder
from bayeshmm.tagging.events import BOUNDARY, FIRST_WORD, Events, count_events, id_stream, numbering
from bayeshmm.tagging.guesser import fit_guesser
from bayeshmm.tagging.parameters import Parameters, Settings, positive
from bayeshmm.tagging.sentences import (
    Sentences,
    TaggedSentences,
    as_sentences,
    batches,
    check_words,
    split_tagged,
)
from bayeshmm.tagging.tagger import Tagger, check_possible
from bayeshmm.tagging.textbook import TEXTBOOK_SMOOTHINGS

_MIN_EXPECTED_COUNT = 1e-4  # most arcs are rarer than this, and keeping them would multiply the tables


def train(
    sentences: TaggedSentences,
    order: int = 2,
    *,
    smoothing: str = "backoff",
    pseudocount: float = 1.0,
    untagged: Sentences | None = None,
    em_iterations: int = 1,
    untagged_weight: float = 1.0,
    column: str | None = None,
) -> Tagger:
    """Train a tagger on sentences of (word, tag) pairs. The defaults give the most accurate model.

    Args:
        order: how many earlier tags a tag depends on, 1 or 2.
        smoothing: "backoff", or with `order=1` the textbook model's "witten-bell", "additive" or "none".
        pseudocount: what "additive" smoothing adds to every count.
        untagged: sentences of bare words to learn from as well, by EM.
        em_iterations: how many times to count the untagged sentences.
        untagged_weight: what an untagged word counts for, where a tagged one counts for 1.
        column: the CoNLL-U column that the tags came from, which the command line then writes to.
    """
    settings = Settings(order, smoothing, pseudocount).checked()
    check_count("em_iterations", em_iterations, 1)
    weight = positive("untagged_weight", untagged_weight)
    tagged = count_events(*split_tagged(sentences))
    if not tagged.words:
        raise DataError("There are no tagged words to train on.")
    guesser = None if smoothing in TEXTBOOK_SMOOTHINGS else fit_guesser(tagged)
    parameters = Parameters(settings, tagged, guesser, column=column)
    if untagged is not None:
        text = list(as_sentences(untagged))
        check_words(text)
        if not any(text):
            raise DataError("There are no words in the untagged sentences.")
        for _ in range(em_iterations):
            expected, log_likelihood = _expected_events(parameters, text)
            expected = replace(expected, counts=weight * expected.counts)
            parameters = replace(parameters, expected=expected, history=(*parameters.history, log_likelihood))
    return Tagger(parameters)


def _expected_events(parameters: Parameters, text: Sequence[Sequence[str]]) -> tuple[Events, float]:
    """The E-step: each arc's expected count, and the log-likelihood of the text."""
    model = parameters.model()
    dictionary, decoder = Dictionary(model, parameters.default_pruning()), Decoder(model)
    word_ids = numbering(chain(parameters.tagged.words, *text), FIRST_WORD)
    none = np.zeros((0, 3), np.int32)
    total = Events(list(word_ids), model.tags, none, none, np.zeros(0))
    log_likelihood = 0.0
    for batch in batches(text, len):
        stream, words = dictionary.stream(batch), id_stream(batch, word_ids)
        candidates = stream[:, SLOTS::2].astype(np.int32)
        found, terms, offset = [], [], GAP
        for piece_terms, arcs in decoder.run_by_piece(lattice.arc_counts, stream):
            row, *slots = kept = np.nonzero(arcs > _MIN_EXPECTED_COUNT)
            word_triples, tag_triples = np.full((2, len(row), 3), BOUNDARY, np.int32)
            for back, slot in enumerate(reversed(slots)):
                word_triples[:, 2 - back] = words[row + offset - back]
                tag_triples[:, 2 - back] = candidates[row + offset - back, slot]
            found.append((word_triples, tag_triples, arcs[kept]))
            terms.append(piece_terms)
            offset += len(arcs)
        check_possible(np.concatenate(terms), batch)
        log_likelihood += float(np.concatenate(terms).sum())
        total = total.plus(Events(total.words, total.tags, *map(np.concatenate, zip(*found, strict=True))))
    return total, log_likelihood
