"""Probabilities for new rows."""

import json
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtr

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading import forms
from pymc_sparsevb.reading.prediction import read_new_predictor
from pymc_sparsevb.reading.priors import FreeVariable, Priors
from pymc_sparsevb.results.access import (
    count_draws,
    flat_draws,
    get_selection,
    in_order,
    interval_tails,
    own_selection,
    slab_labels,
)

CHUNK_ENTRIES = 8_000_000


def predict(
    idata: Result,
    data: Mapping[str, Any] | None = None,
    *,
    model: pm.Model | None = None,
    level: float = 0.95,
    plug_in: bool = False,
) -> xr.Dataset:
    """The probability that the response is 1, averaged over the posterior.

    Parameters
    ----------
    idata
        The result of a fitter of this package, or of ``pm.sample``.
    data
        New values for the model's ``pm.Data``, as in ``{"X": X_new}``, with any number of rows.
        A DataFrame's columns are matched to the model's coords by name. By default, the model's
        own rows. The model is left unchanged.
    model
        Defaults to the model in context.
    level
        The probability of the equal-tailed interval from ``lower`` to ``upper``.
    plug_in
        Return only Fasano and Rebaudo's prediction, Phi at the posterior mean of the predictor.
        It needs no draws, and is overconfident.

    Returns
    -------
    Dataset
        ``mean``, ``lower`` and ``upper`` for each row; with ``plug_in``, only ``mean``.
    """
    tails, selection = interval_tails(level), own_selection(idata)
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, pm.Model):
        raise ValueError("predict needs the model that was fitted: pass model=model.")
    if not isinstance(data, Mapping | None):
        raise ValueError('data must name the pm.Data that it replaces, as in data={"X": X_new}.')
    predictor, priors, index = read_new_predictor(model, data or {})
    if selection is not None:
        _check_same_model(json.loads(selection.attrs["variable_sizes"]), priors)
        _check_same_order(selection, model)
    if plug_in:
        indicators, slabs = _posterior_means(get_selection(idata, model), priors)
    else:
        indicators, slabs = _posterior_draws(get_group(idata, "posterior"), model, priors)

    summary = np.empty((3, prod(predictor.shape)))
    chunk = max(CHUNK_ENTRIES // len(slabs), 1)
    for start in range(0, summary.shape[1], chunk):
        rows = np.arange(start, min(start + chunk, summary.shape[1]))
        probabilities = ndtr(forms.values_at(forms.gather(predictor, rows), indicators, slabs))
        summary[:, rows] = probabilities.mean(axis=0), *np.quantile(probabilities, tails, axis=0)

    if np.isnan(summary).any():
        row = np.isnan(summary[0]).argmax()
        raise ValueError(f"The model's predictor is undefined for row {row} of the new data.")
    dims, coords = _labels(model, index, bool(data), predictor.shape)
    names = ["mean"] if plug_in else ["mean", "lower", "upper"]
    return xr.Dataset(
        {
            name: (dims, row.reshape(predictor.shape))
            for name, row in zip(names, summary, strict=False)
        },
        coords,
    )


def _check_same_model(sizes: Mapping[str, int], priors: Priors) -> None:
    variables = priors.indicators + priors.slabs
    if differing := [v.name for v in variables if sizes.get(v.name) != prod(v.shape)]:
        raise ValueError(
            f"The result doesn't hold {quoted(differing)} as this model declares them. "
            "Pass the model that was fitted, and keep its free variables in var_names."
        )


def _check_same_order(selection: xr.Dataset, model: pm.Model) -> None:
    for name, labels in slab_labels(selection).items():
        for dim in model.named_vars_to_dims.get(name, ()):
            declared = list(map(str, model.coords.get(dim) or ()))
            if declared != labels and sorted(declared) == sorted(labels):
                raise ValueError(
                    f"This model has {dim!r} in another order than the one that was fitted. "
                    "Pass the model that was fitted."
                )


def _posterior_draws(
    posterior: xr.Dataset | None, model: pm.Model, priors: Priors
) -> tuple[Floats, Floats]:
    if posterior is None or not count_draws(posterior):
        raise ValueError(
            "predict needs draws, and this result has none. Fit with draws above 0, "
            "or pass plug_in=True."
        )
    for dim, labels in model.coords.items():
        posterior = in_order(posterior, dim, labels or ())
    size = count_draws(posterior)
    _check_same_model({str(name): posterior[name].size // size for name in posterior}, priors)

    def table(variables: list[FreeVariable]) -> Floats:
        draws = [flat_draws(posterior, variable.name) for variable in variables]
        return draws[0] if len(draws) == 1 else np.hstack([np.empty((size, 0)), *draws])

    return table(priors.indicators), table(priors.slabs)


def _posterior_means(selection: xr.Dataset, priors: Priors) -> tuple[Floats, Floats]:
    """One point at which each indicator times its slab has its posterior mean."""
    scale = selection["scale"].to_numpy()
    centred = np.nan_to_num((selection["mean_if_included"] - selection["shift"]).to_numpy())
    slabs = np.divide(centred, scale, out=np.zeros_like(scale), where=scale != 0)

    def point(role: str, variables: list[FreeVariable], prior: Floats, fitted: Floats) -> Floats:
        values = prior.copy()
        for variable in variables:
            own = selection[f"{role}_variable"].to_numpy() == variable.name
            values[variable.start + selection[f"{role}_entry"].to_numpy()[own]] = fitted[own]
        return values[None]

    return (
        point("indicator", priors.indicators, priors.probability, selection["pip"].to_numpy()),
        point("slab", priors.slabs, priors.mean, slabs),
    )


def _labels(
    model: pm.Model, index: pd.Index | None, is_new: bool, shape: tuple[int, ...]
) -> tuple[list[str], dict[str, Any]]:
    """The response's dims, and the rows' labels: a new DataFrame's index, or the coords."""
    name = model.observed_RVs[0].name
    declared = model.named_vars_to_dims.get(name, ())
    declared = declared if len(declared) == len(shape) else [None] * len(shape)
    dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]
    if not dims:
        return [], {}
    labels = index if is_new else model.coords.get(dims[0])
    if labels is None or len(labels) != shape[0]:
        labels = range(shape[0])
    return dims, {dims[0]: pd.Index(list(labels), tupleize_cols=False).to_numpy()}
