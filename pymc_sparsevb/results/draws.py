"""A posterior's draws as plain arrays, whatever has been done to its dims."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sparsevb.arrays import Array


def flat_draws(posterior: xr.Dataset, name: str) -> Array:
    """One row for each draw of each chain, and one column for each entry of the variable."""
    draws = posterior[name].transpose(*sample_dims(posterior), ...).to_numpy()
    return draws.reshape(count_draws(posterior), -1)


def count_draws(posterior: xr.Dataset) -> int:
    return int(np.prod([posterior.sizes[dim] for dim in sample_dims(posterior)]))


def sample_dims(posterior: xr.Dataset) -> list[str]:
    return [dim for dim in ("chain", "draw") if dim in posterior.dims]


def in_declared_order(posterior: xr.Dataset, coords: Mapping[str, Any]) -> xr.Dataset:
    """`in_order` for each of a model's coords."""
    for dim, labels in coords.items():
        posterior = in_order(posterior, dim, labels or ())
    return posterior


def in_order(posterior: xr.Dataset, dim: Hashable, labels: Sequence[object]) -> xr.Dataset:
    """Undo a reordering of a dim that has just these labels, since draws are read by position."""
    if dim in ("chain", "draw") or posterior.sizes.get(dim) != len(labels):
        return posterior
    found, wanted = pd.Index(map(str, posterior[dim].values)), pd.Index(map(str, labels))
    if found.is_unique and found.isin(wanted).all() and not found.equals(wanted):
        return posterior.isel({dim: found.get_indexer(wanted)})
    return posterior
