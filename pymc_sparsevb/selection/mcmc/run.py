"""The sampler's one loop: warm up, then run rounds of batches until a stopping rule is met.

    warm-up            | round | round | ... | round
    adapts after each  |  the rule reviews each, and may adapt, search for modes or stop

until_precise.py has the rule of `fit_mfvb`, and fixed_length.py that of `sample_gibbs`.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self

import numpy as np
from scipy.special import ndtr, stdtrit

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.runtime.interrupts import keeping_finished_work, stop_flag
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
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
from pymc_sparsevb.selection.mcmc.convergence import Diagnostics, diagnose
from pymc_sparsevb.selection.mcmc.estimates import (
    Rounds,
    all_batches,
    count_iterations,
    marginals,
    monte_carlo_errors,
    spaced_draws,
    with_priors,
)
from pymc_sparsevb.selection.mcmc.mode_proposals import unseen_stays
from pymc_sparsevb.selection.mcmc.pair_proposals import merge_pairs
from pymc_sparsevb.selection.modes.search import PosteriorMode, add_modes, mode_weights
from pymc_sparsevb.selection.problem.copies import average_copies
from pymc_sparsevb.selection.problem.posterior import (
    Draws,
    EffectMoments,
    Marginals,
    Position,
    StandardErrors,
)
from pymc_sparsevb.selection.problem.regression import Problem

# A stated error is widened until this many of it cover what that many known errors would.
COVERED_ERRORS = 3


@dataclass(frozen=True)
class Ensemble:
    """Chains that learn together, and so share one tuning.

    Each has its own generator, so the results don't depend on how they are spread over threads.
    """

    learnt: Adaptation
    tuning: Tuning
    positions: list[Position]
    generators: list[np.random.Generator]


@dataclass(frozen=True)
class Run:
    """Either one ensemble of several chains, or several ensembles of one chain each.

    `mapper` runs the chains side by side. For the first kind it must use threads, and for the
    second it may also use other processes.
    """

    problem: Problem
    ensembles: list[Ensemble]
    mapper: Mapper
    report: Report
    rounds: Rounds = ()

    @property
    def learnt(self) -> Adaptation:
        """The first ensemble's. They all know the same modes."""
        return self.ensembles[0].learnt

    def diagnose(self, length: int) -> Diagnostics:
        return diagnose(self.problem, self.learnt.modes.modes, self.rounds, length)


@dataclass(frozen=True)
class Window:
    """One round. Before it the chains may scan the columns, and may take up a new tuning."""

    iterations: int
    n_draws: int = 0
    rescans: bool = True
    replans: bool = True


class StoppingRule(Protocol):
    """A frozen record. Where it has learnt something, it returns a new one beside the run."""

    def warm_up(self, run: Run) -> tuple[Run, Self]:
        """Adapt the proposals. The run that it returns has no rounds."""

    def is_met(self, run: Run) -> bool: ...

    def next_window(self, run: Run) -> Window: ...

    def review(self, run: Run) -> tuple[Run, Self]:
        """Called after every round."""

    def conclude(self, run: Run) -> tuple[Diagnostics, str]:
        """The evidence of convergence, and why the run fell short of its goals, if it did."""


@dataclass(frozen=True)
class ChainFit:
    """What a run of the sampler found. `draws` has `length` of each chain, in order."""

    marginals: Marginals
    draws: Draws
    length: int
    errors: StandardErrors
    diagnostics: Diagnostics
    moves: list[str]  # the kinds in use, in words
    iterations: int
    ends: list[Position]  # some late states, far apart
    complaint: str = ""  # why the run stopped short of its goals, if it did
    # Of a screened fit: the probability with which each column was given to the chains.
    shares: Floats = field(default_factory=lambda: np.empty(0))
    # Of a working model: all the batches' draws of u, by round, chain, draw and effect.
    random_effects: Floats = field(default_factory=lambda: np.empty(0))


def sample(run: Run, rule: StoppingRule, chains: int, draws: int) -> ChainFit:
    """The estimates use every chain, and the draws the first `chains`.

    After Ctrl-C they come from the rounds that were finished.
    """
    run, rule = rule.warm_up(run)
    with keeping_finished_work(lambda: run.rounds) as interrupt:
        while not rule.is_met(run):
            run = advance(run, rule.next_window(run))
            run, rule = rule.review(run)
    diagnostics, complaint = rule.conclude(run)
    if not np.isfinite([batch.draws.log_densities for batch in run.rounds[0]]).all():
        complaint = "Some chains were where the priors' bounds rule out, so widen those"
    fit = _summarise(run, diagnostics, chains, draws)
    return replace(fit, complaint="It was interrupted" if interrupt.happened else complaint)


def start_ensemble(
    problem: Problem,
    modes: list[PosteriorMode],
    positions: list[Position],
    rng: np.random.Generator,
) -> Ensemble:
    learnt = init(problem, modes, positions, rng)
    return Ensemble(learnt, plan(problem, learnt), positions, rng.spawn(len(positions)))


def advance(run: Run, window: Window) -> Run:
    """The run with one more round."""
    has_one_tuning = len(run.ensembles[0].positions) > 1
    of_ensembles, of_chains = (map, run.mapper) if has_one_tuning else (run.mapper, map)
    with stop_flag() as stop:
        work = partial(_advance_ensemble, run.problem, window, stop, of_chains)
        results = list(of_ensembles(work, run.ensembles))
    ensembles = [ensemble for ensemble, _ in results]
    if window.replans and len(ensembles) > 1:
        # One chain seldom sees a pair from both of its sides.
        pairs = merge_pairs({}, [each.learnt.pair_odds for each in ensembles])
        ensembles = [replace(e, learnt=replace(e.learnt, pair_odds=pairs)) for e in ensembles]
    latest = [batch for _, batches in results for batch in batches]
    return replace(run, ensembles=ensembles, rounds=[*run.rounds, latest])


def adapt_to_rounds(run: Run, shortfall: Floats | None = None) -> Run:
    """Each ensemble adapts to its own chains' batches. The next window must replan."""
    ensembles, first = [], 0
    for each in run.ensembles:
        own = slice(first, first := first + len(each.positions))
        batches = all_batches([batches[own] for batches in run.rounds])
        learnt = adapt(run.problem, each.learnt, batches, each.positions, shortfall)
        ensembles.append(replace(each, learnt=learnt))
    return replace(run, ensembles=ensembles)


def search_from(run: Run, starts: list[Position]) -> Run | None:
    """Climb from these positions. If that finds new modes, the run with jumps to them too."""
    problem, known = run.problem, run.learnt.modes.modes
    if (found := add_modes(problem, known, starts)) is known:
        return None
    ensembles = []
    for each in run.ensembles:
        learnt = with_modes(problem, each.learnt, found, each.positions)
        ensembles.append(replace(each, learnt=learnt, tuning=plan(problem, learnt)))
    return replace(run, ensembles=ensembles)


def _advance_ensemble(
    problem: Problem, window: Window, stop: Flags, mapper: Mapper, ensemble: Ensemble
) -> tuple[Ensemble, list[Batch]]:
    learnt, positions, generators = ensemble.learnt, ensemble.positions, ensemble.generators
    if window.rescans:
        learnt = rescan(problem, learnt, positions)
    tuning = plan(problem, learnt) if window.replans else ensemble.tuning

    def one_chain(number: int) -> Batch:
        # One clock runs through all the chains' batches, so each scored flip gets its exact share.
        clock = learnt.iterations * len(positions) + number * window.iterations
        return step(
            problem,
            tuning,
            positions[number],
            generators[number],
            iterations=window.iterations,
            n_draws=window.n_draws,
            clock=clock,
            stop=stop,
        )

    batches = list(mapper(one_chain, range(len(positions))))
    ends = [batch.end for batch in batches]
    return Ensemble(adapt_step_sizes(learnt, batches), tuning, ends, generators), batches


def _summarise(run: Run, diagnostics: Diagnostics, chains: int, draws: int) -> ChainFit:
    problem, rounds, known = run.problem, run.rounds, run.learnt.modes
    iterations, degrees = count_iterations(rounds), max(len(all_batches(rounds)) - 1, 1)
    widening = stdtrit(degrees, ndtr(COVERED_ERRORS)) / COVERED_ERRORS
    errors = StandardErrors(*np.multiply(monte_carlo_errors(problem, rounds), widening))
    stays = unseen_stays(known.jumps, mode_weights(known.modes), iterations)
    errors = errors._replace(inclusion=np.hypot(errors.inclusion, stays * ~problem.groups.is_spike))

    scanned = EffectMoments(*np.sum([each.learnt.scans.sums for each in run.ensembles], axis=0))
    estimates = marginals(problem, rounds, run.learnt.sites, scanned)
    estimates, errors = average_copies(problem, estimates, errors)
    kept = spaced_draws(rounds, chains, draws)
    return ChainFit(
        marginals=estimates,
        draws=with_priors(problem, kept),
        length=len(kept.log_scales) // chains,
        errors=errors,
        diagnostics=diagnostics,
        moves=_moves_in_use(problem, run.learnt),
        iterations=iterations,
        ends=[batch.end for batch in all_batches(rounds[-2:])],
        random_effects=np.array(
            [[batch.draws.random_effects for batch in each] for each in rounds]
        ),
    )


def _moves_in_use(problem: Problem, learnt: Adaptation) -> list[str]:
    """A result stores these words in its attr `corrections`, so they must not change."""
    used = {
        "moment-matched sites": True,
        "exact flips": problem.groups.selectable.any(),
        "exact jumps between modes": learnt.pair_odds or len(learnt.modes.jumps.rates),
        "exact Hamiltonian moves": not learnt.modes.uncollapsed.all(),
        "exact single-column moves": learnt.modes.uncollapsed.any(),
        "exact moves of the scales": len(problem.scales) > len(problem.exact.parameters),
        "exact moves of the response's parameters": len(problem.exact.parameters),
        "exact moves of the random effects": problem.random_effects is not None,
        "exact draws of local variances": problem.tails is not None,
    }
    return [name for name, is_used in used.items() if is_used]
