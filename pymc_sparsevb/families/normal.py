"""Normal and lognormal responses that are censored, or whose rows differ in their unknown sigma.

Without either, gaussian.py has them as exact sites.
"""

import math
from typing import ClassVar

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import callback
from pymc_sparsevb.families.formulas import FormulaFamily, Triple
from pymc_sparsevb.families.links import IdentityLink
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.families.tables import read_spline

LOG_CDF = Probit.spline()


class Normal(IdentityLink, FormulaFamily):
    name = "Normal"
    distributions: ClassVar = {"Normal": ("linked", "sigma")}
    may_be_censored = has_linear_mean = True

    @staticmethod
    @callback
    def class_terms(log_sigma: float, _: float, y: float, side: float) -> Triple:
        return math.exp(-log_sigma), 0.0, -(log_sigma + math.log(2 * math.pi) / 2) * (side == 0)

    @staticmethod
    @callback
    def row(predictor: float, y: float, side: float, inverse_sd: float, _: float) -> Triple:
        z, precision = (predictor - y) * inverse_sd, inverse_sd * inverse_sd
        if side == 0:
            return -z * z / 2, -z * inverse_sd, precision
        value, slope, curvature = read_spline(LOG_CDF, side * z)
        return value, side * slope * inverse_sd, max(curvature, 0.0) * precision

    @staticmethod
    def draw(predictor: Floats, log_sigma: Floats, _: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(predictor, np.exp(log_sigma))


class LogNormal(Normal):
    name = "lognormal"
    distributions: ClassVar = {"LogNormal": ("linked", "sigma")}
    has_linear_mean = False
    takes_logs = True

    @staticmethod
    def mean(predictor: Floats, log_sigma: Floats, _: Floats) -> Floats:
        return np.exp(predictor + np.exp(2 * log_sigma) / 2)

    @staticmethod
    def draw(predictor: Floats, log_sigma: Floats, _: Floats, rng: np.random.Generator) -> Floats:
        return rng.lognormal(predictor, np.exp(log_sigma))
