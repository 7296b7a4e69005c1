"""The contour at every level at once: contour(point) = S_point(T(observed, point)).

The deviance T costs one evaluation, and carries the skew and the shape. Its survival function S
changes slowly, so it is simulated at some anchors and interpolated.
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

ROUNDS: Sequence[int] = (24, 16, 24, 32, 48, 72, 108)  # the anchors that each adds
LEAST_LEVEL = 0.002
LONG_ROUND = 3e9  # nanoseconds
ATOM_SAMPLES = 10  # for each effective simulation that is wanted


@dataclass(frozen=True)
class Precision:
    """Effective numbers of simulations: `least` at any cost, `wanted` within `budget` ns."""

    least: int
    wanted: int
    budget: float


@dataclass(frozen=True)
class StitchedContour:
    statistic: Statistic
    surfaces: tuple[QuantileGP, ...] = ()  # for the variants of the statistic
    atoms: Outcomes | None = None
    interrupted: bool = False

    @property
    def jumps(self) -> bool:
        return self.atoms is not None

    def radius(self, points: Floats) -> Floats:
        """Without a surface, this is Wilks's approximation."""
        roots = np.sqrt(self.statistic.observe(points)[0])
        if not self.surfaces:
            return roots
        radii, finite = np.full(len(points), np.inf), np.isfinite(roots)
        places = self.places(points[finite], roots[finite])
        radii[finite] = np.min(
            [each.radius(roots[finite], places) for each in self.surfaces], axis=0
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
            return np.sign(offsets) * np.sqrt(np.minimum(deviances, 50)).reshape(offsets.shape)
        return offsets * (roots / (np.linalg.norm(offsets, axis=1) + 1e-300))[:, None]

    @cached_property
    def _inverse_root(self) -> Floats:
        return np.asarray(np.linalg.inv(self.statistic.root), float)


def stitch(statistic: Statistic, precision: Precision, simulator: Simulator) -> StitchedContour:
    variants, surfaces, truths = statistic.variants(), [], []
    share = replace(precision, budget=precision.budget / len(variants))
    first = statistic.observe(_anchors(StitchedContour(statistic), 8, simulator.rng))[1]
    few_outcomes = has_few_outcomes(statistic, first, simulator.rng)
    rounds, interrupted = ROUNDS, False
    for variant in variants:
        finished = []
        try:
            for step in _fit_in_rounds(variant, share, rounds, few_outcomes, simulator):
                finished = [step]
        except KeyboardInterrupt:
            if not finished or few_outcomes:
                raise
            # The contour is valid only with every variant, so the others get one round each.
            rounds, interrupted = ROUNDS[:1], True
        surfaces.append(finished[0][0])
        truths.append(finished[0][1])
    if not few_outcomes:
        return StitchedContour(statistic, tuple(surfaces), interrupted=interrupted)
    if statistic.maximum.estimate.unattained.any():
        # Most anchors are far out on the plateau, and would leave the way in to rare outcomes.
        truths.append(statistic.observe(_anchors(StitchedContour(statistic), 72, simulator.rng))[1])
    everywhere, affordable = np.concatenate(truths), precision.budget / statistic.cost
    total = np.clip(20 * affordable, 4 * precision.least, ATOM_SAMPLES * precision.wanted)
    atoms = collect_outcomes(statistic, everywhere, int(total / len(everywhere)) + 1, simulator.rng)
    return StitchedContour(statistic, tuple(surfaces), atoms)


def _fit_in_rounds(
    statistic: Statistic,
    precision: Precision,
    rounds: Sequence[int],
    rough: bool,
    simulator: Simulator,
) -> Iterator[tuple[QuantileGP, Floats]]:
    """Add anchors until the surface is precise enough. Yields it, and the anchors' truths."""
    traits = statistic.maximum.problem.likelihood.traits
    affordable = precision.budget / statistic.cost
    aim = np.clip(affordable / 2, precision.least, precision.wanted)
    count = max(int(np.ceil(1.5 * aim / ROUNDS[0])), 20)
    contour, count = StitchedContour(statistic), min(count, 250) if rough else count
    places: list[Floats] = []
    truths: list[Floats] = []
    deviances: list[Floats] = []
    if count * ROUNDS[0] * statistic.cost > LONG_ROUND and len(rounds) > 1 and not rough:
        # A cheap draft, so that Ctrl-C has something to return.
        draft = replace(precision, least=precision.least // 10, wanted=precision.least // 10)
        yield from _fit_in_rounds(statistic, draft, ROUNDS[:1], rough, simulator)
    for size in rounds:
        points = _anchors(contour, size, simulator.rng)
        observed, new_truths = statistic.observe(points)
        # Resampling is the same wherever the point is.
        places.append(contour.places(points, np.sqrt(observed) * (not traits.resampled)))
        truths.append(new_truths)
        deviances.append(simulate(statistic, new_truths, count, simulator))
        surface = fit_quantile_gp(np.concatenate(places), np.concatenate(deviances))
        yield surface, np.concatenate(truths)
        contour = StitchedContour(statistic, (surface,))
        spent = count * len(surface.anchors) >= affordable
        enough = surface.effective_size >= (precision.least if spent else precision.wanted)
        if enough or (rough and len(truths) > 1):
            return


def _anchors(contour: StitchedContour, count: int, rng: np.random.Generator) -> Floats:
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
        directions[::3] = (
            inward + rng.uniform(0.1, 1, (len(directions[::3]), 1)) ** 2 * directions[::3]
        )
    # On a plateau nearly every deviance is 0, so a first surface would keep all anchors there.
    on_plateau = statistic.interest is not None and statistic.maximum.estimate.unattained.any()
    radius = StitchedContour(statistic).radius if on_plateau else contour.radius
    lengths = cross(radius, statistic.centre, directions, radius_of(levels, dimension))
    # Where the contour never falls so low, any distance will do.
    lengths = np.where(np.isfinite(lengths), lengths, rng.exponential(2.0, count))
    return statistic.centre + lengths[:, None] * directions
