"""The true inclusion probabilities of a `WiderCase`, from its log density alone.

Every model is fitted by Newton's method on finite differences. Those that may matter then get their
evidence by importance sampling from a Student t, which is adapted to the weighted draws.

With few rows, or effects in a slab's far tail, one peak isn't all: there are funnels, ridges and
second peaks. Every model is then explored by an ensemble of walkers from a wide start, and sampled
from a mixture of t's about them. So is, in any case, the model that is most to blame for an
imprecise answer, until that is precise.
"""

import warnings
from itertools import combinations

import numpy as np
from scipy import stats
from scipy.cluster.vq import kmeans2
from scipy.special import logsumexp, softmax

from tests.random_models.enumeration import model_bits
from tests.random_models.truth import Truth

STEP = 0.3  # of the differences, in sds; so wide that they bridge a Laplace prior's kink
NEGLIGIBLE_NATS = 14  # below the best model, by Laplace's method
FREEDOM, PILOT_DRAWS, PILOT_ROUNDS = 5, 1000, 3
LEAST_DRAWS, MOST_DRAWS = 1000, 30_000  # for a negligible model, and for one with all the mass
FEW_ROWS, WALKERS, WALKS, CLUSTERS = 30, 600, 80, 5
MOST_EXPLORATIONS, SETTLED_NATS = 8, 0.05  # of each model, until its log evidence is steady
WANTED_ERROR, MOST_REFINEMENTS = 0.005, 40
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


def _student(point, root, rng):
    """A Student t proposal, as a function that draws from it and one for its log density."""
    standard = stats.multivariate_t(np.zeros(len(point)), df=FREEDOM, seed=rng)
    inverse, log_volume = np.linalg.inv(root), np.linalg.slogdet(root)[1]
    return (
        lambda size: point + standard.rvs(size).reshape(size, -1) @ root.T,
        lambda points: standard.logpdf((points - point) @ inverse.T) - log_volume,
    )


def _adapt(density, point, root, rng):
    standard = stats.multivariate_t(np.zeros(len(point)), df=FREEDOM, seed=rng)
    for _ in range(PILOT_ROUNDS):
        z = standard.rvs(PILOT_DRAWS).reshape(PILOT_DRAWS, -1)
        weights = softmax(density(point + z @ root.T) - standard.logpdf(z))
        mean, trust = weights @ z, 1 / (1 + len(point) * weights @ weights)
        covariance = trust * (z - mean).T * weights @ (z - mean) + (1 - trust) * np.eye(len(point))
        point, root = point + trust * root @ mean, root @ np.linalg.cholesky(covariance)
    return _student(point, root, rng)


def _wide(case, members, empty_peak, rng):
    """A proposal whose effects are each small or large, with the intercept at the mean row."""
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


def _weighted_draws(density, proposals):
    """A batch from each proposal, with log weights under their even mixture."""
    points = np.vstack([draw(BATCH) for draw, _ in proposals])
    return points, density(points) - np.logaddexp.reduce([own(points) for _, own in proposals])


def _explore(density, proposals, rng):
    """More proposals, about walkers that make Goodman and Weare's (2010) stretch moves."""
    points, logs = _weighted_draws(density, proposals)
    # A weighted sample without replacement, so that the walkers start apart.
    walkers = points[np.argsort(logs + rng.gumbel(size=len(logs)))[-WALKERS:]]
    heights, size = density(walkers), walkers.shape[1]
    for turn in range(WALKS):
        first, second = rng.permutation(walkers), rng.permutation(walkers)
        if turn % 2:
            factors = np.exp(rng.uniform(-1, 1, WALKERS))
            trials, gains = first + factors[:, None] * (walkers - first), size * np.log(factors)
        else:  # differential evolution, which can go from one peak to another
            trials, gains = walkers + rng.choice([0.1, 0.4, 1], (WALKERS, 1)) * (first - second), 0
        new = density(trials)
        with np.errstate(invalid="ignore"):
            moves = new - heights + gains > -rng.exponential(size=WALKERS)
        walkers[moves], heights[moves] = trials[moves], new[moves]
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster
        ranks = stats.rankdata(walkers, axis=0)
        labels = kmeans2(ranks, CLUSTERS, minit="points", seed=rng)[1]
    parts = [walkers] + [walkers[labels == label] for label in range(CLUSTERS)]
    return [
        _student(part.mean(0), np.linalg.qr(part - part.mean(0), "r").T / np.sqrt(len(part)), rng)
        for part in parts
        if len(part) > 3 * size
    ]


def _log_evidence(density, proposals, count):
    """The estimate from `count` draws of each proposal, and its standard error."""
    logs = [_weighted_draws(density, proposals)[1] for _ in range(count // BATCH)]
    return logsumexp(logs) - np.log(len(logs) * BATCH), np.sqrt((softmax(logs) ** 2).sum())


def wider_truth(case):
    bits, rng = model_bits(len(case.crowd)), np.random.default_rng(case.seed)

    def density_of(model):
        members = np.flatnonzero(model[case.groups])

        def density(points):
            with np.errstate(all="ignore"):
                return np.nan_to_num(case.log_joint(members, points), nan=-np.inf, neginf=-np.inf)

        return density

    starts = [_start(case, np.flatnonzero(model[case.groups])) for model in bits]
    priors, errors, proposals = case.log_prior(bits.sum(1)), np.ones(len(bits)), {}

    def estimate(k, count):
        evidence, errors[k] = _log_evidence(density_of(bits[k]), proposals[k], count)
        logs[k] = priors[k] + evidence

    def refine(k, count):
        proposals[k] += _explore(density_of(bits[k]), proposals[k], rng)
        del proposals[k][2 : -2 * (CLUSTERS + 1)]  # the first two and the last two rounds stay
        estimate(k, count)

    if len(case.y) <= FEW_ROWS or "far tails" in case.features:
        logs, empty_peak = priors.copy(), _climb(density_of(bits[0]), *starts[0])[0]
        for k, model in enumerate(bits):
            wide = _wide(case, np.flatnonzero(model[case.groups]), empty_peak, rng)
            proposals[k] = [wide, _student(*starts[k], rng)]
            for _ in range(MOST_EXPLORATIONS):
                previous = logs[k]
                refine(k, LEAST_DRAWS)
                if abs(logs[k] - previous) < SETTLED_NATS:
                    break
    else:
        peaks = [_climb(density_of(m), *start) for m, start in zip(bits, starts, strict=True)]
        logs = priors + [height for _, _, height in peaks]
        shares = softmax(logs)
        for k in np.flatnonzero(logs > logs.max() - NEGLIGIBLE_NATS):
            proposals[k] = [_adapt(density_of(bits[k]), *peaks[k][:2], rng)]
            estimate(k, LEAST_DRAWS * int(1 + MOST_DRAWS / LEAST_DRAWS * np.sqrt(shares[k])))
    for refinements in range(MOST_REFINEMENTS + 1):
        shares = softmax(logs)
        pip = shares @ bits
        variances = (shares * errors)[:, None] ** 2 * (bits - pip) ** 2
        error = np.sqrt(variances.sum(0))
        if error.max() < WANTED_ERROR or refinements == MOST_REFINEMENTS:
            break
        refine(max(proposals, key=lambda k: variances[k].max()), 4 * LEAST_DRAWS)
    return Truth(pip, error, is_hidden=False)
