"""The exact evidence of Gaussian regressions, given the scales.

With prior variances V and the design D, and up to a constant that all models share,

    -2 log p(y) = 2 n log sigma + log det(I + V D'D / sigma^2) + y'(sigma^2 I + D V D')^-1 y.
"""

from dataclasses import replace

import numpy as np

from tests.random_models.algebra import batches, log_bayes_factor, log_determinant


def cross_products(case):
    """[D y]'[D y], and the case whose priors go with it.

    The spikes of a crowd are moved into the noise's covariance, which leaves point masses and
    slightly narrower slabs. That needs known scales.
    """
    data = np.c_[case.design, case.y - case.offset]
    if not (case.spike and case.crowd.any()):
        return data.T @ data, case
    spikes = case.X * case.slab * (case.spike * case.tau / case.sigma)
    products = data.T @ np.linalg.solve(np.eye(len(data)) + spikes @ spikes.T, data)
    return products, replace(case, spike=0.0, slab=case.slab * np.sqrt(1 - case.spike**2))


def _integrate_first(products, log_det, variance):
    """Integrate out the first coefficient: a Schur complement, for each entry of the last axes."""
    if not variance.any():
        return products[1:, 1:], log_det
    pivot = 1 + variance * products[0, 0]
    edge = products[0, 1:]
    return products[1:, 1:] - edge[:, None] * (edge * (variance / pivot)), log_det + np.log(pivot)


def score_core(case, sigma, tau):
    """The log evidence of every core model (rows) at each pair of scales (columns).

    Bit k of a row's number is the kth core indicator. The models are the leaves of a binary tree
    whose branches integrate out one indicator's columns, under the spike or under the slab.
    """
    products, case = cross_products(case)
    blocks = [np.flatnonzero(case.groups == k) for k in case.core]
    order = np.concatenate([[-2], *blocks, [-1]])
    products = products[np.ix_(order, order)]
    scores = np.empty((2 ** len(blocks), len(sigma)))
    for nodes in np.array_split(np.arange(len(sigma)), min(len(sigma), 1 + scores.size // 2**16)):
        off = np.zeros((len(nodes), len(case.crowd)), bool)
        variances = [case.prior_sd(gamma, sigma[nodes], tau[nodes]).T ** 2 for gamma in (off, ~off)]
        root = products[..., None, None] / sigma[nodes] ** 2
        level = _integrate_first(root, 0.0, variances[0][-1])
        for block in blocks:
            branches = []
            for variance in variances:
                branch = level
                for column in block:
                    branch = _integrate_first(*branch, variance[column])
                branches.append(branch)
            level = [np.concatenate(parts, axis=-2) for parts in zip(*branches, strict=True)]
        scores[:, nodes] = -(level[0][0, 0] + level[1]) / 2
    return scores - len(case.y) * np.log(sigma)


def _factorise(products, sd, sigma):
    """Yield batches with the Cholesky factors of [D sd, y]'[D sd, y] / sigma^2 + diag(1, 0)."""
    for rows, columns, scale in batches(np.c_[sd, np.ones(len(sd))], 2000):
        scale = scale / sigma[rows, None]
        matrix = products[columns[:, :, None], columns[:, None]] * scale[:, None] * scale[..., None]
        matrix += np.diag(np.r_[np.ones(columns.shape[1] - 1), 0])
        yield rows, columns, scale, np.linalg.cholesky(matrix)


def score_crowd(case, gamma, sigma, tau):
    """The log Bayes factor for adding each column of the crowd to each model."""
    products, case = cross_products(case)
    crowd = case.first_columns[case.crowd]
    variance = case.prior_sd(np.ones_like(gamma), sigma, tau)[:, crowd] ** 2
    cross, squares = products[:, crowd], products[crowd, crowd]
    factors = np.empty_like(variance)
    for rows, columns, scale, root in _factorise(products, case.prior_sd(gamma, sigma, tau), sigma):
        noise = sigma[rows, None]
        solved = (np.linalg.inv(root) * (scale / noise)[:, None]) @ cross[columns]
        information = squares / noise**2 - (solved[:, :-1] ** 2).sum(1)
        score = solved[:, -1] * root[:, -1, -1:]
        factors[rows] = log_bayes_factor(score, information, variance[rows])
    return factors


def log_evidence(case, gamma, sigma, tau):
    products, case = cross_products(case)
    result = -len(case.y) * np.log(sigma)
    for rows, _, _, root in _factorise(products, case.prior_sd(gamma, sigma, tau), sigma):
        result[rows] -= log_determinant(root[:, :-1, :-1]) + root[:, -1, -1] ** 2 / 2
    return result
