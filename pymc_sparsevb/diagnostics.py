"""How well Markov chains have mixed: standard errors, split R-hat and effective sample sizes.

The last two are the estimators of Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021) without
the ranks, which would say little about an effect that is zero in most draws. ArviZ gives the same
numbers, but one variable at a time, which is too slow for a stopping rule.
"""

import numpy as np
from scipy import fft

from pymc_sparsevb.arrays import Array, Floats

LEAST_DRAWS = 4  # for each chain, so that each half has a variance
MOST_AUTOCORRELATION = 0.9  # so few batches can't tell a higher one from 1
ENTRIES_AT_ONCE = 1_000_000  # keeps the transforms' arrays small


def batch_means_errors(batches: Floats) -> Floats:
    """The standard error of the mean over the first two axes, which are round and chain.

    Where a chain's batches resemble their neighbours by more than chance, as when it stays in one
    mode, they count as an autoregression: the variance grows by (1 + rho) / (1 - rho).
    """
    count, deviations = len(batches) * batches.shape[1], batches - batches.mean(axis=(0, 1))
    variance = np.einsum("rc...,rc...->...", deviations, deviations) / count
    lagged = np.einsum("rc...,rc...->...", deviations[1:], deviations[:-1])
    rho = lagged / (max(count - batches.shape[1], 1) * variance + 1e-300) - count**-0.5
    rho = np.clip(rho, 0, MOST_AUTOCORRELATION)
    return np.sqrt(variance / max(count - 1, 1) * (1 + rho) / (1 - rho))


def mixing(draws: Array) -> Floats:
    """Rows: R-hat and the size, for each column of a (chain, draw, column) array.

    Both are NaN where nothing moves.
    """
    chains, length, width = draws.shape
    result = np.full((2, width), np.nan)
    if length < LEAST_DRAWS:
        return result
    step = max(ENTRIES_AT_ONCE // (chains * length), 1)
    for start in range(0, width, step):
        some = draws[..., start : start + step].astype(float).transpose(2, 0, 1)
        halves = np.concatenate([some[..., : length // 2], some[..., -(length // 2) :]], axis=1)
        spread = np.ptp(halves, axis=(1, 2))
        moves = np.flatnonzero(spread > 0)
        result[:, start + moves] = _of_halves(halves[moves] / spread[moves, None, None])
    return result


def _of_halves(halves: Floats) -> Floats:
    """The axes are column, half of a chain, and draw."""
    _, count, length = halves.shape
    means, padded = halves.mean(axis=2), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(halves - means[..., None], padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariances = fft.irfft(power, padded)[:, :length] / length
    within = covariances[:, :1] * length / (length - 1)
    total = covariances[:, :1] + means.var(axis=1, ddof=1, keepdims=True)

    # Geyer's sum: the autocorrelations in pairs, while those stay positive and fall.
    correlations = 1 - (within - covariances) / total
    correlations[:, 0] = 1.0
    even, odd = correlations[:, : length - 1 : 2], correlations[:, 1::2]
    positive = np.logical_and.accumulate(even + odd > 0, axis=1)
    positive[:, -1] = False
    time = 2 * (np.minimum.accumulate(even + odd, axis=1) * positive).sum(axis=1) - 1
    time += np.maximum(even[np.arange(len(even)), positive.sum(axis=1)], 0.0)
    size = count * length / np.maximum(time, 1 / np.log10(count * length))
    return np.array([np.sqrt(total / np.maximum(within, 1e-300))[:, 0], size])
