"""The Gamma family, with the shape alpha and the scale exp(predictor)."""

import math
from typing import ClassVar

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import callback
from pymc_sparsevb.families.family import LARGEST_EXPONENT
from pymc_sparsevb.families.formulas import FormulaFamily, Triple
from pymc_sparsevb.families.links import LogLink


class Gamma(LogLink, FormulaFamily):
    """With z = log y - predictor, log p = alpha z - exp(z) - log Gamma(alpha) - log y."""

    name = "Gamma"
    distributions: ClassVar = {"Gamma": ("alpha", "linked")}
    takes_logs = True

    @staticmethod
    @callback
    def class_terms(log_alpha: float, _: float, y: float, side: float) -> Triple:
        alpha = math.exp(log_alpha)
        return alpha, 0.0, -math.lgamma(alpha)

    @staticmethod
    @callback
    def row(predictor: float, log_y: float, side: float, alpha: float, _: float) -> Triple:
        z = min(log_y - predictor, LARGEST_EXPONENT)
        ratio = math.exp(z)
        return alpha * z - ratio, ratio - alpha, ratio

    @staticmethod
    def mean(predictor: Floats, log_alpha: Floats, _: Floats) -> Floats:
        return np.exp(predictor + log_alpha)

    @staticmethod
    def draw(predictor: Floats, log_alpha: Floats, _: Floats, rng: np.random.Generator) -> Floats:
        return rng.gamma(np.exp(log_alpha), np.exp(predictor))
