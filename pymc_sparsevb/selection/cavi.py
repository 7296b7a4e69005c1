"""Coordinate ascent on the mean-field bound of Fasano and Rebaudo.

    q = q(beta) q(z) prod_j q(gamma_j),   q(beta) = N(mu, Sigma),   q(gamma_j) = Bernoulli(w_j)

With G = X'X, W = diag(w), Omega = w w' + diag(w (1 - w)) and a N(m0, V) slab, a sweep is

    1. Sigma = (V^-1 + G o Omega)^-1,   mu = Sigma (W X'(E z - offset) + V^-1 m0)
    2. logit w_j = logit rho_j - (Sigma_jj + mu_j^2) G_jj / 2 + mu_j X_j'(E z - offset)
                   - sum over l != j of (Sigma_jl + mu_j mu_l) w_l G_jl,   for j in turn
    3. m = offset + X W mu,   E z = m + the log-likelihood's slope at m

q(beta_j) stays at its prior for the columns outside the `active` set. The latent z has variance
1, as for a probit response. Other responses come here through `standardise`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.special import expit, rel_entr

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import kernel
from pymc_sparsevb.families.likelihood import Likelihood
from pymc_sparsevb.selection.covariance import Covariance, dense_covariance, low_rank_covariance
from pymc_sparsevb.selection.problem import Draws, Marginals, Position, Problem

if TYPE_CHECKING:
    from pymc_sparsevb.selection.outer import Factors

MAX_SWEEPS = 10_000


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
        inclusion = self.inclusion
        own = self.problem.squared_norms @ (
            inclusion * (self.variance + (1 - inclusion) * self.mean**2)
        )
        return float(own + self.covariance.total_coupling(inclusion[self.active.indices]))

    @property
    def marginals(self) -> Marginals:
        return Marginals(self.inclusion, self.mean, self.variance)


@dataclass(frozen=True)
class Shortlist:
    """The columns of a large design that an optimum is for, and every column's chance by then."""

    chosen: Indices
    chances: Floats


@dataclass(frozen=True)
class Optimum:
    """The best approximation so far, and the bound after each step on the way to it."""

    approximation: Approximation
    bounds: Floats
    converged: bool
    factors: "Factors | None" = None
    shortlist: Shortlist | None = None

    def position(self, problem: Problem) -> Position:
        """The likeliest model and its effects, among all the columns of `problem`."""
        q, factors = self.approximation, self.factors
        members = np.flatnonzero(q.inclusion > 0.5)
        columns = members if self.shortlist is None else self.shortlist.chosen[members]
        coordinates = np.empty(0) if factors is None else factors.coordinates
        return Position.of(problem, columns, q.mean[members], coordinates)


@dataclass(frozen=True)
class Standardised:
    """A likelihood, as a function of its predictor times `roots`."""

    inner: Likelihood
    roots: Floats

    def expand(self, predictor: Floats) -> tuple[float, Floats, Floats]:
        value, slope, curvature = self.inner.expand(predictor / self.roots)
        return value, slope / self.roots, curvature / self.roots**2


def standardise(problem: Problem, predictor: Floats) -> Problem:
    """The rows scaled so that the augmentation, as it is at this predictor, has variance 1."""
    roots = np.sqrt(np.maximum(problem.likelihood.augmented_weights(predictor), 1e-100))
    if (roots == 1).all():
        return problem
    likelihood = cast(Likelihood, Standardised(problem.likelihood, roots))
    return replace(
        problem,
        columns=problem.columns * roots,
        offset=problem.offset * roots,
        likelihood=likelihood,
    )


def published_steps(problem: Problem, *, diagonal: bool = False) -> Iterator[Optimum]:
    bounds = np.empty(0)
    for current, converged in published_sweeps(problem, diagonal=diagonal):
        bounds = np.append(bounds, current.bound)
        yield Optimum(current, bounds, converged)


def published_sweeps(
    problem: Problem, *, diagonal: bool, negligible: float = 0.0
) -> Iterator[tuple[Approximation, bool]]:
    """The published iteration, with its start, order, active set and stopping rule.

    Columns with w * reach below `negligible` leave the active set too, which moves the other
    columns' results by about its square.
    """
    inclusion, mean = problem.prior_inclusion, problem.slab_mean
    latent = expected_latent(problem, inclusion * mean)[1]
    active = None
    for _ in range(MAX_SWEEPS):
        matters = (inclusion > 1e-10) & (inclusion * problem.reach >= negligible)
        active = activate(problem, np.flatnonzero(matters | (inclusion > 0.01)), active)
        current = sweep(problem, active, inclusion, latent, diagonal=diagonal)
        converged = settled(mean, current.mean) and settled(inclusion, current.inclusion)
        inclusion, mean, latent = current.inclusion, current.mean, current.latent
        yield current, converged
        if converged:
            return


def settled(old: Floats, new: Floats, tolerance: float = 1e-4) -> bool:
    """Whether the relative Euclidean change is small. Two zero vectors have settled."""
    change = new - old
    return bool(change @ change <= tolerance**2 * (old @ old))


def activate(problem: Problem, indices: Indices, previous: ActiveSet | None) -> ActiveSet:
    if previous is not None and np.array_equal(indices, previous.indices):
        return previous
    return ActiveSet(indices, problem.columns[indices])


def expected_latent(problem: Problem, effects: Floats) -> tuple[float, Floats]:
    """Step 3: the log-likelihood at m, and E z - offset."""
    nonzero = np.flatnonzero(effects)
    fitted = effects[nonzero] @ problem.columns[nonzero]
    log_likelihood, slope, _ = problem.likelihood.expand(problem.offset + fitted)
    return log_likelihood, fitted + slope


def diagonal_precision(problem: Problem, indices: Indices, inclusion: Floats) -> Floats:
    """V^-1 + G o Omega is W G W plus this diagonal."""
    weights = inclusion[indices]
    noise = weights * (1 - weights) * problem.squared_norms[indices]
    return 1 / problem.slab_variance[indices] + noise


def sweep(
    problem: Problem,
    active: ActiveSet,
    inclusion: Floats,
    latent: Floats,
    *,
    diagonal: bool = False,
) -> Approximation:
    """Steps 1 to 3. With `diagonal`, step 2 leaves out Sigma_jl for l != j.

    Step 2 takes the columns to be independent, so it leaves those of a larger unit at 0 or 1.
    """
    indices, weights = active.indices, inclusion[active.indices]
    precision = diagonal_precision(problem, indices, inclusion)
    covariance: Covariance
    if len(indices) <= problem.n_rows:
        covariance = dense_covariance(precision, weights, active.gram)
    else:
        covariance = low_rank_covariance(precision, weights, active.columns)

    mean, variance = problem.slab_mean.copy(), problem.slab_variance.copy()
    mean[indices] = 0.0
    shifted = np.flatnonzero(mean)  # inactive columns whose prior mean moves the predictor
    residual = latent - (inclusion * mean)[shifted] @ problem.columns[shifted]
    pull = problem.slab_mean[indices] / variance[indices]
    mean[indices] = covariance.multiply(weights * (active.columns @ residual) + pull)
    variance[indices] = covariance.variances
    residual -= (weights * mean[indices]) @ active.columns

    norms = problem.squared_norms
    log_odds = problem.prior_log_odds - (variance + mean**2) * norms / 2
    if problem.units:
        log_odds = np.where(problem.singles, log_odds, np.where(inclusion > 0.5, np.inf, -np.inf))
    updated = np.where(mean == 0, expit(log_odds), inclusion)
    updated[indices] = weights
    no_coupling = np.empty((0, 0))

    def update(order: Indices, coupling: Floats, coupled: Floats) -> None:
        _update_inclusion(
            problem.columns, norms, mean, log_odds, order, coupling, coupled, updated, residual
        )

    if diagonal:
        update(indices, no_coupling, np.zeros(len(indices)))
    else:
        for block, coupling, coupled in covariance.coupling_blocks(weights):
            update(indices[block], coupling, coupled)
            weights[block] = updated[indices[block]]
    if shifted.size:
        update(shifted, no_coupling, np.zeros(len(shifted)))

    log_likelihood, latent = expected_latent(problem, updated * mean)
    return Approximation(
        problem, updated, mean, variance, latent, active, covariance, log_likelihood
    )


@kernel
def _update_inclusion(
    columns: Floats,
    norms: Floats,
    mean: Floats,
    log_odds: Floats,
    order: Indices,
    coupling: Floats,
    coupled: Floats,
    inclusion: Floats,
    residual: Floats,
) -> None:
    """Step 2 in place, keeping residual = E z - m and coupled = coupling @ w up to date."""
    for position in range(len(order)):
        j = order[position]
        score = inclusion[j] * mean[j] * norms[j]
        for i in range(len(residual)):
            score += columns[j, i] * residual[i]
        weight = 1 / (1 + np.exp(coupled[position] - log_odds[j] - mean[j] * score))
        change = weight - inclusion[j]
        inclusion[j] = weight
        for i in range(len(residual)):
            residual[i] -= change * mean[j] * columns[j, i]
        for later in range(position + 1, len(coupling)):
            coupled[later] += change * coupling[position, later]


def _penalty(q: Approximation) -> float:
    """What the bound takes from the log-likelihood at m.

    The total variance of the predictor under q, halved, plus KL(q(beta)) and KL(q(gamma)).
    """
    problem, indices, covariance = q.problem, q.active.indices, q.covariance
    inclusion, mean, variance = q.inclusion, q.mean, q.variance
    prior_variance = problem.slab_variance[indices]
    distance = (variance + (mean - problem.slab_mean) ** 2)[indices] / prior_variance
    slab = (distance - 1 + np.log(prior_variance)).sum() - covariance.log_determinant
    prior = problem.prior_inclusion
    indicators = (rel_entr(inclusion, prior) + rel_entr(1 - inclusion, 1 - prior))[
        problem.leads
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
