"""The stopping rule of `fit_mfvb`: go on until the estimates are precise.

So an easy problem is quick, and a hard one right. The chains start in the posterior's best modes
and share one tuning. They stop once their Monte Carlo errors are small, they agree with each other,
and every mode that matters has been visited often enough to be weighed.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.mcmc.adaptation import with_scored_flips
from pymc_sparsevb.selection.mcmc.convergence import Diagnostics
from pymc_sparsevb.selection.mcmc.estimates import count_iterations, join_batches, spaced_draws
from pymc_sparsevb.selection.mcmc.mode_proposals import distances_of, distances_to
from pymc_sparsevb.selection.mcmc.precision import column_shortfalls, hyper_shortfall
from pymc_sparsevb.selection.mcmc.run import (
    ChainFit,
    Run,
    Window,
    adapt_to_rounds,
    advance,
    sample,
    search_from,
    start_ensemble,
)
from pymc_sparsevb.selection.modes.search import PosteriorMode, mode_weights
from pymc_sparsevb.selection.modes.stand_ins import match_stand_ins
from pymc_sparsevb.selection.problem.regression import Problem

LEAST_CHAINS = 4  # fewer would leave R-hat blind to most failures
WARM_UP = (6, 6, 12, 16, 24)  # iterations; from a mode, so few are enough to match the sites
LEAST_ROUNDS = 8  # with four chains, enough batches for batch means
ADAPT_EVERY = 4  # rounds
# When the rounds have doubled in number, they are joined in pairs. A run this slow may not have
# forgotten its start, so the oldest rounds are dropped first.
DROPPED_ROUNDS = 2
FIRST_ROUND_LENGTH, LONGEST_ROUND = 64, 4096  # iterations of each chain
# With more than many rows the sites are nearly exact, and the run may be shorter by this factor.
MANY_ROWS, LEAST_FACTOR = 10_000, 0.25
CHECKED_DRAWS = 500  # of each chain, at the least, however few the user asks for
# Rare visits to another mode make the errors look smaller than they are. So a multimodal posterior
# needs a run this many times longer than its errors say.
CAUTION = 2.5
# A mode that matters needs this many arrivals. One that has had fewer in a run this many times
# the least length weighs less than it looked, and the errors and R-hat decide.
ENOUGH_ARRIVALS, PATIENCE = 25, 16
# Under heavy tails an effect's sd may never settle, so its goal lengthens a run only this much.
SD_PATIENCE = 8
# The search for modes climbs from the chains' most unusual draws at this round, and before a
# multimodal run stops. A new mode doubles the run, or restarts one that is this many times too
# short.
SEARCH_ROUND, MOST_SEARCHES, STUCK = 14, 5, 4.0
FAINT_MODE, FAR_MODE = 0.002, 2.5  # in weight, and in flips: nearer ones were within reach
LARGEST_SHOWN_SHORTFALL = 1e3  # in the progress bar, which can't show infinity


def sample_until_precise(
    problem: Problem,
    modes: list[PosteriorMode],
    chains: int,
    draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
    *,
    coarseness: int = 1,
) -> ChainFit:
    """Run chains from the modes until their estimates are precise.

    `mapper` runs the chains on threads. `coarseness` divides the length of the run.
    """
    problem, modes = match_stand_ins(problem, modes, rng)
    starts = [modes[k % len(modes)].position for k in range(max(chains, LEAST_CHAINS))]
    length = int(FIRST_ROUND_LENGTH * np.clip(MANY_ROWS / problem.n_rows, LEAST_FACTOR, 1))
    least = LEAST_ROUNDS * LEAST_CHAINS * length // coarseness
    n_checked = max(draws, min(CHECKED_DRAWS, least // LEAST_CHAINS))
    rule = UntilPrecise(least, n_checked, coarseness, length, wanted=least)
    run = Run(problem, [start_ensemble(problem, modes, starts, rng)], mapper, report)
    return sample(run, rule, chains, draws)


@dataclass(frozen=True)
class UntilPrecise:
    """A `StoppingRule` for one ensemble. `least` and `wanted` count all chains' iterations."""

    least: int
    n_checked: int  # the draws of each chain that the diagnostics see
    coarseness: int
    length: int  # of the next round
    wanted: float  # `least`, or more once the posterior has given cause
    searches: int = 0
    evidence: Diagnostics | None = None  # set when the goals are met

    @property
    def n_draws(self) -> int:
        """To keep from each batch."""
        return -(-self.n_checked // LEAST_ROUNDS)

    def warm_up(self, run: Run) -> tuple[Run, Self]:
        run = self._match_moments(run)
        length = self.length * (1 + run.learnt.is_multimodal) // self.coarseness
        return run, replace(self, length=max(length, self.n_draws))

    def is_met(self, run: Run) -> bool:
        return self.evidence is not None or _is_full(run)

    def next_window(self, run: Run) -> Window:
        # A posterior with one mode has little new to show, so every other round keeps its tuning.
        replans = run.learnt.is_multimodal or len(run.rounds) % 2 == 0
        return Window(self.length, self.n_draws, rescans=replans, replans=replans)

    def review(self, run: Run) -> tuple[Run, Self]:
        rule = replace(self, wanted=max(self.wanted, _caution(run) * self.least))
        if rule._may_stop(run) or _is_time_to_adapt(run):
            run, rule = rule._assess(run)
        if rule.evidence is None and _is_full(run) and rule.length < LONGEST_ROUND:
            kept = run.rounds[DROPPED_ROUNDS:]
            pairs = zip(kept[::2], kept[1::2], strict=True)
            joined = [list(map(join_batches, *pair)) for pair in pairs]
            return replace(run, rounds=joined), replace(rule, length=2 * rule.length)
        return run, rule

    def conclude(self, run: Run) -> tuple[Diagnostics, str]:
        if self.evidence is not None:
            return self.evidence, ""
        return run.diagnose(self.n_checked), "It reached its greatest length"

    def _may_stop(self, run: Run) -> bool:
        return len(run.rounds) >= LEAST_ROUNDS and count_iterations(run.rounds) >= self.wanted

    def _assess(self, run: Run) -> tuple[Run, Self]:
        """Measure the errors. Then stop, search for more modes, adapt, or just go on."""
        rule, done, may_stop = self, count_iterations(run.rounds), self._may_stop(run)
        shortfalls, worst, evidence = self._measure(run)
        is_search_round = may_stop and len(run.rounds) == SEARCH_ROUND
        is_due = run.learnt.is_multimodal if evidence else is_search_round
        if is_due and rule.searches < MOST_SEARCHES:
            run, has_news = _search_from_draws(run, is_stuck=worst > STUCK)
            rule = replace(rule, searches=rule.searches + 1)
            if has_news:
                wanted = max(rule.wanted, min(2 * done, PATIENCE * rule.least))
                rule, evidence = replace(rule, wanted=wanted), None
                if worst > STUCK:
                    return rule._match_moments(run), rule
        if evidence:
            run.report("Correcting", done, done)
            return run, replace(rule, evidence=evidence)

        after_next = done + len(run.rounds[-1]) * rule.length
        expected = max(done * min(worst, LARGEST_SHOWN_SHORTFALL), rule.wanted, after_next)
        run.report("Correcting", done, int(expected))
        if _is_time_to_adapt(run):
            # Early on, the shortfalls are those that would remain after the least rounds.
            run = adapt_to_rounds(run, shortfalls * min(len(run.rounds) / LEAST_ROUNDS, 1))
            run = rule._plan_estimates(run)
        return run, rule

    def _measure(self, run: Run) -> tuple[Floats, float, Diagnostics | None]:
        """Each column's shortfall, the worst of any kind, and the diagnostics if all is well."""
        relative_length = count_iterations(run.rounds) / self.least
        of_sds = relative_length < SD_PATIENCE
        shortfalls = column_shortfalls(run.problem, run.rounds, _caution(run), of_sds=of_sds)
        shortfalls /= self.coarseness
        worst = max(shortfalls.max(), hyper_shortfall(run.rounds) / self.coarseness)
        if not (self._may_stop(run) and worst <= 1):
            return shortfalls, worst, None
        diagnostics = run.diagnose(self.n_checked)
        worst = _mixing_shortfall(diagnostics, relative_length) / self.coarseness
        return shortfalls, worst, diagnostics if worst <= 1 else None

    def _match_moments(self, run: Run) -> Run:
        for done, length in enumerate(WARM_UP):
            run.report("Matching moments", done, len(WARM_UP))
            run = adapt_to_rounds(advance(replace(run, rounds=()), Window(length)))
        return self._plan_estimates(replace(run, rounds=()))

    def _plan_estimates(self, run: Run) -> Run:
        (ensemble,) = run.ensembles
        learnt = with_scored_flips(run.problem, ensemble.learnt, self.least)
        return replace(run, ensembles=[replace(ensemble, learnt=learnt)])


def _caution(run: Run) -> float:
    return CAUTION if run.learnt.is_multimodal else 1.0


def _is_time_to_adapt(run: Run) -> bool:
    """Early, and then now and again. These rounds are even, so the next window replans."""
    return len(run.rounds) % ADAPT_EVERY == ADAPT_EVERY // 2


def _is_full(run: Run) -> bool:
    return len(run.rounds) == 2 * LEAST_ROUNDS + DROPPED_ROUNDS


def _mixing_shortfall(diagnostics: Diagnostics, relative_length: float) -> float:
    """How many times longer the run must be, for its chains to agree and its modes be weighed."""
    if diagnostics.missed_a_mode:
        return np.inf
    of_arrivals = ENOUGH_ARRIVALS / (diagnostics.fewest_arrivals + 1e-9)
    return max(diagnostics.shortfalls.max(), min(of_arrivals, PATIENCE / relative_length))


def _search_from_draws(run: Run, *, is_stuck: bool) -> tuple[Run, bool]:
    """Climb from the draw of each chain that is furthest from every known mode.

    The flag says whether that found a mode that is far off and not faint, or any if `is_stuck`.
    """
    problem, known, chains = run.problem, run.learnt.modes.modes, len(run.rounds[0])
    draws = spaced_draws(run.rounds, chains, CHECKED_DRAWS)
    included = draws.inclusion_matrix(len(draws.log_scales), problem.n_columns)
    distances = distances_to(known, included, draws.log_scales).min(axis=1).reshape(chains, -1)
    furthest = distances.argmax(axis=1) + distances.shape[1] * np.arange(chains)
    if (wiser := search_from(run, [draws.position(problem, draw) for draw in furthest])) is None:
        return run, False
    found = wiser.learnt.modes.modes
    is_far = distances_of(known, [mode.position for mode in found]).min(axis=1) > FAR_MODE
    return wiser, is_stuck or bool((is_far & (mode_weights(found) > FAINT_MODE)).any())
