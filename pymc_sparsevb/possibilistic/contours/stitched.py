"""The contour at every level at once: contour(point) = S_point(T(observed, point)).

The deviance T costs one evaluation, and carries the skew and the shape. Its survival function S
changes slowly, so it is simulated at some design points and interpolated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.possibilistic.contours.discrete import (
    Outcomes,
    collect_outcomes,
    has_few_outcomes,
    reweighted_contour,
)
from pymc_sparsevb.possibilistic.contours.quantile_gp import (
    QuantileGP,
    fit_quantile_gp,
    possibility_of,
    radius_of,
)
from pymc_sparsevb.possibilistic.contours.simulation import Simulator, simulate
from pymc_sparsevb.possibilistic.contours.statistic import Statistic
from pymc_sparsevb.possibilistic.optimise.rays import cross, random_directions
from pymc_sparsevb.runtime.interrupts import keeping_finished_work

ROUNDS: Sequence[int] = (24, 16, 24, 32, 48, 72, 108)  # the design points that each adds
LEAST_LEVEL = 0.002  # of the contour at a design point; the tail beyond is extrapolated
LONG_ROUND = 3e9  # nanoseconds; a longer first round is preceded by a draft
OUTCOME_SAMPLES = 10  # for each effective simulation that is wanted
# Where outcomes repeat, only the distinct ones are refitted. So this many times the affordable
# data sets are drawn, and never fewer than this many times the least.
REPEAT_SAVING, LEAST_OUTCOME_SAMPLES = 20, 4
TRIAL_POINTS, WAY_IN_POINTS = 8, 72  # to see if outcomes repeat, and to cover a plateau's edge
# The first round has this many times the simulations that it aims at, since interpolation loses
# some. A design point has at least the second number, and the third if it only places outcomes.
SURPLUS, LEAST_COUNT, ROUGH_COUNT = 1.5, 20, 250
DRAFT_THRIFT = 10  # a draft has this many times fewer simulations
LARGEST_AXIS_DEVIANCE = 50  # further out, all places are alike
# With an estimate on a bound, one direction in so many leads back from it, mixed with a random one
# in a share whose root is uniform on this range. A ray that never ends gets this mean length.
INWARD_EVERY, INWARD_MIXTURE, ENDLESS_LENGTH = 3, (0.1, 1), 2.0


@dataclass(frozen=True)
class Precision:
    """Effective numbers of simulations: `least` at any cost, `wanted` within `budget` ns."""

    least: int
    wanted: int
    budget: float


@dataclass(frozen=True)
class StitchedContour:
    """The default contour.

    It is interpolated or, if there are `atoms`, summed over those outcomes.
    """

    statistic: Statistic
    interpolants: tuple[QuantileGP, ...] = ()  # for the variants of the statistic
    atoms: Outcomes | None = None
    interrupted: bool = False

    @property
    def jumps(self) -> bool:
        return self.atoms is not None

    def radius(self, points: Floats) -> Floats:
        """As `Contour.radius`. Before there is an interpolant, this is Wilks's approximation."""
        roots = np.sqrt(self.statistic.observe(points)[0])
        if not self.interpolants:
            return roots
        radii, finite = np.full(len(points), np.inf), np.isfinite(roots)
        places = self.places(points[finite], roots[finite])
        radii[finite] = np.min(
            [each.radius(roots[finite], places) for each in self.interpolants], axis=0
        )
        return radii

    def __call__(self, points: Floats) -> Floats:
        if self.atoms is not None:
            return reweighted_contour(self.statistic, self.atoms, points)
        return possibility_of(self.radius(points), points.shape[1])

    def places(self, points: Floats, roots: Floats) -> Floats:
        """Coordinates in which the distance from the centre is the root deviance."""
        statistic = self.statistic
        offsets = (points - statistic.centre) @ self._inverse_root.T
        if statistic.maximum.estimate.unattained.any() and points.shape[1] > 1:
            # A long way along a plateau counts for little, so each axis is measured on its own.
            along = statistic.centre + offsets[..., None] * statistic.root.T
            deviances = statistic.best_given(along.reshape(-1, points.shape[1]))[0]
            return np.sign(offsets) * np.sqrt(np.minimum(deviances, LARGEST_AXIS_DEVIANCE)).reshape(
                offsets.shape
            )
        return offsets * (roots / (np.linalg.norm(offsets, axis=1) + 1e-300))[:, None]

    @cached_property
    def _inverse_root(self) -> Floats:
        return np.asarray(np.linalg.inv(self.statistic.root), float)


def stitch(statistic: Statistic, precision: Precision, simulator: Simulator) -> StitchedContour:
    """Simulate the deviance at design points, until the contour is as precise as was asked."""
    variants, interpolants, truths = statistic.variants(), [], []
    share = replace(precision, budget=precision.budget / len(variants))
    first = statistic.observe(
        _design_points(StitchedContour(statistic), TRIAL_POINTS, simulator.rng)
    )[1]
    few_outcomes = has_few_outcomes(statistic, first, simulator.rng)
    rounds, interrupted = ROUNDS, False
    for variant in variants:
        steps = _fit_in_rounds(variant, share, rounds, few_outcomes, simulator)
        interpolant, its_truths = next(steps)
        with keeping_finished_work(lambda: not few_outcomes) as interrupt:
            for interpolant, its_truths in steps:  # noqa: B007
                pass
        if interrupt.happened:
            # The contour is valid only with every variant, so the others get one round each.
            rounds, interrupted = ROUNDS[:1], True
        interpolants.append(interpolant)
        truths.append(its_truths)
    if not few_outcomes:
        return StitchedContour(statistic, tuple(interpolants), interrupted=interrupted)
    if statistic.maximum.estimate.unattained.any():
        # Most design points are far out on the plateau, and would leave the way in to rare
        # outcomes.
        truths.append(
            statistic.observe(
                _design_points(StitchedContour(statistic), WAY_IN_POINTS, simulator.rng)
            )[1]
        )
    everywhere, affordable = np.concatenate(truths), precision.budget / statistic.cost
    total = np.clip(
        REPEAT_SAVING * affordable,
        LEAST_OUTCOME_SAMPLES * precision.least,
        OUTCOME_SAMPLES * precision.wanted,
    )
    atoms = collect_outcomes(statistic, everywhere, int(total / len(everywhere)) + 1, simulator.rng)
    return StitchedContour(statistic, tuple(interpolants), atoms)


def _fit_in_rounds(
    statistic: Statistic,
    precision: Precision,
    rounds: Sequence[int],
    rough: bool,
    simulator: Simulator,
) -> Iterator[tuple[QuantileGP, Floats]]:
    """Add design points until the interpolant is precise enough. Yields it, and their truths."""
    traits = statistic.maximum.problem.likelihood.traits
    affordable = precision.budget / statistic.cost
    aim = np.clip(affordable / 2, precision.least, precision.wanted)
    count = max(int(np.ceil(SURPLUS * aim / ROUNDS[0])), LEAST_COUNT)
    contour, count = StitchedContour(statistic), min(count, ROUGH_COUNT) if rough else count
    places: list[Floats] = []
    truths: list[Floats] = []
    deviances: list[Floats] = []
    if count * ROUNDS[0] * statistic.cost > LONG_ROUND and len(rounds) > 1 and not rough:
        # A cheap draft, so that Ctrl-C has something to return.
        draft = replace(
            precision, least=precision.least // DRAFT_THRIFT, wanted=precision.least // DRAFT_THRIFT
        )
        yield from _fit_in_rounds(statistic, draft, ROUNDS[:1], rough, simulator)
    for size in rounds:
        points = _design_points(contour, size, simulator.rng)
        observed, new_truths = statistic.observe(points)
        # Resampling is the same wherever the point is.
        places.append(contour.places(points, np.sqrt(observed) * (not traits.resampled)))
        truths.append(new_truths)
        deviances.append(simulate(statistic, new_truths, count, simulator))
        interpolant = fit_quantile_gp(np.concatenate(places), np.concatenate(deviances))
        yield interpolant, np.concatenate(truths)
        contour = StitchedContour(statistic, (interpolant,))
        spent = count * len(interpolant.design_points) >= affordable
        enough = interpolant.effective_size >= (precision.least if spent else precision.wanted)
        if enough or (rough and len(truths) > 1):
            return


def _design_points(contour: StitchedContour, count: int, rng: np.random.Generator) -> Floats:
    """Opposite pairs at evenly spread levels, more of them where the contour is low."""
    statistic, dimension = contour.statistic, len(contour.statistic.centre)
    shares = (np.arange(count // 2)[::-1] + rng.uniform(size=count // 2)) / (count // 2)
    levels = np.repeat(LEAST_LEVEL + (1 - LEAST_LEVEL) * shares**2, 2)
    directions = random_directions(count, dimension, rng) @ statistic.root.T
    if statistic.interest is None and statistic.maximum.estimate.unattained.any():
        # Several parameters may be at their bounds, and few directions bring them all back.
        inward = statistic.maximum.problem.start - statistic.centre
        inward = inward * statistic.maximum.estimate.unattained
        inward /= np.linalg.norm(np.linalg.solve(statistic.root, inward))
        directions[::INWARD_EVERY] = (
            inward
            + rng.uniform(*INWARD_MIXTURE, (len(directions[::INWARD_EVERY]), 1)) ** 2
            * directions[::INWARD_EVERY]
        )
    # On a plateau nearly every deviance is 0, so a first interpolant would keep all design points
    # there.
    on_plateau = statistic.interest is not None and statistic.maximum.estimate.unattained.any()
    radius = StitchedContour(statistic).radius if on_plateau else contour.radius
    lengths = cross(radius, statistic.centre, directions, radius_of(levels, dimension))
    # Where the contour never falls so low, any distance will do.
    lengths = np.where(np.isfinite(lengths), lengths, rng.exponential(ENDLESS_LENGTH, count))
    return statistic.centre + lengths[:, None] * directions
