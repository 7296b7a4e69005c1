"""The response's expectation for new rows."""

import json
from collections.abc import Mapping
from math import prod
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_sparsevb.arrays import Flags, Floats, in_pieces
from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.families.ordered import Ordered
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.regression.prediction import NewRows, read_new_predictor
from pymc_sparsevb.reading.regression.priors import ON, FreeVariable, Priors
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.results.access import (
    all_coefficients,
    draws_for,
    effect_draws,
    fitted_data,
    get_draws,
    get_selection,
    has_only_blocks,
    interval_tails,
    missing_variables,
    own_selection,
    recovered_data,
    slab_labels,
)
from pymc_sparsevb.results.draws import count_draws, flat_draws, in_declared_order
from pymc_sparsevb.results.expectation import expectation_draws
from pymc_sparsevb.results.models import single_model_effects

CHUNK_ENTRIES = 8_000_000
SUMMARIES = ["mean", "lower", "upper"]


def predict(
    idata: Result,
    data: Mapping[str, Any] | None = None,
    *,
    model: pm.Model | None = None,
    level: float = 0.95,
    plug_in: bool = False,
    using: Literal["average", "best", "median"] = "average",
) -> xr.Dataset:
    """The response's expectation, averaged over the posterior.

    For a Binomial it is that of one trial, and for a censored response that before the censoring.
    For an ordered or Categorical one it is each category's probability, along a dim ``category``.
    The rows of several observed variables follow each other, with a coordinate ``response``.

    Parameters
    ----------
    idata
        The result of a fitter of this package, or of ``pm.sample``.
    data
        New values for the model's ``pm.Data``, as in ``{"X": X_new}``, with any number of rows.
        A data frame's columns are matched to the model's coords by name. By default, the model's
        own rows. Statistics of the design, such as ``X.std(0)``, keep their values from the fit.
        An index beyond the last entry of a random effect is a new group, which gets a draw from
        that effect's prior. The model is left unchanged.
    model
        Defaults to the model in context.
    level
        The probability of the equal-tailed interval from ``lower`` to ``upper``.
    plug_in
        Return only Fasano and Rebaudo's prediction, the mean at the posterior mean of the
        predictor. It needs no draws, and is overconfident unless the response is Gaussian.
    using
        For a result of ``fit_bas``: the ``"average"`` over models, the ``"best"`` model, or the
        ``"median"`` model, which has the columns whose inclusion probability is at least 1/2.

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
    if selection is None and (posterior := get_draws(idata)) and has_only_blocks(idata, model):
        if plug_in or using != "average":
            raise ValueError("For this model, predict can only average over the draws.")
        draws, index = expectation_draws(model, posterior, data or {}, recovered_data(idata, model))
        return _summarise_draws(model, draws, index, tails, bool(data))
    new = read_new_predictor(model, data or {}, fitted_data(idata, model))
    predictor, priors = new.predictor, new.priors
    if selection is not None:
        selection = all_coefficients(selection)
        _check_same_model(json.loads(selection.attrs["variable_sizes"]), priors)
        _check_same_order(selection, model)
    indicators, slabs = _points(idata, model, new, plug_in, using)
    # A linear mean is known better than the draws give it.
    exact = None
    if new.family.has_linear_mean and selection is not None and using == "average":
        exact = _points(idata, model, new, True, using)
    at_mean, moving = plug_in or using != "average", np.zeros(len(new.scales), bool)
    if new.mapping is not None:
        moving = new.mapping.loadings.any(axis=(1, 2))
    if len(templates := new.groups.templates):
        means = np.tile(priors.mean[ON, templates], (len(slabs), 1))
        drawn = _new_groups(idata, model, new, len(slabs), at_mean)
        slabs = np.hstack([slabs, means if plug_in else drawn])
        exact = exact and (exact[0], np.hstack([exact[1], means[:1]]))
    log_scales = _log_scales(idata, new, moving, len(slabs), at_mean)
    n_categories = (
        len(new.mapping.reference) if new.mapping and issubclass(new.family, Ordered) else 0
    )

    pieces, step = [], CHUNK_ENTRIES // (len(slabs) * max(n_categories, 1))
    for rows in in_pieces(np.arange(prod(predictor.shape)), step):
        part = forms.gather(predictor, rows)
        means = forms.values_at(part, indicators, slabs)
        if issubclass(new.family, FormulaFamily) and new.mapping is not None:
            means = new.family.expectation(means, new.mapping, log_scales, rows)
        else:
            means = new.family.inverse_link(means)
        mean = means.mean(axis=0) if exact is None else forms.values_at(part, *exact)[0]
        pieces.append(np.array([mean, *np.quantile(means, tails, axis=0)]))
    summary = np.concatenate(pieces, axis=1)

    if np.isnan(summary).any():
        row = np.argwhere(np.isnan(summary))[0, 1]
        raise ValueError(f"The model's predictor is undefined for row {row} of the new data.")
    dims, coords = _labels(model, predictor.shape, new.sizes, new.index, bool(data))
    if n_categories:
        dims, coords = [*dims, "category"], coords | {"category": np.arange(n_categories)}
    shape = predictor.shape + summary.shape[2:]
    names = SUMMARIES[:1] if plug_in else SUMMARIES
    return xr.Dataset(
        {name: (dims, row.reshape(shape)) for name, row in zip(names, summary, strict=False)},
        coords,
    )


def _summarise_draws(
    model: pm.Model, draws: dict[str, Floats], index: pd.Index | None, tails: Floats, is_new: bool
) -> xr.Dataset:
    (name, table), *others = draws.items()
    if others:
        table = np.hstack([each.reshape(len(each), -1) for each in draws.values()])
    has_categories = not others and isinstance(model[name].owner.op, pm.Categorical)
    shape = table.shape[1 : table.ndim - has_categories]
    sizes = {name: each[0].size for name, each in draws.items()}
    dims, coords = _labels(model, shape, sizes, index, is_new)
    if has_categories:
        dims, coords = [*dims, "category"], coords | {"category": np.arange(table.shape[-1])}
    summaries = zip(
        SUMMARIES, [table.mean(axis=0), *np.quantile(table, tails, axis=0)], strict=True
    )
    return xr.Dataset({name: (dims, each) for name, each in summaries}, coords)


def _new_groups(idata: Result, model: pm.Model, new: NewRows, count: int, at_mean: bool) -> Floats:
    """Draws of the new groups' slabs. They are seeded, so that a prediction is always the same."""
    regression = read_regression(model, recovered_data(idata, model), layout_only=True)
    design, own = regression.design, np.isin(regression.design.slab, new.groups.templates)
    moving = [
        (design.of_entries(p.prior) + p.design)[:, own].any() for p in regression.scales.values()
    ]
    log_scales = _log_scales(idata, new, np.array(moving, bool), count, at_mean)
    return new.groups.draw(regression, log_scales, np.random.default_rng(0))


def _log_scales(idata: Result, new: NewRows, wanted: Flags, count: int, at_mean: bool) -> Floats:
    """The draws of the wanted hyperparameters, and 0 for the others."""
    table, posterior = np.zeros((count, len(new.scales))), get_group(idata, "posterior")
    for number in np.flatnonzero(wanted).tolist():
        scale = new.scales[number]
        if posterior is None or scale.name not in posterior or not count_draws(posterior):
            raise ValueError(
                f"The prediction depends on {scale.name!r}, so predict needs its draws. Fit with "
                "draws above 0, and keep it in var_names."
            )
        draws = scale.log_scale(flat_draws(posterior, scale.name)[:, scale.entry])
        table[:, number] = draws.mean() if at_mean else draws
    return table


def _points(
    idata: Result, model: pm.Model, new: NewRows, plug_in: bool, using: str
) -> tuple[Floats, Floats]:
    """Indicators and slabs with the wanted effects, at the hyperparameters' reference values."""
    posterior, priors = get_draws(idata), new.priors
    if posterior is not None and not new.auxiliary <= set(posterior) and not plug_in:
        posterior = draws_for(idata, get_selection(idata, model), model)
    if using != "average":
        effects = single_model_effects(idata, using)
        effects = effects.mean(axis=0, keepdims=True) if plug_in else effects
    elif plug_in:
        effects = all_coefficients(get_selection(idata, model))["mean"].to_numpy()[None]
    else:
        points = _posterior_draws(posterior, model, priors)
        if not new.scales:
            return points
        layout = all_coefficients(get_selection(idata, model))
        if "factor" not in layout or posterior is None:
            return points
        if missing := missing_variables(layout, posterior):
            raise ValueError(f"predict needs draws of {quoted(missing)}. Keep them in var_names.")
        return _with_effects(layout, priors, effect_draws(layout, posterior)[1], *points)
    prior = (np.tile(each, (len(effects), 1)) for each in (priors.probability, priors.mean[ON]))
    return _with_effects(all_coefficients(get_selection(idata, model)), priors, effects, *prior)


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
    posterior = in_declared_order(posterior, model.coords)
    size = count_draws(posterior)
    _check_same_model({str(name): posterior[name].size // size for name in posterior}, priors)

    def table(variables: list[FreeVariable]) -> Floats:
        draws = [flat_draws(posterior, variable.name) for variable in variables]
        return draws[0] if len(draws) == 1 else np.hstack([np.empty((size, 0)), *draws])

    return table(priors.indicators), table(priors.slabs)


def _with_effects(
    layout: xr.Dataset, priors: Priors, effects: Floats, indicators: Floats, slabs: Floats
) -> tuple[Floats, Floats]:
    """The points with every fitted column switched on, and its slab giving it these effects."""
    scale, centred = layout["scale"].to_numpy(), effects - layout["shift"].to_numpy()
    fitted = np.divide(centred, scale, out=np.zeros_like(centred), where=scale != 0)

    def write(role: str, variables: list[FreeVariable], points: Floats, values: Floats) -> Floats:
        points = points.astype(float)
        for variable in variables:
            own = layout[f"{role}_variable"].to_numpy() == variable.name
            points[:, variable.start + layout[f"{role}_entry"].to_numpy()[own]] = values[:, own]
        return points

    return (
        write("indicator", priors.indicators, indicators, np.ones((1, len(scale)))),
        write("slab", priors.slabs, slabs, fitted),
    )


def _labels(
    model: pm.Model,
    shape: tuple[int, ...],
    sizes: dict[str, int],
    index: pd.Index | None,
    is_new: bool,
) -> tuple[list[str], dict[str, Any]]:
    """The response's dims, and the rows' labels: a new DataFrame's index, or the coords."""
    if len(sizes) > 1:
        responses = np.repeat(list(sizes), list(sizes.values()))
        return ["row"], {"row": np.arange(shape[0]), "response": ("row", responses)}
    (name,) = sizes
    name = name if name in model.named_vars else model.observed_RVs[0].name
    declared = model.named_vars_to_dims.get(name, ())
    declared = declared if len(declared) == len(shape) else [None] * len(shape)
    dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]
    if not dims:
        return [], {}
    labels = index if is_new else model.coords.get(dims[0])
    if labels is None or len(labels) != shape[0]:
        labels = range(shape[0])
    return dims, {dims[0]: pd.Index(list(labels), tupleize_cols=False).to_numpy()}
