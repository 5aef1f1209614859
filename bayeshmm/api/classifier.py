"""One HMM a label, and Bayes' rule between them."""

import os
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from scipy.special import softmax

from bayeshmm.api.fitting import learn
from bayeshmm.api.labelled import (
    by_label,
    common_packing,
    free_probabilities,
    read_labels,
    read_sequences,
    with_shared_alphabets,
)
from bayeshmm.api.result import Fit
from bayeshmm.data.table import Table, listed, shown
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.param import frozen_numbers
from bayeshmm.declare.problem import Bound
from bayeshmm.declare.transitions import SemiMarkov
from bayeshmm.errors import DataError, FitWarning, ModelError
from bayeshmm.inference.workers import in_parallel
from bayeshmm.queries import states
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.subject import Subject

if TYPE_CHECKING:
    from bayeshmm.storage.archive import Archive

_POINT = ("em", "gradient")
_GAIN_PER_NUMBER = 1e-3


class Classifier:
    """P(label | sequence) is proportional to prior[label] * P(sequence | the label's `params`).

    `fit_classifier` trains one. Fits from elsewhere, such as joined word models, make one too.
    Every method takes a list of sequences, and answers with one row for each.

    Args:
        fits: {label: Fit}. Their order is that of `labels`, and of the columns of every result.
        prior: "uniform", {label: weight}, or weights in that order.
    """

    def __init__(self, fits: Mapping[Any, Fit], prior: Any = "uniform") -> None:
        if not isinstance(fits, Mapping) or not fits or not all(map(_is_declared, fits.values())):
            raise ModelError("fits must be a dict from each label to the Fit of a bh.HMM.")
        self._fits = dict(zip(read_labels(list(fits), len(fits)), fits.values(), strict=True))
        self._weights = _checked_weights(prior, self.labels)

    @property
    def labels(self) -> list[Any]:
        return list(self._fits)

    @property
    def fits(self) -> dict[Any, Fit]:
        return dict(self._fits)

    @property
    def prior(self) -> np.ndarray:
        return self._weights / self._weights.sum()

    def log_likelihoods(self, sequences: Any) -> np.ndarray:
        """(sequences, labels) values of log P(sequence | label): minus infinity where it is impossible."""

        def score(pair: tuple[Fit, Subject]) -> np.ndarray:
            with jax.enable_x64(pair[0].dtype == "float64"):
                return states.log_likelihoods(pair[1])[0]

        shared = _SharedRows(sequences)
        pairs = [(fit, shared.subject(fit._knowledge)) for fit in self._fits.values()]
        return np.stack(in_parallel(score, pairs), 1)

    def predict_proba(self, sequences: Any) -> np.ndarray:
        """(sequences, labels) probabilities."""
        with np.errstate(divide="ignore"):
            joint = self.log_likelihoods(sequences) + np.log(self.prior)
        impossible = np.flatnonzero(joint.max(1) == -np.inf)
        if len(impossible):
            raise DataError(
                f"No label can produce sequence {listed(impossible)} (counting from 0): it is too short "
                "to reach a final state, or holds something of probability zero. Allow skips or use fewer "
                "states, or leave it out: log_likelihoods() is minus infinity for it."
            )
        return softmax(joint, 1)

    def predict(self, sequences: Any) -> np.ndarray:
        """The most probable label of each sequence."""
        mixed = len({type(label) for label in self.labels}) > 1
        return np.array(self.labels, object if mixed else None)[self.predict_proba(sequences).argmax(1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, training data included, that `bh.load` opens."""
        from bayeshmm.storage.archive import Archive, write_archive
        from bayeshmm.storage.arrays import Shelf
        from bayeshmm.storage.fits import shelve_fit

        shelf = Shelf()
        header = {
            "labels": self.labels,
            "weights": shelf.put(self._weights),
            "fits": [shelve_fit(fit._knowledge, shelf) for fit in self._fits.values()],
        }
        write_archive(path, Archive("classifier", header, {"bayeshmm": shelf.dataset}))

    @classmethod
    def from_archive(cls, archive: "Archive", model: Any = None) -> Self:
        from bayeshmm.storage.arrays import Shelf
        from bayeshmm.storage.fits import unshelve_fit

        shelf, header = Shelf(archive.groups["bayeshmm"], archive.version), archive.header
        fits = [Fit(unshelve_fit(own, shelf, model)) for own in header["fits"]]
        return cls(dict(zip(header["labels"], fits, strict=True)), shelf.get(header["weights"]))

    def __repr__(self) -> str:
        return f"Classifier of {len(self._fits)} labels: {listed(self.labels)}"


def _is_declared(fit: Any) -> bool:
    return isinstance(fit, Fit) and isinstance(fit.model, HMM)


def _checked_weights(prior: Any, labels: list[Any]) -> np.ndarray:
    if isinstance(prior, str) and prior == "uniform":
        return np.ones(len(labels))
    if hasattr(prior, "keys"):
        if set(prior.keys()) != set(labels):
            raise ModelError(f"prior names {listed(prior.keys())}, but the labels are {listed(labels)}.")
        prior = [prior[label] for label in labels]
    weights = frozen_numbers(prior, "Unless it is 'uniform', prior")
    if weights.shape != (len(labels),) or not (weights >= 0).all() or not weights.any():
        raise ModelError(
            f"prior is [{listed(weights.ravel())}], but it needs a weight of 0 or more for each of the "
            f"labels {listed(labels)}, and one above 0."
        )
    return weights


class _SharedRows:
    """Sequences that are read and packed once for all the fits that would do it alike."""

    def __init__(self, sequences: Any) -> None:
        self.sequences = list(sequences) if isinstance(sequences, Iterator) else sequences
        self.tables: dict[Hashable, Table] = {}
        self.bounds: dict[Hashable, Bound] = {}

    def subject(self, knowledge: Knowledge) -> Subject:
        reader = knowledge.model.reader
        reading = reader._replace(wanted=frozenset(reader.wanted))
        if reading not in self.tables:
            self.tables[reading] = read_sequences(reader, self.sequences)
        with jax.enable_x64(knowledge.dtype == "float64"):
            # Formulas and softened starts put something of the label's own training data into the rows.
            is_semi_markov = isinstance(knowledge.model.transitions, SemiMarkov)  # its cut-off depends on the rows
            if knowledge.model.formulas or knowledge.start_is_degenerate or is_semi_markov:
                return knowledge.subject(self.tables[reading])
            binding = knowledge.declared("A classifier")
            key = reading, knowledge.dtype, _packing_key(binding)
            if key not in self.bounds:
                bound = binding.bind(self.tables[reading])
                self.bounds[key] = replace(bound, problem=bound.problem.on_device())
            return knowledge.on_bound(binding, self.bounds[key], averaged=False)


def _packing_key(binding: DeclaredBinding) -> Hashable:
    outputs = tuple(
        (output.columns, output.width, tuple(output.symbols or ()), np.asarray(output.centre).tobytes())
        for output in binding.outputs.values()
    )
    structure = jax.tree.structure((binding.dynamics, binding.streams))
    return structure, outputs, tuple(binding.states), binding.model.time, binding.model.known_states


def fit_classifier(
    model: HMM, sequences: Any, labels: Any, prior: Any = None, method: str = "em", **options: Any
) -> Classifier:
    """Fit the model to the sequences of each label, side by side through one compiled program.

    A label that never saw a symbol does not rule it out: unless `estimate="mle"` is asked for, a model of
    symbols is fitted at its posterior mode, with one made-up row in each state spread over the alphabet.
    EM on a left-to-right model starts once, from equal parts, and stops when it gains under 0.001 a number.

    Args:
        sequences: a list with one array, string or table for each sequence; `bh.sequences(X, lengths)`;
            or one table, where the model has `sequence=`.
        labels: one number or name for each sequence.
        prior: each label's share of the sequences by default; or "uniform", or {label: weight}.
        options: as for `bh.fit`. `init` may also be an earlier `Classifier`, to go on from its fits.
    """
    if not isinstance(model, HMM):
        raise ModelError(f"A classifier needs a bh.HMM, not a {type(model).__name__}.")
    if options.get("checkpoint") is not None:
        raise ModelError("checkpoint= holds one fit. Fit each label with bh.fit, then use bh.Classifier(fits).")
    table = read_sequences(model.reader, sequences)
    if not model.on_arcs and not table.lengths.all():
        raise DataError(f"Sequence {table.lengths.argmin()} is empty: it has no rows.")
    tables = by_label(table, read_labels(labels, len(table.lengths)))
    counts = [len(own.lengths) for own in tables.values()]
    weights = _checked_weights(counts if prior is None else prior, list(tables))
    starts = _starts(options.pop("init", None), list(tables))

    options = {name: value for name, value in options.items() if value is not None}
    model = with_shared_alphabets(model, table, method in _POINT and options.get("estimate") != "mle")
    largest = max(tables, key=lambda label: tables[label].num_rows)
    with _naming(largest), jax.enable_x64(True):
        lanes = DeclaredBinding(model, tables[largest], "likelihood").training.layout.lanes
    packing = common_packing(model, tables.values(), lanes)

    def train(label: Any) -> Fit:
        settings = _defaults(model, tables[label], method) | options
        with _naming(label):
            return Fit(learn(model, tables[label], method, init=starts[label], packing=packing, **settings))

    fits = dict(zip(tables, in_parallel(train, tables), strict=True))
    _warn_of_findings(fits)
    return Classifier(fits, weights)


def _defaults(model: HMM, table: Table, method: str) -> dict[str, Any]:
    """Recognition needs good densities, not the last digits of an optimum."""
    defaults: dict[str, Any] = {}
    if method in _POINT and any(map(free_probabilities, model.emissions.values())):
        defaults["estimate"] = "map"
    if method == "em" and getattr(model.transitions, "max_skip", None) is not None:
        numbers = sum(table[column].size for columns, _ in model.outputs.values() for column in columns)
        defaults |= {"num_starts": 1, "tol": _GAIN_PER_NUMBER * numbers}
    return defaults


@contextmanager
def _naming(label: Any) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"Among the sequences of label {shown(label)}: {error}") from None


def _starts(init: Any, labels: list[Any]) -> dict[Any, Any]:
    given = init.fits if isinstance(init, Classifier) else dict.fromkeys(labels, init)
    starts = {label: given.get(label) for label in labels}
    return {label: start._knowledge if isinstance(start, Fit) else start for label, start in starts.items()}


def _warn_of_findings(fits: Mapping[Any, Fit]) -> None:
    concerned: dict[str, list[Any]] = {}
    for label, fit in fits.items():
        for finding in fit._knowledge.estimate.findings:
            if finding.severity != "note":
                concerned.setdefault(finding.message, []).append(label)
    for message, labels in concerned.items():
        warnings.warn(f"For label {listed(labels)}: {message}", FitWarning, stacklevel=3)
