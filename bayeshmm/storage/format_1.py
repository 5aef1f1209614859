"""The defaults that fits of format version 1 were made with. Those files do not record them."""

from functools import cached_property
from typing import Any

import numpy as np

from bayeshmm.data.table import Table
from bayeshmm.declare.defaults import Defaults
from bayeshmm.declare.formulas.design import Encoding
from bayeshmm.declare.priors import Prior, named
from bayeshmm.declare.roles import ROLES, Role, Summary, compute_moments


class _Format1Summary(Summary):
    """Statistics of all values, outliers included."""

    @cached_property
    def is_distant(self) -> np.ndarray:
        return np.zeros(self.values.shape, bool)

    @cached_property
    def narrowest(self) -> np.ndarray:
        widths = []
        for column in self.values[:: len(self.values) // 4096 + 1].T:
            points = np.unique(column[~np.isnan(column)])
            span = max(10, len(points) // 25)
            widths.append((points[span:] - points[:-span]).min(initial=np.inf))
        return np.minimum(0.11 * self.sd, widths)


def _guess_magnitude(summary: Summary, sign: int = 1) -> tuple[Any, Any]:
    mean, sd = compute_moments(summary.logs.values)
    return sign * mean, np.maximum(1.5 * sd, 0.5)


def _guess_rate(summary: Summary) -> tuple[Any, Any]:
    mean = np.maximum(summary.mean, 0.01)
    return np.log(mean), np.clip(1.5 * summary.sd / mean, 0.75, 2.5)


def _make_rate_prior(summary: Summary) -> Prior:
    width = 1.5 * np.maximum(summary.sd, np.sqrt(summary.mean))
    concentration = np.maximum((summary.mean / width) ** 2, 1)
    return named("Gamma", concentration=concentration, rate=np.sqrt(concentration) / width)


_ROLE_OVERRIDES: dict[Role, dict[str, Any]] = {
    ROLES["location"]: {"guess": lambda summary: (summary.mean, 1.5 * summary.sd)},
    ROLES["magnitude"]: {"guess": _guess_magnitude},
    ROLES["inverse_magnitude"]: {"guess": lambda summary: _guess_magnitude(summary, -1)},
    ROLES["rate"]: {"guess": _guess_rate, "conjugate": _make_rate_prior},
    ROLES["dispersion"]: {"guess": lambda _: (2, 1), "ceiling": lambda _: 1e6},
}


class Format1Defaults(Defaults):
    def __init__(self) -> None:
        super().__init__({})

    def resolve_role(self, role: Role, summary: Summary) -> tuple[Role, Summary]:
        return role._replace(**_ROLE_OVERRIDES.get(role, {})), _Format1Summary(summary.values)

    def measure_dependence(self, summary: Summary) -> None:
        return None

    def measure_terms(self, encoding: Encoding, table: Table, needed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return encoding.means, encoding.sizes
