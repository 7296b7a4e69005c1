"""The logit family: P(success) = 1 / (1 + exp(-predictor))."""

from functools import cache

import numpy as np
from scipy.special import expit, logit

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.binomial import Binomial
from pymc_sparsevb.families.family import LARGEST_EXPONENT, CanonicalFamily, Derivatives
from pymc_sparsevb.families.spline import Spline, tabulate

TABLE_RANGE = 40  # beyond it, the log probability is a straight line to double precision
LEAST_PREDICTOR = 1e-6  # in size; tanh(t / 2) / t has reached its limit at zero there


class Logit(Binomial, CanonicalFamily):
    name = "logit"
    predictor_range = 20.0
    nanoseconds = 5.0
    inverse_link, link = staticmethod(expit), staticmethod(logit)

    @staticmethod
    def log_mean(margin: Floats) -> Derivatives:
        odds = np.exp(-np.minimum(np.abs(margin), LARGEST_EXPONENT))
        slope = np.where(margin < 0, 1.0, odds) / (1 + odds)
        return np.minimum(margin, 0) - np.log1p(odds), slope, odds / (1 + odds) ** 2

    @staticmethod
    @cache
    def spline() -> Spline:
        return tabulate(Logit.log_mean, start=-TABLE_RANGE, stop=TABLE_RANGE)

    def augmented_weights(self, predictor: Floats) -> Floats:
        """The mean of a Polya-Gamma variable, as in Jaakkola and Jordan's bound."""
        size = np.maximum(np.abs(predictor), LEAST_PREDICTOR)
        return self.weights * np.tanh(size / 2) / (2 * size)

    def cumulant(self, predictor: Floats) -> tuple[Floats, Floats]:
        softplus = np.maximum(predictor, 0) + np.log1p(np.exp(-np.abs(predictor)))
        return self.weights @ softplus, self.weights[:, None] * np.exp(predictor - softplus)
