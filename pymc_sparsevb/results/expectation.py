"""The response's expectation in a model that is more than a regression, draw by draw."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.moments.means import _mean as known_mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Second
from pytensor.tensor.type_other import NoneConst

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.draw_by_draw import evaluate_each
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import distribution_name
from pymc_sparsevb.reading.model_graph import observed_variables, plain_graph
from pymc_sparsevb.reading.regression.data import find_data, replace_data
from pymc_sparsevb.reading.regression.new_rows import Replacement
from pymc_sparsevb.reading.regression.prediction import new_arrays
from pymc_sparsevb.reading.regression.priors import known_arrays
from pymc_sparsevb.results.draws import count_draws, flat_draws, in_declared_order


def expectation_draws(
    model: pm.Model, posterior: xr.Dataset, data: Mapping[str, Any], fitted: Mapping[str, Array]
) -> tuple[dict[str, Floats], pd.Index | None]:
    """For each response that depends on indicators, its mean in every draw; and the rows' labels.

    `fitted` has each pm.Data whose value in the fit isn't the model's present one.
    """
    graph, observed = plain_graph(model), observed_variables(model)
    free = graph.free
    indicators = {each for each in free.values() if not each.dtype.startswith("float")}
    means = {v.name: _mean(v) for v in observed if not indicators.isdisjoint(ancestors([v]))}
    if not means:
        raise UnsupportedModelError(
            "No observed variable depends on the indicators, so there is no response to predict. "
            "Make the mean a pm.Deterministic, and summarise its draws."
        )
    posterior = in_declared_order(posterior, model.coords)
    used = set(ancestors(means.values(), blockers=[*free.values(), *observed]))
    if missing := [name for name, each in free.items() if each in used and name not in posterior]:
        raise ValueError(f"predict needs draws of {quoted(missing)}. Keep them in var_names.")
    draws = {
        each: flat_draws(posterior, name).reshape(count_draws(posterior), *_shape(posterior, name))
        for name, each in free.items()
        if each in used
    }
    current = replace_data(graph, fitted)
    new = {find_data(graph, name): value for name, value in data.items()}
    if data and used.isdisjoint(new):
        raise ValueError(f"{quoted(data)} can't change a prediction of {quoted(means)}.")
    sizes = {each.name: prod(array.shape[1:]) for each, array in draws.items()}
    new = {variable: value for variable, value in new.items() if variable in used}
    replacements, index = new_arrays(model, graph, list(means.values()), new, current, sizes)

    then = known_arrays(current)
    then |= {v: evaluate([model.rvs_to_values[v]], then)[0] for v in observed if v in used}
    # With every indicator at 1, no column can hide what the graph does with it.
    point = {v: np.ones_like(x[0]) if v in indicators else x[0] for v, x in draws.items()}
    try:
        _check_rows_apart(list(means.values()), then | point, replacements)
        now = then | {variable: each.value.array for variable, each in replacements.items()}
        return evaluate_each(means, draws, now, None), index
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"The new data don't fit the model ({error}). Replace every pm.Data that has an entry "
            "for each row. For new groups or new times, use pm.sample_posterior_predictive."
        ) from error


def _shape(posterior: xr.Dataset, name: str) -> list[int]:
    return [n for dim, n in posterior[name].sizes.items() if dim not in ("chain", "draw")]


def _mean(variable: Variable) -> Variable:
    """Its shape is that of its parameters, and not that of its data."""
    op, node = variable.owner.op, variable.owner
    if isinstance(op, pm.Categorical):
        return op.dist_params(node)[0]
    if isinstance(op, pm.MvNormal):
        mean = op.dist_params(node)[0]  # PyMC has stretched it to the covariance's size
        is_stretched = mean.owner and isinstance(getattr(mean.owner.op, "scalar_op", 0), Second)
        return mean.owner.inputs[1] if is_stretched else mean
    if isinstance(op, pm.Censored):
        return _mean(node.inputs[0])
    if isinstance(op, pm.Mixture) or distribution_name(node) == "Hurdle":
        _, weights, *components = node.inputs
        means = pt.broadcast_arrays(*map(_mean, components))
        return (weights * (pt.stack(means, axis=-1) if means[1:] else means[0])).sum(axis=-1)
    try:
        size = op.size_param(node)
        inputs = [NoneConst if each is size else each for each in node.inputs]
        return known_mean(op, variable, *inputs).astype("float64")
    except (NotImplementedError, UndefinedMomentException) as error:
        raise UnsupportedModelError(
            f"PyMC knows no mean of a {distribution_name(node)} response. Use "
            "pm.sample_posterior_predictive."
        ) from error


def _check_rows_apart(
    means: list[Variable], fitted: Values, replacements: Mapping[Variable, Replacement]
) -> None:
    """Some of the fitted rows, given as new data, must get the means that they had."""
    for variable, whole in zip(means, evaluate(means, fitted), strict=True):
        if not whole.ndim:
            continue
        rows = np.random.default_rng(0).integers(len(whole), size=len(whole) + 1)
        behind = set(ancestors([variable], blockers=fitted))
        some = {
            each: np.take(fitted[each], rows, new.row_axis)
            for each, new in replacements.items()
            if each in behind and np.shape(fitted[each])[new.row_axis :][:1] == whole.shape[:1]
        }
        if some and not np.allclose(evaluate([variable], fitted | some)[0], whole[rows], atol=0):
            raise ValueError(
                f"it combines the rows of {quoted(each.name for each in some)}, as a mean or a lag "
                "does, so compute those columns outside it"
            )
