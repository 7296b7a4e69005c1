"""The Poisson family: y ~ Poisson(exp(predictor))."""

from functools import cache
from typing import ClassVar

import numpy as np
from scipy.special import gammaln

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.counts import check_counts, draw_poisson
from pymc_sparsevb.families.family import LARGEST_EXPONENT, CanonicalFamily, Derivatives
from pymc_sparsevb.families.links import LogLink
from pymc_sparsevb.families.spline import Spline, polynomial, tabulate
from pymc_sparsevb.families.tables import Rows

LARGEST_PREDICTOR = 100.0  # a trial step beyond this would only overflow
LARGEST_SIMULATED = 40.0  # NumPy's counts are 64-bit integers, which end at about exp(43)
TABLE_START, TABLE_STOP = -40, 30  # in log(mean / count); no plausible fit lies beyond


class Poisson(LogLink, CanonicalFamily):
    """The weights are 1, or 0 for a row that had no exposure and so has a count of 0."""

    name = "Poisson"
    distributions: ClassVar = {"Poisson": ("linked",)}
    is_discrete = True
    nanoseconds = 2.0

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
        mean = self.weights * np.exp(np.clip(predictor, -LARGEST_EXPONENT, LARGEST_PREDICTOR))
        return self.y * np.minimum(predictor, LARGEST_PREDICTOR) - mean, self.y - mean, mean

    def cumulant(self, predictor: Floats) -> tuple[Floats, Floats]:
        means = np.exp(predictor, out=predictor)
        means[self.weights == 0] = 0.0
        return means.sum(axis=0), means

    def simulate(self, predictor: Floats, count: int, rng: np.random.Generator) -> Floats:
        means = self.weights[:, None] * np.exp(np.minimum(predictor, LARGEST_SIMULATED))
        return draw_poisson(means, count, rng)

    def check_data(self, name: str) -> None:
        check_counts(name, self.y)

    @property
    def free_sides(self) -> Floats:
        return -1.0 * (self.y == 0)


@cache
def _minus_exp() -> Spline:
    return tabulate(
        lambda t: (-np.exp(t), -np.exp(t), np.exp(t)), start=TABLE_START, stop=TABLE_STOP
    )
