"""Fit a mixed model: search and sample on its working model, and put the answer back together."""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.diagnostics import batch_means_errors
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.linear.working_model import (
    RandomFit,
    Split,
    fit_random_effects,
    working_model,
)
from pymc_sparsevb.selection.mcmc.run import ChainFit
from pymc_sparsevb.selection.modes.climbing import MOST_MODEL_STEPS, fit_scales, neighbours
from pymc_sparsevb.selection.problem.posterior import Draws, Marginals, Position, StandardErrors
from pymc_sparsevb.selection.problem.regression import Problem

MOST_ROUNDS = 4  # of estimating the random effects in a model, and climbing to a better model


def find_working_model(split: Split) -> tuple[Problem, Position, RandomFit]:
    """The working model at a good model of the other columns, and that model."""
    rest, log_scales = prepare(split.rest)
    unknown = np.full(len(log_scales), np.nan)
    fit = RandomFit(Position.empty(rest, log_scales), np.zeros(len(split.places)), unknown)
    for _ in range(MOST_ROUNDS):
        fit = fit_random_effects(split, rest, fit)
        working = working_model(split, rest, fit)
        best = fit_scales(working, fit.position)
        for _ in range(MOST_MODEL_STEPS):
            if (
                better := max([best, *neighbours(working, best)], key=lambda each: each.log_mass)
            ) is best:
                break
            best = better
        if np.array_equal(best.position.included, fit.position.included):
            break
        # The new effects take over from u what they can explain of it.
        random = best.position.predictor(working)[rest.n_rows :]
        fit = replace(fit, position=best.position, random=random)
    return working, best.position, fit


def widen_marginals(split: Split, own: Marginals, means: Floats, variances: Floats) -> Marginals:
    """Those of the working model's columns, with these moments of the random effects."""
    return Marginals(
        _merge(split, own.inclusion, np.ones(len(means))),
        _merge(split, own.mean_if_included, means),
        _merge(split, own.variance_if_included, variances),
    )


def widen_fit(problem: Problem, split: Split, fit: ChainFit) -> ChainFit:
    """The fit of the whole problem, from that of its working model."""
    draws, n_kept, n_scales = fit.draws, len(split.kept), len(problem.scales)
    centres, random = problem.slab_mean[split.places], fit.random_effects
    count, n_random = len(draws.log_scales), len(split.places)
    draw = np.append(draws.draw, np.arange(count).repeat(n_random))
    order = np.argsort(draw, kind="stable")
    column = np.append(split.kept[draws.column], np.tile(split.places, count))
    effect = np.append(draws.effect, draws.random_effects + centres)
    r_hat, ess = (
        np.append(_merge(split, each[:n_kept], each[n_kept + n_scales :]), each[n_kept:][:n_scales])
        for each in (fit.diagnostics.r_hat, fit.diagnostics.ess)
    )
    means, variances = random.mean(axis=(0, 1, 2)), random.var(axis=(0, 1, 2))
    of_mean, of_variance = (
        batch_means_errors(each.mean(axis=2)) for each in (random, (random - means) ** 2)
    )
    errors = 0 * means, of_mean / np.sqrt(variances), of_variance / (2 * variances)
    return replace(
        fit,
        marginals=widen_marginals(split, fit.marginals, centres + means, variances),
        draws=Draws(
            draw[order], column[order], effect[order], draws.log_scales, draws.log_densities
        ),
        errors=StandardErrors(
            *(_merge(split, *pair) for pair in zip(fit.errors, errors, strict=True))
        ),
        diagnostics=replace(fit.diagnostics, r_hat=r_hat, ess=ess),
    )


def _merge(split: Split, of_kept: Floats, of_random: Floats) -> Floats:
    values = np.empty(len(split.kept) + len(split.places))
    values[split.kept], values[split.places] = of_kept, of_random
    return values
