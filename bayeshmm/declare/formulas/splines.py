"""Penalised splines, written as random effects: a basis whose coefficients are independent and alike."""

import numpy as np

from bayeshmm.declare.formulas.parse import Smooth


class SplineBasis:
    """Cubic B-splines on even knots under a second-difference penalty.

    The basis is centred on the training values and, unless cyclic, free of their linear trend, which is a
    fixed term. Beyond the training range only that trend goes on.
    """

    def __init__(self, smooth: Smooth, x: np.ndarray) -> None:
        self.size, self.period = smooth.k, smooth.period
        self.low, self.high = float(x.min()), float(x.max())
        identity = np.eye(self.size)
        rough = np.diff(np.vstack([identity, identity[:2]]) if self.period else identity, 2, axis=0)
        self.mixing = np.linalg.pinv(rough)  # coefficients whose second differences are the effects
        raw = self._splines(x) @ self.mixing
        self.trend = np.linalg.lstsq(self._plain(x), raw)[0]
        self.scale = np.sqrt(((raw - self._plain(x) @ self.trend) ** 2).sum(1).mean()) or 1.0

    def _position(self, x: np.ndarray) -> np.ndarray:
        return (
            np.mod(x / self.period, 1) if self.period else np.clip((x - self.low) / (self.high - self.low or 1), 0, 1)
        )

    def _plain(self, x: np.ndarray) -> np.ndarray:
        return np.vander(self._position(x), 1 if self.period else 2)

    def _splines(self, x: np.ndarray) -> np.ndarray:
        from scipy.interpolate import BSpline  # slow to import, and few models have a spline

        pieces = self.size if self.period else self.size - 3
        splines = BSpline.design_matrix(self._position(x), np.arange(-3, pieces + 4) / pieces, 3).toarray()
        if self.period:
            splines[:, :3] += splines[:, self.size :]
        return splines[:, : self.size]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (self._splines(x) @ self.mixing - self._plain(x) @ self.trend) / self.scale
