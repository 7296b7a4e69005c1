"""Compute the variables of reading/regression/auxiliary.py from draws of the model's own."""

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.graph.program import compile_program
from pymc_sparsevb.graph.variables import random_output
from pymc_sparsevb.reading.regression.priors import known_arrays
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.draws import count_draws, in_declared_order, sample_dims


def with_inverses(posterior: xr.Dataset, regression: Regression, model: pm.Model) -> xr.Dataset:
    graph = regression.graph
    inverses = {k: each.inverse for k, each in graph.auxiliary.items() if k not in posterior}
    behind = set(
        ancestors(inverses.values(), blockers=list(map(random_output, graph.declared.values())))
    )
    needed = {name: v for name, v in graph.declared.items() if random_output(v) in behind}
    if not inverses or not set(needed) <= set(posterior):
        return posterior
    ordered, dims, draws = posterior, sample_dims(posterior), {}
    ordered = in_declared_order(ordered, model.coords)
    for name, variable in needed.items():
        array = ordered[name].transpose(*dims, ...).to_numpy()
        draws[variable] = array.reshape(count_draws(posterior), *array.shape[len(dims) :])
    data = {v: x for v, x in known_arrays(regression.values).items() if v.owner is None}
    leading = [posterior.sizes[dim] for dim in dims]
    program = compile_program({v: x[0] for v, x in draws.items()}, list(inverses.values()), data)
    arrays = program(*(np.moveaxis(x, 0, -1) for x in draws.values()), rng=np.random.default_rng(0))
    for name, array in zip(inverses, arrays, strict=True):
        own = [f"{name}_dim_{axis}" for axis in range(array.ndim - 1)]
        posterior = posterior.assign(
            {name: (own + dims, array.reshape(*array.shape[:-1], *leading))}
        )
    return posterior
