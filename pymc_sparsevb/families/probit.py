"""The probit family: P(success) = Phi(predictor)."""

from functools import cache

import numpy as np
from scipy.special import erfcx, ndtr, ndtri

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.binomial import Binomial
from pymc_sparsevb.families.family import LARGEST_EXPONENT, Derivatives
from pymc_sparsevb.families.spline import Spline, tabulate

# Below the table log Phi is close to a parabola, and above it zero to double precision.
TABLE_START, TABLE_STOP = -128, 10
FAR_WRONG = -1e4  # a margin at which lambda + t has cancelled to rounding


def log_cdf(margin: Floats) -> Derivatives:
    """log Phi(t), its slope lambda = phi(t) / Phi(t), and its curvature lambda (lambda + t)."""
    half_square = margin**2 / 2
    scaled_tail = erfcx(np.abs(margin) / np.sqrt(2)) / 2
    kernel = np.exp(-np.minimum(half_square, LARGEST_EXPONENT))
    tail = scaled_tail * kernel
    wrong_side = margin < 0
    value = np.where(wrong_side, np.log(scaled_tail) - half_square, np.log1p(-tail))
    slope = np.where(wrong_side, 1 / scaled_tail, kernel / (1 - tail)) / np.sqrt(2 * np.pi)
    # lambda + t cancels far on the wrong side, where the curvature tends to 1.
    return value, slope, np.where(margin < FAR_WRONG, 1.0, slope * (slope + margin))


class Probit(Binomial):
    name = "probit"
    predictor_range = 5.5
    inverse_link, link, log_mean = staticmethod(ndtr), staticmethod(ndtri), staticmethod(log_cdf)

    @staticmethod
    @cache
    def spline() -> Spline:
        return tabulate(log_cdf, start=TABLE_START, stop=TABLE_STOP)

    def augmented_weights(self, predictor: Floats) -> Floats:
        """Each trial has a latent Normal with variance 1."""
        return self.weights

    @property
    def nanoseconds(self) -> float:
        return 20.0 if self.is_binary else 40.0
