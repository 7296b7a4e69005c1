"""The true inclusion probabilities of a `WiderCase`, from its log density alone.

Every model is fitted by Newton's method on finite differences. Those that may matter then get their
evidence by importance sampling from a Student t, which is adapted to the weighted draws. With few
rows, or effects in a slab's far tail, one peak isn't all. Half of the draws are then from a wide
distribution in which each effect is either small or large.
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
FEW_ROWS, WIDE_DRAWS = 30, 1_500_000  # the draws are shared among the models
BATCH = 1000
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


def _adapt(density, point, root, rng):
    """A Student t proposal, as a function that draws from it and one for its log density."""
    standard = stats.multivariate_t(np.zeros(len(point)), df=FREEDOM, seed=rng)
    for _ in range(PILOT_ROUNDS):
        z = standard.rvs(PILOT_DRAWS).reshape(PILOT_DRAWS, -1)
        weights = softmax(density(point + z @ root.T) - standard.logpdf(z))
        mean, trust = weights @ z, 1 / (1 + len(point) * weights @ weights)
        covariance = trust * (z - mean).T * weights @ (z - mean) + (1 - trust) * np.eye(len(point))
        point, root = point + trust * root @ mean, root @ np.linalg.cholesky(covariance)
    inverse, log_volume = np.linalg.inv(root), np.linalg.slogdet(root)[1]
    return (
        lambda size: point + standard.rvs(size).reshape(size, -1) @ root.T,
        lambda points: standard.logpdf((points - point) @ inverse.T) - log_volume,
    )


def _wide(case, members, empty_peak, rng):
    """The same pair for independent coordinates, with the intercept taken at the mean row."""
    large, means = 1 / case.X.std(0)[members], case.X.mean(0)[members]
    rest, centre = np.full(len(empty_peak), 0.5), np.r_[0 * large, empty_peak]
    scales = np.array([np.r_[np.minimum(case.slab[members], large), rest], np.r_[large, rest]])

    def draw(size):
        shape = size, len(centre)
        points = centre + rng.standard_t(2, shape) * np.where(rng.random(shape) < 0.5, *scales)
        points[:, len(members)] -= points[:, : len(members)] @ means
        return points

    def log_density(points):
        gaps = points - centre
        gaps[:, len(members)] += points[:, : len(members)] @ means
        return np.log(sum(0.5 / (s * (2 + (gaps / s) ** 2) ** 1.5) for s in scales)).sum(1)

    return draw, log_density


def _log_evidence(density, proposals, count):
    """The estimate from an even mixture of the proposals, and its standard error."""
    logs = []
    for _ in range(count // BATCH):
        points = np.vstack([draw(BATCH) for draw, _ in proposals])
        logs.append(density(points) - np.logaddexp.reduce([own(points) for _, own in proposals]))
    weights = softmax(logs)
    return logsumexp(logs) - np.log(len(logs) * BATCH), np.sqrt((weights**2).sum())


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
    shares, needs_wide = softmax(logs), len(case.y) <= FEW_ROWS or "far tails" in case.features
    for k in np.flatnonzero(logs > logs.max() - NEGLIGIBLE_NATS):
        count = LEAST_DRAWS * int(1 + MOST_DRAWS / LEAST_DRAWS * np.sqrt(shares[k]))
        density = density_of(bits[k])
        proposals = [_adapt(density, *peaks[k][:2], rng)]
        if needs_wide:
            proposals.append(_wide(case, np.flatnonzero(bits[k][case.groups]), peaks[0][0], rng))
            count += int(WIDE_DRAWS / len(bits) / max(len(case.y) / FEW_ROWS, 1))
        evidence, errors[k] = _log_evidence(density, proposals, count)
        logs[k] = priors[k] + evidence
    shares = softmax(logs)
    pip = shares @ bits
    return Truth(pip, np.sqrt((shares * errors) ** 2 @ (bits - pip) ** 2), is_hidden=False)
