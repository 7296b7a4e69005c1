"""Whether a regression has a maximum likelihood estimate (Albert and Anderson, 1984)."""

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.family import Family

# On whitened columns a true separation gains about 1 or more, and the solver's rounding 1e-7.
LEAST_GAIN = 1e-5


def separating_direction(design: Floats, family: Family) -> Floats | None:
    """Coefficients d that can grow for ever and lower no row's likelihood, if there are any.

    A row's free side s is 1 if its likelihood keeps rising with its predictor, as when every trial
    succeeded, -1 if it keeps rising as the predictor falls, and otherwise 0. The linear program is

        maximise sum_i s_i x_i'd    subject to s_i x_i'd >= 0, and x_i'd = 0 where s_i = 0.

    The design must have full column rank. It is whitened, so units and origins don't matter.
    """
    design, free_sides = design[family.weights > 0], family.free_sides[family.weights > 0]
    if not free_sides.any():
        return None
    orthonormal, triangle = np.linalg.qr(design)
    whitened = orthonormal * np.sqrt(len(design))
    if design.shape[1] == 1:
        margins = (whitened[:, 0] * free_sides)[design[:, 0] != 0]
        is_separated = (margins > 0).all() or (margins < 0).all()
        return np.sign(margins[0]) / triangle[0] if is_separated else None
    from scipy.optimize import linprog  # slow to import, and seldom needed

    margins, pinned = (whitened * free_sides[:, None])[free_sides != 0], whitened[free_sides == 0]
    best = linprog(
        -margins.sum(axis=0),
        A_ub=-margins,
        b_ub=np.zeros(len(margins)),
        A_eq=pinned,
        b_eq=np.zeros(len(pinned)),
        bounds=(-1, 1),
    )
    return np.linalg.solve(triangle, best.x) if best.success and -best.fun > LEAST_GAIN else None
