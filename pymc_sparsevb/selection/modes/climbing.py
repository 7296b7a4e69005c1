"""Climb from any model to a mode of the posterior, and weigh that mode.

The height is Laplace's approximation to log p(model, scales | y), with the effects integrated out.
The climb takes turns: the scales given the model, then the model given the scales. Where the model
separates the rows, expectation propagation takes over from Laplace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.selection.linear.cholesky import log_determinant
from pymc_sparsevb.selection.linear.subset_search import Subset, fit_subset, improve_subset
from pymc_sparsevb.selection.linear.sweep import Sites
from pymc_sparsevb.selection.modes.candidates import scan_at
from pymc_sparsevb.selection.modes.propagation import Propagated, has_walls, propagate
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale

MOST_SCALE_STEPS, LEAST_SCALE_GAIN = 30, 0.02
# The climb in a dense posterior gains a little at every step, and leads nowhere new.
MOST_MODEL_STEPS = 25
FLIPS_AT_WALLS = 3


@dataclass(frozen=True)
class FittedModel:
    """A model with its scales at a maximum."""

    position: Position
    subset: Subset
    spreads: Floats  # roughly, the posterior sds of the scales' coordinates
    log_mass: float  # of the model, with the scales integrated out
    propagated: Propagated | None  # if it separates the rows

    @property
    def sites(self) -> Sites | None:
        return None if self.propagated is None else self.propagated.sites


def fit_scales(problem: Problem, start: Position) -> FittedModel:
    """The nearest maximum of the scales within the model of `start`."""
    members = np.flatnonzero(start.included)
    height, subset = _height(problem, members, start.effects, start.coordinates)
    position = Position.of(problem, members, subset.mode.point, start.coordinates)
    for _ in range(MOST_SCALE_STEPS):
        step, spreads, log_width = _scale_step(problem, subset, position.coordinates)
        last = height
        while height == last and (np.abs(step) > spreads / 4).any():
            coordinates = position.coordinates + step
            trial_height, trial = _height(problem, members, position.effects, coordinates)
            if trial_height > height:
                height, subset = trial_height, trial
                position = Position.of(problem, members, trial.mode.point, coordinates)
            step /= 2
        if height < last + LEAST_SCALE_GAIN:
            break
    log_mass = height + log_width + problem.pool_prior[problem.pooled[members].sum()]
    propagated = None
    if has_walls(problem, subset):
        now = problem.at(position.coordinates)
        propagated = propagate(now, subset)
        volume = log_determinant(subset.root) - np.log(now.slab_variance[members]).sum()
        log_mass += propagated.log_evidence - (subset.mode.objective + volume / 2)
    return FittedModel(position, subset, spreads, log_mass, propagated)


def neighbours(problem: Problem, summit: FittedModel) -> Iterator[FittedModel]:
    """Models a few flips away that may be better, each with its own scales."""
    position, subset = summit.position, summit.subset
    now = problem.at(position.coordinates, problem.pool_log_odds(position.included))
    if summit.propagated is None:
        if problem.pool is not None:
            subset = fit_subset(now, subset.members, position.effects, laplace=True)
        if (better := improve_subset(now, subset, laplace=True)) is not None:
            moved = Position.of(problem, better.members, better.mode.point, position.coordinates)
            yield fit_scales(problem, moved)
        return
    # No Gaussian can say which flips keep the rows separated, so the likeliest few are fitted.
    leads = np.flatnonzero(problem.selectable & problem.leads)
    log_odds = scan_at(problem, position, summit.sites).flip_log_odds[leads]
    for lead in leads[np.argsort(-log_odds)[:FLIPS_AT_WALLS]]:
        included = position.included ^ (problem.lead_of == lead)
        yield fit_scales(problem, Position(included, problem.slab_mean, position.coordinates))


def pushed(problem: Problem, position: Position, log_factor: float) -> Position:
    """With the slabs wider by exp(log_factor), and the noise smaller by as much."""
    coordinates = position.coordinates.copy()
    for number, scale in enumerate(problem.scales):
        if power := -scale.noise_power or scale.slab_power:
            moved = coordinates[number] + log_factor / power
            coordinates[number] = np.clip(moved, *scale.support)
    return replace(position, coordinates=coordinates)


def _height(
    problem: Problem, members: Indices, guess: Floats, coordinates: Floats
) -> tuple[float, Subset]:
    now = problem.at(coordinates)
    subset = fit_subset(now, members, guess, laplace=True)
    prior = sum(map(Scale.log_prior, problem.scales, coordinates))
    return subset.bound + now.likelihood.constants.sum() + prior, subset


def _scale_step(
    problem: Problem, subset: Subset, coordinates: Floats
) -> tuple[Floats, Floats, float]:
    """MacKay's update of the coordinates, their sds, and the log of their peak's volume.

    An effect counts as 1 - (posterior variance / prior variance) observations of its scale, and
    takes as many degrees of freedom from the noise. That gives each scale the evidence's own slope.
    """
    step, spreads, log_width = np.zeros(len(coordinates)), np.ones(len(coordinates)), 0.0
    if not problem.scales:
        return step, spreads, log_width
    now, members = problem.at(coordinates), subset.members
    powers, classes = problem.scale_classes
    variance = now.slab_variance[members]
    determined = 1 - np.vecdot(subset.root, subset.root) / variance
    distances = (subset.mode.point - now.slab_mean[members]) ** 2 / variance
    counts = np.bincount(classes[members], determined, len(powers)).astype(float)
    squares = np.bincount(classes[members], distances, len(powers)).astype(float)
    if problem.likelihood.has_noise:
        counts[-1] = problem.n_rows - determined.sum()
        squares[-1] = -2 * subset.mode.objective - distances.sum()
    for number, scale in enumerate(problem.scales):
        heights = scale.log_conditional(coordinates[number], powers[:, number], counts, squares)
        chances, cell = softmax(heights), scale.grid[1] - scale.grid[0]
        step[number] = scale.grid[heights.argmax()] - coordinates[number]
        spreads[number] = np.sqrt(chances @ (scale.grid - chances @ scale.grid) ** 2 + cell**2 / 12)
        log_width += logsumexp(heights) - heights.max() + np.log(cell)
        squares *= np.exp(-2 * np.clip(powers[:, number] * step[number], -100, 100))
    return step, spreads, log_width
