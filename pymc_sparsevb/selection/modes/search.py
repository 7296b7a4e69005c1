"""Find the modes of the posterior that may matter, best first.

A mode is a model and its scales from which no small change leads uphill. The search climbs from
the position that it is given, then from the candidates that backward elimination finds there, and
from scales that trust the data far more and far less. A new best mode starts another round.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
from scipy.special import softmax

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.selection.linear.cholesky import CollinearError
from pymc_sparsevb.selection.linear.sites import sites_for
from pymc_sparsevb.selection.linear.sweep import scan_at
from pymc_sparsevb.selection.modes.candidates import (
    Candidate,
    completions,
    find_candidates,
    has_hope,
)
from pymc_sparsevb.selection.modes.climbing import (
    MOST_MODEL_STEPS,
    FittedModel,
    fit_scales,
    neighbours,
    pushed,
)
from pymc_sparsevb.selection.modes.finalists import FEW_COLUMNS
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

MOST_ROUNDS = 3  # a best mode that keeps changing after these is a dense posterior's
MOST_MODES = 8  # the jumps between them grow with the square
MOST_RECOMBINED = 4  # and the triples with the cube
# Models that separate the rows are slow to weigh, and if so many do, none holds much mass.
MOST_SEPARATED = 40
FAR_PUSH = np.log(100.0)  # a far start has slabs 100 times wider and noise 100 times smaller
SAME_SCALES = 2.0  # in their posterior sds
NEGLIGIBLE = 10.0  # a mode this far below the best, in log mass, is dropped


@dataclass(frozen=True, eq=False)
class PosteriorMode:
    """A model with its scales at a local maximum, and what the chains need to jump there."""

    position: Position
    spreads: Floats  # roughly, the posterior sds of the log scales
    log_density: float  # the log posterior probability of its model, up to a constant
    log_mass: float  # the same with the models around it
    weights: Floats  # of sites that suit it
    shifts: Floats
    is_separated: bool  # whether its model separates the rows


@dataclass
class _Climbs:
    """The modes found so far, and the models on the way, so that none is climbed twice."""

    problem: Problem
    modes: list[PosteriorMode] = field(default_factory=list)
    passed: list[Position] = field(default_factory=list)

    def climb(self, fitted: FittedModel) -> None:
        """Move to the best neighbour until none is better, or the path joins an earlier one."""
        earlier = self.passed.copy()
        for _ in range(MOST_MODEL_STEPS):
            if any(is_near(fitted, each) for each in earlier):
                return
            self.passed.append(fitted.position)
            if fitted.propagated and sum(mode.is_separated for mode in self.modes) > MOST_SEPARATED:
                break
            around = [fitted, *neighbours(self.problem, fitted)]
            # The chains' flips can't pass to or from a model that separates the rows, so each such
            # model, and each beside one, is a mode of its own.
            for each in around if any(each.propagated for each in around) else ():
                self.add(each)
            if (best := max(around, key=lambda each: each.log_mass)) is fitted:
                break
            fitted = best
        self.add(fitted)

    def add(self, fitted: FittedModel) -> None:
        if not any(is_near(fitted, mode.position) for mode in self.modes):
            self.modes.append(_weigh(self.problem, fitted))
            self.modes.sort(key=lambda mode: -mode.log_mass)

    def try_the_full_model(self, best: Position, rng: np.random.Generator) -> list[Candidate]:
        """Sites from a small model can't show that some larger one would separate the rows.

        So where the columns are few, the elimination also runs under the full model's own sites.
        """
        problem = self.problem
        full = np.flatnonzero((problem.model_prior.inclusion > 0) & ~problem.groups.is_spike)
        if not problem.likelihood.has_walls or len(full) > FEW_COLUMNS:
            return []
        with suppress(CollinearError):
            start = Position.of(problem, full, best.effects[full], best.log_scales)
            if (fitted := fit_scales(problem, start)).propagated:
                self.add(fitted)
            here = scan_at(problem, fitted.position, fitted.sites(problem))
            return list(find_candidates(here, rng))
        return []

    def recombine(self) -> None:
        """If a mode makes some of the flips between two others, another may make the rest."""
        positions = [mode.position for mode in self.modes[:MOST_RECOMBINED]]
        for first, second, between in permutations(positions, 3):
            way, part = first.included ^ second.included, first.included ^ between.included
            included = second.included ^ part
            is_known = any((included == each.included).all() for each in self.passed)
            if not (part & ~way).any() and not is_known:
                effects = np.where(first.included, first.effects, second.effects)
                self.try_from(Position(included, effects, first.log_scales), if_hopeful=True)

    def try_from(self, start: Position, *, if_hopeful: bool = False) -> None:
        """A far start may be too ill-conditioned to fit, and the search can do without it."""
        with suppress(CollinearError):
            fitted, best = fit_scales(self.problem, start), self.modes[0]
            flips = (start.included != best.position.included).sum()
            if not if_hopeful or has_hope(best.log_density - fitted.log_mass, flips):
                self.climb(fitted)


def find_modes(problem: Problem, start: Position, rng: np.random.Generator) -> list[PosteriorMode]:
    """The modes that hold more than a negligible share of the posterior, best first."""
    return _worth_keeping(climb_everywhere(problem, start, rng))


def climb_everywhere(
    problem: Problem, start: Position, rng: np.random.Generator
) -> list[PosteriorMode]:
    """Every mode that the search reaches, however low."""
    climbs, searched, tried = _Climbs(problem), None, set()
    climbs.climb(fit_scales(problem, start))
    for round_ in range(MOST_ROUNDS):
        if climbs.modes[0] is searched:
            break
        searched = climbs.modes[0]
        best = searched.position
        tried.add((best.included.tobytes(), False))
        for push in (FAR_PUSH, -FAR_PUSH) if len(problem.scales) > len(problem.parameters) else ():
            climbs.try_from(pushed(problem, best, push))
            if len(problem.groups.spiked):  # wide enough spikes can do the slabs' work
                climbs.try_from(pushed(problem, Position.empty(problem, best.log_scales), push))
        here = scan_at(problem, best, sites_for(problem, searched))
        candidates = [*find_candidates(here, rng), *completions(here)]
        if round_ == 0:
            candidates += climbs.try_the_full_model(best, rng)
        for candidate in candidates:
            if (key := (candidate.included.tobytes(), candidate.by_least_squares)) not in tried:
                tried.add(key)
                effects = np.where(best.included, best.effects, problem.slab_mean)
                position = Position(candidate.included, effects, best.log_scales)
                climbs.try_from(
                    pushed(problem, position, FAR_PUSH * candidate.by_least_squares),
                    if_hopeful=True,
                )
    climbs.recombine()
    return climbs.modes


def add_modes(
    problem: Problem, modes: list[PosteriorMode], positions: list[Position]
) -> list[PosteriorMode]:
    """The modes, and those that climbs from these positions reach; the same list if none is new.

    A new one is kept however low it is, since a chain that is there needs a way out.
    """
    climbs = _Climbs(problem, modes.copy(), [mode.position for mode in modes])
    reached = []
    for position in positions:
        before = climbs.modes.copy()
        climbs.try_from(position)
        reached += [mode for mode in climbs.modes if mode not in before][:1]
    if not reached:
        return modes
    kept = _worth_keeping(climbs.modes)
    return kept + [mode for mode in climbs.modes if mode in reached and mode not in kept]


def mode_weights(modes: list[PosteriorMode]) -> Floats:
    """Roughly, each mode's share of the posterior."""
    return softmax([mode.log_mass for mode in modes])


def is_near(
    mode: PosteriorMode | FittedModel, position: Position, ignoring: Flags | bool = False
) -> bool:
    """Whether a position has the mode's model, but for the columns `ignoring`, and like scales."""
    distances = np.abs(position.log_scales - mode.position.log_scales)
    same_model = bool(((position.included == mode.position.included) | ignoring).all())
    return same_model and bool((distances < SAME_SCALES * mode.spreads).all())


def _weigh(problem: Problem, fitted: FittedModel) -> PosteriorMode:
    """The mode, with the mass of the models around it. Each flip adds about log(1 + odds)."""
    position, walls = fitted.position, fitted.propagated
    if walls is not None:
        position = Position.of(problem, fitted.subset.members, walls.mean, position.log_scales)
    here = scan_at(problem, position, fitted.sites(problem))
    flips = here.flip_log_odds[problem.groups.can_flip]
    log_mass = float(fitted.log_mass + np.logaddexp(0, np.minimum(flips, 0)).sum())
    weights, shifts = here.sites.weights, here.sites.shifts
    return PosteriorMode(
        position, fitted.spreads, fitted.log_mass, log_mass, weights, shifts, walls is not None
    )


def _worth_keeping(modes: list[PosteriorMode]) -> list[PosteriorMode]:
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE][:MOST_MODES]
