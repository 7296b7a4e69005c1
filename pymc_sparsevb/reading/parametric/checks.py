"""Find the faults in a model's data that no value of its parameters can mend."""

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading.evaluate import evaluate
from pymc_sparsevb.reading.parametric.structure import Response, Structure

COUNTS = (pm.Binomial, pm.NegativeBinomial, pm.Poisson)


def check_data(structure: Structure) -> None:
    for response in structure.responses:
        _check_covariates(structure, response)
        op, y = response.variable.owner.op, response.observations
        if isinstance(op, pm.Bernoulli) and not np.isin(y, (0, 1)).all():
            raise ValueError(
                f"The data of {response.name!r} must be 0 or 1, but hold "
                f'{quoted(np.unique(y).tolist())}. Recode them, as in observed=(y == "case").'
            )
        if isinstance(op, COUNTS) and (y < 0).any():
            raise ValueError(
                f"The data of {response.name!r} must be counts, but row {y.argmin()} is {y.min()}."
            )


def _check_covariates(structure: Structure, response: Response) -> None:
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
