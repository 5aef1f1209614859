"""Varied guesses at which state each row is in. One M-step turns a guess into a start for any model."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import xlogy

from bayeshmm.declare.problem import Bound

_MOST_COLUMNS = 16
_TAIL_PROBABILITY = 0.02
_MAX_RANGES = 3.0  # how far a feature may lie outside the central quantile range, in multiples of that range


class Guesser:
    """Guesses are for the table's rows in sequence order."""

    def __init__(self, bound: Bound, kinds: dict[str, str], rng: np.random.Generator) -> None:
        self.bound, self.kinds, self.rng = bound, kinds, rng
        self.states, self.rows = bound.problem.num_states, bound.table.num_rows

    def features(self) -> np.ndarray:
        """Standardised columns in which like rows lie close. Symbols get fresh random positions each time."""
        columns = [self._numeric]
        for name, values in self.bound.outputs.items():
            if self.kinds.get(name) == "symbols":
                codes = np.nan_to_num(values[self.bound.table.sorted_rows, 0], nan=-1).astype(int)
                columns.append(self.rng.normal(size=(codes.max() + 2, 2))[codes])
        return np.hstack(columns)

    @cached_property
    def _numeric(self) -> np.ndarray:
        columns = [np.zeros((self.rows, 0))]
        for name, values in self.bound.outputs.items():
            if self.kinds.get(name) != "symbols":
                columns += [np.cos(values), np.sin(values)] if self.kinds.get(name) == "angles" else [values]
        raw = _clip_outliers(np.hstack(columns)[self.bound.table.sorted_rows])
        seen = ~np.isnan(raw)
        centred = np.where(seen, raw - np.nansum(raw, 0) / np.maximum(seen.sum(0), 1), 0)
        features = _standardised(centred)
        if features.shape[1] > _MOST_COLUMNS:
            features = features @ np.linalg.eigh(features.T @ features)[1][:, -_MOST_COLUMNS:]
        return features if features.shape[1] or "symbols" in self.kinds.values() else np.zeros((self.rows, 1))

    def _column(self, features: np.ndarray) -> np.ndarray:
        return features[:, self.rng.integers(features.shape[1])]

    def _cuts(self) -> np.ndarray:
        return self.rng.dirichlet(np.full(self.states, 2.0)).cumsum()[:-1]

    def _slices(self, values: np.ndarray) -> np.ndarray:
        values = values + 1e-9 * self.rng.normal(size=self.rows)
        return np.searchsorted(np.quantile(values, self._cuts()), values)

    def _clusters(self, features: np.ndarray, spread_out: bool = True, rounds: int = 3) -> np.ndarray:
        """k-means, from centres picked at random or by k-means++."""
        chosen = [self.rng.integers(self.rows)]
        nearest = np.full(self.rows, np.inf)
        for _ in range(self.states - 1):
            if spread_out:
                nearest = np.minimum(nearest, ((features - features[chosen[-1]]) ** 2).sum(1) + 1e-12)
            chosen.append(
                np.searchsorted(nearest.cumsum(), self.rng.uniform() * nearest.sum())
                if spread_out
                else self.rng.integers(self.rows)
            )
        centres = features[chosen] + 1e-6 * self.rng.normal(size=(self.states, features.shape[1]))
        for _ in range(rounds):
            centres = self._centres(features, _nearest(features, centres), centres)
        rank = np.argsort(np.argsort(centres[:, 0]))
        return rank[_nearest(features, centres)]

    def _centres(self, features: np.ndarray, labels: np.ndarray, default: np.ndarray | float = 0.0) -> np.ndarray:
        sizes = np.bincount(labels, minlength=self.states)[:, None]
        sums = np.stack([np.bincount(labels, column, self.states) for column in features.T], 1)
        return np.where(sizes > 0, sums / np.maximum(sizes, 1), default)

    def _smoothed(self, features: np.ndarray) -> np.ndarray:
        width = np.exp(self.rng.uniform(np.log(3), np.log(max(4, min(self.rows / 10, 1000)))))
        return uniform_filter1d(features, int(width), 0)

    def k_means(self) -> np.ndarray:
        return self._clusters(self.features())

    def quantiles(self) -> np.ndarray:
        return self._slices(self._column(self.features()))

    def data_points(self) -> np.ndarray:
        return self._clusters(self.features(), spread_out=False, rounds=0)

    def local_level_and_spread(self) -> np.ndarray:
        features = self.features()
        return self._clusters(_standardised(self._smoothed(np.hstack([features, np.abs(features)]))))

    def time_windows(self) -> np.ndarray:
        pieces = int(self.states * self.rng.choice([1, 2, 5]))
        edges = np.sort(self.rng.integers(self.rows, size=pieces - 1))
        return (self.rng.permutation(pieces) % self.states)[np.searchsorted(edges, np.arange(self.rows))]

    def changes(self) -> np.ndarray:
        """Regimes of a regression or of volatility show in the steps between rows."""
        steps = np.diff(self._column(self.features()), prepend=0)
        return self._slices(steps if self.rng.uniform() < 0.5 else self._smoothed(np.abs(steps)))

    @cached_property
    def _relative_position(self) -> np.ndarray:
        table = self.bound.table
        return ((table.step + 0.5) / table.lengths[table.sequence])[table.sorted_rows]

    def sequence_parts(self, equal: bool = False) -> np.ndarray:
        cuts = np.arange(1, self.states) / self.states if equal else self._cuts()
        return np.searchsorted(cuts, self._relative_position)

    def sort_by_time(self, labels: np.ndarray) -> np.ndarray:
        """Relabel the states by their mean position in the sequences, as a left-to-right model needs."""
        positions = self._centres(self._relative_position[:, None], labels, self.rng.uniform(size=(self.states, 1)))
        return np.argsort(np.argsort(positions[:, 0]))[labels]

    def regrouped(self, labels: np.ndarray) -> np.ndarray:
        """From a fit's own path: join two states that are alike, and split another in two."""
        features = self.features()
        centres = self._centres(features, labels)
        if self.rng.uniform() < 0.35:
            loss = _compute_transition_merge_losses(labels, self.states)
        else:
            sizes = np.bincount(labels, minlength=self.states)
            loss = ((centres[:, None] - centres) ** 2).sum(-1) * np.minimum.outer(sizes, sizes)
        np.fill_diagonal(loss, np.inf)
        noise = self.rng.lognormal(0, self.rng.choice([0.3, 1.5]), loss.shape)
        freed, kept = np.unravel_index(((loss + 1e-9) * noise).argmin(), loss.shape)
        candidates = np.setdiff1d(np.arange(self.states), (freed, kept))
        split = self._split_by_autocorrelation if self.rng.uniform() < 0.5 else self._split_by_variance
        state, side = split(features - centres[labels], labels, candidates)
        moved = np.flatnonzero(labels == state)[side]
        merged = np.where(labels == freed, kept, labels)
        merged[moved] = freed
        return merged

    def _split_by_variance(
        self, residuals: np.ndarray, labels: np.ndarray, candidates: np.ndarray
    ) -> tuple[int, np.ndarray]:
        """Choose a state that varies much in one column. Return it, and a mask of half of its rows."""
        residual = self._column(residuals)
        scatter = np.bincount(labels, residual**2, self.states)[candidates] + 1e-9
        state = self.rng.choice(candidates, p=scatter / scatter.sum())
        side = self.rng.choice([residual, np.abs(residual), self._smoothed(residual)], p=[0.6, 0.2, 0.2])
        side = side[labels == state]
        return state, side > (np.median(side) if len(side) else 0)

    def _split_by_autocorrelation(
        self, residuals: np.ndarray, labels: np.ndarray, candidates: np.ndarray
    ) -> tuple[int, np.ndarray]:
        """Choose a state whose residuals are autocorrelated, as they are where it covers two persistent regimes."""
        statistics, projections = [], []
        for state in candidates:
            rows = residuals[labels == state]
            lagged = rows[1:].T @ rows[:-1]
            projection = rows @ np.linalg.eigh(lagged + lagged.T)[1][:, -1]
            correlation = projection[1:] @ projection[:-1] / (projection @ projection + 1e-9)
            statistics.append(len(rows) * max(correlation, 0) ** 2 + 1e-9)
            projections.append(projection)
        index = self.rng.choice(len(candidates), p=np.divide(statistics, sum(statistics)))
        return candidates[index], uniform_filter1d(projections[index], 3) > 0

    def plan(self, one_way: bool) -> list[Callable[[], np.ndarray] | None]:
        """The kinds of guess to cycle through. None stands for random parameters with no guess."""
        if one_way:
            return [
                lambda: self.sequence_parts(equal=True),
                lambda: self.sort_by_time(self.k_means()),
                self.sequence_parts,
                lambda: self.sort_by_time(self.local_level_and_spread()),
                lambda: self.sort_by_time(self.data_points()),
                self.sequence_parts,
                lambda: self.sort_by_time(self.k_means()),
                None,
            ]
        return [
            self.k_means,
            self.quantiles,
            self.local_level_and_spread,
            self.data_points,
            self.time_windows,
            self.k_means,
            self.changes,
            None,
        ]

    def by_slot(self, labels: np.ndarray) -> np.ndarray:
        in_table_order = np.empty(self.rows, np.int32)
        in_table_order[self.bound.table.sorted_rows] = labels
        return self.bound.layout.pack(in_table_order, -1)


def _compute_transition_merge_losses(labels: np.ndarray, num_states: int) -> np.ndarray:
    """For each pair of states, the nats of information about the next state that are lost by merging them."""
    counts = np.bincount(labels[:-1] * num_states + labels[1:], minlength=num_states**2).reshape(num_states, -1)

    def compute_log_likelihood(rows: np.ndarray) -> np.ndarray:
        return xlogy(rows, rows / np.maximum(rows.sum(-1, keepdims=True), 1)).sum(-1)

    separate = compute_log_likelihood(counts)
    merged = np.array([compute_log_likelihood(counts + row) for row in counts])
    return np.maximum(separate[:, None] + separate - merged, 0)


def _clip_outliers(columns: np.ndarray) -> np.ndarray:
    """Bound extreme values, which would otherwise set a column's scale and hide the structure of the other rows."""
    columns = columns.astype(float)
    for column in columns.T:
        observed = column[~np.isnan(column)]
        low, high = np.quantile(observed, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY]) if len(observed) else (0, 0)
        if high > low:
            column[:] = np.clip(column, low - _MAX_RANGES * (high - low), high + _MAX_RANGES * (high - low))
    return columns


def _standardised(features: np.ndarray) -> np.ndarray:
    sd = features.std(0)
    return features / np.where(sd > 0, sd, 1)


def _nearest(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return ((centres**2).sum(1) - 2 * features @ centres.T).argmin(1)
