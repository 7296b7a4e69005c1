"""Read the observed variable: its family, its data, and the graph of its mean."""

import numpy as np
from pytensor.scalar import Cast

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.compat import IDENTITY_OPS
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.graph.variables import distribution_name, random_output
from pymc_sparsevb.reading.affine.interpret import Known, interpret, known
from pymc_sparsevb.reading.distributions import Response, match_response, supported_distributions
from pymc_sparsevb.reading.model_graph import ModelGraph


def read_response(graph: ModelGraph) -> Response:
    node = random_output(graph.response).owner
    if (response := match_response(node)) is None:
        raise UnsupportedModelError(
            f"{graph.response_name!r} has a {distribution_name(node)} distribution. The response "
            f"must be {supported_distributions()}. Or use pm.sample."
        )
    return response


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
    """What the family makes of the distribution's other parameter, such as each row's trials."""
    name, variable = graph.response_name, response.other
    if variable is None:
        return np.ones(shape).ravel()
    (value,) = interpret([variable], values)
    if not isinstance(value, Known):
        raise UnsupportedModelError(
            f"The {response.other_name} of {name!r} depends on "
            f"{graph.names_behind([variable]) or 'a random draw'}. Make it known, or use pm.sample."
        )
    try:
        array = np.broadcast_to(np.asarray(value.array, float), shape).ravel()
    except ValueError:
        raise ValueError(
            f"The parameters of {name!r} don't fit its data's shape {shape}."
        ) from None
    return response.families[0].weights_from(array, name)
