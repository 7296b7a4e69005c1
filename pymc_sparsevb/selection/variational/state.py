"""The records of a mean-field fit, and its evidence lower bound."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.selection.linear.sweep import Scan
from pymc_sparsevb.selection.problem.posterior import Draws, Marginals, Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import draw_on_grid
from pymc_sparsevb.selection.variational.covariance import Covariance


@dataclass(frozen=True)
class ActiveSet:
    """The columns that q(beta) couples."""

    indices: Indices
    columns: Floats

    @cached_property
    def gram(self) -> Floats:
        return self.columns @ self.columns.T


@dataclass(frozen=True)
class Approximation:
    """q after a sweep. `latent` is E z - offset, and `covariance` is Sigma on the active set."""

    problem: Problem
    inclusion: Floats
    mean: Floats
    variance: Floats
    latent: Floats
    active: ActiveSet
    covariance: Covariance
    log_likelihood: float  # at m

    @cached_property
    def bound(self) -> float:
        return self.log_likelihood - _penalty(self)

    @cached_property
    def spread(self) -> float:
        """The total variance of the predictor under q."""
        own = self.problem.squared_norms @ self.effect_variances
        return float(own + self.covariance.total_coupling(self.inclusion[self.active.indices]))

    @property
    def effect_variances(self) -> Floats:
        """The variance of each gamma * beta under q."""
        return self.inclusion * (self.variance + (1 - self.inclusion) * self.mean**2)

    @property
    def row_spreads(self) -> Floats:
        """Each row's part of `spread`."""
        inclusion, indices, columns = self.inclusion, self.active.indices, self.problem.columns
        own = self.effect_variances
        own[indices] -= (inclusion**2 * self.variance)[indices]  # the covariance counts these
        coupled = self.covariance.variances_along(self.active.columns * inclusion[indices, None])
        return np.einsum("j,ji,ji->i", own, columns, columns) + coupled

    @property
    def marginals(self) -> Marginals:
        return Marginals(self.inclusion, self.mean, self.variance)


@dataclass(frozen=True)
class Factors:
    """The mean-field factors of the hyperparameters, and the values that they plug in."""

    log_scales: Floats  # at which each scale gives its expected precision
    probabilities: Floats  # q of each scale, on its grid
    log_odds: float  # of the shared probability
    correction: float = 0.0  # to the bound at the previous plug-in values
    locals: Floats | float = 1.0  # 1 / E(1 / local) for each column, as tails.py has them

    def plugged_into(self, problem: Problem) -> Problem:
        """The problem for the rest of q, with Normal slabs and no hyperparameters."""
        now = problem.at(self.log_scales, problem.model_prior.given_shared(self.log_odds))
        if problem.tails is None:
            return now
        return now.changed(slab_variance=now.slab_variance * self.locals, tails=None)

    def draw(self, problem: Problem, size: int, rng: np.random.Generator) -> Floats:
        pairs = zip(problem.scales, self.probabilities, strict=True)
        return (
            np.array([draw_on_grid(s.grid, q[None], rng, size) for s, q in pairs]).T
            if size
            else np.empty(0)
        )


@dataclass(frozen=True)
class Shortlist:
    """The columns of a large design that an optimum is for, and how all the others look from it."""

    chosen: Indices
    scan: Scan  # of every column; it took a pass over the design, so later steps reuse it
    probabilities: Floats  # of being in, beside the included columns or in place of one


@dataclass(frozen=True)
class Optimum:
    """The best approximation so far, and the bound after each step on the way to it."""

    approximation: Approximation
    bounds: Floats
    converged: bool
    factors: Factors | None = None
    shortlist: Shortlist | None = None

    def position(self, problem: Problem, chosen: Indices | None = None) -> Position:
        """The likeliest model and its effects, where the optimum is for the `chosen` columns."""
        q, factors = self.approximation, self.factors
        members = np.flatnonzero(q.inclusion > 0.5)
        columns = members if chosen is None else chosen[members]
        log_scales = np.empty(0) if factors is None else factors.log_scales
        return Position.of(problem, columns, q.mean[members], log_scales)


def _penalty(q: Approximation) -> float:
    """What the bound takes from the log-likelihood at m.

    The total variance of the predictor under q, halved, plus KL(q(beta)) and KL(q(gamma)).
    """
    problem, indices, covariance = q.problem, q.active.indices, q.covariance
    inclusion, mean, variance = q.inclusion, q.mean, q.variance
    prior_variance = problem.slab_variance[indices]
    distance = (variance + (mean - problem.slab_mean) ** 2)[indices] / prior_variance
    slab = (distance - 1 + np.log(prior_variance)).sum() - covariance.log_determinant
    prior = problem.model_prior.inclusion
    indicators = (rel_entr(inclusion, prior) + rel_entr(1 - inclusion, 1 - prior))[
        problem.groups.is_first
    ].sum()
    return float((q.spread + slab) / 2 + indicators)


def draw_effects(optimum: Optimum, problem: Problem, size: int, rng: np.random.Generator) -> Draws:
    """Independent draws from q."""
    approximation = optimum.approximation
    # Choosing which draws include a column costs its count, not `size`, in random numbers.
    counts = rng.binomial(size, approximation.inclusion)
    present = np.flatnonzero(counts)
    chosen = [rng.choice(size, count, replace=False, shuffle=False) for count in counts[present]]
    draw = np.concatenate([np.empty(0, np.intp), *chosen])
    column = np.repeat(present, counts[present])

    noise = rng.standard_normal(len(column)) * np.sqrt(approximation.variance[column])
    indices = approximation.active.indices
    coupled = np.isin(column, indices)
    joint = approximation.covariance.draw(size, rng)
    noise[coupled] = joint[draw[coupled], np.searchsorted(indices, column[coupled])]
    scales = np.empty(0) if optimum.factors is None else optimum.factors.draw(problem, size, rng)
    own = column if optimum.shortlist is None else optimum.shortlist.chosen[column]
    return Draws(draw, own, approximation.mean[column] + noise, scales)
