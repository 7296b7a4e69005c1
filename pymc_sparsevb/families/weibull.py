"""Weibull and exponential times, censored or not: P(time > y) = exp(-(y / scale)^alpha).

The scale is exp(predictor), so an effect is the log of a ratio of times.
"""

import math
from typing import ClassVar

import numpy as np
from scipy.special import gammaln

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import callback
from pymc_sparsevb.families.family import LARGEST_EXPONENT
from pymc_sparsevb.families.formulas import FormulaFamily, Triple
from pymc_sparsevb.families.links import LogLink


class Weibull(LogLink, FormulaFamily):
    """With z = alpha (log y - predictor), the cumulative hazard is exp(z)."""

    name = "Weibull"
    distributions: ClassVar[dict[str, tuple[str, ...]]] = {"Weibull": ("alpha", "linked")}
    may_be_censored = True
    takes_logs = True

    @staticmethod
    @callback
    def class_terms(log_alpha: float, _: float, y: float, side: float) -> Triple:
        return math.exp(log_alpha), 0.0, log_alpha * (side == 0)

    @staticmethod
    @callback
    def row(predictor: float, log_y: float, side: float, alpha: float, _: float) -> Triple:
        z = min(alpha * (log_y - predictor), LARGEST_EXPONENT)
        hazard = math.exp(max(z, -LARGEST_EXPONENT))
        if side >= 0:
            event = 1 - side
            return event * z - hazard, alpha * (hazard - event), alpha * alpha * hazard
        failed = -math.expm1(-hazard)
        slope = hazard * math.exp(-hazard) / failed
        value = math.log(failed) if z > -LARGEST_EXPONENT else z
        return value, -alpha * slope, alpha * alpha * max(slope * (slope + hazard - 1), 0.0)

    @staticmethod
    def mean(predictor: Floats, log_alpha: Floats, _: Floats) -> Floats:
        return np.exp(predictor + gammaln(1 + np.exp(-log_alpha)))

    @staticmethod
    def draw(predictor: Floats, log_alpha: Floats, _: Floats, rng: np.random.Generator) -> Floats:
        return np.exp(predictor) * rng.weibull(np.exp(log_alpha), predictor.shape)


class Exponential(Weibull):
    """A missing parameter has the coordinate 0, which makes alpha 1."""

    name = "exponential"
    distributions: ClassVar = {"Exponential": ("linked",)}
