"""The table of effects."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtr, ndtri

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compat import Result
from pymc_sparsevb.results.access import (
    draws_for,
    effect_draws,
    get_draws,
    get_selection,
    interval_tails,
    missing_variables,
    own_selection,
)
from pymc_sparsevb.results.groups import coefficient_index


def effects(idata: Result, *, model: pm.Model | None = None, level: float = 0.95) -> pd.DataFrame:
    """Summarise each column's effect: its coefficient in the linear predictor.

    In the usual model the effect is ``gamma * beta``. Constant factors and non-centring are
    folded in, so it is always on the scale of the design matrix.

    Parameters
    ----------
    idata
        The result of a fitter of this package, or of ``pm.sample``.
    model
        Needed only for a result of ``pm.sample``. Defaults to the model in context.
    level
        The probability of the equal-tailed interval from ``lower`` to ``upper``.

    Returns
    -------
    DataFrame
        One row for each coefficient: the masked ones in declared order, then the others.
        ``pip`` is the posterior inclusion probability. ``mean``, ``sd``, ``lower`` and ``upper``
        count an excluded effect as zero; ``mean_if_included`` leaves it out.
    """
    tails, selection = interval_tails(level), get_selection(idata, model)
    posterior = (
        get_draws(idata) if own_selection(idata) is not None else draws_for(idata, selection, model)
    )
    table = {name: selection[name].to_numpy() for name in ("pip", "mean", "sd")}
    if posterior is None or missing_variables(selection, posterior):
        bounds = _mixture_quantiles(selection, tails)
    else:
        # The spike at zero covers both ends for a column that is in less often than one tail.
        bounds, wide = np.zeros((2, len(table["pip"]))), table["pip"] > tails[0]
        wide |= np.asarray(selection.get("spike_scale", 0.0)) != 0
        draws = effect_draws(selection, posterior, wide)[1]
        bounds[:, wide] = np.quantile(draws, tails, axis=0)
    table["lower"], table["upper"] = bounds
    table["mean_if_included"] = selection["mean_if_included"].to_numpy()
    return pd.DataFrame(table, index=coefficient_index(selection))


def _mixture_quantiles(selection: xr.Dataset, tails: Floats) -> Floats:
    """Quantiles of a spike at zero mixed with a Normal that has the included moments."""
    pip, mean, sd = (
        selection[name].to_numpy() for name in ("pip", "mean_if_included", "sd_if_included")
    )
    with np.errstate(all="ignore"):
        negative, levels = pip * ndtr(-mean / sd), tails[:, None]
        within_slab = np.where(levels < negative, levels, levels - (1 - pip)) / pip
        in_spike = (levels >= negative) & (levels <= negative + 1 - pip)
        bounds = np.where(in_spike, 0.0, mean + sd * ndtri(within_slab))
    # A spike that has a width leaves no atom at zero.
    normal = selection["mean"].to_numpy() + selection["sd"].to_numpy() * ndtri(levels)
    return np.where(np.asarray(selection.get("spike_scale", 0.0)) != 0, normal, bounds)
