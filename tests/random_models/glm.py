"""The evidence of probit, logit and Poisson regressions: Laplace's, and by importance sampling.

Coefficients are measured in prior sds throughout, so that their prior is u ~ N(0, I).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln, log_ndtr, logsumexp, softmax

from tests.random_models.algebra import batches, log_bayes_factor, log_determinant

# A block of draws: three quarters are Normal and the rest a wider Student t, in antithetic pairs.
BLOCK, HEAVY, FREEDOM, WIDTH = 16, 4, 3, 1.3
PILOT_BLOCKS, PILOT_ROUNDS = 16, 10
BATCH_ENTRIES = 150_000


@dataclass(frozen=True)
class Likelihood:
    """sum_i counts_i log F(eta_i), or for Poisson rows sum_i counts_i eta_i - exp(eta_i).

    F is symmetric, so failures are successes in a row of the opposite sign.
    """

    family: str
    columns: np.ndarray
    offset: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, case):
        design, offset, counts = case.design, case.offset, case.y.astype(float)
        if case.family != "Poisson":
            counts = np.r_[counts, case.trials - counts]
            kept = counts > 0
            design, offset = np.r_[design, -design][kept], np.r_[offset, -offset][kept]
            counts = counts[kept]
        return cls(case.family, np.ascontiguousarray(design.T), offset, counts)

    def value(self, eta):
        if self.family == "Poisson":
            return eta @ self.counts - np.exp(np.minimum(eta, 200)).sum(-1)
        if self.family == "probit":
            return log_ndtr(eta) @ self.counts
        return (np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))) @ self.counts

    def expansion(self, eta):
        """The value, and each row's first derivative and negated second derivative."""
        if self.family == "Poisson":
            mean = np.exp(np.minimum(eta, 200))
            return eta @ self.counts - mean.sum(-1), self.counts - mean, mean
        if self.family == "probit":
            logs = log_ndtr(eta)
            slope = np.exp(-(eta**2 + np.log(2 * np.pi)) / 2 - logs)
            return logs @ self.counts, self.counts * slope, self.counts * slope * (slope + eta)
        slope = expit(-eta)
        return self.value(eta), self.counts * slope, self.counts * slope * (1 - slope)


@dataclass(frozen=True)
class Peaks:
    """Some models' posterior modes, with the Cholesky factors of the curvature there."""

    rows: np.ndarray
    columns: np.ndarray
    mode: np.ndarray
    root: np.ndarray
    log_evidence: np.ndarray


def _climb(likelihood, columns, tolerance=1e-3):
    """Newton's method with step halving, for a stack of designs (model, coefficient, row)."""
    count, size, _ = columns.shape
    mode, step = np.zeros((2, count, size))
    height, curvature = np.full(count, -np.inf), np.empty((count, size, size))
    moving = np.arange(count)
    for _ in range(500):
        u, design = mode[moving] + step[moving], columns[moving]
        value, slope, weight = likelihood.expansion(likelihood.offset + (u[:, None] @ design)[:, 0])
        value -= (u**2).sum(1) / 2
        rose = value >= height[moving] - 1e-9
        fell, taken = moving[~rose], moving[rose]
        step[fell] /= 2
        if len(fell):
            u, design, value, slope, weight = (a[rose] for a in (u, design, value, slope, weight))
        mode[taken], height[taken] = u, value
        curvature[taken] = (design * weight[:, None]) @ design.mT + np.eye(size)
        gradient = design @ slope[..., None] - u[..., None]
        step[taken] = np.linalg.solve(curvature[taken], gradient)[..., 0]
        decrement = (step[taken] * gradient[..., 0]).sum(1)
        moving = np.r_[fell, taken[decrement > tolerance]]
        if not len(moving):
            return mode, height, curvature
    raise ArithmeticError("Newton's method did not converge.")


def _peaks(likelihood, sd):
    for rows, columns, scale in batches(sd, BATCH_ENTRIES // len(likelihood.counts)):
        columns = likelihood.columns[columns] * scale[..., None]
        mode, height, curvature = _climb(likelihood, columns)
        root = np.linalg.cholesky(curvature)
        yield Peaks(rows, columns, mode, root, height - log_determinant(root))


def score_core(case, sigma, tau):
    """Laplace's log evidence of every core model (rows) at each pair of scales (columns).

    Bit k of a row's number is the kth core indicator.
    """
    likelihood, size = Likelihood.of(case), len(case.core)
    scores = np.empty(2**size * len(tau))
    for states in np.array_split(np.arange(len(scores)), 1 + len(scores) // 8192):
        models, nodes = np.divmod(states, len(tau))
        gamma = np.zeros((len(states), len(case.crowd)), bool)
        gamma[:, case.core] = models[:, None] >> np.arange(size) & 1
        for peaks in _peaks(likelihood, case.prior_sd(gamma, sigma[nodes], tau[nodes])):
            scores[states[peaks.rows]] = peaks.log_evidence
    return scores.reshape(-1, len(tau))


def score_crowd(case, gamma, sigma, tau):
    """The log Bayes factor for adding each column of the crowd to each model, to second order."""
    likelihood, crowd = Likelihood.of(case), case.first_columns[case.crowd]
    variance = case.prior_sd(np.ones_like(gamma), sigma, tau)[:, crowd] ** 2
    others = likelihood.columns[crowd].T
    factors = np.empty_like(variance)
    for peaks in _peaks(likelihood, case.prior_sd(gamma, sigma, tau)):
        eta = likelihood.offset + (peaks.mode[:, None] @ peaks.columns)[:, 0]
        _, slope, weight = likelihood.expansion(eta)
        inverse = np.linalg.inv(peaks.root)
        cross = inverse @ np.tensordot(peaks.columns * weight[:, None], others, 1)
        remainder = inverse @ (peaks.columns @ slope[..., None] - peaks.mode[..., None])
        score = slope @ others - (cross * remainder).sum(1)
        information = weight @ others**2 - (cross**2).sum(1)
        factors[peaks.rows] = log_bayes_factor(score, information, variance[peaks.rows])
    return factors


def _draw_blocks(likelihood, columns, centre, spread, rng):
    """A block of draws u = centre + spread z for each model, with log p(y, u) / q(u).

    q is the mixture of the block's two kinds of draw, so the weights are bounded.
    """
    count, size = centre.shape
    z = rng.normal(size=(count, BLOCK // 2, size))
    z[:, : HEAVY // 2] *= WIDTH / np.sqrt(rng.chisquare(FREEDOM, (count, HEAVY // 2, 1)) / FREEDOM)
    z = np.concatenate([z, -z], axis=1)
    squares, stretch = (z**2).sum(-1), FREEDOM * WIDTH**2
    student = (
        gammaln((FREEDOM + size) / 2)
        - gammaln(FREEDOM / 2)
        - size / 2 * np.log(stretch / 2)
        - (FREEDOM + size) / 2 * np.log1p(squares / stretch)
    )
    share = HEAVY / BLOCK
    proposal = np.logaddexp(np.log(1 - share) - squares / 2, np.log(share) + student)
    u = centre[:, None] + z @ spread.mT
    joint = likelihood.value(likelihood.offset + u @ columns) - (u**2).sum(-1) / 2
    return z, joint - proposal + np.linalg.slogdet(spread)[1][:, None]


def _adapt(likelihood, columns, centre, spread, blocks, rng):
    """Move one model's proposal towards the posterior's moments, as far as pilot draws warrant."""
    size = len(centre)
    for _ in range(PILOT_ROUNDS):
        centres = np.tile(centre, (blocks, 1))
        z, logs = _draw_blocks(likelihood, columns, centres, spread[None], rng)
        z, weights = z.reshape(-1, size), softmax(logs.ravel())
        mean = weights @ z
        covariance = (z - mean).T * weights @ (z - mean)
        trust = 1 / (1 + size * weights @ weights)
        centre = centre + trust * spread @ mean
        spread = spread @ np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(size))
        if 1 / (weights @ weights) > 0.25 * len(weights):
            break
    return centre, spread


def sample_log_evidence(case, gamma, sigma, tau, which, rng):
    """For each entry of `which`, the log of an unbiased estimate of that model's evidence.

    The estimates are independent. A model that is often asked for has its proposal adapted, if
    Laplace's fits badly, as it does near separation.
    """
    likelihood = Likelihood.of(case)
    asked = np.split(np.argsort(which), np.cumsum(np.bincount(which))[:-1])
    result = np.empty(len(which))
    for peaks in _peaks(likelihood, case.prior_sd(gamma, sigma, tau)):
        centre, spread = peaks.mode.copy(), np.linalg.inv(peaks.root).mT
        counts = np.array([len(asked[row]) for row in peaks.rows])
        for k in np.flatnonzero(counts >= PILOT_BLOCKS):
            proposal = likelihood, peaks.columns[k], centre[k], spread[k]
            centres = np.tile(centre[k], (4, 1))
            logs = _draw_blocks(*proposal[:2], centres, spread[k, None], rng)[1]
            if np.ptp(logsumexp(logs, axis=1)) > 0.4:
                blocks = np.clip(counts[k] // 8, PILOT_BLOCKS, 16 * PILOT_BLOCKS)
                centre[k], spread[k] = _adapt(*proposal, blocks, rng)
        places = np.concatenate([asked[row] for row in peaks.rows])
        owners = np.repeat(np.arange(len(counts)), counts)
        step = 1 + BATCH_ENTRIES // (BLOCK * len(likelihood.counts))
        for start in range(0, len(places), step):
            k = owners[start : start + step]
            logs = _draw_blocks(likelihood, peaks.columns[k], centre[k], spread[k], rng)[1]
            result[places[start : start + step]] = np.logaddexp.reduce(logs, axis=1)
    return result - np.log(BLOCK)
