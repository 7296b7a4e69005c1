"""Name the coefficients as the user would."""

from collections import Counter
from itertools import product

import pymc as pm

from pymc_sparsevb.reading.design import Design
from pymc_sparsevb.reading.priors import FreeVariable, Priors

Label = str | int | float


def label_coefficients(model: pm.Model, priors: Priors, design: Design) -> list[Label]:
    """A coordinate of the coefficient, or else of its indicator; otherwise a name like beta[3]."""
    slab_names, slab_coordinates = _entries(model, priors.slabs)
    indicator_coordinates = [*_entries(model, priors.indicators)[1], None]
    labels: list[Label] = []
    for slab, indicator in zip(design.slab.tolist(), design.indicator.tolist(), strict=True):
        choices = slab_coordinates[slab], indicator_coordinates[indicator], slab_names[slab]
        labels.append(next(choice for choice in choices if choice is not None))

    # Where two variables share a coordinate, the masked one keeps it.
    seen: Counter[Label] = Counter()
    for position, label in enumerate(labels):
        if seen[label]:
            labels[position] = slab_names[design.slab[position]]
        seen[label] += 1
    return labels


def _entries(model: pm.Model, variables: list[FreeVariable]) -> tuple[list[str], list[Label | None]]:
    """Each entry's full name, and its coordinate if its variable is a labelled vector."""
    names: list[str] = []
    coordinates: list[Label | None] = []
    for variable in variables:
        dims = model.named_vars_to_dims.get(variable.name) or [None] * len(variable.shape)
        labelled = [model.coords.get(dim) for dim in dims]
        axes = [
            range(length) if coords is None or len(coords) != length else list(map(_plain, coords))
            for coords, length in zip(labelled, variable.shape, strict=True)
        ]
        places = [", ".join(map(str, place)) for place in product(*axes)]
        names += [f"{variable.name}[{place}]" for place in places] if axes else [variable.name]
        named_axes = [axis for axis in axes if isinstance(axis, list) and len(axis) == len(places)]
        coordinates += named_axes[0] if named_axes else [None] * len(places)
    return names, coordinates


def _plain(coordinate: object) -> Label:
    value = coordinate.item() if hasattr(coordinate, "item") else coordinate
    return value if type(value) in (str, int, float) else str(coordinate)
