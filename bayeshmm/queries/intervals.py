"""Intervals of a point fit: of its parameters, and of any function of them."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from bayeshmm.data.frames import interval
from bayeshmm.data.tracks import wrap_angle
from bayeshmm.declare.problem import Binding, Params
from bayeshmm.inference.diagnostics import free_entries
from bayeshmm.inference.entries import entry_scales, find_effect_entries, flattened
from bayeshmm.inference.laplace import Laplace, StoredLaplace, unscaled_coordinates
from bayeshmm.inference.objective import report, to_values

_MAX_LINK_SD = 10.0  # a larger standard error on a log or logit scale marks an estimate on its boundary
_MONTE_CARLO_MARGIN = 1.12  # four standard errors of the 97.5% quantile of 2,000 normal draws


def compute_band(
    estimate: np.ndarray, draws: np.ndarray, extremes: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the central interval of `draws`, widened to hold `estimate` and `extremes`.

    Args:
        estimate: A quantity at the optimum.
        draws: The quantity at each draw, along the first axis.
        extremes: The quantity at the far ends of the directions that the data does not bound, along the first axis.
            Where one is still well beyond the draws, the quantity is unbounded on that side, and that end is NaN.
        level: The probability of the interval.
    """
    lower, upper = interval(draws, level)
    lower, upper = np.minimum(lower, estimate), np.maximum(upper, estimate)
    if not len(extremes):
        return lower, upper
    low, high = interval(draws, 0.95)
    least, greatest = np.minimum(extremes.min(0), estimate), np.maximum(extremes.max(0), estimate)
    with np.errstate(invalid="ignore"):  # a dwell time may be infinite
        margin = 0.25 * (high - low) + 1e-6 * np.minimum(np.abs(low), np.abs(high))
        lower = np.select([least < low - margin, least < low], [np.nan, least], lower)
        upper = np.select([greatest > high + margin, greatest > high], [np.nan, greatest], upper)
    return lower, upper


class StandardErrors(NamedTuple):
    """By the delta method, for each entry."""

    sd: np.ndarray
    link_sd: np.ndarray  # on the log or logit scale, for a positive entry or a probability
    is_degenerate: np.ndarray  # on a boundary or unidentified, so that `sd` means nothing


class EntryUncertainty:
    """The uncertainty of each reported entry of a point fit, in the order of `entry_names`."""

    def __init__(self, binding: Binding, params: Params, laplace: Laplace | StoredLaplace) -> None:
        self.binding, self.laplace = binding, laplace
        self.estimates, self.scales = flattened(binding, params), entry_scales(binding)
        self.errors = self._compute_standard_errors()

    def _compute_entries(self, points: np.ndarray) -> np.ndarray:
        """Angles are put on the branch around their estimate."""
        if not len(points):
            return np.zeros((0, len(self.estimates)))
        entries = flattened(self.binding, report(self.binding, to_values(self.binding.training.problem, points)), 1)
        return np.where(self.scales == "circle", self.estimates + wrap_angle(entries - self.estimates), entries)

    def _compute_link_slopes(self, entries: np.ndarray) -> np.ndarray:
        size = np.abs(entries)
        return 1 / np.select([self.scales == "probability", self.scales == "positive"], [size * (1 - size), size], 1)

    def _compute_standard_errors(self) -> StandardErrors:
        root, center = self.laplace.root, self.laplace.center
        steps = 1e-2 / np.maximum(
            1, np.abs(root[~unscaled_coordinates(self.binding.training.problem)]).max(0, initial=0)
        )
        offsets = (root * steps).T
        entries = self._compute_entries(center + np.vstack([offsets, -offsets, 0 * center]))
        variances = ((entries[: len(steps)] - entries[len(steps) : -1]) / (2 * steps[:, None])) ** 2
        sd = np.sqrt(variances.sum(0))
        with np.errstate(all="ignore"):
            link_slopes = self._compute_link_slopes(entries[-1])
            link_sd = sd * link_slopes
        is_degenerate = variances[self.laplace.is_degenerate].sum(0) > 0.5 * sd**2
        is_degenerate |= np.isin(self.scales, ("probability", "positive")) & ~(link_sd < _MAX_LINK_SD)
        # At a floor, a ceiling or a probability of 1, the entry moves by less than its rounding error.
        is_degenerate |= (sd == 0) | ((self.scales == "probability") & ~(link_slopes < 1e9))
        return StandardErrors(sd, link_sd, is_degenerate & free_entries(self.binding))

    def find_unidentified(self) -> np.ndarray:
        """Return which entries change along a direction in which the likelihood does not."""
        is_probability, is_positive = self.scales == "probability", self.scales == "positive"
        threshold = np.where(is_probability | is_positive, np.fmin(self.errors.link_sd, 5).clip(0.1), self.errors.sd)
        ridges = self.laplace.ridges
        ends = self._compute_entries(ridges.reshape(2 * len(ridges), ridges.shape[-1]))
        with np.errstate(all="ignore"):
            links = np.select([is_probability, is_positive], [logit(ends), np.log(np.abs(ends))], ends)
            return (np.abs(links[::2] - links[1::2]) > threshold).any(0) & free_entries(self.binding)

    def _compute_wald_interval(self, level: float) -> list[np.ndarray]:
        estimates, (sd, link_sd, _) = self.estimates, self.errors
        with np.errstate(all="ignore"):
            return [
                np.select(
                    [self.scales == "probability", self.scales == "positive"],
                    [
                        expit(logit(estimates) + score * link_sd),
                        estimates * np.exp(np.sign(estimates) * score * link_sd),
                    ],
                    estimates + score * sd,
                )
                for score in ndtri([(1 - level) / 2, (1 + level) / 2])
            ]

    def _compute_profile_interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2, entries) ends of the intervals from draws, and which entries have no standard error."""
        draws, extremes = map(self._compute_entries, (self.laplace.points, self.laplace.extremes))
        low, high = interval(draws, 0.95)
        is_unidentified = self.find_unidentified()
        # The slopes of an event that never occurs are bounded only while its intercept is held at the anchor.
        is_coefficient = self.errors.is_degenerate & (self.scales == "real") & ~find_effect_entries(self.binding)
        is_unbounded = is_coefficient & ((low <= extremes) & (extremes <= high)).all(0)
        band = np.where(is_unidentified | is_unbounded, np.nan, compute_band(self.estimates, draws, extremes, level))
        # The delta method also fails for the random effects of a scale near zero, which hardly move with it.
        is_understated = np.subtract(*interval(draws, 0.68)[::-1]) > 8 * self.errors.sd
        return band, self.errors.is_degenerate | is_unidentified | is_understated

    def compute_columns(self, level: float) -> dict[str, np.ndarray]:
        """Return the columns of `summary()`. Wald intervals are widened where the likelihood is skewed."""
        wald = np.array(self._compute_wald_interval(level))
        if self.laplace.is_normal:
            is_degenerate = self.errors.is_degenerate
            ends = np.where(is_degenerate, np.nan, wald)
        else:
            band, is_degenerate = self._compute_profile_interval(level)
            margin = 1 if self.binding.training.problem.integrated else _MONTE_CARLO_MARGIN
            is_within_wald = np.abs(band - self.estimates) <= margin * np.abs(wald - self.estimates)
            ends = np.where(is_within_wald & ~is_degenerate, wald, band)
        sd = np.where(is_degenerate, np.nan, self.errors.sd)
        return {"sd": sd, "lower": ends[0], "upper": ends[1], "boundary": is_degenerate}
