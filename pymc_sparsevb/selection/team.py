"""Several walkers that move in step and share one tuning."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy.special import expit

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.selection import jumps, tuning
from pymc_sparsevb.selection.engine import make_sites
from pymc_sparsevb.selection.problem import Problem
from pymc_sparsevb.selection.state import Schedule
from pymc_sparsevb.selection.walker import Position, Stretch, advance, scan_position, standing

TARGET_ACCEPTANCE = 0.7
CHEAP_SCAN = 8e5  # multiplications


@contextmanager
def stop_flag() -> Iterator[Flags]:
    """A flag that ends the walks in other threads when this one leaves the block.

    Compiled code never sees Ctrl-C, so walks run in a pool while the main thread waits.
    """
    stop = np.zeros(1, bool)
    try:
        yield stop
    finally:
        stop[0] = True


class Team:
    """Each walker has its own generator, so the results don't depend on how they are run.

    A round is `look`, `plan` and `advance`. Without `plan` and `retune`, the moves stay fixed.
    """

    schedule: Schedule

    def __init__(self, problem: Problem, starts: list[Position], rng: np.random.Generator) -> None:
        self.problem, self.positions = problem, starts
        self.generators = rng.spawn(len(starts))
        predictor = problem.offset + starts[0].effects @ problem.columns
        self.sites = make_sites(problem, predictor, *problem.likelihood.expand(predictor)[1:])
        self.visited = np.mean([start.included for start in starts], axis=0)
        self.loose = self._find_loose()
        self.effort = np.ones(problem.n_columns)
        self.jumps: jumps.Jumps = {}
        self.step_sizes = np.array([0.8, 0.15])
        self.iterations = self.scans = 0
        self.scan_weight = 0.0
        self.scan_sums = np.zeros((3, problem.n_columns))

    def look(self, *, probe: bool) -> None:
        """Score every column from some walkers' positions. A probe also hunts for other modes."""
        cheap = self.problem.columns.size * (self.visited.sum() + 1) < CHEAP_SCAN
        for look in range(min(len(self.positions), 4 if cheap else 1 + self.rugged)):
            self._scan(probe and look == 0)

    def plan(self) -> None:
        estimates = np.vstack([scanned_moments([self])[0], self.visited])
        self.schedule = tuning.make_schedule(
            self.problem, estimates, self.effort, self.jumps, self.loose, self.step_sizes
        )

    def advance(
        self, iterations: int, n_records: int, stop: Flags, mapper: Callable[..., Iterable] = map
    ) -> list[Stretch]:
        run = partial(
            advance,
            self.problem,
            self.sites,
            self.schedule,
            iterations=iterations,
            n_records=n_records,
            stop=stop,
        )
        stretches = list(mapper(run, self.positions, self.generators))
        self.positions = [stretch.end for stretch in stretches]
        self.iterations += iterations
        accepted, tried = np.sum([stretch.acceptance for stretch in stretches], axis=0).T
        surplus = (accepted - TARGET_ACCEPTANCE * tried) / np.maximum(tried, 1)
        self.step_sizes = np.minimum(self.step_sizes * np.exp(2 * surplus), 2.0)
        return stretches

    def regroup(self, stretches: list[Stretch]) -> list[Stretch] | None:
        """Move any walkers in a far worse mode to the best one, and return the others' stretches.

        Sites that suit one mode would keep those walkers from ever jumping out of another.
        """
        standings = np.array(
            [standing(self.problem, self.sites, self.loose, p) for p in self.positions]
        )
        best = standings[:, 1].argmax()
        margin = 8 + 3 * np.sqrt(self.positions[best].included.sum())
        lost = (standings < standings[best] - margin).all(axis=1)
        if not lost.any():
            return None
        self.positions = [self.positions[best if is_lost else k] for k, is_lost in enumerate(lost)]
        return [stretch for stretch, is_lost in zip(stretches, lost, strict=True) if not is_lost]

    def retune(self, stretches: list[Stretch], shortfall: Floats | None = None) -> None:
        """`shortfall` is how many times longer each column would need the walk to be."""
        row_moments = np.mean([stretch.row_moments for stretch in stretches], axis=0)
        if not self.problem.likelihood.is_quadratic:
            self.sites = tuning.match_sites(self.problem, row_moments)
        self.visited = np.mean([stretch.effect_moments[0] for stretch in stretches], axis=0)
        self.loose = self._find_loose()
        if shortfall is not None:
            self.effort = np.clip(
                self.effort * np.clip(np.sqrt(2 * shortfall), 0.7, 3.0), 1.0, tuning.MAX_EFFORT
            )

    @property
    def rugged(self) -> bool:
        """Whether a likely model has a likely rival that single flips seldom reach."""
        return any(
            np.abs(log_odds).min() < 3 and not self.loose[list(jump)].any()
            for jump, log_odds in self.jumps.items()
        )

    @property
    def moves(self) -> list[str]:
        """The kinds of move in use, in words."""
        used = {
            "moment-matched sites": True,
            "exact flips": self.problem.selectable.any(),
            "exact jumps between modes": self.jumps,
            "exact Hamiltonian moves": not self.loose.all(),
            "exact single-column moves": self.loose.any(),
            "exact moves of the scales": self.problem.scales,
        }
        return [name for name, is_used in used.items() if is_used]

    def _find_loose(self) -> Flags:
        problem, sites = self.problem, self.sites
        if problem.scales:
            coordinates = np.median([position.coordinates for position in self.positions], axis=0)
            problem, sites = (
                problem.at(coordinates),
                sites.over(problem.variance_factors(coordinates)[-1]),
            )
        return tuning.find_loose(problem, sites, self.visited.sum())

    def _scan(self, probe: bool) -> None:
        position = self.positions[self.scans % len(self.positions)]
        scan = scan_position(self.problem, self.sites, self.loose, position)
        found = [jumps.member_pairs(scan, self.loose), jumps.unit_swaps(scan, self.loose)]
        if probe:
            found += jumps.outside_pairs(scan, self.loose)
            found += jumps.rival_models(scan, self.loose)
        self.jumps = jumps.merge(self.jumps, found)

        # Early scans come from near the start and from rough sites, so they count for less.
        self.scans += 1
        weight = min(self.iterations + 6, 128) ** 2
        inclusion = np.maximum(expit(np.sign(scan.pivots) * scan.flip_log_odds), 1e-100)
        mean, variance = scan.conditional_moments()
        self.scan_weight += weight
        self.scan_sums += (
            weight * inclusion * np.vstack([np.ones_like(mean), mean, variance + mean**2])
        )


def scanned_moments(teams: list[Team]) -> Floats:
    """Under the sites: each inclusion probability, and E effect and E effect^2 if included."""
    sums = np.sum([team.scan_sums for team in teams], axis=0)
    return np.vstack([sums[0] / sum(team.scan_weight for team in teams), sums[1:] / sums[0]])
