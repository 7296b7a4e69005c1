"""Ordered categories: P(y <= k) = F(cutpoint_k - predictor), for a logistic or a Normal F.

A class is a category, and its coordinates are the cutpoints below and above it. The first category
has only the one above, so it is censored from above, and the last is censored from below.
"""

import math
from abc import abstractmethod
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import callback, inlined
from pymc_sparsevb.families.family import Derivatives
from pymc_sparsevb.families.formulas import CLASS_SIDE, CLASS_SIZE, FormulaFamily, Triple
from pymc_sparsevb.families.links import IdentityLink
from pymc_sparsevb.families.logit import Logit
from pymc_sparsevb.families.parameters import ParameterMap
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.families.spline import tabulate
from pymc_sparsevb.families.tables import read_spline

TABLE_RANGE, NEAR_ONE = 30, 0.5  # in the log of a ratio; nearer to 1, a table would lose digits


def _log_complement(logs: Floats) -> Derivatives:
    """log(1 - exp(t)), which is quicker from a table."""
    odds = 1 / np.expm1(-logs)
    return -np.log1p(odds), -odds, odds * (1 + odds)


LOG_SIGMOID, LOG_CDF = Logit.spline(), Probit.spline()
LOG_COMPLEMENT = tabulate(_log_complement, start=-TABLE_RANGE, stop=-NEAR_ONE / 2)


class Ordered(IdentityLink, FormulaFamily):
    """reading/regression/ordinal.py finds the predictor and the cutpoints behind a Categorical."""

    distributions: ClassVar = {}
    is_discrete = True

    @staticmethod
    @abstractmethod
    def cdf(points: Floats) -> Floats: ...

    @staticmethod
    @abstractmethod
    def quantile(probabilities: Floats) -> Floats: ...

    @classmethod
    def with_rows(
        cls, observations: Floats, weights: Floats, sides: Floats, mapping: ParameterMap
    ) -> Self:
        """The map has a class for every category already, even one that no row has."""
        last = len(mapping.reference) - 1
        classes = np.clip(observations, 0, last).astype(np.intp)
        sides = (classes == last) - 1.0 * (classes == 0)
        return cls(observations, weights, sides, classes, mapping, mapping.reference)

    @cached_property
    def class_data(self) -> Floats:
        """A category without rows still keeps its cutpoints in order."""
        table = super().class_data
        table[[0, -1], CLASS_SIDE] = -1, 1
        return table

    @classmethod
    def expectation(
        cls, predictor: Floats, mapping: ParameterMap, log_scales: Floats, rows: Indices
    ) -> Floats:
        """Each category's probability, along a new last axis."""
        cutpoints = mapping.coordinates(log_scales)[:, None, 1:, 0]
        return np.diff(cls.cdf(cutpoints - predictor[..., None]), prepend=0.0, append=1.0)

    def simulate(self, predictor: Floats, count: int, rng: np.random.Generator) -> Floats:
        latent = np.repeat(predictor, count, axis=1)
        latent = latent + self.quantile(rng.random(latent.shape))
        return np.searchsorted(self.coordinates[1:, 0], latent).astype(float)

    def gap_rates(self, predictor: Floats) -> Floats:
        """For each inner category without rows, how fast the log-likelihood falls as it widens."""
        rates, is_empty = np.zeros(len(self.coordinates)), self.class_data[:, CLASS_SIZE] == 0
        for k in np.flatnonzero(is_empty[1:-1]) + 1:
            distances = self.coordinates[k, 0] - predictor
            rates[k] = self.weights @ (self.cdf(distances + 0.5) - self.cdf(distances - 0.5))
        return rates

    def check_data(self, name: str) -> None:
        if (wrong := self.y != self.classes).any():
            count = len(self.coordinates)
            raise ValueError(
                f"{name!r} has {count - 1} cutpoints, so its data must be 0 to {count - 1}, but "
                f"row {wrong.argmax()} is {self.y[wrong.argmax()]:g}."
            )


class OrderedLogit(Ordered):
    """F(b) - F(a) = F(b) F(-a) (1 - exp(a - b)), of which the last factor has no predictor."""

    name = "ordered logit"
    cdf, quantile = staticmethod(expit), staticmethod(logit)

    @staticmethod
    @callback
    def class_terms(below: float, above: float, y: float, side: float) -> Triple:
        return below, above, math.log(-math.expm1(below - above)) if side == 0 else 0.0

    @staticmethod
    @callback
    def row(predictor: float, y: float, side: float, below: float, above: float) -> Triple:
        has_below, has_above = 1 + min(side, 0.0), 1 - max(side, 0.0)
        low = read_spline(LOG_SIGMOID, predictor - below)
        high = read_spline(LOG_SIGMOID, above - predictor)
        return (
            has_below * low[0] + has_above * high[0],
            has_below * low[1] - has_above * high[1],
            max(has_below * low[2] + has_above * high[2], 0.0),
        )


class OrderedProbit(Ordered):
    name = "ordered probit"
    cdf, quantile = staticmethod(ndtr), staticmethod(ndtri)

    @staticmethod
    @callback
    def class_terms(below: float, above: float, y: float, side: float) -> Triple:
        return below, above, 0.0 if side != 0 or below < above else math.nan

    @staticmethod
    @callback
    def row(predictor: float, y: float, side: float, below: float, above: float) -> Triple:
        """Phi(near) - Phi(far), reflected so that both are in the tail where they keep digits."""
        sign = side if side != 0 else math.copysign(1.0, below + above - 2 * predictor)
        first, second = sign * (predictor - below), sign * (predictor - above)
        near, far = (first, second) if sign > 0 else (second, first)
        value, slope, curvature = read_spline(LOG_CDF, near)
        if side != 0:
            return value, sign * slope, min(max(curvature, 0.0), 1.0)
        far_value, far_slope, far_curvature = read_spline(LOG_CDF, far)
        log_rest, odds = _read_complement(far_value - value)
        gap = slope - far_slope
        bend = curvature + odds * (curvature - far_curvature) + odds * (1 + odds) * gap * gap
        return value + log_rest, sign * (slope + odds * gap), min(max(bend, 0.0), 1.0)


@inlined
def _read_complement(log_ratio: float) -> tuple[float, float]:
    """log(1 - ratio), and ratio / (1 - ratio)."""
    if log_ratio > -NEAR_ONE:
        return math.log(-math.expm1(log_ratio)), 1 / math.expm1(-log_ratio)
    value, slope, _ = read_spline(LOG_COMPLEMENT, max(log_ratio, -TABLE_RANGE))
    return value, -slope
