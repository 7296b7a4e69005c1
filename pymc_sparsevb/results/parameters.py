"""Summaries of a model's parameters from their draws, for fits that select no variables."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.diagnostics import mixing
from pymc_sparsevb.errors import entry_label, quoted
from pymc_sparsevb.results.draws import flat_draws


def parameter_tables(
    fits: Mapping[str, Result], variables: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """For each fit, the statistics that `compare` uses, of the variables that all the fits hold."""
    posteriors = {name: get_group(idata, "posterior") for name, idata in fits.items()}
    shared = [v for v in variables if all(p is not None and v in p for p in posteriors.values())]
    if not shared:
        raise ValueError(
            f"The fits share no draws of {quoted(variables)}. Compare fits of one model, with "
            "draws, and keep those variables in var_names."
        )
    return {
        name: _table(posterior, shared, independent="possibility" in fits[name])
        for name, posterior in posteriors.items()
        if posterior is not None
    }


def _table(posterior: xr.Dataset, variables: Sequence[str], independent: bool) -> pd.DataFrame:
    labels = []
    for name in variables:
        dims = [dim for dim in posterior[name].dims if dim not in ("chain", "draw")]
        labels += [
            entry_label(name, place) for place in product(*(posterior[d].values for d in dims))
        ]
    draws = np.hstack([flat_draws(posterior, name) for name in variables])
    squares, errors = (draws - draws.mean(axis=0)) ** 2, []
    for values in (draws, squares):
        size = np.full(len(labels), float(len(draws)))
        if not independent:
            chains = values.reshape(posterior.sizes.get("chain", 1), -1, len(labels))
            size = np.nan_to_num(mixing(chains)[1], nan=1.0)
        errors.append(values.std(axis=0) / np.sqrt(size))
    sd = draws.std(axis=0)
    columns = {
        "pip": 1.0,
        "mean": draws.mean(axis=0),
        "sd": sd,
        "pip_mcse": 0.0,
        "mean_mcse": errors[0],
        "sd_mcse": np.divide(errors[1], 2 * sd, out=np.zeros_like(sd), where=sd > 0),
    }
    return pd.DataFrame(columns, pd.Index(labels, name="coefficient"))
