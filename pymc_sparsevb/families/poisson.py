"""The Poisson family: y ~ Poisson(exp(predictor))."""

from functools import cache

import numpy as np
from scipy.special import gammaln

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.family import Derivatives, Family
from pymc_sparsevb.families.spline import Spline, polynomial, tabulate
from pymc_sparsevb.families.tables import Rows

LARGEST_PREDICTOR = 100.0


class Poisson(Family):
    """The weights are 1, or 0 for a row that had no exposure and so has a count of 0."""

    name = "Poisson"

    @staticmethod
    def mean(predictor: Floats) -> Floats:
        return np.exp(predictor)

    @staticmethod
    def link(mean: Floats) -> Floats:
        return np.log(mean)

    @property
    def constants(self) -> Floats:
        return -gammaln(self.y + 1)

    @property
    def rows(self) -> Rows:
        """Measured from log y, so that the table's range suits counts of any size."""
        sizes = np.maximum(self.y, 1.0)
        return Rows(
            sizes * self.weights,
            np.ones(len(sizes)),
            np.log(sizes),
            _minus_exp(),
            self.y,
            polynomial(1.0, 0.0),
        )

    def derivatives(self, predictor: Floats) -> Derivatives:
        mean = self.weights * np.exp(np.clip(predictor, -200.0, LARGEST_PREDICTOR))
        return self.y * np.minimum(predictor, LARGEST_PREDICTOR) - mean, self.y - mean, mean

    def augmented_weights(self, predictor: Floats) -> Floats:
        """No augmentation makes these rows Gaussian, so the bound is only a second-order one."""
        return self.derivatives(predictor)[2]


@cache
def _minus_exp() -> Spline:
    return tabulate(lambda t: (-np.exp(t), -np.exp(t), np.exp(t)), start=-40, stop=30)
