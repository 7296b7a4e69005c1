"""What the numerics ask of a response family."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.families.spline import Spline
from pymc_sparsevb.families.tables import Rows

Derivatives = tuple[Floats, Floats, Floats]  # values, slopes and negated curvatures


@dataclass(frozen=True)
class Family(ABC):
    """Each row's log-likelihood, concave in its predictor. `weights` are trials or precisions."""

    y: Floats
    weights: Floats
    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def mean(predictor: Floats) -> Floats:
        """The inverse of the link."""

    @staticmethod
    @abstractmethod
    def link(mean: Floats) -> Floats: ...

    @property
    @abstractmethod
    def rows(self) -> Rows: ...

    @abstractmethod
    def derivatives(self, predictor: Floats) -> Derivatives: ...

    @abstractmethod
    def augmented_weights(self, predictor: Floats) -> Floats:
        """Each row's precision given its latent variable, which the variational bound uses."""

    @property
    def constants(self) -> Floats:
        """What `derivatives` leaves out of each row's log density."""
        return np.zeros(len(self.y))

    def expand(self, predictor: Floats) -> tuple[float, Floats, Floats]:
        """The log-likelihood, and each row's first and negated second derivative."""
        values, slopes, curvatures = self.derivatives(predictor)
        return float(values.sum()), slopes, curvatures

    def take(self, rows: Indices) -> Self:
        return replace(self, y=self.y[rows], weights=self.weights[rows])


class Binomial(Family):
    """y successes in `weights` trials, for a link with mean(-t) = 1 - mean(t)."""

    @staticmethod
    @abstractmethod
    def log_mean(margin: Floats) -> Derivatives: ...

    @staticmethod
    @abstractmethod
    def spline() -> Spline:
        """Of `log_mean`."""

    @property
    def constants(self) -> Floats:
        failures = self.weights - self.y
        return gammaln(self.weights + 1) - gammaln(self.y + 1) - gammaln(failures + 1)

    @cached_property
    def rows(self) -> Rows:
        """The first term is for the failures, or for the successes of a row that has no failure."""
        fails = self.y < self.weights
        counts, others = np.where(fails, self.weights - self.y, self.y), self.y * fails
        others = others if others.any() else others[:0]
        return Rows(
            counts, 1 - 2.0 * fails, np.zeros(len(counts)), self.spline(), others, self.spline()
        )

    def derivatives(self, predictor: Floats) -> Derivatives:
        counts, signs, _, _, others, _ = self.rows
        value, slope, curvature = self.log_mean(signs * predictor)
        first = counts * value, counts * signs * slope, counts * curvature
        if not len(others):
            return first
        second = self.log_mean(predictor)
        return (
            first[0] + others * second[0],
            first[1] + others * second[1],
            first[2] + others * second[2],
        )
