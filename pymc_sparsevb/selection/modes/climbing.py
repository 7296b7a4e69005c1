"""Climb from any model to a mode of the posterior, and weigh that mode.

The climb is on Laplace's approximation to log p(model, scales | y), with the effects integrated
out. It takes turns: the scales given the model, then the model given the scales. Where the model
separates the rows, expectation propagation takes over from Laplace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.selection.linear.cholesky import log_determinant
from pymc_sparsevb.selection.linear.parameters import expand_parameters, parameter_step
from pymc_sparsevb.selection.linear.sites import Sites, sites_for
from pymc_sparsevb.selection.linear.subset_search import Subset, fit_subset, improve_subset
from pymc_sparsevb.selection.linear.sweep import scan_at
from pymc_sparsevb.selection.modes.propagation import Propagated, is_separated, propagate
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale

# The scales need only be near their maximum: the climb stops at this many steps, at this gain in
# log density, or at a step of this many sds.
MOST_SCALE_STEPS, LEAST_SCALE_GAIN, LEAST_SCALE_STEP = 30, 0.02, 0.25
# The climb in a dense posterior gains a little at every step, and leads nowhere new.
MOST_MODEL_STEPS = 25
FLIPS_IF_SEPARATED = 3  # neighbours to fit, each by expectation propagation


@dataclass(frozen=True)
class FittedModel:
    """A model with its scales at a maximum."""

    position: Position
    subset: Subset
    spreads: Floats  # roughly, the posterior sds of the log scales
    log_mass: float  # of the model, with the scales integrated out
    propagated: Propagated | None  # if it separates the rows

    def sites(self, problem: Problem) -> Sites | None:
        """Those of expectation propagation, if it was needed."""
        return None if self.propagated is None else sites_for(problem, self.propagated.sites)


def fit_scales(problem: Problem, start: Position) -> FittedModel:
    """The nearest maximum of the scales within the model of `start`."""
    members = np.flatnonzero(problem.model_prior.nearest_allowed(start.included))
    log_density, subset = _log_density(problem, members, start.effects, start.log_scales)
    position = Position.of(problem, members, subset.mode.point, start.log_scales)
    for _ in range(MOST_SCALE_STEPS):
        step, spreads, log_width = _scale_step(problem, subset, position.log_scales)
        last = log_density
        while log_density == last and (np.abs(step) > spreads * LEAST_SCALE_STEP).any():
            log_scales = position.log_scales + step
            trial_density, trial = _log_density(problem, members, position.effects, log_scales)
            if trial_density > log_density:
                log_density, subset = trial_density, trial
                position = Position.of(problem, members, trial.mode.point, log_scales)
            step /= 2
        if log_density < last + LEAST_SCALE_GAIN:
            break
    log_mass = log_density + log_width + problem.model_prior.coupling_term(members)
    propagated = None
    if is_separated(problem, subset):
        now = subset.problem
        propagated = propagate(now, subset)
        volume = log_determinant(subset.root) - np.log(now.slab_variance[members]).sum()
        log_mass += propagated.log_evidence - (subset.mode.objective + volume / 2)
    return FittedModel(position, subset, spreads, log_mass, propagated)


def neighbours(problem: Problem, fitted: FittedModel) -> Iterator[FittedModel]:
    """Models a few flips away that may be better, each with its own scales."""
    position, subset = fitted.position, fitted.subset
    now = problem.around(position.included, position.log_scales)
    if fitted.propagated is None:
        if not problem.model_prior.is_independent:
            subset = fit_subset(now, subset.members, position.effects, laplace=True)
        if (better := improve_subset(now, subset, laplace=True)) is not None:
            moved = Position.of(problem, better.members, better.mode.point, position.log_scales)
            yield fit_scales(problem, moved)
        return
    # No Gaussian can say which flips keep the rows separated, so the likeliest few are fitted.
    groups = np.flatnonzero(problem.groups.can_flip)
    log_odds = scan_at(problem, position, fitted.sites(problem)).flip_log_odds[groups]
    for group in groups[np.argsort(-log_odds)[:FLIPS_IF_SEPARATED]]:
        included = position.included ^ (problem.groups.of_column == group)
        yield fit_scales(problem, Position(included, problem.slab_mean, position.log_scales))


def pushed(problem: Problem, position: Position, log_factor: float) -> Position:
    """The position with its slabs wider by exp(log_factor), and its noise smaller by as much."""
    log_scales = position.log_scales.copy()
    for number, scale in enumerate(problem.scales):
        if not scale.is_parameter and (power := -scale.noise_power or scale.slab_power):
            moved = log_scales[number] + log_factor / power
            log_scales[number] = np.clip(moved, *scale.support)
    return replace(position, log_scales=log_scales)


def _log_density(
    problem: Problem, members: Indices, guess: Floats, log_scales: Floats
) -> tuple[float, Subset]:
    now = problem.at(log_scales)
    subset = fit_subset(now, members, guess, laplace=True)
    prior = sum(map(Scale.log_prior, problem.scales, log_scales))
    return subset.bound + now.likelihood.constants.sum() + prior, subset


def _scale_step(
    problem: Problem, subset: Subset, log_scales: Floats
) -> tuple[Floats, Floats, float]:
    """MacKay's update of the log scales, their sds, and the log of their peak's volume.

    An effect counts as 1 - (posterior variance / prior variance) observations of its scale, and
    takes as many degrees of freedom from the noise. That gives each scale the evidence's own slope.
    """
    step, spreads, log_width = np.zeros(len(log_scales)), np.ones(len(log_scales)), 0.0
    if not problem.scales:
        return step, spreads, log_width
    now, members = subset.problem, subset.members
    powers, classes = problem.scale_classes
    variance = now.slab_variance[members]
    determined = 1 - np.vecdot(subset.root, subset.root) / variance
    distances = (subset.mode.point - now.slab_mean[members]) ** 2 / variance
    counts = np.bincount(classes[members], determined, len(powers)).astype(float)
    squares = np.bincount(classes[members], distances, len(powers)).astype(float)
    if problem.likelihood.has_noise:
        counts[-1] = problem.n_rows - determined.sum()
        squares[-1] = -2 * subset.mode.objective - distances.sum()
    if len(problem.parameters):
        loadings = subset.root.T @ problem.columns[members]
        variances = (loadings**2).sum(axis=0)
        expansion = expand_parameters(problem, log_scales, subset.mode.predictor, variances)
        expansion = expansion.profiled(loadings)
        step, root = parameter_step(problem, log_scales, expansion), expansion.root
        spreads[problem.parameters] = np.linalg.norm(root, axis=1)
        log_width = np.linalg.slogdet(root * np.sqrt(2 * np.pi))[1]
    for number, scale in enumerate(problem.scales):
        if scale.is_parameter:
            continue
        log_densities = scale.log_conditional(
            log_scales[number], powers[:, number], counts, squares
        )
        step[number] = scale.grid[log_densities.argmax()] - log_scales[number]
        spreads[number] = np.sqrt(scale.variance(log_densities))
        log_width += logsumexp(log_densities) - log_densities.max() + np.log(scale.spacing)
        squares *= np.exp(-2 * np.clip(powers[:, number] * step[number], -100, 100))
    return step, spreads, log_width
