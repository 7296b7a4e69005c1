"""From an average over models to the problem's own columns: their moments, and draws."""

import numpy as np
from scipy.special import softmax

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.conjugacy import Conjugacy
from pymc_sparsevb.selection.averaging.evidence import (
    CRITERION,
    EMPIRICAL,
    KNOWN_NOISE,
    LEAST_SHARE,
    MIXTURE,
)
from pymc_sparsevb.selection.averaging.group_prior import inclusion_within_limit, log_priors
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import BackTransform, ModelSpace
from pymc_sparsevb.selection.averaging.sums import (
    FIRST,
    INCLUSION,
    NOISE_SUM,
    ROUNDING,
    TOTAL_WEIGHT,
)
from pymc_sparsevb.selection.problem.posterior import Draws, Marginals, StandardErrors
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale, draw_on_grid


def marginals(space: ModelSpace, back: BackTransform, sums: Floats) -> Marginals:
    """The moments of the problem's own columns, from the table of sums.py."""
    inclusion, first, second = sums[:, space.n_base : -1]
    # A column that no model with any weight holds has no moments to speak of.
    mean, square = (
        np.divide(s, inclusion, out=np.zeros_like(s), where=inclusion > 0) for s in (first, second)
    )
    variance, masked = np.maximum(square - mean**2, 0), len(back.lengths)
    mean = np.append(mean[:masked] / back.lengths, mean[masked:] + back.rest)
    at_rest = sums[NOISE_SUM] * np.vecdot(back.rest_root, back.rest_root)
    variance = np.append(variance[:masked] / back.lengths**2, variance[masked:] + at_rest)
    if space.formula.kind != KNOWN_NOISE and space.formula.shape <= 1:
        variance = np.where(inclusion > 0, np.inf, 0.0)  # the tails are too heavy
    inclusion = np.clip(inclusion / sums[TOTAL_WEIGHT], 0, 1)
    inclusion[: space.starts[0] - space.n_base] = inclusion[masked:] = 1.0
    return Marginals(*(_spread(back, each) for each in (inclusion, mean, variance)))


def monte_carlo_errors(
    space: ModelSpace, back: BackTransform, average: Average
) -> StandardErrors | None:
    """The standard errors for the problem's own columns.

    None if the average is exact. An sd's error is taken to be that of the mean.
    """
    if average.errors is None:
        return None
    _, first, second = average.sums[:, space.n_base : -1]
    errors, variance = average.errors[:, space.n_base : -1], np.maximum(second - first**2, 1e-300)
    of_inclusion = errors[INCLUSION] * (errors[INCLUSION] > ROUNDING)
    of_mean = errors[FIRST] / np.sqrt(variance)
    return StandardErrors(*_spread(back, np.array([of_inclusion, of_mean, of_mean])))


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
        (log_evidence, explained, sizes), (estimates, errors) = scoring.estimates(
            space, models, rng
        )
    else:
        distinct, places = scoring.distinct(models)
        log_evidence, explained, sizes = (each[places] for each in scoring.score(space, distinct))
        estimates, errors = average.effects, 0 * average.effects
    if average.log_corrections is not None:
        log_evidence += average.log_corrections[len(average.best) :]
    formula, g, variance = space.formula, np.full(len(models), np.inf), np.ones(len(models))
    if formula.kind != KNOWN_NOISE:
        share = np.maximum(1 - explained / formula.total, LEAST_SHARE)
        spare = formula.degrees - sizes
        if formula.kind == EMPIRICAL:
            g = np.maximum((1 / share - 1) * spare / np.maximum(sizes, 1) - 1, 0)
        elif formula.kind == MIXTURE:
            nodes = np.exp(formula.log_g)
            log_densities = formula.log_weights + (formula.shape - sizes[:, None] / 2) * np.log1p(
                nodes
            )
            log_densities -= formula.shape * np.log1p(nodes * share[:, None])
            g = np.exp(draw_on_grid(formula.log_g, softmax(log_densities, axis=1), rng))
        squares = formula.total * (share + (1 - share) / (1 + g))
        if formula.kind == CRITERION:
            variance = squares / spare
        else:
            variance = squares / (2 * rng.standard_gamma(formula.shape, len(models)))
    shrinkage = (1 - 1 / (1 + g))[:, None]
    effects = shrinkage * estimates + np.sqrt(shrinkage * variance[:, None]) * errors
    at_rest = np.sqrt(variance)[:, None] * rng.standard_normal((len(models), len(back.rest)))
    outside = back.rest + effects @ space.functionals.T + at_rest @ back.rest_root.T
    effects = _spread(back, np.hstack([effects[:, space.n_base :] / back.lengths, outside]))

    def log_scales(scale: Scale) -> Floats:
        if scale is conjugacy.noise:
            # A criterion has no posterior for the noise, so it gets that of least squares.
            drawn = squares / rng.chisquare(spare) if formula.kind == CRITERION else variance
            return np.log(drawn) / (2 * scale.noise_power)
        if scale is conjugacy.mixture:
            return (np.log(g) - back.log_g) / (2 * scale.slab_power)
        return scale.draw_prior(len(models), rng)

    draw, column = np.nonzero(column_flags(space, back, models))
    scales = np.array([log_scales(scale) for scale in problem.scales]).T
    return Draws(
        draw, column, effects[draw, column], scales, log_evidence + log_priors(space.prior, models)
    )


def _spread(back: BackTransform, values: np.ndarray) -> np.ndarray:
    """Put the last axis in the problem's order, with zeros for the columns that are never in."""
    result = np.zeros((*values.shape[:-1], back.n_columns), values.dtype)
    result[..., back.order] = values
    return result


def limited_prior(problem: Problem, space: ModelSpace, back: BackTransform) -> Floats:
    """Each column's prior inclusion probability under the limit on a model's size."""
    probabilities, free = problem.model_prior.inclusion.copy(), space.starts[[0, -1]] - space.n_base
    probabilities[back.order[slice(*free)]] = np.repeat(
        inclusion_within_limit(space.prior), np.diff(space.starts)
    )
    return probabilities
