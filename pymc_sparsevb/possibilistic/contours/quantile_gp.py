"""The distribution of the deviance, as a smooth function of where the truth is.

Each anchor gives quantiles of the root deviance. All anchors pooled give a baseline, and a Gaussian
process carries the anchors' departures from it to other places. Its variance is estimated, so it
pools everything where the distribution doesn't change, and stays local where it does.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import chdtrc, chdtri, ndtr, softmax

from pymc_sparsevb.arrays import Floats

KNOTS = np.array([0.95, 0.85, 0.7, 0.5, 0.3, 0.17, 0.09, 0.04, 0.015])  # values of the contour
LEAST_IN_TAIL = 20  # simulations beyond the baseline's last quantile
# Length scales, for each root of a dimension, and variances as multiples of an anchor's noise.
LENGTHS, VARIANCES = np.array([1.0, 2.0, 4.0, 8.0]), np.geomspace(0.01, 1e5, 22)


@dataclass(frozen=True)
class QuantileGP:
    """At a place, the root deviance exceeds baseline + kernel(place, anchors) @ weights with the
    probabilities `levels`.
    """

    levels: Floats
    baseline: Floats
    anchors: Floats
    weights: Floats
    length: float
    effective_size: float  # plain simulations at a point that would be as precise

    def radius(self, root_deviances: Floats, places: Floats) -> Floats:
        """The root of the chi-square value that is as improbable as each root deviance."""
        radii = np.sqrt(chdtri(self.anchors.shape[1], self.levels))
        # Beyond the anchors a Gaussian process can swing anywhere, so it stays as it was there.
        reach = np.linalg.norm(self.anchors, axis=1).max() + 1e-9
        places = places / np.maximum(np.linalg.norm(places, axis=1, keepdims=True) / reach, 1)
        quantiles = self.baseline + _kernel(places, self.anchors, self.length) @ self.weights
        quantiles = np.maximum.accumulate(np.maximum(quantiles, 0), axis=1) + 1e-6 * radii
        rows = np.arange(len(places))
        cell = np.clip((quantiles < root_deviances[:, None]).sum(axis=1), 1, len(radii) - 1)
        low, high = quantiles[rows, cell - 1], quantiles[rows, cell]
        inside = radii[cell - 1] + (root_deviances - low) / (high - low) * np.diff(radii)[cell - 1]
        # Beyond the simulations, the tail is that of a scaled chi-square.
        return np.where(root_deviances > high, radii[-1] * root_deviances / high, inside)


def possibility_of(radii: Floats, dimension: int) -> Floats:
    return chdtrc(dimension, radii**2)


def radius_of(possibilities: Floats | float, dimension: int) -> Floats:
    return np.sqrt(chdtri(dimension, possibilities))


def fit_quantile_gp(anchors: Floats, deviances: Floats) -> QuantileGP:
    """`deviances` has a row of simulations for each anchor."""
    roots = np.sqrt(np.minimum(deviances, 1e12))
    size, pooled = roots.shape[1], np.sort(roots, axis=None)
    levels = ndtr(-np.arange(-3.6, 4.5, 0.1))
    levels = np.append(1.0, levels[levels * roots.size >= min(LEAST_IN_TAIL, roots.size / 20)])

    def pooled_quantiles(levels: Floats) -> Floats:
        return np.interp((1 - levels) * pooled.size - 0.5, np.arange(pooled.size), pooled)

    knots = KNOTS[KNOTS * size >= min(4, size / 4)]
    quantiles = np.quantile(roots, 1 - knots, axis=1, method="normal_unbiased").T
    departures = quantiles - quantiles.mean(axis=0)
    # A quantile's error is the spacing of the quantiles that are one binomial error away.
    errors = np.sqrt(knots * (1 - knots) / size)
    around = np.quantile(roots, np.clip(1 - knots + [[-2], [2]] * errors, 0, 1).ravel(), axis=1)
    noise = np.diff(around.mean(axis=1).reshape(2, -1), axis=0)[0] / 4 + 1e-9
    length, smoother, leverage = _krige(anchors, departures / noise)
    coefficients = smoother @ departures
    offsets = quantiles.mean(axis=0) - pooled_quantiles(knots)
    offsets -= _kernel(anchors, anchors, length).mean(axis=0) @ coefficients

    # Between the knots, and beyond the last, a departure changes little with the level.
    baseline = np.append(0.0, pooled_quantiles(levels[1:]))
    spread = np.array(
        [np.interp(-levels, -np.append(1.0, knots), row) for row in np.eye(len(knots) + 1)[1:]]
    )
    # An anchor's leverage h gives h / (1 - h) for the variance there if it were left out.
    variance = np.mean(leverage / (1 - np.minimum(leverage, 0.999)))
    return QuantileGP(
        levels, baseline + offsets @ spread, anchors, coefficients @ spread, length, size / variance
    )


def _kernel(places: Floats, anchors: Floats, length: float) -> Floats:
    """Matern's, with two derivatives."""
    distances = np.sqrt(5) / length * cdist(places, anchors)
    return (1 + distances + distances**2 / 3) * np.exp(-distances)


def _krige(anchors: Floats, departures: Floats) -> tuple[float, Floats, Floats]:
    """The likeliest length scale, the matrix from departures to weights, and the leverages.

    The departures have unit noise and zero mean. The process's variance is averaged over.
    """
    candidates = []
    for length in LENGTHS * np.sqrt(anchors.shape[1]):
        kernel = _kernel(anchors, anchors, length)
        kernel -= kernel.mean(axis=0)
        spectrum, basis = np.linalg.eigh(kernel - kernel.mean(axis=1, keepdims=True))
        totals = 1 + VARIANCES[:, None] * np.maximum(spectrum, 0)
        squares = ((basis.T @ departures) ** 2).mean(axis=1)
        # An anchor's quantiles are correlated: together they are worth about three.
        evidence = -1.5 * (np.log(totals) + squares / totals).sum(axis=1)
        chances = softmax(evidence)
        gains = chances @ (VARIANCES[:, None] / totals)
        leverage = 1 / len(anchors) + basis**2 @ (gains * np.maximum(spectrum, 0))
        candidates.append((evidence.max(), float(length), (basis * gains) @ basis.T, leverage))
    return max(candidates, key=lambda candidate: candidate[0])[1:]
