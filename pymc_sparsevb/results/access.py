"""Get at the effects in a result, whether ours or pm.sample's."""

import json
from contextlib import suppress
from numbers import Real

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Flags, Floats
from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import lower_dims
from pymc_sparsevb.reading.blocks.find import has_block
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.results.auxiliary import with_inverses
from pymc_sparsevb.results.blocks import block_effects
from pymc_sparsevb.results.draws import count_draws, flat_draws, in_declared_order, in_order
from pymc_sparsevb.results.groups import FORMAT_VERSION, draw_totals, layout_dataset

SUMMARIES = ["sd_if_included", "pip_mcse", "mean_mcse", "sd_mcse", "ess", "r_hat", "sampling_share"]
SAME_TOTAL = 1e-9  # a relative difference that summing in another order can make


def interval_tails(level: float) -> Floats:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be between 0 and 1, as in level=0.95, but it is {level}.")
    return np.array([1 - level, 1 + level]) / 2


def own_group(idata: Result, name: str) -> xr.Dataset | None:
    """A group that only our fitters write."""
    if not isinstance(idata, xr.DataTree) and not hasattr(idata, "groups"):
        raise ValueError(f"Expected a result of a fitter, not a {type(idata).__name__}.")
    group = get_group(idata, name)
    if group is not None and group.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError("This result was saved by a later pymc_sparsevb. Upgrade to read it.")
    return group


def get_draws(idata: Result) -> xr.Dataset | None:
    """The posterior, with the `auxiliary` group for as long as that goes with its draws."""
    posterior, stored = get_group(idata, "posterior"), get_group(idata, "auxiliary")
    if posterior is None or stored is None:
        return posterior
    if stored.attrs.get("created_at") == posterior.attrs.get("created_at"):
        with suppress(KeyError):
            stored = stored.sel(chain=posterior["chain"], draw=posterior["draw"])
            return posterior.assign(stored.data_vars)
    return posterior


def draws_for(idata: Result, selection: xr.Dataset, model: pm.Model | None) -> xr.Dataset | None:
    """`get_draws`, with any auxiliary variables that it lacks computed from the model's own."""
    posterior = get_draws(idata)
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if posterior is None or model is None or not missing_variables(selection, posterior):
        return posterior
    return _read_layout(idata, posterior, model)[1]


def _read_layout(
    idata: Result, posterior: xr.Dataset, model: pm.Model
) -> tuple[xr.Dataset, xr.Dataset]:
    """Where the model has each effect, and the draws with all the variables that that names."""
    data = recovered_data(idata, model)
    try:
        regression = read_regression(model, data, layout_only=True)
    except UnsupportedModelError:
        with suppress(UnsupportedModelError):
            return block_effects(model, data, posterior)
        raise
    return layout_dataset(regression, {}), with_inverses(posterior, regression, model)


def has_only_blocks(idata: Result, model: pm.Model) -> bool:
    """Whether the model can't be read whole, though its indicators and their effects can."""
    try:
        read_regression(model, recovered_data(idata, model), layout_only=True)
    except UnsupportedModelError:
        return has_block(model)
    return False


def own_selection(idata: Result) -> xr.Dataset | None:
    """The `selection` group, unless the draws are no longer the ones that it came with."""
    selection, posterior = own_group(idata, "selection"), get_draws(idata)
    if selection is None or posterior is None:
        return selection
    if "draw_totals" not in selection.attrs:  # an earlier release's, or it had no draws
        is_own = posterior.attrs.get("created_at") == selection.attrs.get("created_at")
        return selection if is_own else None
    stored = json.loads(selection.attrs["draw_totals"])
    # Selecting some coefficients leaves their draws as they were.
    lacking = missing_variables(selection, posterior)
    held = {str(name): posterior[name].to_numpy() for name in stored.keys() & set(posterior)}
    for name, total in draw_totals({k: x for k, x in held.items() if k not in lacking}).items():
        if not np.isclose(total, stored[name], rtol=SAME_TOTAL, atol=0, equal_nan=True):
            return None
    return selection if count_draws(posterior) == selection.attrs["n_draws"] else None


def all_coefficients(group: xr.Dataset) -> xr.Dataset:
    """A group in its fitted order, for an answer that involves every coefficient at once."""
    if "position" not in group:
        return group
    if not np.array_equal(np.sort(group["position"]), np.arange(group.attrs["n_coefficients"])):
        raise ValueError(
            "This needs every coefficient, and some were selected from the result. Use the whole "
            "result, and select from the answer."
        )
    return group.isel(coefficient=np.argsort(group["position"].to_numpy()))


def get_selection(
    idata: Result, model: pm.Model | None, like: xr.Dataset | None = None
) -> xr.Dataset:
    """The `selection` group, or one made from the draws, given the model or another fit of it."""
    if (selection := own_selection(idata)) is not None:
        return selection
    if "possibility" in idata:
        raise ValueError("A result of fit_im has no inclusion indicators. Use confidence_interval.")
    posterior = get_draws(idata)
    # Draws that were changed still go by the fit's layout, unless they are of another model.
    if (former := own_group(idata, "selection")) is not None and posterior is not None:
        like, model = former, model if missing_variables(former, posterior) else None
    if model is None and like is None:
        model = pm.Model.get_context(error_if_none=False)
    if posterior is not None and model is not None:
        layout, posterior = _read_layout(idata, posterior, model)
    elif posterior is not None and like is not None:
        layout = like.drop_vars(SUMMARIES, errors="ignore")
    else:
        raise ValueError(
            "A result from another sampler needs a posterior group, and its model to tell the "
            "indicators from the coefficients: pass model=model."
        )
    if missing := missing_variables(layout, posterior):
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
        "mean_if_included": (draws * included).mean(axis=0) / np.where(pip > 0, pip, np.nan),
    }
    return layout.assign({name: ("coefficient", values) for name, values in summary.items()})


def fitted_data(idata: Result, model: pm.Model) -> dict[str, Array | None]:
    """The fit's value of each pm.Data that has been set since, or None if that is unknown."""
    constants = get_group(idata, "constant_data")
    changed: dict[str, Array | None] = {}
    used = set(ancestors([*model.basic_RVs, *model.rvs_to_values.values()]))
    for variable in (v for v in model.data_vars if v in used):
        name, present = variable.name, variable.get_value(borrow=True)
        if (value := _stored_whole(constants, name, model)) is None:
            if not _gives_the_same_response(idata, model, variable):
                changed[name] = None
        elif not np.array_equal(value := value.reshape(value.shape[: present.ndim]), present, True):
            changed[name] = value
    return changed


def recovered_data(idata: Result, model: pm.Model) -> dict[str, Array]:
    """The same, without those that are unknown."""
    return {name: x for name, x in fitted_data(idata, model).items() if x is not None}


def _stored_whole(constants: xr.Dataset | None, name: str, model: pm.Model) -> Array | None:
    if constants is None or name not in constants:
        return None
    stored = constants[[name]]
    stored = in_declared_order(stored, model.coords)
    array = stored[name]
    return array.to_numpy() if array.attrs.get("fitted_size", array.size) == array.size else None


def _gives_the_same_response(idata: Result, model: pm.Model, variable: Variable) -> bool:
    """Data that the response is made from are kept as that response, not in constant_data."""
    observed = get_group(idata, "observed_data")
    for response in model.observed_RVs:
        data = model.rvs_to_values[response]
        if observed is not None and response.name in observed and variable in ancestors([data]):
            return np.array_equal(evaluate(lower_dims([data]), {})[0], observed[response.name])
    return False


def slab_labels(layout: xr.Dataset) -> dict[str, list[str]]:
    """For each slab variable, its coefficients' labels in the order of its entries."""
    names, labels = layout["slab_variable"].to_numpy(), layout["coefficient"].to_numpy().astype(str)
    order = np.argsort(layout["slab_entry"].to_numpy(), kind="stable")
    return {name: labels[order[names[order] == name]].tolist() for name in set(names)}


def inclusion_draws(layout: xr.Dataset, posterior: xr.Dataset, columns: Flags | slice) -> Flags:
    """Whether each column is in; one row for each draw of each chain."""
    posterior, layout = _aligned(layout, posterior), layout.isel(coefficient=columns)
    is_one = (_collect(layout, posterior, "indicator") != 0) & (layout["scale"].to_numpy() != 0)
    return is_one != _inverted(layout)


def _inverted(layout: xr.Dataset) -> Flags:
    """Where a mixture's indicator picks the slab with a 0."""
    return np.asarray(layout.get("inverted", 0)) != 0


def _aligned(layout: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
    for name, labels in slab_labels(layout).items():
        for dim in posterior[name].dims if name in posterior else ():
            posterior = in_order(posterior, dim, labels)
    return posterior


def _collect(layout: xr.Dataset, posterior: xr.Dataset, role: str) -> Array:
    names, entries = layout[f"{role}_variable"].to_numpy(), layout[f"{role}_entry"].to_numpy()
    table = np.ones((count_draws(posterior), len(names)))
    for name in set(names) - {""}:
        table[:, names == name] = flat_draws(posterior, name)[:, entries[names == name]]
    return table


def effect_draws(
    layout: xr.Dataset, posterior: xr.Dataset, columns: Flags | slice = slice(None)
) -> tuple[Flags, Floats]:
    """Whether each column is in, and its effect; one row for each draw of each chain."""
    posterior = _aligned(layout, posterior)
    included, layout = inclusion_draws(layout, posterior, columns), layout.isel(coefficient=columns)

    is_one = included != _inverted(layout)

    def now(name: str) -> Floats:
        return np.where(is_one, layout[name], layout.get(f"spike_{name}", 0.0))

    slabs = _collect(layout, posterior, "slab")
    if "spike_variable" in layout:
        slabs = np.where(is_one, slabs, _collect(layout, posterior, "spike"))
    for factor in [layout.isel(factor=k) for k in range(layout.sizes.get("factor", 0))]:
        value, reference = (
            flat_draws(posterior, factor["factor"].item())[:, [int(factor.get("factor_entry", 0))]],
            factor["factor_reference"].item(),
        )
        floor = float(factor.get("factor_floor", 0.0))
        coordinate = (
            np.log((value + floor) / (reference + floor))
            if factor["factor_is_positive"]
            else value - reference
        )
        slabs = slabs * np.exp(np.where(is_one, *factor["factor_power"].to_numpy()) * coordinate)
    return included, now("shift") + now("scale") * slabs


def missing_variables(layout: xr.Dataset, posterior: xr.Dataset) -> list[str]:
    """The variables that the posterior lacks, or holds only a part of."""
    needed = json.loads(layout.attrs["variable_sizes"]).items()
    one_draw = posterior.isel(chain=0, draw=0, missing_dims="ignore")
    return [name for name, size in needed if name not in posterior or one_draw[name].size != size]
