"""Sampling models without replacement, from the tree of Clyde, Ghosh and Littman (2011).

Level j decides unit j, which is in with probability chances[j] among all models. Each node keeps
the share of its subtree's probability that is still to be drawn, as a sum over its children. The
published update subtracts instead, and its rounding lets a model be drawn twice.
"""

import numpy as np

from pymc_sparsevb.arrays import Array, Flags, Floats
from pymc_sparsevb.compiled import kernel, macro

UNVISITED, ROOT = 0, 1  # node 0 stands for every subtree from which nothing has been drawn


class Tree:
    """Holds up to `capacity` models, each with no more than `most` units."""

    def __init__(self, chances: Floats, most: int, capacity: int) -> None:
        nodes = int(np.minimum(2.0 ** np.minimum(np.arange(len(chances) + 1), 60), capacity).sum())
        self.most, self.used = most, ROOT + 1
        self.children = np.zeros((nodes + ROOT, 2), np.int32)
        # The unit that each node decides, or -1 where the model is already as large as it may be.
        self.units = np.zeros(nodes + ROOT, np.int32)
        self.left = np.ones(nodes + ROOT)
        self.chances = np.append(chances, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Flags:
        """Fewer if the tree runs out."""
        models, path = (
            np.zeros((count, len(self.chances) - 1), bool),
            np.empty(len(self.chances), np.int32),
        )
        drawn, self.used = _draw(
            self.children,
            self.units,
            self.left,
            self.chances,
            self.most,
            self.used,
            models,
            path,
            rng,
        )
        return models[:drawn]

    def reweight(self, chances: Floats) -> None:
        """Sample with other chances from now on. What was drawn stays out."""
        self.chances = np.append(chances, 0.0)
        _recount(self.children, self.units, self.left, self.chances, self.used)


@macro
def _branches(
    children: Array, units: Array, left: Floats, chances: Floats, node: int
) -> tuple[float, float]:
    chance = chances[units[node]]
    return (1 - chance) * left[children[node, 0]], chance * left[children[node, 1]]


@kernel
def _draw(
    children: Array,
    units: Array,
    left: Floats,
    chances: Floats,
    most: int,
    used: int,
    models: Flags,
    path: Array,
    rng: np.random.Generator,
) -> tuple[int, int]:
    for row in range(len(models)):
        if left[ROOT] == 0:
            return row, used
        node, size = ROOT, 0
        for unit in range(models.shape[1]):
            path[unit], units[node] = node, unit if size < most else -1
            without, within = _branches(children, units, left, chances, node)
            side = int(rng.random() * (without + within) >= without)
            if children[node, side] == UNVISITED:
                children[node, side], used = used, used + 1
            models[row, unit], node, size = side == 1, children[node, side], size + side
        left[node] = 0.0
        for unit in range(models.shape[1] - 1, -1, -1):
            without, within = _branches(children, units, left, chances, path[unit])
            left[path[unit]] = without + within
    return len(models), used


@kernel
def _recount(children: Array, units: Array, left: Floats, chances: Floats, used: int) -> None:
    """A child is always newer than its parent. A leaf has nothing left, whatever the chances."""
    for node in range(used - 1, ROOT - 1, -1):
        if left[node] > 0:
            without, within = _branches(children, units, left, chances, node)
            left[node] = without + within
