"""Independent truth for tiny problems: every model, each integrated by brute force."""

from itertools import product

import numpy as np
from scipy import optimize, stats
from scipy.special import log_ndtr, logsumexp


def enumerate_posterior(X, y, rho, sd, mean=0.0, offset=0.0):
    """Each effect's inclusion probability, mean and sd."""
    rho, sd, mean = (np.broadcast_to(np.asarray(a, float), X.shape[1]) for a in (rho, sd, mean))
    choices = [[False] * int(r < 1) + [True] * int(r > 0) for r in rho]
    log_weights, moments = [], []
    for flags in map(np.array, product(*choices)):
        evidence, first, second = _integrate(X[:, flags], y, offset, mean[flags], sd[flags])
        log_weights.append(evidence + np.log(np.where(flags, rho, 1 - rho)).sum())
        moments.append(np.zeros((3, len(flags))))
        moments[-1][:, flags] = np.ones_like(first), first, second
    weights = np.exp(log_weights - logsumexp(log_weights))
    pip, first, second = np.tensordot(weights, moments, axes=1)
    return pip, first, np.sqrt(second - first**2)


def _integrate(X, y, offset, mean, sd, size=2**13):
    """One model's log evidence and moments, by quasi-random importance sampling."""
    signs, k = 2 * y - 1, X.shape[1]
    if k == 0:
        return log_ndtr(signs * offset).sum(), np.empty(0), np.empty(0)

    def log_joint(z):
        predictor = offset + (mean + sd * z) @ X.T
        return log_ndtr(signs * predictor).sum(axis=-1) + stats.norm.logpdf(z).sum(axis=-1)

    fit = optimize.minimize(lambda z: -log_joint(z), np.zeros(k))
    unit = stats.t.ppf(stats.qmc.Sobol(k, seed=0).random(size), 4)
    centre, covariance = fit.x, fit.hess_inv
    for _ in range(3):
        root = np.linalg.cholesky(covariance)
        z = centre + unit @ root.T
        log_density = stats.t.logpdf(unit, 4).sum(axis=1) - np.log(root.diagonal()).sum()
        log_weights = log_joint(z) - log_density
        weights = np.exp(log_weights - logsumexp(log_weights))
        centre, covariance = weights @ z, np.atleast_2d(np.cov(z.T, aweights=weights))
    effects = mean + sd * z
    return logsumexp(log_weights) - np.log(size), weights @ effects, weights @ effects**2
