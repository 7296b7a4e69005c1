"""The Gaussian family: y ~ N(predictor, 1 / weights)."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.family import Derivatives, Family
from pymc_sparsevb.families.links import IdentityLink
from pymc_sparsevb.families.positive import check_positive
from pymc_sparsevb.families.spline import polynomial
from pymc_sparsevb.families.tables import Rows


class Gaussian(IdentityLink, Family):
    """The weights are the rows' precisions, so each row's log-likelihood is its own site."""

    name = "Gaussian"
    distributions: ClassVar = {"Normal": ("linked", "sigma")}
    is_quadratic = has_noise = has_linear_mean = True
    predictor_range = 1e6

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

    def simulate(self, predictor: Floats, count: int, rng: np.random.Generator) -> Floats:
        return rng.normal(np.repeat(predictor, count, axis=1), self.weights[:, None] ** -0.5)

    @staticmethod
    def weights_from(parameter: Floats, name: str) -> Floats:
        """The precisions. Outside this range of sigma they would overflow in sums of squares."""
        if not ((parameter > 1e-100) & (parameter < 1e100)).all():
            raise ValueError(f"The sigma of {name!r} must be positive and finite.")
        return parameter**-2.0

    def with_noise(self, variance_factor: Floats | float) -> Self:
        return replace(self, weights=self.weights / variance_factor)

    @property
    def n_observations(self) -> float:
        return len(self.y)


class LogGaussian(Gaussian):
    """A lognormal response, of which `y` holds the logs."""

    name = "lognormal"
    distributions: ClassVar = {"LogNormal": ("linked", "sigma")}
    has_linear_mean = False

    @classmethod
    def of(cls, observations: Floats, weights: Floats) -> Self:
        with np.errstate(all="ignore"):  # `check_data` reports what is out of range
            return cls(np.log(observations), weights)

    @property
    def constants(self) -> Floats:
        return super().constants - self.y

    def check_data(self, name: str) -> None:
        check_positive(name, self.y)
