"""The table in which every search among models adds up its posterior moments.

It has a column for each of the space's columns, then one for each term outside the mask, and a last
one for totals over the models.
"""

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import macro
from pymc_sparsevb.selection.averaging.evidence import Evidence
from pymc_sparsevb.selection.averaging.space import ModelSpace

# The rows: the models' weights times an effect's indicator, its mean and its mean square.
INCLUSION, FIRST, SECOND = range(3)
# The last column: the total weight, that times E sigma^2, and the weight of separated models.
TOTAL_WEIGHT, NOISE_SUM, SEPARATED_WEIGHT = (INCLUSION, -1), (FIRST, -1), (SECOND, -1)
ROUNDING = 1e-12  # how far from 1 the probability of a column that is always included can seem


def empty_sums(space: ModelSpace) -> Floats:
    return np.zeros((SECOND + 1, len(space.costs) + len(space.functionals) + 1))


@macro
def add_effect(
    sums: Floats, place: int, weight: float, evidence: Evidence, mean: float, variance: float
) -> None:
    """Add one effect's inclusion and two moments, from its least-squares mean and variance."""
    sums[INCLUSION, place] += weight
    sums[FIRST, place] += weight * evidence.shrinkage * mean
    sums[SECOND, place] += weight * (evidence.square * mean * mean + evidence.slab_noise * variance)
