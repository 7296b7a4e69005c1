"""The table of effects."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtr, ndtri

from pymc_sparsevb.arrays import Array, Flags, Floats
from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading.regression import read_regression
from pymc_sparsevb.results.groups import FORMAT_VERSION, coefficient_index, layout_dataset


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
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, as in level=0.95, but it is {level}.")
    if not isinstance(idata, xr.DataTree) and not hasattr(idata, "groups"):
        raise ValueError(
            f"Expected a fitter's or pm.sample's result, not a {type(idata).__name__}."
        )
    tails = np.array([1 - level, 1 + level]) / 2
    posterior, selection = get_group(idata, "posterior"), get_group(idata, "selection")
    if selection is None:
        selection = _summarise_draws(posterior, model)
    elif selection.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError("This result was saved by a later pymc_sparsevb. Upgrade to read it.")

    table = {name: selection[name].to_numpy() for name in ("pip", "mean", "sd")}
    if posterior is None or _missing_variables(selection, posterior):
        bounds = _mixture_quantiles(selection, tails)
    else:
        # The spike at zero covers both ends for a column that is in less often than one tail.
        bounds, wide = np.zeros((2, len(table["pip"]))), table["pip"] > tails[0]
        draws = effect_draws(selection.isel(coefficient=wide), posterior)[1]
        bounds[:, wide] = np.quantile(draws, tails, axis=0)
    table["lower"], table["upper"] = bounds
    table["mean_if_included"] = selection["mean_if_included"].to_numpy()
    return pd.DataFrame(table, index=coefficient_index(selection))


def effect_draws(layout: xr.Dataset, posterior: xr.Dataset) -> tuple[Flags, Floats]:
    """Whether each column is in, and its effect; one row for each draw of each chain."""
    sample_dims = [dim for dim in ("chain", "draw") if dim in posterior.dims]
    size = int(np.prod([posterior.sizes[dim] for dim in sample_dims]))

    def collect(role: str) -> Array:
        names, entries = layout[f"{role}_variable"].to_numpy(), layout[f"{role}_entry"].to_numpy()
        table = np.ones((size, len(names)))
        for name in set(names) - {""}:
            draws = posterior[name].transpose(*sample_dims, ...).to_numpy().reshape(size, -1)
            table[:, names == name] = draws[:, entries[names == name]]
        return table

    scale = layout["scale"].to_numpy()
    included = (collect("indicator") != 0) & (scale != 0)
    return included, np.where(included, layout["shift"].to_numpy() + scale * collect("slab"), 0.0)


def _missing_variables(layout: xr.Dataset, posterior: xr.Dataset) -> list[str]:
    """The variables that the posterior lacks, or holds only a part of."""
    needed = json.loads(layout.attrs["variable_sizes"]).items()
    one_draw = posterior.isel(chain=0, draw=0, missing_dims="ignore")
    return [name for name, size in needed if name not in posterior or one_draw[name].size != size]


def _summarise_draws(posterior: xr.Dataset | None, model: pm.Model | None) -> xr.Dataset:
    model = model or pm.Model.get_context(error_if_none=False)
    if posterior is None or model is None:
        raise ValueError(
            "A result from another sampler needs a posterior group, and its model to tell the "
            "indicators from the coefficients: effects(idata, model=model)."
        )
    layout = layout_dataset(read_regression(model), {})
    if missing := _missing_variables(layout, posterior):
        raise ValueError(
            f"The result doesn't hold {quoted(missing)} as this model declares them. "
            "Pass the model that it was sampled from, and keep them in var_names."
        )
    included, draws = effect_draws(layout, posterior)
    pip, mean = included.mean(axis=0), draws.mean(axis=0)
    summary = {
        "pip": pip,
        "mean": mean,
        "sd": draws.std(axis=0),
        "mean_if_included": mean / np.where(pip > 0, pip, np.nan),
    }
    return layout.assign({name: ("coefficient", values) for name, values in summary.items()})


def _mixture_quantiles(selection: xr.Dataset, tails: Floats) -> Floats:
    """Quantiles of a spike at zero mixed with a Normal that has the included moments."""
    pip, mean, sd = (
        selection[name].to_numpy() for name in ("pip", "mean_if_included", "sd_if_included")
    )
    with np.errstate(all="ignore"):
        negative, levels = pip * ndtr(-mean / sd), tails[:, None]
        within_slab = np.where(levels < negative, levels, levels - (1 - pip)) / pip
        in_spike = (levels >= negative) & (levels <= negative + 1 - pip)
        return np.where(in_spike, 0.0, mean + sd * ndtri(within_slab))
