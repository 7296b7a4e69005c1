"""The noise of a Normal response as classes of rows, such as one for each group's sigma."""

from typing import cast

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.formulas import CLASS_SIZE
from pymc_sparsevb.families.normal import Normal
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.variational.state import Approximation


def noise_powers(problem: Problem) -> Floats | None:
    """By class of rows and by scale, the power of that scale in the class's sigma.

    None unless each scale has one power wherever it acts, which its closed-form update needs.
    """
    family = problem.likelihood
    if not isinstance(family, Normal) or family.sides.any() or family.mapping.shift_powers.any():
        return None
    mapping = family.mapping
    powers = np.zeros((len(family.coordinates), len(problem.scales)))
    for number in problem.parameters:
        slopes = np.diff(mapping.curves[number]) / mapping.grid_steps[number]
        powers[:, number] = own = mapping.loadings[number, :, 0] * np.median(slopes)
        if not (_is_constant(slopes) and _is_constant(own[own != 0])):
            return None
    return powers


def noise_squares(problem: Problem, log_scales: Floats, q: Approximation) -> tuple[Floats, Floats]:
    """By class: the number of rows, and the sum of E (y - predictor)^2 / sigma^2 under q."""
    family = cast(Normal, problem.likelihood.at(log_scales))
    residuals = family.y - problem.offset - (q.inclusion * q.mean) @ problem.columns
    scores = residuals * np.exp(-family.coordinates[family.classes, 0])
    squares = family.weights * scores**2 + q.row_spreads
    counts = family.class_data[:, CLASS_SIZE]
    return counts, np.bincount(family.classes, squares, len(counts))


def _is_constant(values: Floats) -> bool:
    return bool(np.allclose(values, values[:1], rtol=1e-4))
