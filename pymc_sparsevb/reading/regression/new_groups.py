"""Give a group that the fit never saw a random effect of its own.

A new row's index may run past the end of a random effect. Each such index then gets a further slab
entry, with the prior that the fitted entries share.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_sparsevb.arrays import Array, Floats, Indices
from pymc_sparsevb.reading.affine.forms import Form, compress
from pymc_sparsevb.reading.affine.interpret import Known
from pymc_sparsevb.reading.regression.priors import ON, Priors, locate
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.selection.problem.tails import draw_locals


@dataclass
class NewGroups:
    """The new slab entries, numbered on from the model's own, by their template and their index."""

    priors: Priors
    numbers: dict[tuple[int, int], int] = field(default_factory=dict)

    @property
    def templates(self) -> Indices:
        """For each new entry, the fitted one whose prior it has."""
        return np.array([template for template, _ in self.numbers], np.intp)

    def extend(self, node: Apply, inputs: list[Any]) -> list[Any]:
        """The inputs of a node, with room made if it looks a form up beyond its first axis."""
        is_lookup = type(node.op).__name__.startswith("AdvancedSubtensor") and len(inputs) == 2
        if not (is_lookup and isinstance(inputs[0], Form) and isinstance(inputs[1], Known)):
            return inputs
        form, index = inputs[0], np.asarray(inputs[1].array)
        count = form.shape[0]
        if index.dtype.kind == "b" or not len(beyond := np.unique(index[index >= count])):
            return inputs

        def longer(array: Array, added: Array | None = None) -> Array:
            if len(array) == 1:
                return array
            if added is None and len(compress(array)) > 1:
                raise IndexError(
                    f"index {beyond[0]} is beyond {count} groups that aren't all alike"
                )
            return np.concatenate([array, array[[0] * len(beyond)] if added is None else added])

        parts = []
        for part in form.parts:
            added = None
            if len(part.slab) > 1 and (part.slab >= 0).all():
                self._check_alike(part.slab)
                added = np.array(
                    [
                        [self._number(t, k) for t in part.slab[0].ravel().tolist()]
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
        return [
            Form((count + len(beyond), *form.shape[1:]), tuple(parts)),
            replace(inputs[1], array=index),
        ]

    def with_entries(self) -> Priors:
        """The priors with the new entries after the model's own."""
        priors, every = self.priors, np.append(np.arange(len(self.priors.switch)), self.templates)
        return replace(
            priors, mean=priors.mean[:, every], sd=priors.sd[:, every], switch=priors.switch[every]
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

    def _number(self, template: int, index: int) -> int:
        return self.numbers.setdefault(
            (template, index), len(self.priors.switch) + len(self.numbers)
        )

    def _check_alike(self, slabs: Array) -> None:
        priors = self.priors
        tables = priors.mean[ON], priors.sd[ON], priors.tails, priors.switch
        if any(len(compress(table[slabs])) > 1 for table in tables):
            raise IndexError(
                f"an index is beyond {len(slabs)} groups whose priors aren't all alike"
            )
