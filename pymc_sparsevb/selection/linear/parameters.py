"""Newton's method for a family's own parameters, such as a Weibull's shape or some cutpoints.

A row's log-likelihood depends on them only through two coordinates. So a few finite differences in
those give the derivatives in any number of hyperparameters, by the chain rule.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.families.ordered import Ordered
from pymc_sparsevb.families.parameters import N_COORDINATES
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale

STEP = 1e-3  # of the differences, in a coordinate or a hyperparameter
LONGEST_STEP = 2.0  # in any hyperparameter, since a parabola holds only nearby
LEAST_INFORMATION = 0.1  # in any direction, which keeps a step finite on a plateau
MOST_HALVINGS = 20
GAP_STEPS = 30  # of Gauss and Newton's method, towards the gaps that the categories' shares give


@dataclass(frozen=True)
class ParameterExpansion:
    """The log posterior to second order in the hyperparameters `Problem.parameters`."""

    gradient: Floats
    information: Floats  # the negated Hessian
    cross: Floats  # the derivative of each row's slope, for each hyperparameter

    def profiled(self, loadings: Floats) -> "ParameterExpansion":
        """With the effects following. The predictor's covariance is loadings' loadings."""
        explained = self.cross @ loadings.T
        information = self.information - explained @ explained.T
        return ParameterExpansion(self.gradient, information, self.cross)

    @property
    def root(self) -> Floats:
        """Of the covariance. Where the posterior bends the wrong way, the bend's size serves."""
        values, vectors = np.linalg.eigh(self.information)
        return vectors / np.sqrt(np.maximum(np.abs(values), LEAST_INFORMATION))


def expand_parameters(
    problem: Problem, log_scales: Floats, predictor: Floats, variances: Floats | float = 0.0
) -> ParameterExpansion:
    """The expansion at one predictor.

    With the predictor's posterior `variances`, the gradient is that of Laplace's approximation.
    """
    family = cast(FormulaFamily, problem.likelihood).at(log_scales)
    jacobian = _jacobian(problem, log_scales)
    moving, units = np.flatnonzero(jacobian.any(axis=(0, 1))), np.eye(N_COORDINATES)
    jacobian, centre = jacobian[..., moving], family.derivatives(predictor)[0]

    def by_class(values: Floats) -> Floats:
        return np.bincount(family.classes, np.nan_to_num(values), len(family.coordinates))

    def differences(direction: Floats) -> tuple[Floats, Floats, Floats]:
        up, down = (
            np.array(family.with_coordinates(family.coordinates + step).derivatives(predictor))
            for step in (STEP * direction, -STEP * direction)
        )
        value, slope, curvature = (up - down) / (2 * STEP)
        bend = (2 * centre - up[0] - down[0]) / STEP**2
        return by_class(value - variances * curvature / 2), by_class(bend), np.nan_to_num(slope)

    gradient, cross = np.zeros(len(jacobian)), np.zeros((len(jacobian), len(predictor)))
    bends = np.zeros((len(family.coordinates), len(moving), len(moving)))
    for j, coordinate in enumerate(moving):
        scores, bends[:, j, j], slopes = differences(units[coordinate])
        gradient += jacobian[..., j] @ scores
        cross += jacobian[:, family.classes, j] * slopes
    if len(moving) == N_COORDINATES:
        both = differences(units.sum(axis=0))[1]
        bends[:, 0, 1] = bends[:, 1, 0] = (both - bends[:, 0, 0] - bends[:, 1, 1]) / 2
    if isinstance(family, Ordered):
        # An empty category's width is about exponential. One row in it gives a like mean and sd.
        rates, signs = family.gap_rates(predictor), np.array([-1.0, 1.0])[moving]
        widths = np.maximum(np.abs(np.diff(family.coordinates)[:, 0]), 1e-300)
        bends += rates[:, None, None] ** 2 * np.outer(signs, signs)
        gradient += jacobian @ signs @ np.minimum(1 / widths, 2 * rates)
    weighted = np.einsum("kca,cab->kcb", jacobian, bends)
    information = np.tensordot(weighted, jacobian, axes=([1, 2], [1, 2]))
    slopes, curvatures = np.transpose(
        [_expand_prior(problem.scales[k], log_scales[k]) for k in problem.parameters]
    )
    return ParameterExpansion(gradient + slopes, information + np.diag(curvatures), cross)


def parameter_step(problem: Problem, log_scales: Floats, expansion: ParameterExpansion) -> Floats:
    """Newton's step in all the log scales, cut short where it would leave the possible values."""
    root, step = expansion.root, np.zeros(len(log_scales))
    own = root @ (expansion.gradient @ root)
    step[problem.parameters] = own * LONGEST_STEP / max(np.abs(own).max(), LONGEST_STEP)
    return possible_step(problem, log_scales, step)


def possible_step(problem: Problem, log_scales: Floats, step: Floats) -> Floats:
    """The step within the parameters' priors, and halved until the family allows it."""
    step = step.copy()
    for k in problem.parameters:
        step[k] = np.clip(log_scales[k] + step[k], *problem.scales[k].support) - log_scales[k]
    for _ in range(MOST_HALVINGS):
        if problem.likelihood.at(log_scales + step).is_possible:
            return step
        step[problem.parameters] /= 2
    step[problem.parameters] = 0.0
    return step


def improve_parameters(
    problem: Problem, log_scales: Floats, predictor: Floats
) -> tuple[Floats, float]:
    """One step uphill with the predictor held, and what it gained in log density."""

    def log_density(point: Floats) -> float:
        prior = sum(problem.scales[k].log_prior(point[k]) for k in problem.parameters)
        return problem.likelihood.at(point).expand(predictor)[0] + prior

    step = parameter_step(problem, log_scales, expand_parameters(problem, log_scales, predictor))
    start = log_density(log_scales)
    for _ in range(MOST_HALVINGS):
        if (gain := log_density(log_scales + step) - start) >= 0:
            return log_scales + step, gain
        step /= 2
    return log_scales, 0.0


def first_parameters(problem: Problem) -> Floats:
    """Log scales of zero, but with any cutpoints as far apart as the data suggest.

    Their prior's centre often has them all equal, which is impossible.
    """
    log_scales, family = np.zeros(len(problem.scales)), problem.likelihood
    if not isinstance(family, Ordered) or not len(problem.parameters):
        return log_scales
    counts = np.bincount(family.classes, minlength=len(family.coordinates)) + 0.5
    wanted = np.diff(family.quantile(counts.cumsum()[:-1] / counts.sum()))
    bounds = np.transpose([problem.scales[k].support for k in problem.parameters])
    for _ in range(GAP_STEPS if len(wanted) else 0):
        misses = wanted - np.diff(family.mapping.coordinates(log_scales)[1:-1])[:, 0]
        if (np.abs(misses) < wanted / 10).all():
            break
        slopes = np.diff(_jacobian(problem, log_scales)[:, 1:-1])[..., 0]
        step = np.clip(np.linalg.lstsq(slopes.T, misses)[0], -LONGEST_STEP, LONGEST_STEP)
        log_scales[problem.parameters] = np.clip(log_scales[problem.parameters] + step, *bounds)
    return log_scales


def _jacobian(problem: Problem, log_scales: Floats) -> Floats:
    """The derivatives of the coordinates: by hyperparameter, class and coordinate."""
    mapping, numbers = cast(FormulaFamily, problem.likelihood).mapping, problem.parameters
    steps, curves = mapping.grid_steps[numbers], mapping.curves
    places = (log_scales[numbers] - mapping.grid_starts[numbers]) / steps
    cells = np.clip(places, 0, curves.shape[1] - 2).astype(np.intp)
    slopes = (curves[numbers, cells + 1] - curves[numbers, cells]) / steps
    return mapping.loadings[numbers] * slopes[:, None, None]


def _expand_prior(scale: Scale, log_scale: float) -> tuple[float, float]:
    """The slope and the negated curvature of the table, at its nearest inner point."""
    lowest, highest = np.searchsorted(scale.grid, scale.support)
    cell = int(np.clip(round((log_scale - scale.grid[0]) / scale.spacing), lowest + 1, highest - 1))
    below, here, above = scale.log_density[cell - 1 : cell + 2]
    curvature = (2 * here - below - above) / scale.spacing**2
    slope = (above - below) / (2 * scale.spacing) - curvature * (log_scale - scale.grid[cell])
    # A bounded prior may be flat, and still leaves only so much room.
    return slope, max(curvature, 0.0) + 12 / np.ptp(scale.support) ** 2
