"""Blocks of columns, each with the direction of its true effects."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Block:
    """Columns, their effects, and the number of columns under each indicator in turn."""

    X: np.ndarray
    effects: np.ndarray
    widths: np.ndarray


def standardise(values):
    return (values - values.mean(0)) / values.std(0)


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def signs(rng, size=None):
    return rng.choice([-1.0, 1.0], size)


def plain(rng, n, p):
    """Independent columns, of which some are skewed and some binary."""
    X, shapes = rng.normal(size=(n, p)), rng.random(p)
    X = np.where(shapes < 0.15, np.exp(0.6 * X), X)
    return standardise(np.where(shapes > 0.85, np.quantile(X, 0.7, axis=0) < X, X))


def correlated(rng, n, p):
    """An autoregression along the columns, or one common factor."""
    X, r = rng.normal(size=(n, p)), 1 - log_uniform(rng, 0.01, 0.5)
    if rng.random() < 0.5:
        return standardise(np.sqrt(r) * rng.normal(size=(n, 1)) + np.sqrt(1 - r) * X)
    for j in range(1, p):
        X[:, j] = r * X[:, j - 1] + np.sqrt(1 - r**2) * X[:, j]
    return standardise(X)


def duplicated(rng, n, p):
    """The last columns repeat the first ones: exactly, negated, or with a little noise."""
    X = plain(rng, n, p)
    for j in range(p - rng.integers(1, 1 + p // 2), p):
        noise = rng.choice([0, 0, 0.03]) * rng.normal(size=n)
        X[:, j] = rng.choice([1, 1, -1]) * X[:, rng.integers(min(2, p // 2))] + noise
    return X


ORDINARY = {"plain": plain, "correlated": correlated, "duplicated": duplicated}


def control_and_treatments(rng, n, p):
    """Dummies for treatments that all differ alike from a control, whose arm is no larger."""
    control = min(1, p / 12)
    arm = np.searchsorted((control + np.arange(p)) / (control + p), np.arange(n) / n, "right")
    return np.eye(p + 1)[arm][:, 1:], np.ones(p)


def composition(rng, n, p):
    """All the shares of a whole but a small one, which is the one that matters."""
    shares = rng.dirichlet([5] * p + [rng.uniform(0.1, 0.5) * min(1, p / 6)], n)[:, :p]
    return standardise(shares), shares.std(0)


def total_and_parts(rng, n, p):
    """A total beside its parts, where the remainder matters."""
    parts = rng.normal(size=(n, p - 1))
    total = parts.sum(1) + log_uniform(rng, 0.03, 0.15) * np.sqrt(p - 1) * rng.normal(size=n)
    X = np.c_[parts, total]
    return standardise(X), np.r_[-np.ones(p - 1), 1] * X.std(0)


def near_dependence(rng, n, p):
    """Correlated columns with one random direction squeezed, along which the effects lie."""
    X = rng.normal(size=(n, p)) + rng.uniform(0, 1) * rng.normal(size=(n, 1))
    direction = signs(rng, p) * rng.uniform(0.6, 1.4, p)
    direction /= np.linalg.norm(direction)
    squeezed = log_uniform(rng, 0.02, 0.12) * rng.normal(size=n)
    X += np.outer(squeezed - X @ direction, direction)
    return standardise(X), direction * X.std(0)


def group_differences(rng, n, widths):
    """Groups of equal width, of which the last is nearly a signed sum of the others."""
    count, width = len(widths), widths[0]
    X, weights = rng.normal(size=(n, count, width)), signs(rng, count - 1) / np.sqrt(count - 1)
    X[:, -1] = weights @ X[:, :-1] + log_uniform(rng, 0.03, 0.15) * X[:, -1]
    within = signs(rng, width) * rng.uniform(0.5, 1.5, width)
    return X.reshape(n, -1), np.outer(np.r_[-weights, 1], within).ravel()


SETS = {
    "control and treatments": control_and_treatments,
    "composition": composition,
    "total and parts": total_and_parts,
    "near-dependence": near_dependence,
}


def hidden_block(rng, kind, n, widths):
    """Columns that matter only together, with effects that give the predictor an sd of 1."""
    if kind == "group differences":
        X, effects = group_differences(rng, n, widths)
    else:
        X, effects = SETS[kind](rng, n, widths.sum())
    X = X[rng.permutation(n)]
    return Block(X, signs(rng) * effects / (X @ effects).std(), widths)


def ordinary_block(rng, kind, n, widths, unit, active):
    """Columns where `active` indicators have effects of 1 to 7 standard errors, each `unit`."""
    on = rng.permutation(len(widths)) < active
    on[0] |= kind == "duplicated"
    effects = np.repeat(on, widths) * signs(rng, widths.sum()) * rng.uniform(1, 7, widths.sum())
    return Block(ORDINARY[kind](rng, n, widths.sum()), unit * effects, widths)


def raw_units(rng, p, has_years):
    """A location and a scale for each column: odd scales, far from zero, perhaps calendar years."""
    scale = log_uniform(rng, 0.03, 300, p)
    location = scale * rng.choice([0, 2, 5, 20], p) * rng.uniform(0.5, 1.5, p)
    if has_years:
        j = rng.integers(p)
        location[j], scale[j] = 2000, rng.uniform(3, 15)
    return location, scale
