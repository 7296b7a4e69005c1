"""Where a variable may lie. Its distribution bounds it, and its transform may confine it too."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import Chain, Interval, Ordered, _default_transform, log
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import has_dims, lower_dims, random_output

# The transforms whose range is an interval for each entry.
ENTRYWISE = {"LogTransform", "LogOddsTransform", "IntervalTransform", "Interval", "LogExpM1"}
FAR = 800.0  # its exponential overflows, and its negative's vanishes
FAR_OUT = 30.0  # in a transform's coordinates, where its values are at its bounds


def read_support(
    variable: Variable, model: pm.Model, constants: Values, *, is_ordered: bool = False
) -> tuple[Floats, Floats]:
    """The lower and the upper bound of each entry.

    `is_ordered` says that the likelihood keeps the entries increasing, so a transform may too.
    """
    draw, declared = random_output(lower_dims([variable])[0]), model.rvs_to_transforms[variable]
    parts = getattr(declared, "transform_list", [declared])
    if is_ordered and isinstance(parts[-1], Ordered) and parts[-1].ascending:
        parts = parts[:-1] + [log] * parts[-1].positive
        declared = Chain(parts) if parts[1:] else next(iter(parts), None)
    if others := _not_entrywise(declared):
        raise UnsupportedModelError(
            f"{variable.name!r} has the transform {quoted(others)}, whose constraint can't be "
            "followed here. Remove the transform, or use pm.sample."
        )
    own = _range(_default_transform(draw.owner.op, draw), draw, constants)
    allowed = _range(declared, variable, constants)
    lower, upper = np.maximum(own[0], allowed[0]), np.minimum(own[1], allowed[1])
    if not (lower < upper).all():
        raise ValueError(f"The prior of {variable.name!r} and its transform leave it no values.")
    return lower, upper


def transform_onto_support(variable: Variable, draw: Variable, model: pm.Model) -> Any:
    """A transform of the plain `draw` whose range is all that the variable may be, and no more."""
    declared, default = model.rvs_to_transforms[variable], _default_transform(draw.owner.op, draw)
    if declared is None or (has_dims(variable) and _mirrors(declared, default)):
        return default
    if not has_dims(variable) and _not_entrywise(declared):
        if default is not None and not _stays_in_support(declared, draw):
            raise UnsupportedModelError(
                f"The transform of {variable.name!r} reaches values that its distribution rules "
                "out. Leave out default_transform=None, so that PyMC chains the two."
            )
        return declared
    bounds = read_support(variable, model, {})
    for transform in (default,) if has_dims(variable) else (declared, default):
        ends = zip(_range(transform, draw, {}), bounds, strict=True)
        if all(np.all(end == bound) for end, bound in ends):
            return transform
    if any(np.min(bound) < np.max(bound) for bound in bounds):
        raise UnsupportedModelError(
            f"The transform of {variable.name!r} and its distribution bound its entries "
            "differently. Declare the bounds once, with pm.Uniform."
        )
    return Interval(*(float(b.flat[0]) if np.isfinite(b).all() else None for b in bounds))


def _not_entrywise(transform: Any) -> list[str]:
    parts = getattr(transform, "transform_list", [] if transform is None else [transform])
    return [type(part).__name__ for part in parts if type(part).__name__ not in ENTRYWISE]


def _mirrors(declared: Any, default: Any) -> bool:
    """Whether a transform of `pymc.dims` is the plain distribution's own, as for a simplex."""
    return bool(_not_entrywise(declared)) and type(declared).__name__ == type(default).__name__


def _range(transform: Any, variable: Variable, constants: Values) -> tuple[Floats, Floats]:
    if transform is None:
        return np.array(-np.inf), np.array(np.inf)
    far = [np.array(-FAR), np.array(FAR)]
    if has_dims(variable):
        from pytensor.xtensor import as_xtensor

        far = list(map(as_xtensor, far))
    ends = lower_dims([transform.backward(end, *variable.owner.inputs) for end in far])
    first, last = evaluate(ends, constants)
    low, high = np.minimum(first, last), np.maximum(first, last)
    # A transform that hands back its argument has no bound on that side.
    return np.where(low == -FAR, -np.inf, low), np.where(high == FAR, np.inf, high)


def _stays_in_support(transform: Any, draw: Variable) -> bool:
    (centre,) = evaluate([support_point(draw)], {})
    shape = np.shape(evaluate([transform.forward(pt.constant(centre), *draw.owner.inputs)], {})[0])
    trials = [np.full(shape, end) for end in (-FAR_OUT, FAR_OUT)]
    values = [transform.backward(pt.constant(trial), *draw.owner.inputs) for trial in trials]
    own = _default_transform(draw.owner.op, draw)
    places = evaluate([own.forward(value, *draw.owner.inputs) for value in values], {})
    return not any(np.isnan(place).any() for place in places)
