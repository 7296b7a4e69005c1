"""What the probit and logit families share."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import gammaln

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.counts import check_counts, draw_binomial
from pymc_sparsevb.families.family import Derivatives, Family
from pymc_sparsevb.families.spline import Spline
from pymc_sparsevb.families.tables import Rows


class Binomial(Family):
    """y successes in `weights` trials, for a link with mean(-t) = 1 - mean(t)."""

    distributions: ClassVar = {"Bernoulli": ("linked",), "Binomial": ("n", "linked")}
    is_discrete = True

    @staticmethod
    @abstractmethod
    def log_mean(margin: Floats) -> Derivatives:
        """The log probability of a success, with its slope and negated curvature."""

    @staticmethod
    @abstractmethod
    def spline() -> Spline:
        """`log_mean` as a table."""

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
        if self.is_binary:  # `fit_im` has new data at every call, and would rebuild the rows
            signs = 2 * self.y - 1
            value, slope, curvature = self.log_mean(signs * predictor)
            return value, np.multiply(slope, signs, out=slope), curvature
        rows = self.rows
        value, slope, curvature = self.log_mean(rows.signs * predictor)
        value *= rows.counts
        slope *= rows.counts * rows.signs
        curvature *= rows.counts
        if not len(successes := rows.other_counts):
            return value, slope, curvature
        other_value, other_slope, other_curvature = self.log_mean(predictor)
        return (
            value + successes * other_value,
            slope + successes * other_slope,
            curvature + successes * other_curvature,
        )

    def simulate(self, predictor: Floats, count: int, rng: np.random.Generator) -> Floats:
        return draw_binomial(self.weights[:, None], self.inverse_link(predictor), count, rng)

    def check_data(self, name: str) -> None:
        if self.is_binary and not np.isin(self.y, (0, 1)).all():
            raise UnsupportedModelError(
                f"The data of {name!r} must be 0 or 1, but hold "
                f"{quoted(int(v) if v % 1 == 0 else v for v in np.unique(self.y).tolist())}. "
                'Recode them, as in observed=(y == "case") or observed=(y > 0).'
            )
        check_counts(name, self.y, self.weights)

    @property
    def free_sides(self) -> Floats:
        return (self.y == self.weights).astype(float) - (self.y == 0)

    @property
    def is_binary(self) -> bool:
        return bool((self.weights == 1).all())
