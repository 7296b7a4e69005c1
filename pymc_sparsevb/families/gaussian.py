"""The Gaussian family: y ~ N(predictor, 1 / weights)."""

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.family import Derivatives, Family
from pymc_sparsevb.families.spline import polynomial
from pymc_sparsevb.families.tables import Rows


class Gaussian(Family):
    name = "Gaussian"
    is_quadratic = True

    @staticmethod
    def mean(predictor: Floats) -> Floats:
        return predictor

    @staticmethod
    def link(mean: Floats) -> Floats:
        return mean

    @property
    def constants(self) -> Floats:
        return np.log(self.weights / (2 * np.pi)) / 2

    @property
    def rows(self) -> Rows:
        parabola = polynomial(0.0, -0.5)
        return Rows(self.weights, np.ones(len(self.y)), self.y, parabola, np.empty(0), parabola)

    def derivatives(self, predictor: Floats) -> Derivatives:
        slope = self.weights * (self.y - predictor)
        return slope * (predictor - self.y) / 2, slope, self.weights

    def augmented_weights(self, predictor: Floats) -> Floats:
        return self.weights
