"""The paper's variational families, whose spread xi is tuned to the contour at one level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.possibilistic.contours.quantile_gp import possibility_of, radius_of
from pymc_sparsevb.possibilistic.contours.statistic import Statistic
from pymc_sparsevb.possibilistic.likelihoods.problem import differences
from pymc_sparsevb.possibilistic.optimise.level_sets import STEP, square_root
from pymc_sparsevb.possibilistic.optimise.maximum import information

REFERENCE_DRAWS = 100_000  # from a Dirichlet, for the distribution of its density
TABLE_LEVELS = np.linspace(1, 0.03, 80) ** 2  # down to where 90 of those draws lie beyond
UNCORRELATED, TIED_DECIMALS = 1e-5, 4  # what differences leave of a zero, and of equal log sizes
RESAMPLES, RESAMPLES_EACH = 500, 10  # for a covariance, and for each of its dimensions
# In the coordinates of the maximum's own width, a smooth one has curvatures near 1.
LEAST_CURVATURE, MOST_CURVATURE = 1e-3, 30


@dataclass(frozen=True)
class Chart:
    """The scale on which a family lives. `locate` gives NaN for values outside the support."""

    values: Callable[[Floats], Floats] = lambda points: points
    locate: Callable[[Floats], Floats] = lambda values: values


@dataclass(frozen=True)
class GaussianContour:
    """N(centre, axes diag(xi^2) axes'), with contour 1 - F_d(|z|^2) at centre + axes @ (xi z)."""

    statistic: Statistic
    chart: Chart
    axes: Floats
    xi: Floats
    jumps = False

    @cached_property
    def centre(self) -> Floats:
        return self.chart.values(self.statistic.centre[None])[0]

    def radius(self, points: Floats) -> Floats:
        offsets = (self.chart.values(points) - self.centre) @ self._inverse.T
        radii = np.linalg.norm(offsets / self.xi, axis=1)
        if self.statistic.interest is None or self.statistic.interest.coordinates is None:
            # A Flat scale, or a Deterministic, has a range that only the likelihood knows.
            radii[np.isinf(self.statistic.best_given(points)[0])] = np.inf
        return np.where(np.isnan(radii), np.inf, radii)

    def __call__(self, points: Floats) -> Floats:
        return possibility_of(self.radius(points), points.shape[1])

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((count, self.axes.shape[1]))
        return self.chart.locate(self.centre + (self.xi * noise) @ self.axes.T)

    @cached_property
    def _inverse(self) -> Floats:
        sizes = np.linalg.norm(self.axes, axis=1) + 1e-300
        return np.linalg.pinv(self.axes / sizes[:, None]) / sizes


@dataclass(frozen=True)
class DirichletContour:
    """Q = Dirichlet(xi counts), with contour Q{q(Theta) <= q(theta)} for its density q."""

    statistic: Statistic
    chart: Chart
    counts: Floats
    xi: Floats
    jumps = False

    def radius(self, points: Floats) -> Floats:
        drops, radii, top = self._table
        drop = np.sqrt(np.maximum(top - self._log_density(self.chart.values(points)), 0))
        radius = np.where(
            drop > drops[-1], drop * radii[-1] / drops[-1], np.interp(drop, drops, radii)
        )
        return np.where(np.isnan(radius), np.inf, radius)

    def __call__(self, points: Floats) -> Floats:
        return possibility_of(self.radius(points), points.shape[1])

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.chart.locate(rng.dirichlet(self.xi * self.counts, count))

    def _log_density(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, 1e-300)) @ (self.xi * self.counts - 1)

    @cached_property
    def _table(self) -> tuple[Floats, Floats, float]:
        draws = np.random.default_rng(0).dirichlet(self.xi * self.counts, REFERENCE_DRAWS)
        densities, levels = self._log_density(draws), TABLE_LEVELS
        drops = np.sqrt(densities.max() - np.quantile(densities, levels))
        return drops, radius_of(levels, len(self.counts) - 1), densities.max()


ParametricContour = GaussianContour | DirichletContour


def wald_family(statistic: Statistic, chart: Chart, rng: np.random.Generator) -> GaussianContour:
    """The Gaussian with xi = 1. Its axes are in order of increasing information."""
    maximum, estimate = statistic.maximum, statistic.maximum.estimate
    if estimate.unattained.any():
        names = dict.fromkeys(np.array(maximum.problem.names)[estimate.unattained].tolist())
        raise UnsupportedModelError(
            f"The estimate of {quoted(names)} is infinite or on its bound, so no Gaussian or "
            'Dirichlet can be centred on it. Use method="stitched".'
        )
    root = _covariance_root(statistic, rng)
    if statistic.interest is not None:
        root = square_root(statistic.interest.jacobian(estimate.point[None], root)[0])
    spread = differences(chart.values, statistic.centre[None], STEP * root.T)[0] / STEP
    sizes = np.linalg.norm(spread, axis=1)
    correlations = (spread / sizes[:, None]) @ (spread / sizes[:, None]).T
    if np.abs(correlations - np.eye(len(sizes))).max() < UNCORRELATED:
        # Equal eigenvalues leave the eigenvectors open, and then the coordinates are the axes.
        axes = np.diag(sizes)[
            :, np.argsort(-np.log(sizes / sizes.max()).round(TIED_DECIMALS), kind="stable")
        ]
    else:
        # As a rotation of the columns, the axes keep their accuracy in any units.
        axes = spread @ np.linalg.svd(spread, full_matrices=False)[2].T
    return GaussianContour(statistic, chart, axes, np.ones(()))


def dirichlet_family(wald: GaussianContour) -> DirichletContour:
    """The counts are n times the estimate, with n from Var(estimate) = p (1 - p) / n."""
    total = np.mean(wald.centre * (1 - wald.centre) / (wald.axes**2).sum(axis=1))
    return DirichletContour(wald.statistic, wald.chart, total * wald.centre, np.ones(()))


def draw_inside(family: ParametricContour, count: int, rng: np.random.Generator) -> Floats:
    """Draws from the family, given that they are in the support."""
    points, rows = family.draw(count, rng), np.arange(count)
    while len(rows := rows[np.isinf(family.radius(points[rows]))]):
        points[rows] = family.draw(len(rows), rng)
    return points


def with_xi(family: ParametricContour, xi: Floats | float) -> ParametricContour:
    return replace(family, xi=np.asarray(xi, float))


def _covariance_root(statistic: Statistic, rng: np.random.Generator) -> Floats:
    maximum, root = statistic.maximum, statistic.maximum.estimate.root
    likelihood, point = maximum.problem.likelihood, statistic.resampled_truth
    if likelihood.traits.resampled:
        # The information says nothing of the spread if the model is only a loss.
        count = RESAMPLES + RESAMPLES_EACH * len(point)
        data = likelihood.summarise(likelihood.draw(point[None], count, rng))
        estimates = statistic.refit(point[None], data, np.zeros(count, np.intp)).points
        offsets = np.linalg.solve(root, (estimates - point).T)
        return root @ np.linalg.cholesky(offsets @ offsets.T / count + 1e-9 * np.eye(len(point)))
    spectrum, basis = np.linalg.eigh(np.nan_to_num(information(maximum)))
    # At a kink or a wall the Hessian is meaningless, and the maximum's width stands in for it.
    smooth = spectrum[0] > LEAST_CURVATURE and (
        spectrum[-1] < MOST_CURVATURE or maximum.problem.sparse
    )
    return root @ basis / np.sqrt(spectrum) if smooth else root
