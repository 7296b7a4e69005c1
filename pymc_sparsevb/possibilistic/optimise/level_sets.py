"""Maximise over the points at which some quantities have given values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.possibilistic.likelihoods.problem import Objective, Penalty, differences
from pymc_sparsevb.possibilistic.optimise.lbfgs import Maxima, maximise

STEP = 1e-4  # for differences, in standard errors
ON_LEVEL = 1e-8  # also in standard errors
ROUNDING = 1e-13  # as a share of the target
VANISHING_SLOPE = 1e-4  # as a share of the first slope; a smaller one no longer sets the scale
# The trust region's radius, in standard errors: at first, where the search gives up, and its
# factors after a good step and a bad one.
FIRST_TRUST, LEAST_TRUST, MOST_TRUST, TRUST_FACTORS = 2.0, 1e-9, 1e7, (2, 0.25)
MOST_STEPS, MOST_RETRACTIONS = 80, 12  # to reach a level from afar, and from just beside it
DEPENDENT = 1e-9  # a singular value of rows of length 1


@dataclass(frozen=True)
class Quantity:
    """k continuous functions of a point. `coordinates` is set where they are just some of its."""

    function: Callable[[Floats], Floats]
    coordinates: Indices | None = None

    @classmethod
    def of_coordinates(cls, coordinates: Indices) -> "Quantity":
        return cls(lambda points: points[:, coordinates], coordinates)

    def part(self, entries: Indices) -> "Quantity":
        return Quantity(lambda points: self.function(points)[:, entries])

    def jacobian(self, points: Floats, root: Floats) -> Floats:
        """The slopes with respect to z in point + root @ z, with the shape (points, k, d)."""
        if self.coordinates is not None:
            return np.broadcast_to(
                root[self.coordinates], (len(points), *root[self.coordinates].shape)
            )
        return np.nan_to_num(differences(self.function, points, STEP * root.T) / STEP)


def move_to_level(quantity: Quantity, points: Floats, targets: Floats, root: Floats) -> Floats:
    """Nearby points with the target values, by damped Gauss-Newton steps. NaN where none is."""
    if quantity.coordinates is not None:
        inverse = right_inverse(root[quantity.coordinates][None])[0]
        points = points + (targets - points[:, quantity.coordinates]) @ (root @ inverse).T
        points[:, quantity.coordinates] = targets
        return points
    points, rows = points.copy(), np.arange(len(points))
    misses, trust = quantity.function(points) - targets, np.full(len(points), FIRST_TRUST)
    arrived, typical = np.zeros(len(points), bool), np.zeros(targets.shape)
    with np.errstate(all="ignore"):
        for _ in range(MOST_STEPS):
            jacobian = quantity.jacobian(points[rows], root)
            scales = np.linalg.norm(jacobian, axis=2)
            # The slope can vanish on the level itself, as that of abs does.
            typical[rows] = np.where(typical[rows] > 0, typical[rows], scales)
            slack = ON_LEVEL * np.maximum(
                scales, VANISHING_SLOPE * typical[rows]
            ) + ROUNDING * np.abs(targets[rows])
            arrived[rows] = (np.abs(misses[rows]) <= slack).all(axis=1)
            going = ~arrived[rows] & (trust[rows] > LEAST_TRUST) & (trust[rows] < MOST_TRUST)
            rows, jacobian, scales = rows[going], jacobian[going], scales[going] + 1e-300
            if not len(rows):
                break
            steps = -_times(right_inverse(jacobian), misses[rows])
            lengths = np.linalg.norm(steps, axis=1)
            trials = points[rows] + np.minimum(trust[rows] / lengths, 1)[:, None] * steps @ root.T
            new = quantity.function(trials) - targets[rows]
            better = ((new / scales) ** 2).sum(axis=1) < ((misses[rows] / scales) ** 2).sum(axis=1)
            points[rows[better]], misses[rows[better]] = trials[better], new[better]
            trust[rows] = np.fmin(trust[rows], lengths) * np.where(better, *TRUST_FACTORS)
    return np.where(arrived[:, None], points, np.nan)


def maximise_on_level(
    objective: Objective,
    quantity: Quantity,
    origins: Floats,
    factors: Floats,
    owners: Indices,
    offsets: Floats,
    tolerance: float,
    reach: Floats | None = None,
    penalty: Penalty | None = None,
) -> Maxima:
    """Member i starts near origins[owners[i]], and keeps the quantity at its value there.

    It moves in the plane that touches the level set at the origin, and each of its points is
    brought back to the set along the plane's normal. `factors` are square roots of the metrics, and
    `offsets` are the starts in their coordinates.
    """
    root = factors[0]
    inverse_root = np.linalg.inv(root)
    sparse = penalty is not None and bool(penalty.weights.any())
    jacobian = quantity.jacobian(origins, root) @ (inverse_root @ factors)
    normals = factors @ right_inverse(jacobian)
    tangents = factors - normals @ jacobian
    starts = origins[owners] + (tangents @ offsets)[owners]
    if quantity.coordinates is not None:
        tangents[:, quantity.coordinates] = 0.0
        starts[:, quantity.coordinates] = origins[owners][:, quantity.coordinates]
    if quantity.coordinates is not None and sparse:
        metrics = (tangents**2).sum(axis=2, keepdims=True)
    else:
        metrics = tangents @ tangents.transpose(0, 2, 1)
    if quantity.coordinates is not None:
        return maximise(objective, starts, metrics, owners, tolerance, reach, penalty)

    targets, scales = quantity.function(origins), np.linalg.norm(jacobian, axis=2)
    slack = ON_LEVEL * scales + ROUNDING * np.abs(targets)

    def retract(points: Floats, mine: Indices) -> Floats:
        points, rows = points.copy(), np.arange(len(points))
        for _ in range(MOST_RETRACTIONS):
            misses = quantity.function(points[rows]) - targets[mine[rows]]
            off = ~(np.abs(misses) <= slack[mine[rows]]).all(axis=1)
            if not len(rows := rows[off]):
                return points
            normal = normals[mine[rows]]
            steps = STEP * normal * scales[mine[rows], None, :]
            moved = (points[rows, :, None] + steps).transpose(0, 2, 1).reshape(-1, points.shape[1])
            values = quantity.function(moved).reshape(len(rows), targets.shape[1], -1)
            changes = (values - (misses[off] + targets[mine[rows]])[:, None]).transpose(0, 2, 1)
            points[rows] -= _times(steps, _times(right_inverse(changes), misses[off]))
        points[rows] = np.nan
        return points

    def along_level(points: Floats, rows: Indices) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            points, normal = retract(points, owners[rows]), normals[owners[rows]]
            values, gradients = objective(points, rows)
            if sparse and penalty is not None:
                values = values - penalty.kinked(points)
                gradients = gradients - penalty.weights * np.sign(points - penalty.centres)
            slopes = quantity.jacobian(points, root) @ inverse_root
            multipliers = (gradients[:, None] @ normal) @ right_inverse(slopes @ normal)
            return values, gradients - (multipliers @ slopes)[:, 0]

    optimum = maximise(along_level, starts, metrics, owners, tolerance, reach)
    with np.errstate(all="ignore"):
        return Maxima(retract(optimum.points, owners), optimum.values)


def square_root(jacobian: Floats) -> Floats:
    """A matrix R, square if J is wide, with R R' = J J'."""
    return np.linalg.qr(jacobian.T).R.T


def right_inverse(matrices: Floats) -> Floats:
    """The pseudo-inverse of each wide matrix, whatever the units of its rows."""
    sizes = np.linalg.norm(matrices, axis=2, keepdims=True)
    with np.errstate(all="ignore"):
        unit = np.nan_to_num(matrices / sizes)
        inverse = unit.transpose(0, 2, 1) if unit.shape[1] == 1 else np.linalg.pinv(unit, DEPENDENT)
        return np.nan_to_num(inverse / sizes.transpose(0, 2, 1))


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("bij,bj->bi", matrices, vectors)
