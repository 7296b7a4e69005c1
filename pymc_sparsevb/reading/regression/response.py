"""Read the observed variable: its family, its data, and the graph of its mean."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.scalar import Cast

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.compat import IDENTITY_OPS
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.gaussian import Gaussian
from pymc_sparsevb.families.logit import Logit
from pymc_sparsevb.families.poisson import Poisson
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.graph.variables import distribution_name, random_output
from pymc_sparsevb.reading.affine.interpret import Known, interpret, known
from pymc_sparsevb.reading.model_graph import ModelGraph


@dataclass(frozen=True)
class Response:
    """`mean` is for one trial. `families` are those that the distribution allows."""

    families: tuple[type[Family], ...]
    mean: Variable
    trials: Variable | None = None
    noise: Variable | None = None


def read_response(graph: ModelGraph) -> Response:
    node = random_output(graph.response).owner
    if not isinstance(node.op, pm.Bernoulli | pm.Binomial | pm.Normal | pm.Poisson):
        raise UnsupportedModelError(
            f"{graph.response_name!r} has a {distribution_name(node)} distribution. The response "
            "must be Bernoulli, Binomial, Normal or Poisson. Or use pm.sample."
        )
    first, *others = node.op.dist_params(node)
    if isinstance(node.op, pm.Normal):
        return Response((Gaussian,), first, noise=others[0])
    if isinstance(node.op, pm.Binomial):
        return Response((Probit, Logit), others[0], trials=first)
    return Response((Poisson,) if isinstance(node.op, pm.Poisson) else (Probit, Logit), first)


def read_observations(graph: ModelGraph, values: Values) -> Array:
    """The data as the user gave them. They also go into `values`, for Deterministics."""
    name, draw, data = graph.response_name, random_output(graph.response), graph.observations
    # PyMC casts the data to integers, which would hide a 0.7.
    while data.owner and (
        type(data.owner.op).__name__ in IDENTITY_OPS
        or isinstance(getattr(data.owner.op, "scalar_op", None), Cast)
    ):
        data = data.owner.inputs[0]
    (observed,) = interpret([data], values)
    if not isinstance(observed, Known):
        raise UnsupportedModelError(f"The data of {name!r} are random. Observe a fixed array.")
    observations = np.asarray(observed.array)
    if observations.size == 0:
        raise ValueError(f"{name!r} has no rows of data.")
    if draw is not graph.response and observations.ndim > 1:
        # pymc.dims has transposed the draw, so its mean has other axes than its data.
        raise UnsupportedModelError(f"{name!r} has several dims. Stack them into one dim of rows.")
    if not np.isfinite(observations).all():
        raise ValueError(
            f"The data of {name!r} aren't finite in row {np.isfinite(observations).argmin()}. "
            "Drop that row, or mark it as missing with NaN in a plain array."
        )
    values[draw] = known(observations.astype(graph.response.type.dtype))
    return observations


def read_weights(
    graph: ModelGraph, response: Response, values: Values, shape: tuple[int, ...]
) -> Floats:
    """Each row's trials, or its precision."""
    name, is_normal = graph.response_name, response.noise is not None
    variable = response.noise if is_normal else response.trials
    if variable is None:
        return np.ones(shape).ravel()
    (value,) = interpret([variable], values)
    if not isinstance(value, Known):
        raise UnsupportedModelError(
            f"The {'sigma' if is_normal else 'n'} of {name!r} depends on "
            f"{graph.names_behind([variable]) or 'a random draw'}. Make it known, or use pm.sample."
        )
    try:
        array = np.broadcast_to(np.asarray(value.array, float), shape).ravel()
    except ValueError:
        raise ValueError(
            f"The parameters of {name!r} don't fit its data's shape {shape}."
        ) from None
    if is_normal and not ((array > 1e-100) & (array < 1e100)).all():
        raise ValueError(f"The sigma of {name!r} must be positive and finite.")
    return array**-2.0 if is_normal else array


def check_counts(name: str, response: Response, y: Array, weights: Floats) -> None:
    if response.noise is not None:
        return
    most = weights if Probit in response.families else np.inf
    if not (wrong := (y < 0) | (y > most) | (y % 1 != 0)).any():
        return
    if np.all(most == 1):
        raise UnsupportedModelError(
            f"The data of {name!r} must be 0 or 1, but hold {quoted(np.unique(y).tolist())}. "
            'Recode them, as in observed=(y == "case") or observed=(y > 0).'
        )
    raise ValueError(
        f"The data of {name!r} must be counts{', none above n' * (response.trials is not None)}, "
        f"but row {wrong.argmax()} is {y[wrong.argmax()]:g}."
    )
