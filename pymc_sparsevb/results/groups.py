"""The groups of a result, as xarray datasets."""

import json
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.sparse import issparse

from pymc_sparsevb.arrays import Array, Indices
from pymc_sparsevb.columns import LARGE_DESIGN
from pymc_sparsevb.compat import constant_variables
from pymc_sparsevb.reading.regression.priors import OFF, ON, FreeVariable
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.selection.problem.posterior import Draws, Marginals, StandardErrors

FORMAT_VERSION = 1
LABEL_TYPES = {"str": str, "int": int, "float": float}


def model_dataset(
    model: pm.Model, arrays: Mapping[str, Array], leading: tuple[str, ...] = ()
) -> xr.Dataset:
    """Model variables under the dims and coords that pm.sample would give them."""
    variables, coords = {}, {}
    for name, array in arrays.items():
        declared = model.named_vars_to_dims.get(name) or [None] * (np.ndim(array) - len(leading))
        dims = [*leading, *(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared))]
        variables[name] = (dims, array)
        for dim, length in zip(dims, np.shape(array), strict=True):
            if dim not in coords:
                labels = model.coords.get(dim)
                coords[dim] = np.arange(length) if labels is None else _coordinate(labels)
    return xr.Dataset(variables, coords)


def _coordinate(labels: tuple[Any, ...]) -> Array:
    # Tuples, as from a MultiIndex, would become a second axis, and netCDF can't hold them.
    return np.array(list(map(str, labels)) if labels and isinstance(labels[0], tuple) else labels)


def data_groups(model: pm.Model, observed: Mapping[str, Array]) -> dict[str, xr.Dataset]:
    """The groups `observed_data` and `constant_data`, as `pm.sample` would give them."""
    constants = {}
    for variable in constant_variables(model):
        value = variable.get_value(borrow=True) if hasattr(variable, "get_value") else variable.data
        if issparse(value):  # netCDF has no place for it
            continue
        # pm.set_data replaces an array and never writes to it, so a large one can be shared.
        is_large = np.size(value) > LARGE_DESIGN
        constants[variable.name] = (
            np.broadcast_to(value, value.shape) if is_large else np.array(value)
        )
    groups = {"observed_data": observed, "constant_data": constants}
    datasets = {name: model_dataset(model, arrays) for name, arrays in groups.items() if arrays}
    for name in constants:
        # A prediction must know if some rows were selected from the result after the fit.
        datasets["constant_data"][name].attrs["fitted_size"] = np.size(constants[name])
    return datasets


def coefficient_dataset(regression: Regression, arrays: Mapping[str, Array]) -> xr.Dataset:
    """Arrays with one entry for each coefficient. Labels of mixed types are stored as text."""
    labels = regression.labels
    mixed = len(set(map(type, labels))) > 1
    coords = {"coefficient": np.array(list(map(str, labels)) if mixed else labels)}
    arrays = {**arrays, "position": np.arange(len(labels))}
    variables = {name: ("coefficient", array) for name, array in arrays.items()}
    return xr.Dataset(variables, coords, {"n_coefficients": len(labels)})


def draw_totals(draws: Mapping[str, Array]) -> dict[str, float]:
    """Sums by which to recognise these draws, in whatever order they are."""
    return {name: float(array.sum()) for name, array in draws.items()}


def coefficient_index(selection: xr.Dataset) -> pd.Index:
    """The labels with their own types again."""
    pairs = zip(
        selection["coefficient"].values.tolist(), selection["label_type"].values, strict=True
    )
    return pd.Index([LABEL_TYPES[kind](label) for label, kind in pairs], name="coefficient")


def layout_dataset(regression: Regression, summary: Mapping[str, Array]) -> xr.Dataset:
    """A summary, and where each effect is in the posterior: indicator * (shift + scale * slab)."""
    design, priors = regression.design, regression.priors
    slab_variable, slab_entry = _places(priors.slabs, design.slab)
    indicator_variable, indicator_entry = _places(priors.indicators, design.indicator)
    arrays = {
        **summary,
        "prior_inclusion": regression.problem.model_prior.inclusion[: len(design.slab)],
        "label_type": np.array([type(label).__name__ for label in regression.labels]),
        "slab_variable": slab_variable,
        "slab_entry": slab_entry,
        "indicator_variable": indicator_variable,
        "indicator_entry": indicator_entry,
        "scale": np.where(design.silenced, 0.0, design.scale[ON]),
        "shift": design.shift[ON],
    }
    if len(design.spiked):
        arrays |= {"spike_scale": design.scale[OFF], "spike_shift": design.shift[OFF]}
    if (design.entries[OFF] != design.slab).any():
        arrays["spike_variable"], arrays["spike_entry"] = _places(priors.slabs, design.entries[OFF])
    if regression.inverted.any():
        arrays["inverted"] = regression.inverted.astype(np.int8)
    sizes = {variable.name: prod(variable.shape) for variable in priors.indicators + priors.slabs}
    dataset = coefficient_dataset(regression, arrays)
    # A non-centred effect also holds the hyperparameters that multiply it.
    if factors := {
        v: powers.design for v, powers in regression.scales.items() if powers.design.any()
    }:
        sizes |= {variable.name: prod(variable.shape) for variable in factors}
        dataset = dataset.assign(
            factor_power=(("factor", "state", "coefficient"), list(factors.values())),
            factor_reference=("factor", [variable.reference for variable in factors]),
            factor_is_positive=("factor", [variable.is_positive for variable in factors]),
        ).assign_coords(factor=[variable.name for variable in factors])
        if any(floors := [variable.floor for variable in factors]):
            dataset = dataset.assign(factor_floor=("factor", floors))
        if any(entries := [variable.entry for variable in factors]):
            dataset = dataset.assign(factor_entry=("factor", entries))
    return dataset.assign_attrs(variable_sizes=json.dumps(sizes))


def _places(variables: list[FreeVariable], numbers: Indices) -> tuple[Array, Indices]:
    """Each numbered entry's variable and flat position in it; "" and -1 where there is none."""
    starts = np.array([-1, *(variable.start for variable in variables)])
    which = np.searchsorted(starts, numbers, side="right") - 1
    names = np.array(["", *(variable.name for variable in variables)])
    return names[which], np.where(numbers < 0, -1, numbers - starts[which])


def selection_dataset(
    regression: Regression, marginals: Marginals, errors: StandardErrors | None = None
) -> xr.Dataset:
    """The `selection` group: each coefficient's summaries, with any Monte Carlo errors."""
    count, spiked = len(regression.labels), regression.design.spiked
    inclusion, mean = marginals.inclusion[:count], marginals.mean_if_included[:count]
    within = marginals.variance_if_included[:count]
    # Outside its slab, an effect is in its spike or is zero.
    spike_mean, spike_variance = np.zeros((2, count))
    spike_mean[spiked] = marginals.mean_if_included[regression.problem.groups.is_spike]
    spike_variance[spiked] = marginals.variance_if_included[regression.problem.groups.is_spike]
    variance = inclusion * within + (1 - inclusion) * (
        spike_variance + inclusion * (mean - spike_mean) ** 2
    )
    summary = {
        "pip": inclusion,
        "mean": inclusion * mean + (1 - inclusion) * spike_mean,
        "sd": np.sqrt(variance),
        "mean_if_included": mean,
        "sd_if_included": np.sqrt(within),
    }
    if errors is not None:
        # A seldom included effect is as uncertain as its inclusion probability makes it.
        errors = StandardErrors(*(each[:count] for each in errors))
        square = within + mean**2
        sd = np.maximum(summary["sd"], 1e-300)
        summary["pip_mcse"] = errors.inclusion
        summary["mean_mcse"] = np.where(
            errors.mean > 0, errors.mean * sd, errors.inclusion * np.sqrt(square)
        )
        summary["sd_mcse"] = np.where(
            errors.sd > 0, errors.sd * sd, np.minimum(errors.inclusion * square / (2 * sd), sd)
        )
    return layout_dataset(regression, summary)


def sample_stats(
    regression: Regression, draws: Draws, shape: tuple[int, int], *, converged: bool
) -> xr.Dataset:
    """Each draw's number of included masked columns and, from a Markov chain, its log density.

    R-hat can't show every way to fail, such as an interrupted run or a mode that no chain reached.
    The one flag that ArviZ reads is `diverging`, so it marks the last draws of such a fit.
    """
    problem = regression.problem
    masked = (problem.groups.indicators >= 0) & ~problem.groups.is_spike
    diverging = np.zeros(shape, bool)
    diverging[:, -1] = not converged
    size = np.bincount(draws.draw[masked[draws.column]], minlength=prod(shape))
    arrays: dict[str, Array] = {"model_size": size, "diverging": diverging}
    if len(draws.log_densities):
        arrays["lp"] = draws.log_densities
    return xr.Dataset(
        {name: (("chain", "draw"), array.reshape(shape)) for name, array in arrays.items()},
        {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])},
    )
