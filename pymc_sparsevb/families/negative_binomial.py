"""The negative binomial family: E y = alpha exp(predictor), and Var y = E y + (E y)^2 / alpha.

So the predictor is log(mu / alpha), and PyMC's p is 1 / (1 + exp(predictor)).
"""

import math
from typing import ClassVar

import numpy as np
from scipy.special import expit, gammaln, logit

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import callback
from pymc_sparsevb.families.counts import check_counts
from pymc_sparsevb.families.formulas import FormulaFamily, Triple
from pymc_sparsevb.families.logit import Logit
from pymc_sparsevb.families.tables import read_spline

LOG_SIGMOID = Logit.spline()
FAR_BELOW = -30.0  # a predictor under which log(1 + exp(t)) is exp(t), which a table would lose
NEARLY_POISSON = 1e6  # alpha over y + 1, beyond which a difference of log gammas is mostly rounding


class NegativeBinomial(FormulaFamily):
    name = "negative binomial"
    distributions: ClassVar = {"NegativeBinomial": ("alpha", "linked")}
    is_discrete = True

    @staticmethod
    def inverse_link(predictor: Floats) -> Floats:
        return expit(-predictor)

    @staticmethod
    def link(linked: Floats) -> Floats:
        return -logit(linked)

    @staticmethod
    @callback
    def class_terms(log_alpha: float, _: float, y: float, side: float) -> Triple:
        alpha = math.exp(log_alpha)
        if alpha > NEARLY_POISSON * (y + 1):
            return y + alpha, 0.0, y * log_alpha + y * (y - 1) / (2 * alpha)
        return y + alpha, 0.0, math.lgamma(y + alpha) - math.lgamma(alpha)

    @staticmethod
    @callback
    def row(predictor: float, y: float, side: float, trials: float, _: float) -> Triple:
        """y successes in y + alpha trials, as in a logit regression."""
        if predictor < FAR_BELOW:
            mean = trials * math.exp(predictor)
            return y * predictor - mean, y - mean, mean
        value, slope, curvature = read_spline(LOG_SIGMOID, -predictor)
        return y * predictor + trials * value, y - trials * slope, trials * max(curvature, 0.0)

    @property
    def constants(self) -> Floats:
        return -gammaln(self.y + 1)

    @staticmethod
    def mean(predictor: Floats, log_alpha: Floats, _: Floats) -> Floats:
        return np.exp(predictor + log_alpha)

    @staticmethod
    def draw(predictor: Floats, log_alpha: Floats, _: Floats, rng: np.random.Generator) -> Floats:
        return rng.negative_binomial(np.exp(log_alpha), expit(-predictor)).astype(float)

    def check_data(self, name: str) -> None:
        check_counts(name, self.y)

    @property
    def free_sides(self) -> Floats:
        return -1.0 * (self.y == 0)
