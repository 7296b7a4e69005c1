"""Find the faults in a model's data that no value of its parameters can mend."""

from itertools import product

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.families.counts import check_counts
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import is_random
from pymc_sparsevb.reading.distributions import match_response
from pymc_sparsevb.reading.parametric.structure import Observed, Structure

LONGEST_LAG, CHECKED_ROWS = 24, 200
LEAST_SURPRISE = 12.0  # minus the log of the chance that whole numbers match by luck
# Continuous values never match by luck, so there this much surprise, and this many rows, will do.
CONTINUOUS_SURPRISE, LEAST_ROWS = 5, 5
WIDE_RANGE = 10  # for each row: whole numbers that spread further are as good as continuous
STRAIGHT, IDENTICAL = 1e-9, 1 - 1e-10  # a bend of 0 and a correlation of 1, but for rounding


def check_data(structure: Structure) -> None:
    for response in structure.responses:
        _check_covariates(structure, response)
        node, y = response.variable.owner, response.observations.ravel()
        if (known := match_response(node)) is not None:
            # The other parameter may be unknown here, so it is taken to set no limit.
            weights = np.full(len(y), 1.0 if known.other is None else np.inf)
            known.families[0](y, weights).check_data(response.name)
        elif isinstance(node.op, pm.NegativeBinomial):
            check_counts(response.name, y)


def _check_covariates(structure: Structure, response: Observed) -> None:
    """An infinite limit, or a NaN that a switch discards, does no harm and is let through."""
    node = response.variable.owner
    priors = [parameter.prior for parameter in structure.parameters]
    leaves = [v for v in ancestors(node.inputs, blockers=priors) if v.owner is None]
    leaves = [v for v in leaves if getattr(v.type, "ndim", 0) and v.type.dtype.startswith("float")]
    for leaf, values in zip(leaves, evaluate(leaves, {}), strict=True):
        if not isinstance(values, np.ndarray) or np.isfinite(values).all():
            continue
        if isinstance(node.op, RandomVariable):
            graphs = structure.of_coordinates(node.op.dist_params(node), observed=True)
            with np.errstate(all="ignore"):
                harmful = any(np.isnan(a).any() for a in evaluate(graphs, structure.examples))
        else:
            harmful = values.ndim == 2 and min(values.shape) > 1
        if harmful:
            place = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
            name = repr(leaf.name) if leaf.name else f"An array of shape {values.shape}"
            raise ValueError(
                f"{name}, on which {response.name!r} depends, is {values[place]} in row "
                f"{', column '.join(map(str, place))}. Drop or impute that."
            )


def check_no_lags(structure: Structure) -> None:
    """A covariate that is an earlier response would stay as observed in every simulated series."""
    for response in structure.responses:
        y = response.observations.astype(float)
        columns = _covariates(structure, response) if y.ndim == 1 else []
        with np.errstate(all="ignore"):
            series = [y, np.log(y), np.log1p(y)]
        for values, lag in product(series if columns else [], range(1, LONGEST_LAG + 1)):
            if any(_repeats(values[:-lag][:CHECKED_ROWS], x[lag:][:CHECKED_ROWS]) for x in columns):
                raise UnsupportedModelError(
                    f"A covariate of {response.name!r} is its own data, {lag} row(s) earlier. "
                    "Simulated series would keep the observed lags, and the error rates would not "
                    "hold. Let the model make its lags, as in\n\n"
                    f'    pm.AR("{response.name}", rho=[a, b], sigma=sigma, constant=True,\n'
                    "          init_dist=pm.Normal.dist(y[0], 1), observed=y)"
                )


def _covariates(structure: Structure, response: Observed) -> list[Floats]:
    """The fixed arrays with a row for each observation, each as a matrix of columns."""
    priors = [parameter.prior for parameter in structure.parameters]
    moving, fixed = {*priors, *(each.variable for each in structure.responses)}, []
    for node in toposort([response.variable], blockers=priors):
        if moving.intersection(node.inputs):
            fixed += [v for v in node.inputs if v not in moving and getattr(v, "ndim", 0) > 0]
            moving.update(node.outputs)
    n_rows, fixed = len(response.observations), [v for v in fixed if not is_random([v])]
    arrays = [a for a in evaluate(fixed, {}) if isinstance(a, np.ndarray) and n_rows in a.shape]
    by_row = (np.moveaxis(array, array.shape.index(n_rows), 0) for array in arrays)
    return [
        array[: CHECKED_ROWS + LONGEST_LAG].reshape(-1, array.size // n_rows) for array in by_row
    ]


def _repeats(series: Floats, columns: Floats) -> bool:
    """Whether a column is the series up to its units, and chance or a trend can't explain that."""
    if len(series) < LEAST_ROWS or not np.isfinite(series).all():
        return False
    _, counts = np.unique(series, return_counts=True)
    surprise = -counts @ np.log(counts / len(series))
    is_continuous = (series % 1).any() or np.ptp(series) > WIDE_RANGE * len(series)
    if surprise < (CONTINUOUS_SURPRISE if is_continuous else LEAST_SURPRISE) or np.ptp(
        np.diff(series)
    ) < STRAIGHT * np.ptp(series):
        return False
    with np.errstate(all="ignore"):
        series, columns = series - series.mean(), columns - columns.mean(axis=0)
        correlations = series @ columns / np.linalg.norm(series) / np.linalg.norm(columns, axis=0)
    return bool((np.abs(correlations) > IDENTICAL).any())
