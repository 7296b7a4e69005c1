"""Generalised linear models, in closed form: predictor = offset + design @ coefficients(point)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.family import CanonicalFamily, Family
from pymc_sparsevb.possibilistic.likelihoods.problem import Data, Map, Traits

NANOSECONDS_PER_ENTRY = 0.05  # of the design, in the two matrix products of one evaluation


@dataclass(frozen=True)
class GeneralisedLinear:
    """The `Likelihood` of a regression in any family. `family` holds the real data."""

    family: Family
    coefficients: Map
    design: Floats
    offset: Floats  # as a column

    @property
    def observed(self) -> Floats:
        return self.family.y[:, None]

    @cached_property
    def traits(self) -> Traits:
        rows, columns = self.design.shape
        cost = rows * (self.family.nanoseconds + NANOSECONDS_PER_ENTRY * columns)
        return Traits(rows, cost, discrete=self.family.is_discrete, unimodal=True)

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        return self.family.simulate(self.predictor(self.coefficients(points)), count, rng)

    def summarise(self, samples: Floats) -> Data:
        return (samples,)

    def value(self, points: Floats, data: Data) -> Floats:
        return self.expand(points, data)[0]

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        (samples,) = data
        batch = replace(self.family, y=samples, weights=self.family.weights[:, None])
        values, slopes, _ = batch.derivatives(self.predictor(self.coefficients(points)))
        return values.sum(axis=0), self.coefficients.pull_back(points, self.design.T @ slopes)

    def predictor(self, coefficients: Floats) -> Floats:
        predictor = self.design @ coefficients
        predictor += self.offset
        return predictor


class CanonicalLinear(GeneralisedLinear):
    """With a canonical link, l = (design' y) . coefficients - the sum of the rows' cumulants."""

    family: CanonicalFamily

    def summarise(self, samples: Floats) -> Data:
        return (self.design.T @ samples,)

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        (sufficient,), coefficients = data, self.coefficients(points)
        cumulant, means = self.family.cumulant(self.predictor(coefficients))
        values = (sufficient * coefficients).sum(axis=0) - cumulant
        return values, self.coefficients.pull_back(points, sufficient - self.design.T @ means)
