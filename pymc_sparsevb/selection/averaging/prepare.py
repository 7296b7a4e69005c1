"""Lay a problem out as a `ModelSpace`, in which each model's evidence is cheap."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.families.tables import Rows
from pymc_sparsevb.selection.averaging.conjugacy import Conjugacy, GPriorRows
from pymc_sparsevb.selection.averaging.formula import choose_formula
from pymc_sparsevb.selection.averaging.group_prior import GroupPrior
from pymc_sparsevb.selection.averaging.space import (
    FAINT_PRECISION,
    BackTransform,
    ModelSpace,
    SiteDesign,
)
from pymc_sparsevb.selection.linear.cholesky import compress_rows
from pymc_sparsevb.selection.problem.regression import Problem

# As shares of a column's length, what rounding can leave of a term outside the mask that the
# earlier ones explain, and of a masked column that they all explain.
DEPENDENT_TERM, CONSTANT_COLUMN = 1e-13, 1e-14
SAME_GRAM = 1e-7  # a relative difference; a GPrior's X may have passed through single precision


@dataclass(frozen=True)
class _Projected:
    """The masked columns and the response, less their regression on the terms outside the mask.

    Those terms' priors are rows of data after the real ones, so the projection takes them along.
    """

    basis: Floats
    columns: Floats  # of length 1
    lengths: Floats
    response: Floats
    prior_targets: Floats
    rest: Floats
    rest_root: Floats
    functionals: Floats


@dataclass(frozen=True)
class _Layout:
    """The parts of a `ModelSpace` that differ between a linear model and any other."""

    design: SiteDesign
    reference: Floats
    rows: Rows
    offset: Floats
    functionals: Floats
    rest: Floats
    rest_root: Floats


def build_space(
    problem: Problem,
    conjugacy: Conjugacy,
    zellner: GPriorRows | None,
    criterion: str | None,
    max_size: int | None,
) -> tuple[ModelSpace, BackTransform]:
    """A `criterion`, such as BIC, takes the place of the coefficients' priors."""
    in_g = np.zeros(problem.n_columns, bool) if zellner is None else zellner.members
    outside = (problem.groups.indicators < 0) & ~in_g & (problem.model_prior.inclusion == 1)
    base, (masked, starts) = np.flatnonzero(outside), _order(problem, outside)
    precision = np.where(in_g | bool(criterion), 0.0, 1 / problem.slab_variance)
    data, linear = _project(problem, base, masked, precision), problem.likelihood.is_quadratic

    slab, means = precision[masked] / data.lengths**2, problem.slab_mean[masked] * data.lengths
    prior = _prior_rows(None if criterion else zellner, masked) / data.lengths
    ratio = np.vecdot(prior.T, prior.T).max(initial=0.0)
    # In the usual case a g-prior's precision is a multiple of the data's, and determinants cancel.
    matched = bool(len(prior)) and linear and _same_gram(prior, np.sqrt(ratio) * data.columns)
    if conjugacy.mixture is not None and len(masked) and not matched:
        raise UnsupportedModelError(
            "With a prior on g, the evidence has a closed form only if the GPrior holds every "
            "coefficient but a flat intercept, and no row is missing or has its own sigma. Force "
            "the other columns in with a probability of 1, drop such rows, or make g a number."
        )
    costs = np.log(np.where(slab > 0, slab, 1.0)) / 2
    if criterion:
        n = problem.likelihood.n_observations
        costs -= {"bic": np.log(n) / 2, "aic": 1.0, "eb-local": 0.0}[criterion]
    elif matched and conjugacy.mixture is None:
        costs -= np.log1p(1 / ratio) / 2

    degrees = len(data.response) - len(base)
    most = len(masked) if slab.any() else min(degrees - bool(criterion), len(masked))
    formula = choose_formula(
        conjugacy, criterion, data.columns, data.response, problem.n_rows, degrees, most, ratio
    )
    formula = formula._replace(volume=0.0 if matched or criterion else 0.5)
    if linear:
        layout = _linear(problem, data, slab, means, prior[: 0 if conjugacy.mixture else None])
        layout = replace(layout, reference=prior[:0]) if matched else layout
    else:
        layout = _iterated(problem, data, slab, means, prior, bool(criterion))

    n_base, first = len(layout.design.columns) - len(masked), masked[starts[:-1]]
    max_size = _most_groups(problem, masked[: starts[0]], len(first), most, max_size)
    # A column that the reference doesn't cover is given a direction of its own there.
    uncovered = _padded(1.0 * (slab > 0), n_base, 1.0)
    reference = compress_rows(_padded(layout.reference, n_base))
    space = ModelSpace(
        design=layout.design,
        reference=SiteDesign.of(reference.T, np.zeros(len(reference)), uncovered, 0 * uncovered),
        formula=formula,
        rows=layout.rows,
        offset=layout.offset,
        n_base=n_base,
        starts=starts + n_base,
        costs=_padded(costs, n_base),
        squares=_padded(slab * means**2, n_base),
        prior=GroupPrior.of(problem.model_prior, first, max_size),
        n_groups=len(first),
        most_columns=most,
        functionals=np.ascontiguousarray(layout.functionals),
    )
    order, log_g = np.append(masked, base), -np.log(ratio or 1)
    return space, BackTransform(
        order, data.lengths, layout.rest, layout.rest_root, problem.n_columns, log_g
    )


def _project(problem: Problem, base: Indices, masked: Indices, precision: Floats) -> _Projected:
    """Regress the masked columns and the response on the `base`, the terms outside the mask."""
    likelihood, proper = problem.likelihood, base[precision[base] > 0]
    roots = np.sqrt(likelihood.weights) if likelihood.is_quadratic else np.ones(problem.n_rows)
    prior_rows = np.sqrt(precision[proper])[:, None] * (proper[:, None] == base)
    basis, triangle = _factor(np.vstack([(problem.columns[base] * roots).T, prior_rows]))
    data = (
        np.column_stack([problem.columns[masked].T, likelihood.y - problem.offset]) * roots[:, None]
    )
    targets = np.sqrt(precision[proper]) * problem.slab_mean[proper]
    data, loadings = _project_out(basis, np.vstack([data, _padded(targets[:, None], len(masked))]))
    lengths = np.linalg.norm(data[:, :-1], axis=0)
    lengths[lengths == 0] = 1.0
    root = solve_triangular(triangle, np.eye(len(base)))
    rest, functionals = root @ loadings[:, -1], -root @ loadings[:, :-1] / lengths
    return _Projected(
        basis, data[:, :-1] / lengths, lengths, data[:, -1], targets, rest, root, functionals
    )


def _prior_rows(zellner: GPriorRows | None, masked: Indices) -> Floats:
    """Rows whose Gram matrix is the g-prior's precision. There are none without a g-prior."""
    if zellner is None:
        return np.zeros((0, len(masked)))
    places = np.cumsum(zellner.members)[masked] - 1
    return zellner.rows[places].T * zellner.members[masked]


def _linear(
    problem: Problem, data: _Projected, slab: Floats, means: Floats, prior: Floats
) -> _Layout:
    """One least-squares problem, with the g-prior as further rows, in as few rows as it needs."""
    prior_rows = np.column_stack([prior, np.zeros(len(prior))])
    stacked = compress_rows(np.vstack([np.column_stack([data.columns, data.response]), prior_rows]))
    design = SiteDesign.of(stacked[:, :-1].T, stacked[:, -1], slab, slab * means)
    no_rows = problem.likelihood.take(np.empty(0, np.intp)).rows
    return _Layout(
        design, prior, no_rows, np.zeros(len(stacked)), data.functionals, data.rest, data.rest_root
    )


def _iterated(
    problem: Problem,
    data: _Projected,
    slab: Floats,
    means: Floats,
    prior: Floats,
    is_criterion: bool,
) -> _Layout:
    """The layout for a non-Gaussian response, whose rows' weights differ between models.

    So the terms outside the mask can't be projected out for good, and stay as the first columns.
    """
    n_base, n_rows = len(data.rest), problem.n_rows
    stacked = np.vstack(
        [np.hstack([data.basis, data.columns]), _padded(compress_rows(prior), n_base)]
    )
    shifts, offset = np.zeros((2, len(stacked)))
    shifts[n_rows : len(data.basis)], offset[:n_rows] = data.prior_targets, problem.offset
    precision, prior_shift = _padded(slab, n_base) + FAINT_PRECISION, _padded(slab * means, n_base)
    return _Layout(
        SiteDesign.of(stacked.T, shifts, precision, prior_shift),
        data.columns if is_criterion else prior,
        problem.likelihood.rows,
        offset,
        np.hstack([data.rest_root, data.functionals]),
        np.zeros(n_base),
        np.zeros((n_base, n_base)),
    )


def _padded(array: Array, count: int, value: float = 0.0) -> Floats:
    """The array with more entries at the front of its last axis."""
    return np.concatenate([np.full((*array.shape[:-1], count), value), array], axis=-1)


def _order(problem: Problem, outside: Flags) -> tuple[Indices, Indices]:
    """The forced columns and then each group's, and where each group starts."""
    forced = np.flatnonzero((problem.model_prior.inclusion == 1) & ~outside)
    free = np.flatnonzero(problem.groups.selectable)
    free = free[np.argsort(problem.groups.indicators[free], kind="stable")]
    starts = np.unique(problem.groups.indicators[free], return_index=True)[1]
    return np.append(forced, free), len(forced) + np.append(starts, len(free))


def _most_groups(
    problem: Problem, forced: Indices, n_groups: int, columns: int, max_size: int | None
) -> int:
    """How many selectable groups a model may hold, by the user's limit and by the rows'."""
    indicators = problem.groups.indicators[forced]
    fixed = len(np.unique(indicators[indicators >= 0]))
    if max_size is not None and max_size < fixed:
        raise ValueError(f"max_size is {max_size}, but {fixed} indicators are forced to be 1.")
    return max(
        min(n_groups, columns - len(forced), n_groups if max_size is None else max_size - fixed), 0
    )


def _factor(base: Floats) -> tuple[Floats, Floats]:
    basis, triangle = np.linalg.qr(base)
    sizes = np.linalg.norm(base, axis=0)
    if len(base) < len(sizes) or (np.abs(np.diag(triangle)) <= DEPENDENT_TERM * sizes).any():
        raise UnsupportedModelError(
            "The terms outside the mask are linearly dependent, and their prior is flat or "
            "ignored. Drop a redundant one, such as the intercept beside every level of a factor."
        )
    return basis, triangle


def _project_out(basis: Floats, data: Floats) -> tuple[Floats, Floats]:
    """The residuals and the loadings. The second pass mends what a large mean does to the first."""
    loadings = basis.T @ data
    residuals = data - basis @ loadings
    residuals -= basis @ (basis.T @ residuals)
    varies = np.linalg.norm(residuals, axis=0) > CONSTANT_COLUMN * np.linalg.norm(data, axis=0)
    return residuals * varies, loadings


def _same_gram(first: Floats, second: Floats) -> bool:
    trial = np.random.default_rng(0).normal(size=(first.shape[1], 3))
    one, other = (matrix.T @ (matrix @ trial) for matrix in (first, second))
    return bool(np.abs(one - other).max(initial=0) <= SAME_GRAM * np.abs(one).max(initial=0))
