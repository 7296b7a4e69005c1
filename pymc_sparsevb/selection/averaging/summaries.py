"""From an average over models to the problem's own columns: their moments, and draws."""

import numpy as np
from scipy.special import softmax

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.selection.averaging import evidence as kinds
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.conjugacy import Conjugacy
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import (
    BackTransform,
    ModelSpace,
    log_priors,
    prior_inclusion,
)
from pymc_sparsevb.selection.problem.posterior import Draws, Marginals
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale, draw_on_grid


def marginals(space: ModelSpace, back: BackTransform, sums: Floats) -> Marginals:
    inclusion, first, second = sums[:, space.n_base : -1]
    # A column that no model with any weight holds has no moments to speak of.
    mean, square = (
        np.divide(s, inclusion, out=np.zeros_like(s), where=inclusion > 0) for s in (first, second)
    )
    variance, masked = np.maximum(square - mean**2, 0), len(back.lengths)
    mean = np.append(mean[:masked] / back.lengths, mean[masked:] + back.rest)
    at_rest = sums[1, -1] * np.vecdot(back.rest_root, back.rest_root)
    variance = np.append(variance[:masked] / back.lengths**2, variance[masked:] + at_rest)
    if space.formula.kind != kinds.KNOWN_NOISE and space.formula.shape <= 1:
        variance = np.where(inclusion > 0, np.inf, 0.0)  # the tails are too heavy
    inclusion = np.clip(inclusion / sums[0, -1], 0, 1)
    inclusion[: space.starts[0] - space.n_base] = inclusion[masked:] = 1.0
    return Marginals(*(_spread(back, each) for each in (inclusion, mean, variance)))


def monte_carlo_errors(space: ModelSpace, back: BackTransform, average: Average) -> Floats | None:
    """Of each inclusion probability and, in sds, of each mean and roughly of each sd."""
    if average.errors is None:
        return None
    _, first, second = average.sums[:, space.n_base : -1]
    errors, variance = average.errors[:, space.n_base : -1], np.maximum(second - first**2, 1e-300)
    of_mean = errors[1] / np.sqrt(variance)
    return _spread(back, np.array([errors[0] * (errors[0] > 1e-12), of_mean, of_mean]))


def column_flags(space: ModelSpace, back: BackTransform, models: Flags) -> Flags:
    """Which of the problem's columns each model holds."""
    forced = np.ones((len(models), space.starts[0] - space.n_base), bool)
    outside = np.ones((len(models), len(back.rest)), bool)
    return _spread(
        back, np.hstack([forced, np.repeat(models, np.diff(space.starts), axis=1), outside])
    )


def draw_effects(
    problem: Problem,
    conjugacy: Conjugacy,
    space: ModelSpace,
    back: BackTransform,
    average: Average,
    rng: np.random.Generator,
) -> Draws:
    """One draw within each of the sampled models."""
    models = average.sampled
    if average.effects is None:
        scores, (estimates, errors) = scoring.estimates(space, models, rng)
    else:
        distinct, places = scoring.distinct(models)
        scores = scoring.score(space, distinct)[places]
        estimates, errors = average.effects, 0 * average.effects
    log_evidence, explained, sizes = scores.T
    if average.log_corrections is not None:
        log_evidence += average.log_corrections[len(average.best) :]
    formula, g, variance = space.formula, np.full(len(models), np.inf), np.ones(len(models))
    if formula.kind != kinds.KNOWN_NOISE:
        share = np.maximum(1 - explained / formula.total, kinds.LEAST_SHARE)
        spare = formula.degrees - sizes
        if formula.kind == kinds.EMPIRICAL:
            g = np.maximum((1 / share - 1) * spare / np.maximum(sizes, 1) - 1, 0)
        elif formula.kind == kinds.MIXTURE:
            nodes = np.exp(formula.log_g)
            heights = formula.log_weights + (formula.shape - sizes[:, None] / 2) * np.log1p(nodes)
            heights -= formula.shape * np.log1p(nodes * share[:, None])
            g = np.exp(draw_on_grid(formula.log_g, softmax(heights, axis=1), rng))
        squares = formula.total * (share + (1 - share) / (1 + g))
        if formula.kind == kinds.CRITERION:
            variance = squares / spare
        else:
            variance = squares / (2 * rng.standard_gamma(formula.shape, len(models)))
    shrinkage = (1 - 1 / (1 + g))[:, None]
    effects = shrinkage * estimates + np.sqrt(shrinkage * variance[:, None]) * errors
    at_rest = np.sqrt(variance)[:, None] * rng.standard_normal((len(models), len(back.rest)))
    outside = back.rest + effects @ space.functionals.T + at_rest @ back.rest_root.T
    effects = _spread(back, np.hstack([effects[:, space.n_base :] / back.lengths, outside]))

    def coordinates(scale: Scale) -> Floats:
        if scale is conjugacy.noise:
            # A criterion has no posterior for the noise, so it gets that of least squares.
            drawn = squares / rng.chisquare(spare) if formula.kind == kinds.CRITERION else variance
            return np.log(drawn) / (2 * scale.noise_power)
        if scale is conjugacy.mixture:
            return (np.log(g) - back.log_g) / (2 * scale.slab_power)
        return scale.draw_prior(len(models), rng)

    draw, column = np.nonzero(column_flags(space, back, models))
    scales = np.array([coordinates(scale) for scale in problem.scales]).T
    return Draws(
        draw, column, effects[draw, column], scales, log_evidence + log_priors(space, models)
    )


def _spread(back: BackTransform, values: np.ndarray) -> np.ndarray:
    """Put the last axis in the problem's order, with zeros for the columns that are never in."""
    result = np.zeros((*values.shape[:-1], back.n_columns), values.dtype)
    result[..., back.order] = values
    return result


def limited_prior(problem: Problem, space: ModelSpace, back: BackTransform) -> Floats:
    """Each column's prior inclusion probability under the limit on a model's size."""
    chances, free = problem.prior_inclusion.copy(), space.starts[[0, -1]] - space.n_base
    chances[back.order[slice(*free)]] = np.repeat(prior_inclusion(space), np.diff(space.starts))
    return chances
