"""The distribution of the deviance, as a smooth function of where the truth is.

Each design point gives quantiles of the root deviance. All design points pooled give a baseline,
and a Gaussian process carries the design points' departures from it to other places. Its variance
is estimated, so it pools everything where the distribution doesn't change, and stays local where it
does.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri, ndtr, softmax

from pymc_sparsevb.arrays import Floats

KNOTS = np.array([0.95, 0.85, 0.7, 0.5, 0.3, 0.17, 0.09, 0.04, 0.015])  # values of the contour
LEAST_IN_TAIL = 20  # simulations beyond the baseline's last quantile
# Length scales, for each root of a dimension, and variances as multiples of a design point's noise.
LENGTHS, VARIANCES = np.array([1.0, 2.0, 4.0, 8.0]), np.geomspace(0.01, 1e5, 22)
BASELINE_LEVELS = ndtr(-np.arange(-3.6, 4.5, 0.1))  # evenly spaced on the Normal scale
LEAST_BEYOND_KNOT = 4  # of one design point's simulations
# With very few simulations, these shares of them stand in for those two counts.
TAIL_SHARE, KNOT_SHARE = 1 / 20, 1 / 4
WORTH = 3  # a design point's quantiles are correlated, and together worth about so many
FAILED_REFIT = 1e12  # stands in for its infinite deviance
TILT = 1e-6  # keeps tied quantiles increasing
MOST_LEVERAGE = 0.999  # at 1, a left-out design point's variance would be infinite


@dataclass(frozen=True)
class QuantileGP:
    """The root deviance's quantiles, as a function of the place of the truth.

    It exceeds baseline + kernel(place, design_points) @ weights with the probabilities `levels`.
    """

    levels: Floats
    baseline: Floats
    design_points: Floats
    weights: Floats
    length: float
    effective_size: float  # plain simulations at a point that would be as precise

    def radius(self, root_deviances: Floats, places: Floats) -> Floats:
        """The root of the chi-square value that is as improbable as each root deviance."""
        radii = np.sqrt(chdtri(self.design_points.shape[1], self.levels))
        # Beyond the design points a Gaussian process can swing anywhere, so it stays as it was
        # there.
        reach = np.linalg.norm(self.design_points, axis=1).max() + 1e-9
        places = places / np.maximum(np.linalg.norm(places, axis=1, keepdims=True) / reach, 1)
        quantiles = self.baseline + _kernel(places, self.design_points, self.length) @ self.weights
        quantiles = np.maximum.accumulate(np.maximum(quantiles, 0), axis=1) + TILT * radii
        rows = np.arange(len(places))
        cell = np.clip((quantiles < root_deviances[:, None]).sum(axis=1), 1, len(radii) - 1)
        low, high = quantiles[rows, cell - 1], quantiles[rows, cell]
        inside = radii[cell - 1] + (root_deviances - low) / (high - low) * np.diff(radii)[cell - 1]
        # Beyond the simulations, the tail is that of a scaled chi-square.
        return np.where(root_deviances > high, radii[-1] * root_deviances / high, inside)


def possibility_of(radii: Floats, dimension: int) -> Floats:
    """The contour at these radii: the tail of a chi-square beyond their squares."""
    return chdtrc(dimension, radii**2)


def radius_of(possibilities: Floats | float, dimension: int) -> Floats:
    """The inverse of `possibility_of`."""
    return np.sqrt(chdtri(dimension, possibilities))


def fit_quantile_gp(design_points: Floats, deviances: Floats) -> QuantileGP:
    """Interpolate the deviance's quantiles between the design points.

    `deviances` has a row of simulations for each design point.
    """
    roots = np.sqrt(np.minimum(deviances, FAILED_REFIT))
    size, pooled = roots.shape[1], np.sort(roots, axis=None)
    is_reached = BASELINE_LEVELS * roots.size >= min(LEAST_IN_TAIL, roots.size * TAIL_SHARE)
    levels = np.append(1.0, BASELINE_LEVELS[is_reached])

    def pooled_quantiles(levels: Floats) -> Floats:
        return np.interp((1 - levels) * pooled.size - 0.5, np.arange(pooled.size), pooled)

    knots = KNOTS[KNOTS * size >= min(LEAST_BEYOND_KNOT, size * KNOT_SHARE)]
    quantiles = np.quantile(roots, 1 - knots, axis=1, method="normal_unbiased").T
    departures = quantiles - quantiles.mean(axis=0)
    # A quantile's error is the spacing of the quantiles that are one binomial error away.
    errors = np.sqrt(knots * (1 - knots) / size)
    around = np.quantile(roots, np.clip(1 - knots + [[-2], [2]] * errors, 0, 1).ravel(), axis=1)
    noise = np.diff(around.mean(axis=1).reshape(2, -1), axis=0)[0] / 4 + 1e-9
    length, smoother, leverage = _krige(design_points, departures / noise)
    coefficients = smoother @ departures
    offsets = quantiles.mean(axis=0) - pooled_quantiles(knots)
    offsets -= _kernel(design_points, design_points, length).mean(axis=0) @ coefficients

    # Between the knots, and beyond the last, a departure changes little with the level.
    baseline = np.append(0.0, pooled_quantiles(levels[1:]))
    spread = np.array(
        [np.interp(-levels, -np.append(1.0, knots), row) for row in np.eye(len(knots) + 1)[1:]]
    )
    # A design point's leverage h gives h / (1 - h) for the variance there if it were left out.
    variance = np.mean(leverage / (1 - np.minimum(leverage, MOST_LEVERAGE)))
    return QuantileGP(
        levels,
        baseline + offsets @ spread,
        design_points,
        coefficients @ spread,
        length,
        size / variance,
    )


def _kernel(places: Floats, design_points: Floats, length: float) -> Floats:
    """Matern's covariance with smoothness 5/2."""
    from scipy.spatial.distance import cdist  # slow to import

    distances = np.sqrt(5) / length * cdist(places, design_points)
    return (1 + distances + distances**2 / 3) * np.exp(-distances)


def _krige(design_points: Floats, departures: Floats) -> tuple[float, Floats, Floats]:
    """The likeliest length scale, the matrix from departures to weights, and the leverages.

    The departures have unit noise and zero mean. The process's variance is averaged over.
    """
    candidates = []
    for length in LENGTHS * np.sqrt(design_points.shape[1]):
        kernel = _kernel(design_points, design_points, length)
        kernel -= kernel.mean(axis=0)
        spectrum, basis = np.linalg.eigh(kernel - kernel.mean(axis=1, keepdims=True))
        totals = 1 + VARIANCES[:, None] * np.maximum(spectrum, 0)
        squares = ((basis.T @ departures) ** 2).mean(axis=1)
        evidence = -WORTH / 2 * (np.log(totals) + squares / totals).sum(axis=1)
        probabilities = softmax(evidence)
        gains = probabilities @ (VARIANCES[:, None] / totals)
        leverage = 1 / len(design_points) + basis**2 @ (gains * np.maximum(spectrum, 0))
        candidates.append((evidence.max(), float(length), (basis * gains) @ basis.T, leverage))
    return max(candidates, key=lambda candidate: candidate[0])[1:]
