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
from typing import cast

import numpy as np
from scipy.special import expit

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import kernel
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.variational.covariance import (
    Covariance,
    dense_covariance,
    low_rank_covariance,
)
from pymc_sparsevb.selection.variational.state import ActiveSet, Approximation, Optimum

MAX_SWEEPS = 10_000  # after which the fit says that it didn't converge
# The published iteration drops a column from the active set below this w, and stops at this
# relative change.
LEAST_ACTIVE, SETTLED = 1e-10, 1e-4
ALWAYS_ACTIVE = 0.01  # a w at which a column stays, however little it moves the predictor


@dataclass(frozen=True)
class Standardised:
    """A likelihood, as a function of its predictor times `roots`."""

    inner: Family
    roots: Floats

    def expand(self, predictor: Floats) -> tuple[float, Floats, Floats]:
        value, slope, curvature = self.inner.expand(predictor / self.roots)
        return value, slope / self.roots, curvature / self.roots**2


def standardise(problem: Problem, predictor: Floats) -> Problem:
    """The rows scaled so that the augmentation, as it is at this predictor, has variance 1."""
    roots = np.sqrt(np.maximum(problem.likelihood.augmented_weights(predictor), 1e-100))
    if (roots == 1).all():
        return problem
    likelihood = cast(Family, Standardised(problem.likelihood, roots))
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

    Columns with w * prior_signal below `negligible` leave the active set too, which moves the other
    columns' results by about its square.
    """
    inclusion, mean = problem.model_prior.inclusion, problem.slab_mean
    latent = expected_latent(problem, inclusion * mean)[1]
    active = None
    for _ in range(MAX_SWEEPS):
        matters = (inclusion > LEAST_ACTIVE) & (inclusion * problem.prior_signal >= negligible)
        active = activate(problem, np.flatnonzero(matters | (inclusion > ALWAYS_ACTIVE)), active)
        current = sweep(problem, active, inclusion, latent, diagonal=diagonal)
        converged = settled(mean, current.mean) and settled(inclusion, current.inclusion)
        inclusion, mean, latent = current.inclusion, current.mean, current.latent
        yield current, converged
        if converged:
            return


def settled(old: Floats, new: Floats) -> bool:
    """Whether the relative Euclidean change is small. Two zero vectors have settled."""
    change = new - old
    return bool(change @ change <= SETTLED**2 * (old @ old))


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

    Step 2 takes the columns to be independent, so it leaves those of a larger group at 0 or 1.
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
    prior_shift = problem.slab_mean[indices] / variance[indices]
    mean[indices] = covariance.multiply(weights * (active.columns @ residual) + prior_shift)
    variance[indices] = covariance.variances
    residual -= (weights * mean[indices]) @ active.columns

    norms = problem.squared_norms
    log_odds = problem.model_prior.log_odds - (variance + mean**2) * norms / 2
    if problem.groups.wide:
        log_odds = np.where(
            problem.groups.is_single, log_odds, np.where(inclusion > 0.5, np.inf, -np.inf)
        )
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
