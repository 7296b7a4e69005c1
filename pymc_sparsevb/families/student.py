"""The Student t family: y = predictor + sigma * a t variable with nu degrees of freedom."""

import math
from typing import ClassVar

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import callback
from pymc_sparsevb.families.formulas import FormulaFamily, Triple
from pymc_sparsevb.families.links import IdentityLink

NEARLY_NORMAL = 1e6  # a nu beyond which a difference of log gammas is mostly rounding
SMALL = 1e-6  # under this, two terms give log(1 + x), and above it the plain log, which is faster


class StudentT(IdentityLink, FormulaFamily):
    name = "Student t"
    distributions: ClassVar = {"StudentT": ("nu", "linked", "sigma")}
    has_linear_mean = has_outliers = True

    @staticmethod
    @callback
    def class_terms(log_nu: float, log_sigma: float, y: float, side: float) -> Triple:
        nu, constant = math.exp(log_nu), -math.log(2 * math.pi) / 2 - log_sigma
        if nu < NEARLY_NORMAL:
            constant += math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu / 2) / 2
        return math.exp(-2 * log_sigma - log_nu), nu + 1, constant

    @staticmethod
    @callback
    def row(predictor: float, y: float, side: float, precision: float, power: float) -> Triple:
        """The curvature is negative at an outlier, so the row's weight in EM stands in for it.

        That weight is scaled by (nu + 1) / (nu + 3), which makes its mean Fisher's information.
        """
        square = precision * (y - predictor) ** 2
        log = math.log(1 + square) if square > SMALL else square - square * square / 2
        weight = power * precision / (1 + square)
        return -power * log / 2, weight * (y - predictor), weight * power / (power + 2)

    @staticmethod
    def draw(
        predictor: Floats, log_nu: Floats, log_sigma: Floats, rng: np.random.Generator
    ) -> Floats:
        return predictor + np.exp(log_sigma) * rng.standard_t(np.exp(log_nu), predictor.shape)
