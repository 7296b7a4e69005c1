"""The true inclusion probabilities of a `WiderCase`, from its log density alone.

Every model is fitted by Newton's method on finite differences. Those that may matter then get their
evidence by importance sampling from a Student t, which is adapted to the weighted draws.
"""

from itertools import combinations

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

from tests.random_models.enumeration import model_bits
from tests.random_models.truth import Truth

STEP = 0.3  # of the differences, in sds; so wide that they bridge a Laplace prior's kink
NEGLIGIBLE_NATS = 14  # below the best model, by Laplace's method
FREEDOM, PILOT_DRAWS, PILOT_ROUNDS = 5, 1000, 3
LEAST_DRAWS, MOST_DRAWS = 1000, 30_000  # for a negligible model, and for one with all the mass
LENGTHS = np.array([0, 0.01, 0.03, 0.1, 0.3, 0.6, 1, 2, 4])[:, None]  # of a step, as Newton's share


def _start(case, members):
    """Least squares on a rough link, with the root of its covariance."""
    y = case.y.astype(float)
    if case.family not in ("Student t", "two noises", "censored Normal", "logit"):
        y = (
            y - y.mean()
            if case.is_ordered
            else np.log(y + (case.family == "negative binomial") / 2)
        )
    design = np.c_[case.X[:, members], np.ones(len(y))]
    ridge = np.diag(np.r_[0.03 / case.slab[members], 3 / case.intercept_sd])
    orthonormal, triangle = np.linalg.qr(np.r_[design, ridge])
    root = np.eye(len(ridge) + case.n_parameters) / np.sqrt(len(y))
    root[: len(ridge), : len(ridge)] = np.linalg.inv(triangle)
    point = np.linalg.solve(triangle, y @ orthonormal[: len(y)])
    return np.r_[point, np.zeros(case.n_parameters)], root


def _climb(density, point, root):
    size = len(point)
    units, pairs = STEP * np.eye(size), np.array(list(combinations(range(size), 2)), int)
    first, second = pairs.reshape(-1, 2).T
    offsets = np.r_[units, units[first] + units[second]]
    for _ in range(200):
        (here,), up, down = (
            density(point + s @ root.T) for s in (0 * units[:1], offsets, -offsets)
        )
        bends = (2 * here - up - down) / STEP**2
        if not np.isfinite(bends).all():
            root = root / 3
            continue
        hessian = np.diag(bends[:size])
        hessian[first, second] = (bends[size:] - bends[first] - bends[second]) / 2
        values, vectors = np.linalg.eigh(hessian, "U")
        change = vectors / np.sqrt(np.clip(np.abs(values), 0.1, None))
        root, gradient = root @ change, (up - down)[:size] @ change / (2 * STEP)
        trials = point + LENGTHS * (root @ gradient)
        heights = density(trials)
        point = trials[heights.argmax()]
        if heights.max() - here < 0.01 and np.abs(np.log(np.abs(values) + 1e-9)).max() < 1:
            break
    return point, root, heights.max() + np.linalg.slogdet(root)[1] + size * np.log(2 * np.pi) / 2


def _log_evidence(density, point, root, count, rng):
    """The estimate, and its standard error."""
    proposal = stats.multivariate_t(np.zeros(len(point)), df=FREEDOM, seed=rng)
    for size in [PILOT_DRAWS] * PILOT_ROUNDS + [count]:
        z = proposal.rvs(size).reshape(size, -1)
        logs = np.concatenate([density(point + some @ root.T) for some in np.split(z, size // 500)])
        logs += np.linalg.slogdet(root)[1] - proposal.logpdf(z)
        weights = softmax(logs)
        mean, trust = weights @ z, 1 / (1 + len(point) * weights @ weights)
        covariance = trust * (z - mean).T * weights @ (z - mean) + (1 - trust) * np.eye(len(point))
        point, root = point + trust * root @ mean, root @ np.linalg.cholesky(covariance)
    return logsumexp(logs) - np.log(count), np.sqrt(weights @ weights)


def wider_truth(case):
    bits, rng = model_bits(len(case.crowd)), np.random.default_rng(case.seed)

    def density_of(model):
        members = np.flatnonzero(model[case.groups])

        def density(points):
            with np.errstate(all="ignore"):
                return np.nan_to_num(case.log_joint(members, points), nan=-np.inf, neginf=-np.inf)

        return density

    peaks = [_climb(density_of(m), *_start(case, np.flatnonzero(m[case.groups]))) for m in bits]
    priors = case.log_prior(bits.sum(1))
    logs, errors = priors + [height for _, _, height in peaks], np.ones(len(bits))
    shares = softmax(logs)
    for k in np.flatnonzero(logs > logs.max() - NEGLIGIBLE_NATS):
        count = LEAST_DRAWS * int(1 + MOST_DRAWS / LEAST_DRAWS * np.sqrt(shares[k]))
        evidence, errors[k] = _log_evidence(density_of(bits[k]), *peaks[k][:2], count, rng)
        logs[k] = priors[k] + evidence
    shares = softmax(logs)
    pip = shares @ bits
    return Truth(pip, np.sqrt((shares * errors) ** 2 @ (bits - pip) ** 2), is_hidden=False)
