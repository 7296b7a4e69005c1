"""Sampling models without replacement, from the tree of Clyde, Ghosh and Littman (2011).

Level j decides group j, which has a given probability of being in, among all models. Each node
keeps the share of its subtree's probability that is still to be drawn, as a sum over its children.
The published update subtracts instead, and its rounding lets a model be drawn twice.
"""

import numpy as np

from pymc_sparsevb.arrays import Array, Flags, Floats
from pymc_sparsevb.compiled import kernel, macro

UNVISITED, ROOT = 0, 1  # node 0 stands for every subtree from which nothing has been drawn


class Tree:
    """Holds up to `capacity` models, each with no more than `most` groups."""

    def __init__(self, probabilities: Floats, most: int, capacity: int) -> None:
        nodes = int(
            np.minimum(2.0 ** np.minimum(np.arange(len(probabilities) + 1), 60), capacity).sum()
        )
        self.most, self.used = most, ROOT + 1
        self.children = np.zeros((nodes + ROOT, 2), np.int32)
        # The group that each node decides, or -1 where the model is already as large as it may be.
        self.n_groups = np.zeros(nodes + ROOT, np.int32)
        self.left = np.ones(nodes + ROOT)
        self.probabilities = np.append(probabilities, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Flags:
        """Fewer if the tree runs out."""
        models, path = (
            np.zeros((count, len(self.probabilities) - 1), bool),
            np.empty(len(self.probabilities), np.int32),
        )
        drawn, self.used = _draw(
            self.children,
            self.n_groups,
            self.left,
            self.probabilities,
            self.most,
            self.used,
            models,
            path,
            rng,
        )
        return models[:drawn]

    def reweight(self, probabilities: Floats) -> None:
        """Sample with other probabilities from now on. What was drawn stays out."""
        self.probabilities = np.append(probabilities, 0.0)
        _recount(self.children, self.n_groups, self.left, self.probabilities, self.used)


@macro
def _branches(
    children: Array, n_groups: Array, left: Floats, probabilities: Floats, node: int
) -> tuple[float, float]:
    probability = probabilities[n_groups[node]]
    return (1 - probability) * left[children[node, 0]], probability * left[children[node, 1]]


@kernel
def _draw(
    children: Array,
    n_groups: Array,
    left: Floats,
    probabilities: Floats,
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
        for group in range(models.shape[1]):
            path[group], n_groups[node] = node, group if size < most else -1
            without, within = _branches(children, n_groups, left, probabilities, node)
            side = int(rng.random() * (without + within) >= without)
            if children[node, side] == UNVISITED:
                children[node, side], used = used, used + 1
            models[row, group], node, size = side == 1, children[node, side], size + side
        left[node] = 0.0
        for group in range(models.shape[1] - 1, -1, -1):
            without, within = _branches(children, n_groups, left, probabilities, path[group])
            left[path[group]] = without + within
    return len(models), used


@kernel
def _recount(
    children: Array, n_groups: Array, left: Floats, probabilities: Floats, used: int
) -> None:
    """Work out again what is left under each node, from the leaves up.

    A child is always newer than its parent. A leaf has nothing left, however it is weighed.
    """
    for node in range(used - 1, ROOT - 1, -1):
        if left[node] > 0:
            without, within = _branches(children, n_groups, left, probabilities, node)
            left[node] = without + within
