"""Take the known dependence on the truth out of a lasso's deviance.

A coefficient at zero adds almost nothing to the deviance and a large one adds 1 + lambda^2, so the
distribution changes too fast to interpolate. For independent Normal estimates, in standard errors,

    t = Z^2 + 2 lambda |a| - 2 huber(a + Z),    huber(x) = min over b of (x - b)^2 / 2 + lambda |b|.

The sum's three cumulants give a shifted gamma distribution, through which the deviance is mapped to
the chi-square scale. Any increasing map would leave the exact contour unchanged.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, gammaincc

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.possibilistic.likelihoods.problem import Penalty

KNOTS = 48  # of each coordinate's table, in the size of its true value
SCORES = np.linspace(-6, 6, 97)  # quadrature nodes for Z
SETTLED = 5  # standard errors beyond lambda, from where the cumulants no longer change
LEAST_CUMULANT = 1e-6  # with every coefficient at zero they can all vanish
TILT = 1e-4  # keeps the map increasing where a tail rounds to 0 or 1


@dataclass(frozen=True)
class Standardiser:
    """Maps a lasso's deviances to the chi-square scale, by a table of their cumulants."""

    centres: Floats
    spacings: Floats
    moments: Floats  # for each coordinate and knot, the first three cumulants of t

    @classmethod
    def of(cls, penalty: Penalty, errors: Floats) -> "Standardiser":
        probabilities = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()
        strength = (penalty.weights * errors)[:, None, None]
        spacings = (strength + SETTLED) / KNOTS
        sizes = spacings * np.arange(KNOTS + 1)[:, None]
        estimates = np.abs(sizes + SCORES)
        inner = np.minimum(estimates, strength)
        terms = SCORES**2 + 2 * strength * sizes - inner * (2 * estimates - inner)
        mean = terms @ probabilities
        centred = terms - mean[..., None]
        moments = np.stack(
            [mean, centred**2 @ probabilities, centred**2 * centred @ probabilities], axis=-1
        )
        return cls(penalty.centres, spacings.ravel() * errors, moments)

    def __call__(self, deviances: Floats, truths: Floats) -> Floats:
        places = np.fmin(np.abs(truths - self.centres) / self.spacings, KNOTS - 1e-9)
        knots, every = places.astype(np.intp), np.arange(truths.shape[1])
        left, right = self.moments[every, knots], self.moments[every, knots + 1]
        moments = (left + (places - knots)[..., None] * (right - left)).sum(axis=1)
        mean, variance, third = np.maximum(moments, LEAST_CUMULANT).T[..., None]
        scale = third / (2 * variance)
        shape, origin = variance / scale**2, variance / scale - mean
        tails = gammaincc(shape, np.maximum(deviances + origin, 0) / scale)
        tails = np.minimum(tails / gammaincc(shape, np.maximum(origin, 0) / scale), 1)
        return chdtri(len(every), np.maximum(tails, 1e-300)) + TILT * deviances
