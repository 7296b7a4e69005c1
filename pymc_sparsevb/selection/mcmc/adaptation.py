"""Several walkers that move in step and share one tuning."""

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.columns import squared_norms
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.linear.sweep import Sites, sites_at
from pymc_sparsevb.selection.mcmc import flip_proposals, pair_proposals
from pymc_sparsevb.selection.mcmc.chain import Stretch, advance, scan_position
from pymc_sparsevb.selection.mcmc.kernel.state import Schedule
from pymc_sparsevb.selection.mcmc.mode_proposals import distances_of, distinct_modes, plan_crossings
from pymc_sparsevb.selection.mcmc.rao_blackwell import NO_SURVEY, plan_survey
from pymc_sparsevb.selection.modes.search import PosteriorMode, mode_weights
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

TARGET_ACCEPTANCE = 0.65  # the optimum for Hamiltonian moves (Beskos and others, 2013)
CHEAP_SCAN = 8e5  # multiplications
RIVAL_WEIGHT = 0.01  # a mode with this share of the posterior matters


class Team:
    """Each walker has its own generator, so the results don't depend on how they are run.

    A round is `look`, `plan` and `advance`. Without `plan` and `retune`, the moves stay fixed.
    """

    schedule: Schedule

    def __init__(
        self,
        problem: Problem,
        modes: list[PosteriorMode],
        starts: list[Position],
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.positions = problem, starts
        self.generators = rng.spawn(len(starts))
        self.phases = rng.integers(2**30, size=problem.n_columns)
        self.sites = sites_at(problem, starts[0].predictor(problem))
        self.visited = np.mean([start.included for start in starts], axis=0)
        self.effort = np.ones(problem.n_columns)
        self.jumps: pair_proposals.Jumps = {}
        self.survey = NO_SURVEY
        self.step_sizes = np.array([0.8, 0.15])
        self.iterations = self.scans = 0
        self.scan_weight = 1e-300
        self.scan_sums = np.zeros((3, problem.n_columns))
        self.learn(modes)

    def learn(self, modes: list[PosteriorMode]) -> None:
        self.modes, self.weights = modes, mode_weights(modes)
        self.mode_sites = [
            Sites(mode.weights, mode.shifts, squared_norms(self.problem.columns, mode.weights))
            for mode in modes
        ]
        self._plan_crossings()
        self.plan()

    def look(self) -> None:
        """Score every column from some walkers' positions."""
        cheap = self.problem.columns.size * (self.visited.sum() + 1) < CHEAP_SCAN
        for _ in range(min(len(self.positions), 4 if cheap else 1 + self.rugged)):
            self._scan()

    def plan(self) -> None:
        estimates = np.vstack([self.scan_sums[0] / self.scan_weight, self.visited])
        self.schedule = flip_proposals.make_schedule(
            self.problem, estimates, self.effort, self.jumps, self.loose, self.step_sizes
        )

    def start_survey(self, longest_period: int) -> None:
        linked = self.effort > 1.5
        linked[self.crossings.flips] = linked[[lead for jump in self.jumps for lead in jump]] = True
        chances = (self.scan_sums[0] / self.scan_weight + self.visited) / 2
        self.survey = plan_survey(self.problem, chances, linked, self.phases, longest_period)

    def advance(
        self, iterations: int, n_records: int, stop: Flags, mapper: Mapper = map
    ) -> list[Stretch]:
        def run(number: int) -> Stretch:
            # One clock runs through all the walkers' stretches, so each unit gets its exact share.
            clock = self.iterations * len(self.positions) + number * iterations
            return advance(
                self.problem,
                self._choose_sites(self.generators[number]),
                self.schedule,
                self.crossings,
                self.survey._replace(phases=self.survey.phases + clock),
                self.positions[number],
                self.generators[number],
                iterations=iterations,
                n_records=n_records,
                stop=stop,
            )

        stretches = list(mapper(run, range(len(self.positions))))
        self.positions = [stretch.end for stretch in stretches]
        self.iterations += iterations
        accepted, tried = np.sum([stretch.acceptance for stretch in stretches], axis=0).T
        surplus = (accepted - TARGET_ACCEPTANCE * tried) / np.maximum(tried, 1)
        self.step_sizes = np.minimum(self.step_sizes * np.exp(2 * surplus), 2.0)
        return stretches

    def retune(self, stretches: list[Stretch], shortfall: Floats | None = None) -> None:
        """`shortfall` is how many times longer each column would need the walk to be."""
        row_moments = np.mean([stretch.row_moments for stretch in stretches], axis=0)
        if not self.problem.likelihood.is_quadratic:
            self.sites = flip_proposals.match_sites(self.problem, row_moments)
        self.visited = np.mean([stretch.effect_moments[0] for stretch in stretches], axis=0)
        if shortfall is not None:
            self.effort = np.clip(
                self.effort * np.clip(np.sqrt(2 * shortfall), 0.7, 3.0),
                1.0,
                flip_proposals.MAX_EFFORT,
            )
        if len(modes := self.modes) > 1:
            # A mode in which the walkers are found weighs more than it may have looked.
            labels = distances_of(modes, [stretch.end for stretch in stretches]).argmin(axis=1)
            shares = np.bincount(labels, minlength=len(modes)) / len(labels)
            self.weights = (self.weights + np.maximum(shares, mode_weights(modes))) / 2
        self._plan_crossings()

    @property
    def rugged(self) -> bool:
        """Whether a likely model has a likely rival that single flips seldom reach."""
        weights = np.maximum(mode_weights(self.modes), self.weights)
        return int((weights > RIVAL_WEIGHT).sum()) > 1 or any(
            np.abs(log_odds).min() < 3 and not self.loose[list(jump)].any()
            for jump, log_odds in self.jumps.items()
        )

    @property
    def moves(self) -> list[str]:
        """The kinds of move in use, in words."""
        used = {
            "moment-matched sites": True,
            "exact flips": self.problem.selectable.any(),
            "exact jumps between modes": self.jumps or len(self.crossings.rates),
            "exact Hamiltonian moves": not self.loose.all(),
            "exact single-column moves": self.loose.any(),
            "exact moves of the scales": self.problem.scales,
        }
        return [name for name, is_used in used.items() if is_used]

    def _choose_sites(self, rng: np.random.Generator) -> Sites:
        """A walk touches a wall too seldom to match its site, so such a mode lends its own.

        Which mode is a matter of chance: a choice by the walker's position would bias the walk.
        """
        number = (
            rng.choice(len(self.modes), p=self.weights / self.weights.sum())
            if len(self.modes) > 1
            else 0
        )
        return self.mode_sites[number] if self.modes[number].has_walls else self.sites

    def _plan_crossings(self) -> None:
        """Loose units flip freely, so modes that differ in those alone are one, as in a dense
        posterior. A crossing refits only members, so the units that it flips can't be loose."""
        problem, loose = self.problem, self._find_loose()
        is_free = np.bincount(problem.lead_of, ~loose)[problem.lead_of] == 0
        kept = distinct_modes(self.modes, is_free)
        self.modes, self.weights = [self.modes[k] for k in kept], self.weights[kept]
        self.mode_sites = [self.mode_sites[k] for k in kept]
        self.crossings = plan_crossings(
            problem, self.modes, self.mode_sites, self.weights, self.effort, is_free
        )
        loose[self.crossings.flips] = False
        self.loose = loose

    def _find_loose(self) -> Flags:
        """At the walkers' scales, and at those of every mode that they may cross to."""
        problem, size = self.problem, self.visited.sum()
        if not problem.scales:
            return flip_proposals.find_loose(problem, self.sites, size)
        places = [np.median([position.coordinates for position in self.positions], axis=0)]
        places += [mode.position.coordinates for mode in self.modes if len(self.modes) > 1]
        each = (
            flip_proposals.find_loose(problem.at(u), self.sites.at(problem, u), size)
            for u in places
        )
        return np.all(list(each), axis=0)

    def _scan(self) -> None:
        position = self.positions[self.scans % len(self.positions)]
        scan = scan_position(self.problem, self.sites, self.loose, position)
        found = [
            pair_proposals.member_pairs(scan, self.loose),
            pair_proposals.unit_swaps(scan, self.loose),
        ]
        self.jumps = pair_proposals.merge(self.jumps, found)

        # Early scans come from near the start and from rough sites, so they count for less.
        self.scans += 1
        weight = min(self.iterations + 6, 128) ** 2
        self.scan_weight += weight
        self.scan_sums += weight * scan.inclusion_moments()
