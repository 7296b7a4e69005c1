"""The sampler's chain as one block of a Gibbs sampler, whose other variables keep changing.

Each transition gets a new problem: the block given the other variables. What the chain has learnt
carries over, except for the sites. Those are made afresh, about effects that adapt only while
tuning. So the proposals depend on the other variables, but never on the block's own position.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.joint import JointLikelihood
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.linear.newton import fit_members
from pymc_sparsevb.selection.linear.sites import Sites, sites_at
from pymc_sparsevb.selection.mcmc.adaptation import (
    Adaptation,
    adapt,
    adapt_step_sizes,
    init,
    plan,
    rescan,
    with_modes,
)
from pymc_sparsevb.selection.mcmc.chain import Batch, Tuning, step
from pymc_sparsevb.selection.modes.search import find_modes
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

ITERATIONS = 4  # of the kernel in a transition, which make about one sweep
# PyMC 5 doesn't say how long the tuning will be. So the chain adapts when its number of transitions
# has doubled, up to windows of this length, and searches again at these numbers.
LONGEST_WINDOW, SEARCHES = 64, (16, 64, 256)
SCAN_EVERY = 4  # transitions


@dataclass(frozen=True)
class BlockTuning:
    """What one chain has learnt about one block."""

    learnt: Adaptation
    tuning: Tuning
    centre: Floats  # the effects about which the sites are made
    is_coupled: bool
    # The Normals that stand in for any flat priors.
    flat_mean: Floats
    flat_variance: Floats
    batches: tuple[Batch, ...] = ()  # since it last adapted
    transitions: int = 0


def start_block(problem: Problem, rng: np.random.Generator) -> tuple[BlockTuning, Position]:
    """A first tuning, and one of the modes to start from. Neither depends on any position.

    The other variables are still at their initial values, so a noise scale may be off by orders of
    magnitude. The search therefore divides the log density by its dispersion in the smallest model,
    sum(slope^2) / sum(curvature), which is near 1 once they fit.
    """
    is_coupled = _likelihood(problem).couples_rows(problem.offset)
    problem, log_scales = prepare(_with_likelihood(problem, is_coupled=is_coupled))
    empty = Position.empty(problem, log_scales)
    smallest = fit_members(problem.at(log_scales), np.flatnonzero(empty.included))
    with np.errstate(all="ignore"):
        power = smallest.curvature.sum() / (smallest.slope @ smallest.slope)
    tempered, log_scales = prepare(
        _with_likelihood(problem, power=power if 0 < power < np.inf else 1.0)
    )
    modes = find_modes(tempered, Position.empty(problem, log_scales), rng)
    position = modes[rng.integers(len(modes))].position
    learnt = rescan(tempered, init(tempered, modes, [position], rng), [position])
    flat = problem.slab_mean, problem.slab_variance
    return BlockTuning(learnt, plan(problem, learnt), position.effects, is_coupled, *flat), position


def move_block(
    problem: Problem,
    state: BlockTuning,
    position: Position,
    rng: np.random.Generator,
    *,
    is_tuning: bool,
) -> tuple[BlockTuning, Position]:
    """One transition. Unless it is tuning, it leaves the problem's posterior invariant."""
    problem = _with_likelihood(problem, is_coupled=state.is_coupled)
    if (flat := np.isinf(problem.slab_variance)).any():
        problem = problem.changed(
            slab_mean=np.where(flat, state.flat_mean, problem.slab_mean),
            slab_variance=np.where(flat, state.flat_variance, problem.slab_variance),
        )
    sites = _sites_about(problem, state.centre)
    tuning = _with_sites(problem, state, sites)
    batch = step(problem, tuning, position, rng, iterations=ITERATIONS)
    if errors := _likelihood(problem).errors:
        raise errors[0]
    if is_tuning:
        learnt = replace(adapt_step_sizes(state.learnt, [batch]), sites=sites)
        batches, count = (*state.batches, batch), state.transitions + 1
        state = _learn(
            problem, replace(state, learnt=learnt, batches=batches, transitions=count), rng
        )
    return state, batch.end


def compile_kernel() -> None:
    """Compile it, or load it from disk, once for all the processes that will run chains."""
    likelihood = JointLikelihood.over(lambda eta: (-eta @ eta / 2, -eta), 2)
    prior, rng = ModelPrior.of(np.full(2, 0.5)), np.random.default_rng(0)
    problem = Problem(np.eye(2), np.ones(2), likelihood, prior, np.zeros(2), np.ones(2))
    move_block(problem, *start_block(problem, rng), rng, is_tuning=False)


def _learn(problem: Problem, state: BlockTuning, rng: np.random.Generator) -> BlockTuning:
    learnt, count, position = state.learnt, state.transitions, state.batches[-1].end
    if count % SCAN_EVERY == 0:
        learnt = rescan(problem, learnt, [position])
    if count & (count - 1) and count % LONGEST_WINDOW:
        return replace(state, learnt=learnt)
    if count in SEARCHES:
        learnt = with_modes(problem, learnt, find_modes(problem, position, rng), [position])
    learnt = adapt(problem, learnt, state.batches, [position])
    centre = np.mean([batch.effects.first for batch in state.batches], axis=0)
    return replace(state, learnt=learnt, tuning=plan(problem, learnt), centre=centre, batches=())


def _with_sites(problem: Problem, state: BlockTuning, sites: Sites) -> Tuning:
    """The tuning with these sites for its flips, and with fresh ones at each mode."""
    jumps, (collapsed, uncollapsed) = state.tuning.mode_jumps, state.learnt.step_sizes
    if len(jumps.rates):
        own = [_sites_about(problem, mode.position.effects) for mode in state.learnt.modes.modes]
        jumps = jumps._replace(
            weights=np.array([each.weights for each in own]),
            shifts=np.array([each.shifts for each in own]),
            squared_norms=np.array([each.squared_norms for each in own]),
        )
    schedule = state.tuning.schedule._replace(
        collapsed_step_size=collapsed, uncollapsed_step_size=uncollapsed
    )
    return replace(state.tuning, sites=[sites], mode_jumps=jumps, schedule=schedule)


def _sites_about(problem: Problem, effects: Floats) -> Sites:
    members = np.flatnonzero(effects)
    return sites_at(problem, problem.offset + effects[members] @ problem.columns[members])


def _likelihood(problem: Problem) -> JointLikelihood:
    return cast(JointLikelihood, problem.likelihood)


def _with_likelihood(problem: Problem, **fields: Any) -> Problem:
    return problem.changed(likelihood=replace(_likelihood(problem), **fields))
