"""The names under which a possibilistic fit's records are stored in the `possibility` group.

Saved results must open in every later release, so the stored names never change. The records'
fields may: this table is the only link between the two.
"""

from typing import Any

import numpy as np
import xarray as xr

from pymc_sparsevb.arrays import Floats

# For each record: the stored variable's name, the field that it holds, and its dims.
Layout = dict[str, tuple[str, tuple[str, ...]]]
ESTIMATE: Layout = {
    "peak_point": ("point", ("coordinate",)),
    "peak_root": ("root", ("coordinate", "peak_axis")),
    "peak_lower": ("lower", ("coordinate",)),
    "peak_upper": ("upper", ("coordinate",)),
    "peak_escape": ("escape", ("coordinate",)),
}
QUANTILES: Layout = {
    "surface_levels": ("levels", ("level",)),
    "surface_baseline": ("baseline", ("level",)),
    "surface_anchors": ("design_points", ("anchor", "axis")),
    "surface_weights": ("weights", ("anchor", "level")),
    "surface_length": ("length", ()),
    "surface_effective_size": ("effective_size", ()),
}
OUTCOMES: Layout = {
    "atoms_samples": ("samples", ("entry", "outcome")),
    "atoms_reference": ("reference", ("coordinate",)),
    "atoms_log_weights": ("log_weights", ("outcome",)),
    "atoms_suprema": ("suprema", ("outcome",)),
}
# The suffixes of the quantiles at the best nuisance values, and on either side of those.
VARIANTS = ("", "_plus", "_minus")


def to_variables(layout: Layout, record: Any, suffix: str = "") -> dict[str, Any]:
    """A record's fields as variables of a dataset. `suffix` goes on every name and dim."""
    return {
        name + suffix: ([dim + suffix for dim in dims], getattr(record, field))
        for name, (field, dims) in layout.items()
    }


def to_fields(layout: Layout, group: xr.Dataset, suffix: str = "") -> dict[str, Any]:
    """The keywords from which to make the record again."""
    return {field: stored_array(group, name + suffix) for name, (field, _) in layout.items()}


def is_stored(layout: Layout, group: xr.Dataset, suffix: str = "") -> bool:
    return next(iter(layout)) + suffix in group


def stored_array(group: xr.Dataset, name: str) -> Floats:
    return np.array(group[name].to_numpy())
