"""The maximum of the real data's likelihood, and the shape of the peak around it."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.possibilistic.optimiser import Optimum, maximise
from pymc_sparsevb.possibilistic.problem import Data, Objective, Penalty, Problem, differences
from pymc_sparsevb.possibilistic.rays import cross, random_directions

TOLERANCE = 1e-10
# For logs and logits: the longest step, and how far from the estimate is as good as the bound.
# Beyond that, differences of large terms in a density turn to noise.
REACH, FAR = 4.0, 20.0
FLAT = 0.01  # a deviance


@dataclass(frozen=True)
class Estimate:
    """The deviance is about |z|^2 at point + root @ z. A point beyond a limit counts as on it."""

    point: Floats
    root: Floats
    lower: Floats
    upper: Floats
    unattained: Flags  # the coordinates that only approach their best value


@dataclass(frozen=True)
class Peak:
    """A problem with its real data fitted."""

    problem: Problem
    estimate: Estimate
    data: Data
    height: float

    @classmethod
    def of(cls, problem: Problem, estimate: Estimate) -> "Peak":
        data = problem.likelihood.summarise(problem.likelihood.observed)
        return cls(problem, estimate, data, float(problem.value(estimate.point[None], data)[0]))

    @property
    def reach(self) -> Floats:
        return np.where(self.problem.transformed, REACH, np.inf)

    def within_limits(self, points: Floats) -> Floats:
        return np.clip(points, self.estimate.lower, self.estimate.upper)

    def deviance(self, points: Floats) -> Floats:
        values = self.problem.value(self.within_limits(points), self.data)
        return np.maximum(2 * (self.height - values), 0.0)

    def root_deviance(self, points: Floats) -> Floats:
        return np.sqrt(self.deviance(points))


def find_peak(problem: Problem, rng: np.random.Generator) -> Peak:
    """Climb, measure the peak's shape, and climb again with it, until that gains nothing."""
    dimension = problem.dimension
    peak = _peak_at(problem, _feasible_start(problem, rng))
    peak = _with_root(peak, np.diag(_scales(peak)))
    for attempt in range(30):
        # Far starts look for other peaks, once the near one has given the scale.
        explore = attempt in (0, 2) and not problem.likelihood.traits.unimodal
        optimum = _climb(peak, 64 * explore, rng)
        gain, best = optimum.values.max() - peak.height, optimum.values.argmax()
        # Of equal peaks the nearest stays, which also keeps an estimate off a plateau's far end.
        best = best if optimum.values[best] > optimum.values[0] + 1e-6 else 0
        root = peak.estimate.root
        peak = _peak_at(problem, optimum.points[best])
        peak = _with_root(peak, np.diag(_scales(peak)) if gain > dimension else root)
        peak = _with_root(peak, _whiten(peak))
        if attempt >= 2 and gain < 1e-6:
            break
    _check_identified(peak, rng)
    if not gain < 1e-3 or not np.isfinite(peak.height):
        raise _unbounded(peak)
    return _with_limits(peak)


def information(peak: Peak, step: float) -> Floats:
    """Minus the Hessian in the root's coordinates, by differences of the gradient."""
    objective, root = peak.problem.objective(peak.data), peak.estimate.root

    def gradients(points: Floats) -> Floats:
        return objective(points, np.zeros(len(points), np.intp))[1] @ root

    hessian = differences(gradients, peak.estimate.point[None], step * root.T)[0] / step
    return -(hessian + hessian.T) / 2


def metric_of(problem: Problem, factors: Floats) -> Floats:
    """The optimiser's form of F F'. A step within an orthant needs a diagonal one."""
    if problem.sparse:
        return (factors**2).sum(axis=-1, keepdims=True)
    return factors @ np.swapaxes(factors, -1, -2)


def _peak_at(problem: Problem, point: Floats) -> Peak:
    far = np.where(problem.transformed, FAR, np.inf)
    estimate = Estimate(point, np.eye(len(point)), point - far, point + far, far < 0)
    return Peak.of(problem, estimate)


def _with_root(peak: Peak, root: Floats) -> Peak:
    return replace(peak, estimate=replace(peak.estimate, root=root))


def _feasible_start(problem: Problem, rng: np.random.Generator) -> Floats:
    """The model's own start, or the best of many where the data are impossible at that."""
    data = problem.likelihood.summarise(problem.likelihood.observed)
    objective = problem.objective(data)
    shape = (500, problem.dimension)
    sizes = np.where(problem.transformed, 5.0, 10.0 ** rng.integers(-3, 8, shape))
    offsets = sizes * rng.standard_normal(shape)
    offsets[::2] = np.abs(offsets[::2])
    for starts in (problem.start[None], problem.start + offsets):
        values, gradients = objective(starts, np.zeros(len(starts), np.intp))
        usable = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
        if usable.any():
            return starts[usable][values[usable].argmax()]
    raise ValueError(
        f"The data are impossible at every value of {quoted(dict.fromkeys(problem.names))} that "
        "was tried. See that the data suit their distribution, and give an initval if they do."
    )


def _scales(peak: Peak) -> Floats:
    """How far each coordinate moves, alone, before the objective changes by about 1."""
    problem, point = peak.problem, peak.estimate.point
    low, high = np.full(len(point), -40.0), np.where(problem.transformed, 0.5, 40.0)
    for _ in range(9):
        middle = (low + high) / 2
        steps = np.diag(10.0**middle)
        values = problem.value(np.concatenate([point + steps, point - steps]), peak.data)
        forward, backward = (values - peak.height).reshape(2, -1)
        # The slope cancels, unless one side is behind a wall.
        change = np.where(np.isinf(forward), backward, forward + backward)
        change = np.where(np.isinf(backward), forward, change)
        small = np.abs(change) < 1 + 1e-9 * abs(peak.height)
        low, high = np.where(small, middle, low), np.where(small, high, middle)
    return np.where(low > 39, 1.0, 10.0**low)


def _climb(peak: Peak, far_starts: int, rng: np.random.Generator) -> Optimum:
    problem, point, root = peak.problem, peak.estimate.point, peak.estimate.root
    distances = np.geomspace(2, 50, far_starts)[:, None] * np.sqrt(len(point))
    offsets = distances * random_directions(far_starts, len(point), rng) @ root.T
    starts = np.vstack([point, point + np.clip(offsets, -peak.reach, peak.reach)])
    objective: Objective = problem.objective(peak.data)
    metrics, owners = metric_of(problem, root[None]), np.zeros(len(starts), np.intp)
    return maximise(objective, starts, metrics, owners, TOLERANCE, peak.reach, problem.penalty)


def _whiten(peak: Peak) -> Floats:
    """Axes from the curvature, each as long as the nearer of its two ways to a deviance of 1."""
    if peak.problem.sparse:
        nothing = np.zeros(peak.problem.dimension)
        smooth = replace(
            peak.problem, penalty=Penalty(nothing, nothing, peak.problem.penalty.smooth)
        )
        return np.diag(_scales(Peak.of(smooth, peak.estimate)))
    for step in (0.5, 0.1, 1e-3):
        curvature = np.nan_to_num(information(peak, step), posinf=0.0, neginf=0.0)
        axes = (peak.estimate.root @ np.linalg.eigh(curvature)[1]).T
        both = np.concatenate([axes, -axes])
        lengths = cross(peak.root_deviance, peak.estimate.point, both, 1.0).reshape(2, -1)
        # At a wall, the other side gives the scale. A flat axis keeps its length.
        lengths = np.where(lengths < 1e-4 * lengths[::-1], np.inf, lengths).min(axis=0)
        lengths = np.where(np.isfinite(lengths) & (lengths > 0), lengths, 1.0)
        peak = _with_root(peak, axes.T * lengths)
        if np.abs(np.log(lengths)).max() < 0.5:
            break
    return peak.estimate.root


def _check_identified(peak: Peak, rng: np.random.Generator) -> None:
    """Refuse if, wherever we look, simulated scores never point in some direction."""
    problem, estimate = peak.problem, peak.estimate
    if problem.sparse or problem.penalty.smooth is not None:
        return
    count = 4 * problem.dimension + 100
    directions = random_directions(6, problem.dimension, rng) @ estimate.root.T
    lengths = np.minimum(cross(peak.root_deviance, estimate.point, directions, 1.5), 1.5)
    null = None
    for point in peak.within_limits(estimate.point + 0.99 * lengths[:, None] * directions):
        data = problem.likelihood.summarise(problem.likelihood.draw(point[None], count, rng))
        scores = problem.objective(data)(np.tile(point, (count, 1)), np.arange(count))[1]
        scores = np.nan_to_num(scores, posinf=0.0, neginf=0.0)
        sizes = np.linalg.norm(scores, axis=0)
        _, spread, axes = np.linalg.svd(scores / np.where(sizes > 0, sizes, 1), full_matrices=False)
        if not (flat := spread <= 1e-8 * spread[0]).any():
            return
        null = np.linalg.norm(axes[flat], axis=0)
    if np.all(np.abs(estimate.root) < 1e-12 * np.abs(estimate.point).max()):
        raise _unbounded(peak)
    names = dict.fromkeys(np.array(problem.names)[null > 1e-3].tolist())
    raise UnsupportedModelError(
        f"The data don't identify {quoted(names)}: some change in them leaves the likelihood as it "
        "is, or only moves the edge of the data's support. fit_im uses no prior to settle that. "
        "Drop a redundant column or parameter, or use pm.sample if they are random effects."
    )


def _unbounded(peak: Peak) -> UnsupportedModelError:
    point, problem = peak.estimate.point, peak.problem
    moved = np.abs(point - problem.start) * np.where(problem.transformed, 1.0, 1e-9)
    return UnsupportedModelError(
        f"The likelihood has no upper bound as {problem.names[moved.argmax()]!r} goes to its "
        "limit, as when the model can fit some data exactly. Give it more data, fewer parameters, "
        "or a bound such as pm.Uniform(name, 0.1, 100)."
    )


def _with_limits(peak: Peak) -> Peak:
    """Find the coordinates whose best value is a bound or infinite."""
    problem, estimate = peak.problem, peak.estimate
    axes = np.diag(np.where(problem.transformed, 5.0, 0.0))
    flat = peak.deviance(estimate.point + np.concatenate([-axes, axes])).reshape(2, -1) < FLAT
    falls, rises = flat & problem.transformed
    far = np.where(problem.transformed, FAR, np.inf) * np.where(falls | rises, 2.5, 1)
    lower = np.where(falls & ~rises, estimate.point, estimate.point - far)
    upper = np.where(rises & ~falls, estimate.point, estimate.point + far)

    # Under separation, going on in the same direction loses nothing.
    free = np.where(problem.transformed, 0.0, estimate.point - problem.start)
    separated = np.abs(free) > 0.01 * np.linalg.norm(estimate.root, axis=1)
    if not problem.sparse and separated.any():
        trial = estimate.point + free * np.where(separated, 10.0, 0.0)
        separated &= peak.deviance(trial[None])[0] < 1e-6 or _is_flat(peak)
    unattained = falls | rises | (separated & (not problem.sparse))
    return replace(
        peak, estimate=replace(estimate, lower=lower, upper=upper, unattained=unattained)
    )


def _is_flat(peak: Peak) -> bool:
    """Whether some direction has no curvature at the peak, though it has further out."""
    if peak.problem.transformed.any() or not peak.problem.likelihood.traits.discrete:
        return False
    return bool(np.linalg.eigvalsh(np.nan_to_num(information(peak, 1e-3)))[0] < 1e-4)
