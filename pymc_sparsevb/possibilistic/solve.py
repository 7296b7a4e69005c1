"""From a statistic to its contour, by any of the methods."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.possibilistic.contours import matching
from pymc_sparsevb.possibilistic.contours.cuts import complete, draw_inner
from pymc_sparsevb.possibilistic.contours.parametric import (
    Chart,
    ParametricContour,
    dirichlet_family,
    draw_inside,
    wald_family,
)
from pymc_sparsevb.possibilistic.contours.simulation import Simulator
from pymc_sparsevb.possibilistic.contours.statistic import Statistic
from pymc_sparsevb.possibilistic.contours.stitched import Precision, StitchedContour, stitch
from pymc_sparsevb.possibilistic.contours.trials import run_trials
from pymc_sparsevb.possibilistic.settings import Settings

# Standard errors of at most 0.007 always, and 0.003 if that takes no more than a moment.
DEFAULT_PRECISION = Precision(least=5000, wanted=25_000, budget=2.5e8)
TRIAL_SHARE = 0.25  # of the budget
ACCEPTABLE_SHARE = 0.25  # of the least effective size: a fit warns at twice the intended error


@dataclass(frozen=True)
class Solution:
    contour: StitchedContour | ParametricContour
    effective_size: float  # the simulations that each value of the contour is worth
    converged: bool
    interrupted: bool = False


def solve(
    statistic: Statistic,
    chart: Chart,
    settings: Settings,
    simulator: Simulator,
    precision: Precision = DEFAULT_PRECISION,
) -> Solution:
    """The contour by the method that the settings name.

    `chart` is the scale of a parametric one.
    """
    if settings.simulations is not None:
        precision = Precision(settings.simulations, settings.simulations, precision.budget)
    statistic = run_trials(statistic, precision.budget * TRIAL_SHARE, simulator)
    alpha, family = settings.alpha, None
    if settings.method != "stitched":
        wald = wald_family(statistic, chart, simulator.rng)
        family = dirichlet_family(wald) if settings.family == "dirichlet" else wald
        if settings.stopping == "published":
            count = settings.simulations or matching.PUBLISHED_SIMULATIONS
            if settings.method == "mass":
                return Solution(
                    matching.published_mass(family, alpha, count, simulator), count, True
                )
            return Solution(matching.published_boundary(wald, alpha, count, simulator), count, True)

    stitched = stitch(statistic, precision, simulator)
    size = min(interpolant.effective_size for interpolant in stitched.interpolants)
    if stitched.atoms is not None:
        size = min(precision.wanted, stitched.atoms.most_effective_size)
    contour: StitchedContour | ParametricContour = stitched
    if family is not None and settings.method == "mass":
        contour = matching.match_mass(family, stitched, alpha, simulator.rng)
    elif family is not None:
        contour = matching.match_boundary(wald, stitched, alpha)
    converged = size >= precision.least * ACCEPTABLE_SHARE and not stitched.interrupted
    return Solution(contour, size, converged, stitched.interrupted)


def draw_parameters(
    contour: StitchedContour | ParametricContour, count: int, rng: np.random.Generator
) -> Floats:
    """Draws of all the parameters from the contour's inner probabilistic approximation."""
    if isinstance(contour, StitchedContour):
        return complete(contour.statistic, draw_inner(contour, count, rng), rng)
    return complete(contour.statistic, draw_inside(contour, count, rng), rng)
