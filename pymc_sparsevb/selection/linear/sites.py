"""Gaussian sites: for each row, a Gaussian factor that stands in for its likelihood.

The term is that of expectation propagation. With sites in place of the likelihood, a regression of
any family is a weighted Gaussian linear model.
"""

from dataclasses import dataclass
from typing import Protocol

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.columns import squared_norms
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import NOISE


@dataclass(frozen=True)
class Sites:
    """Row i's likelihood, taken as exp(shifts_i * eta - weights_i * eta^2 / 2)."""

    weights: Floats
    shifts: Floats
    squared_norms: Floats  # of the columns, under these weights

    def at(self, problem: Problem, log_scales: Floats) -> "Sites":
        """The sites with a Gaussian response's noise at these log scales, and not at zero."""
        if not problem.scales:
            return self
        variance = problem.variance_factors(log_scales)[NOISE]
        return Sites(self.weights / variance, self.shifts / variance, self.squared_norms / variance)


def make_sites(problem: Problem, predictor: Floats, slope: Floats, weights: Floats) -> Sites:
    """The sites that have this slope at this predictor, and these curvatures."""
    return Sites(weights, slope + weights * predictor, squared_norms(problem.columns, weights))


def sites_at(problem: Problem, predictor: Floats) -> Sites:
    """The log-likelihood's second-order expansion about this predictor."""
    return make_sites(problem, predictor, *problem.likelihood.expand(predictor)[1:])


class RowSites(Protocol):
    @property
    def weights(self) -> Floats: ...
    @property
    def shifts(self) -> Floats: ...


def sites_for(problem: Problem, rows: RowSites) -> Sites:
    """The same sites, with the squared norms of this problem's columns."""
    return Sites(rows.weights, rows.shifts, squared_norms(problem.columns, rows.weights))
