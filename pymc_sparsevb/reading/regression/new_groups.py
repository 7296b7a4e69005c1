"""Give a group that the fit never saw a random effect of its own.

A new row's index may run past the end of a random effect. Each such index then gets a further slab
entry, with the prior that the fitted entries share.
"""

from dataclasses import dataclass, field, replace
from itertools import product, starmap
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_sparsevb.arrays import Array, Floats, Indices
from pymc_sparsevb.graph.evaluate import run_node
from pymc_sparsevb.reading.affine.forms import Form, compress
from pymc_sparsevb.reading.affine.interpret import Known
from pymc_sparsevb.reading.regression.priors import ON, Priors, locate
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.selection.problem.tails import draw_locals


class UnlikeGroupsError(ValueError):
    """A new group has no prior that the fitted ones share."""

    def __init__(self, index: int, count: int) -> None:
        super().__init__(
            f"The new data have the index {index}, and the fit had {count} groups. A new group "
            "needs a random effect whose entries are independent and have one prior, as in "
            'pm.Normal("u", 0, tau, shape=J)[group]. Write it so, or predict for fitted groups.'
        )


@dataclass
class NewGroups:
    """The new slab entries, numbered on from the model's own, by template, axis and index."""

    priors: Priors
    numbers: dict[tuple[int, int, int], int] = field(default_factory=dict)

    @property
    def templates(self) -> Indices:
        """For each new entry, the fitted one whose prior it has."""
        every = list(range(len(self.priors.switch)))
        for template, *_ in self.numbers:  # a cell that is new on two axes has a new one
            every.append(every[template])
        return np.array(every[len(self.priors.switch) :], np.intp)

    def extend(self, node: Apply, inputs: list[Any]) -> list[Any]:
        """The inputs of a node, with room made if it looks a form up beyond the end of an axis."""
        if not type(node.op).__name__.startswith("AdvancedSubtensor"):
            return inputs
        form, *indices = inputs
        if not (isinstance(form, Form) and all(isinstance(each, Known) for each in indices)):
            return inputs
        for place, axis in _indexed_axes(node, form.shape, indices).items():
            form, index = self._extend_axis(form, axis, indices[place].array)
            indices[place] = replace(indices[place], array=index)
        return [form, *indices]

    def _extend_axis(self, form: Form, axis: int, index: Indices) -> tuple[Form, Indices]:
        """The form with an entry along this axis for each new index, and those renumbered."""
        count = form.shape[axis]
        if not len(beyond := np.unique(index[index >= count])):
            return form, index

        def longer(array: Array, added: Array | None = None) -> Array:
            if len(array) == 1:
                return array
            if added is None and len(compress(array)) > 1:
                raise UnlikeGroupsError(beyond[0], count)
            return np.concatenate([array, array[[0] * len(beyond)] if added is None else added])

        form, parts = _swap(form, axis), []
        for part in form.parts:
            added = None
            if len(part.slab) > 1 and (part.slab >= 0).all():
                if not self._are_alike(part.slab):
                    raise UnlikeGroupsError(beyond[0], count)
                added = np.array(
                    [
                        [self._number(t, axis, k) for t in part.slab[0].ravel().tolist()]
                        for k in beyond.tolist()
                    ]
                )
                added = added.reshape(-1, *part.slab.shape[1:])
            blank = replace(part, slab=part.slab[:1])
            parts.append(replace(blank.map(longer), slab=longer(part.slab, added)))
        index = np.where(
            index < count,
            np.where(index < 0, index + count, index),
            count + np.searchsorted(beyond, index),
        )
        return _swap(Form((count + len(beyond), *form.shape[1:]), tuple(parts)), axis), index

    def with_entries(self) -> Priors:
        """The priors with the new entries after the model's own."""
        priors, every = self.priors, np.append(np.arange(len(self.priors.switch)), self.templates)
        return replace(
            priors,
            mean=priors.mean[:, every],
            sd=priors.sd[:, every],
            switch=priors.switch[every],
            tails=priors.tails[every],
        )

    def draw(self, regression: Regression, log_scales: Floats, rng: np.random.Generator) -> Floats:
        """For each row of log scales, entries that give the effects a draw from their prior."""
        priors, templates = self.priors, self.templates
        columns = np.argmax(regression.design.slab == templates[:, None], axis=1)
        each_scale = [
            p.prior[ON, templates] + p.design[ON, columns] for p in regression.scales.values()
        ]
        powers = np.reshape(each_scale, (len(regression.scales), len(templates)))
        if not (is_random := powers.any(axis=0)).all():
            name = regression.graph.source_of(
                locate(priors.slabs, templates[is_random.argmin()]).name
            )
            raise ValueError(
                f"The new data have an index beyond the last entry of {name!r}. Only a random "
                "effect, whose scale is unknown, can take a new group."
            )
        scores = rng.standard_normal((len(log_scales), len(templates)))
        if (heavy := np.isfinite(priors.tails[templates])).any():
            scores[:, heavy] *= np.sqrt(
                draw_locals(priors.tails[templates][heavy], len(scores), rng)
            )
        return (
            priors.mean[ON, templates]
            + priors.sd[ON, templates] * np.exp(log_scales @ powers) * scores
        )

    def _number(self, template: int, axis: int, index: int) -> int:
        return self.numbers.setdefault(
            (template, axis, index), len(self.priors.switch) + len(self.numbers)
        )

    def _are_alike(self, slabs: Array) -> bool:
        priors = self.with_entries()
        tables = priors.mean[ON], priors.sd[ON], priors.tails, priors.switch
        return all(len(compress(table[slabs])) == 1 for table in tables)


def _indexed_axes(node: Apply, shape: tuple[int, ...], indices: list[Known]) -> dict[int, int]:
    """The axis that each array of indices runs along, by its place among the node's indices.

    PyTensor's versions record that in different ways, so it is found by looking up coordinates.
    """
    arrays = [each.array for each in indices]
    places = [place for place, each in enumerate(arrays) if np.ndim(each)]
    if any(arrays[place].dtype.kind == "b" for place in places):
        return {}
    coordinates = np.indices([max(length, 2) for length in shape])

    def look_up(axis: int, moved: int | None) -> Array:
        marks = {place: np.full([1] * arrays[place].ndim, int(place == moved)) for place in places}
        return run_node(node, [coordinates[axis], *starmap(marks.get, enumerate(arrays))])[0]

    pairs = product(places, range(len(shape)))
    return {k: axis for k, axis in pairs if (look_up(axis, k) != look_up(axis, None)).any()}


def _swap(form: Form, axis: int) -> Form:
    """With this axis and the first in each other's place."""
    shape = np.broadcast_to(0, form.shape).swapaxes(0, axis).shape
    return form.map(lambda array: array.swapaxes(0, axis), shape)
