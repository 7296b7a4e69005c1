"""Several walkers that move in step and share one tuning."""

from concurrent.futures import Executor

import numpy as np
from scipy.special import expit

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection import jumps, tuning
from pymc_sparsevb.selection.engine import make_sites
from pymc_sparsevb.selection.problem import Problem
from pymc_sparsevb.selection.walker import Position, Stretch, advance, scan_position

TARGET_ACCEPTANCE = 0.7
CHEAP_SCAN = 8e5  # multiplications


class Team:
    """Each walker has its own generator, so the results don't depend on the pool's size."""

    def __init__(
        self, problem: Problem, starts: list[Position], rng: np.random.Generator, pool: Executor
    ) -> None:
        self.problem, self.positions, self.pool = problem, starts, pool
        self.generators = rng.spawn(len(starts))
        predictor = problem.offset + starts[0].effects @ problem.columns
        self.sites = make_sites(problem, predictor, *problem.likelihood.expand(predictor)[1:])
        self.loose = np.zeros(problem.n_columns, bool)
        self.effort = np.ones(problem.n_columns)
        self.visited = np.mean([start.included for start in starts], axis=0)
        self.jumps: jumps.Jumps = {}
        self.step_sizes = np.array([0.8, 0.15])
        self.iterations = self.scans = 0
        self.scan_weight = 0.0
        self.scan_sums = np.zeros((3, problem.n_columns))

    def advance(self, iterations: int, n_records: int, *, probe: bool) -> list[Stretch]:
        """Look around from one walker's position, or each one's if that is cheap, then move."""
        cheap = self.problem.columns.size * (self.visited.sum() + 1) < CHEAP_SCAN
        for look in range(len(self.positions) if cheap else 1 + self.rugged):
            self._scan(probe and look == 0)
        estimates = np.vstack([self.scanned_moments()[0], self.visited])
        schedule = tuning.make_schedule(
            self.problem, estimates, self.effort, self.jumps, self.loose, self.step_sizes
        )
        stop = np.zeros(1, bool)

        def run(start: Position, rng: np.random.Generator) -> Stretch:
            return advance(
                self.problem,
                self.sites,
                schedule,
                start,
                rng,
                iterations=iterations,
                n_records=n_records,
                stop=stop,
            )

        # Compiled code never sees Ctrl-C, so it runs in the pool while this thread waits.
        try:
            stretches = list(self.pool.map(run, self.positions, self.generators))
        finally:
            stop[0] = True
        self.positions = [stretch.end for stretch in stretches]
        self.iterations += iterations
        accepted, tried = np.sum([stretch.acceptance for stretch in stretches], axis=0).T
        surplus = (accepted - TARGET_ACCEPTANCE * tried) / np.maximum(tried, 1)
        self.step_sizes = np.minimum(self.step_sizes * np.exp(2 * surplus), 2.0)
        return stretches

    def retune(self, stretches: list[Stretch], shortfall: Floats | None = None) -> None:
        """`shortfall` is how many times longer each column would need the walk to be."""
        row_moments = np.mean([stretch.row_moments for stretch in stretches], axis=0)
        self.sites = tuning.match_sites(self.problem, row_moments)
        self.visited = np.mean([stretch.effect_moments[0] for stretch in stretches], axis=0)
        self.loose = tuning.find_loose(self.problem, self.sites, self.visited.sum())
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
    def corrections(self) -> list[str]:
        """The kinds of move in use, in words."""
        used = {
            "moment-matched sites": True,
            "exact flips": self.problem.selectable.any(),
            "exact jumps between modes": self.jumps,
            "exact Hamiltonian moves": not self.loose.all(),
            "exact single-column moves": self.loose.any(),
        }
        return [name for name, is_used in used.items() if is_used]

    def scanned_moments(self) -> Floats:
        """Under the sites: each inclusion probability, and E effect and E effect^2 if included."""
        inclusion = self.scan_sums[0]
        return np.vstack([inclusion / self.scan_weight, self.scan_sums[1:] / inclusion])

    def _scan(self, probe: bool) -> None:
        position = self.positions[self.scans % len(self.positions)]
        scan = scan_position(self.problem, self.sites, self.loose, position)
        found = [jumps.member_pairs(scan, self.loose)]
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
