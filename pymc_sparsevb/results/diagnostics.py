"""How well Markov chains have mixed, by ArviZ's estimators."""

import warnings

import numpy as np
import xarray as xr

from pymc_sparsevb.arrays import Array, Floats

LEAST_DRAWS = 4  # for each chain, as ArviZ needs


def effective_sample_size(draws: Array) -> Floats:
    """For the mean of each column of a (chain, draw, column) array. NaN where nothing moves."""
    return _diagnose("ess", "mean", draws)


def r_hat(draws: Array) -> Floats:
    """Split R-hat. Ranks would say little about an effect that is zero in most draws."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, draws.shape[1] - half :]])
    return _diagnose("rhat", "identity", halves)


def _diagnose(statistic: str, method: str, draws: Array) -> Floats:
    # On PyMC 6, importing ArviZ takes a second that a fit without chains needn't pay.
    import arviz as az

    result = np.full(draws.shape[2], np.nan)
    if draws.shape[1] < LEAST_DRAWS:
        return result
    spread = np.ptp(draws.astype(float), axis=(0, 1))
    if (moves := spread > 0).any():
        # ArviZ takes a very small range for a constant, whatever the units.
        dataset = xr.Dataset(
            {"x": (("chain", "draw", "column"), draws[..., moves] / spread[moves])}
        )
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            result[moves] = getattr(az, statistic)(dataset, method=method)["x"].to_numpy()
    return result
