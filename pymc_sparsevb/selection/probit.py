"""The probit family: P(y = 1) = Phi(predictor)."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import erfcx, log_ndtr

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.selection.spline import Spline, tabulate


@dataclass(frozen=True)
class Probit:
    """Row i contributes log Phi(signs[i] * predictor[i]), with signs = 2 y - 1."""

    signs: Floats

    @property
    def spline(self) -> Spline:
        return _spline()

    def expand(self, predictor: Floats) -> tuple[float, Floats, Floats]:
        value, slope, curvature = log_cdf(self.signs * predictor)
        return float(value.sum()), self.signs * slope, curvature

    def take(self, rows: Indices) -> "Probit":
        return Probit(self.signs[rows])

    def log_densities(self, predictors: Floats) -> Floats:
        return log_ndtr(self.signs * predictors)


def log_cdf(margin: Floats) -> tuple[Floats, Floats, Floats]:
    """log Phi(t), its slope lambda = phi(t) / Phi(t), and its curvature lambda (lambda + t)."""
    half_square = margin**2 / 2
    scaled_tail = erfcx(np.abs(margin) / np.sqrt(2)) / 2
    # The floor keeps denormal numbers, which are slow, out of the products that follow.
    kernel = np.exp(-np.minimum(half_square, 200.0))
    tail = scaled_tail * kernel
    wrong_side = margin < 0
    value = np.where(wrong_side, np.log(scaled_tail) - half_square, np.log1p(-tail))
    slope = np.where(wrong_side, 1 / scaled_tail, kernel / (1 - tail)) / np.sqrt(2 * np.pi)
    # lambda + t cancels far on the wrong side, where the curvature tends to 1.
    return value, slope, np.where(margin < -1e4, 1.0, slope * (slope + margin))


@cache
def _spline() -> Spline:
    return tabulate(log_cdf, start=-128, stop=10)
