"""Generalised linear models, in closed form: predictor = offset + design @ coefficients(point)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.counts import draw_binomial, draw_poisson
from pymc_sparsevb.families.probit import log_cdf
from pymc_sparsevb.families.separation import separating_direction
from pymc_sparsevb.possibilistic.likelihoods.problem import Data, Map, Traits


@dataclass(frozen=True)
class CountRegression:
    """`trials` is None for Poisson counts. All but the design have one column."""

    coefficients: Map
    design: Floats
    offset: Floats
    observed: Floats
    trials: Floats | None

    def predictor(self, coefficients: Floats) -> Floats:
        predictor = self.design @ coefficients
        predictor += self.offset
        return predictor

    def value(self, points: Floats, data: Data) -> Floats:
        return self.expand(points, data)[0]

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def separating_direction(self) -> Floats | None:
        """Coefficients along which the real data's likelihood never falls, if there are any."""
        counts = self.observed[:, 0]
        trials = np.full(len(counts), np.inf) if self.trials is None else self.trials[:, 0]
        free_sides = (counts == trials).astype(float) - (counts == 0)
        return separating_direction(self.design[trials > 0], free_sides[trials > 0])

    def _traits(self, cost: float) -> Traits:
        rows, columns = self.design.shape
        return Traits(rows, rows * (cost + 0.05 * columns), discrete=True, unimodal=True)


class CanonicalRegression(CountRegression):
    """Poisson log-linear or logistic: l = (design' y) . coefficients - sum of cumulants."""

    @property
    def traits(self) -> Traits:
        return self._traits(2.0 if self.trials is None else 5.0)

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        predictor = self.predictor(self.coefficients(points))
        if self.trials is None:
            return draw_poisson(np.exp(np.minimum(predictor, 40.0)), count, rng)
        return draw_binomial(self.trials, expit(predictor), count, rng)

    def summarise(self, samples: Floats) -> Data:
        return (self.design.T @ samples,)

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        coefficients = self.coefficients(points)
        predictor = self.predictor(coefficients)
        if self.trials is None:
            means = np.exp(predictor, out=predictor)
            cumulant = means.sum(axis=0)
        else:
            softplus = np.maximum(predictor, 0) + np.log1p(np.exp(-np.abs(predictor)))
            means, cumulant = (
                self.trials * np.exp(predictor - softplus),
                self.trials[:, 0] @ softplus,
            )
        values = (data[0] * coefficients).sum(axis=0) - cumulant
        return values, self.coefficients.pull_back(points, data[0] - self.design.T @ means)


class ProbitRegression(CountRegression):
    """l = y log Phi(predictor) + (trials - y) log Phi(-predictor)."""

    trials: Floats

    @property
    def traits(self) -> Traits:
        return self._traits(20.0 if self._binary else 40.0)

    @property
    def _binary(self) -> bool:
        return bool((self.trials == 1).all())

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        chances = ndtr(self.predictor(self.coefficients(points)))
        return draw_binomial(self.trials, chances, count, rng)

    def summarise(self, samples: Floats) -> Data:
        return (2 * samples - 1,) if self._binary else (samples, self.trials - samples)

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        predictor = self.predictor(self.coefficients(points))
        if len(data) == 1:
            values, slopes, _ = log_cdf(data[0] * predictor)
            slopes *= data[0]
        else:
            up, down = log_cdf(predictor), log_cdf(-predictor)
            values, slopes = (
                data[0] * up[0] + data[1] * down[0],
                data[0] * up[1] - data[1] * down[1],
            )
        return values.sum(axis=0), self.coefficients.pull_back(points, self.design.T @ slopes)
