"""The steps of `fit_mfvb` in order: the variational optimum, the search for modes, the chains."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pymc_sparsevb.runtime.interrupts import keeping_finished_work
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.linear.working_model import split_random_effects
from pymc_sparsevb.selection.mcmc.run import ChainFit
from pymc_sparsevb.selection.mcmc.until_precise import sample_until_precise
from pymc_sparsevb.selection.mixed import find_working_model, widen_fit, widen_marginals
from pymc_sparsevb.selection.modes.search import PosteriorMode, find_modes
from pymc_sparsevb.selection.problem.posterior import Marginals, Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.screening import (
    can_screen,
    sample_screened,
    screened_modes,
    screened_steps,
    widen,
)
from pymc_sparsevb.selection.variational.optimise import mean_field_steps
from pymc_sparsevb.selection.variational.state import Optimum

# A mode is another reading of the data if one of its log scales is this far from the optimum's, and
# this many of its own sds.
OTHER_READING, OTHER_READING_SDS = 0.5, 3


def fit_mean_field(
    problem: Problem,
    first: Position,
    rng: np.random.Generator,
    report: Report,
    *,
    survives_interrupt: bool,
) -> Optimum:
    """The best bound that the search finds, starting from the model and the scales of `first`."""
    steps = _variational_steps(problem, first, report)
    optimum = last_step(steps, report, survives_interrupt=survives_interrupt)
    if problem.scales and optimum.converged:
        optimum, _ = _search_modes(problem, optimum, rng, report)
    return optimum


def fit_exactly(
    problem: Problem,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> tuple[Optimum, Marginals, ChainFit]:
    """The variational optimum with its marginals, and the chains from the modes it leads to."""
    whole, split = problem, split_random_effects(problem)
    if split is None:
        problem, log_scales = prepare(problem)
        problem = problem if can_screen(problem) else problem.dense()
        first = Position.empty(problem, log_scales)
    else:
        problem, first, estimate = find_working_model(split)
    optimum = last_step(
        _variational_steps(problem, first, report), report, survives_interrupt=False
    )
    optimum, modes = _search_modes(problem, optimum, rng, report)
    options, marginals = (chains, draws, rng, mapper, report), widen(problem, optimum)
    if optimum.shortlist is not None:
        return optimum, marginals, sample_screened(problem, optimum.shortlist, modes, *options)
    fit = sample_until_precise(problem.dense(), modes, *options)
    if split is None:
        return optimum, marginals, fit
    means = whole.slab_mean[split.places] + estimate.random
    marginals = widen_marginals(split, marginals, means, np.full(len(means), np.nan))
    return optimum, marginals, widen_fit(whole, split, fit)


def sample_from_modes(
    problem: Problem,
    sample: Callable[[Problem, list[PosteriorMode]], ChainFit],
    rng: np.random.Generator,
) -> ChainFit:
    """Search for the modes without a variational fit, and run these chains from them."""
    if (split := split_random_effects(problem)) is None:
        problem, log_scales = prepare(problem.dense())
        return sample(problem, find_modes(problem, Position.empty(problem, log_scales), rng))
    working, start, _ = find_working_model(split)
    return widen_fit(problem, split, sample(working, find_modes(working, start, rng)))


def last_step(steps: Iterator[Optimum], report: Report, *, survives_interrupt: bool) -> Optimum:
    """Run an ascent to its end. After Ctrl-C, it may return the last step that was finished."""
    optimum = next(steps)
    with keeping_finished_work(lambda: survives_interrupt) as interrupt:
        for sweeps, optimum in enumerate(steps, start=2):  # noqa: B007
            report("Coordinate ascent", sweeps, None)
    return replace(optimum, converged=False) if interrupt.happened else optimum


def _variational_steps(problem: Problem, first: Position, report: Report) -> Iterator[Optimum]:
    steps = screened_steps if can_screen(problem) else mean_field_steps
    return steps(problem, first, report)


def _search_modes(
    problem: Problem, optimum: Optimum, rng: np.random.Generator, report: Report
) -> tuple[Optimum, list[PosteriorMode]]:
    """The posterior's modes, and a better optimum if the best of them has other scales.

    Effects far out in their prior can be read as large with little noise, or as small with much.
    Coordinate ascent never leaves the reading that it starts in.
    """
    report("Searching for modes", 0, None)
    if (shortlist := optimum.shortlist) is None:
        start = optimum.position(problem)
        modes = find_modes(problem.dense(), start, rng)
    else:
        start = optimum.position(problem, shortlist.chosen)
        modes = screened_modes(problem, shortlist, start, rng)
    best = modes[0]
    distances = np.abs(best.position.log_scales - start.log_scales)
    if (distances > np.maximum(OTHER_READING_SDS * best.spreads, OTHER_READING)).any():
        (rival,) = deque(_variational_steps(problem, best.position, report), maxlen=1)
        optimum = max(optimum, rival, key=lambda each: each.bounds[-1])
    return optimum, modes
