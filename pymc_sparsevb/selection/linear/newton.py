"""The maximum of a log-likelihood with a Gaussian penalty, by Newton's method."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.selection.linear.cholesky import solve
from pymc_sparsevb.selection.problem.regression import Problem

STEEP = 1e6  # a row's curvature, which only an overshot exponential link reaches
FIT_TOLERANCE = 1e-4  # in log density: far below any difference that matters between models
MOST_STEPS = 100  # a separated model under a wide prior takes a few dozen


@dataclass(frozen=True)
class Mode:
    """A point, its objective, and each row's predictor and log-likelihood derivatives there."""

    point: Floats
    objective: float
    predictor: Floats
    slope: Floats
    curvature: Floats


def find_mode(
    likelihood: Family,
    offset: Floats,
    columns: Floats,
    centre: Floats,
    precision: Floats,
    start: Floats,
    *,
    tolerance: float,
    max_steps: int = MOST_STEPS,
) -> Mode:
    """Maximise loglik(offset + b @ columns) - sum(precision * (b - centre)^2) / 2 over b.

    No step lowers the objective. Stops when the next would gain less than `tolerance`.
    """

    def evaluate(point: Floats) -> Mode:
        predictor = offset + point @ columns
        value, slope, curvature = likelihood.expand(predictor)
        penalty = float(precision @ (point - centre) ** 2) / 2
        return Mode(point, value - penalty, predictor, slope, curvature)

    mode = evaluate(start)
    if mode.curvature.max(initial=0) > STEEP:
        # A guess that overshot an exponential link would drown the prior in rounding.
        mode = max(mode, evaluate(centre), key=lambda each: each.objective)
    for _ in range(max_steps):
        gradient = columns @ mode.slope - precision * (mode.point - centre)
        step = solve(precision, columns * np.sqrt(mode.curvature), gradient)
        while step @ gradient / 2 > tolerance:
            trial = evaluate(mode.point + step)
            if trial.objective > mode.objective:
                mode = trial
                break
            step /= 2
        else:
            break
    return mode


def fit_members(
    problem: Problem,
    members: Indices,
    start: Floats | None = None,
    *,
    tolerance: float = FIT_TOLERANCE,
) -> Mode:
    """The mode of the effects with only these columns in. It starts by default at their prior's."""
    centre, precision = problem.slab_mean[members], 1 / problem.slab_variance[members]
    columns, start = problem.columns[members], centre if start is None else start
    return find_mode(
        problem.likelihood, problem.offset, columns, centre, precision, start, tolerance=tolerance
    )
