"""Lay a problem out as a `Space`."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.selection.averaging import evidence as kinds
from pymc_sparsevb.selection.averaging.evidence import Evidence, empty_table
from pymc_sparsevb.selection.averaging.priors import Conjugacy, Zellner
from pymc_sparsevb.selection.averaging.space import FAINT_PRECISION, Design, Frame, Space
from pymc_sparsevb.selection.problem import Problem


def build_space(
    problem: Problem,
    conjugacy: Conjugacy,
    zellner: Zellner | None,
    criterion: str | None,
    max_size: int | None,
) -> tuple[Space, Frame]:
    """`criterion` takes the place of the coefficients' priors."""
    in_g = np.zeros(problem.n_columns, bool) if zellner is None else zellner.members
    outside = (problem.indicators < 0) & ~in_g & (problem.prior_inclusion == 1)
    base, (masked, starts) = np.flatnonzero(outside), _order(problem, outside)
    precision = np.where(in_g | bool(criterion), 0.0, 1 / problem.slab_variance)
    linear, n_rows, n_base = problem.likelihood.is_quadratic, problem.n_rows, len(base)

    # The base's priors are rows of data too, so that projecting it out takes them along.
    roots = np.sqrt(problem.likelihood.weights) if linear else np.ones(n_rows)
    proper = base[precision[base] > 0]
    prior_rows = np.sqrt(precision[proper])[:, None] * (proper[:, None] == base)
    basis, triangle = _factor(np.vstack([(problem.columns[base] * roots).T, prior_rows]))
    data = np.column_stack([problem.columns[masked].T, problem.likelihood.y - problem.offset])
    data = np.vstack([data * roots[:, None], np.zeros((len(proper), len(masked) + 1))])
    data[n_rows:, -1] = np.sqrt(precision[proper]) * problem.slab_mean[proper]
    targets = data[n_rows:, -1].copy()
    data, loadings = _project_out(basis, data)
    lengths = np.linalg.norm(data[:, :-1], axis=0)
    lengths[lengths == 0] = 1.0
    columns, response = data[:, :-1] / lengths, data[:, -1]
    rest_root = solve_triangular(triangle, np.eye(n_base))
    functionals = -rest_root @ loadings[:, :-1] / lengths

    slab = precision[masked] / lengths**2
    pull = slab * problem.slab_mean[masked] * lengths
    squares = pull * problem.slab_mean[masked] * lengths
    costs = np.log(np.where(slab > 0, slab, 1.0)) / 2
    prior = np.zeros((0, len(masked)))
    if zellner is not None and not criterion:
        prior = np.zeros((zellner.rows.shape[1], len(masked)))
        places = np.cumsum(in_g)[masked[in_g[masked]]] - 1
        prior[:, in_g[masked]] = zellner.rows[places].T / lengths[in_g[masked]]
    # In the usual case a g-prior's precision is a multiple of the data's, and determinants cancel.
    ratio = np.vecdot(prior.T, prior.T).max(initial=0.0)
    matched = bool(len(prior)) and linear and _same_gram(prior, np.sqrt(ratio) * columns)
    if conjugacy.mixture is not None and len(masked) and not matched:
        raise UnsupportedModelError(
            "With a prior on g, the evidence has a closed form only if the GPrior holds every "
            "coefficient but a flat intercept, and no row is missing or has its own sigma. Force the "
            "other columns in with a probability of 1, drop such rows, or make g a number."
        )

    degrees = n_rows - n_base + len(proper)
    most = (
        min(degrees - bool(criterion), len(masked)) if criterion or not slab.any() else len(masked)
    )
    evidence = _evidence(
        conjugacy, criterion, linear, float(response @ response), degrees, most, ratio
    )
    if criterion:
        costs -= {"bic": np.log(n_rows) / 2, "aic": 1.0, "eb-local": 0.0}[criterion]
        evidence = (
            evidence._replace(shape=n_rows / 2) if evidence.kind == kinds.CRITERION else evidence
        )
    if matched:
        costs -= 0.0 if conjugacy.mixture else np.log1p(1 / ratio) / 2
        evidence = evidence._replace(volume=0.0)
    # A column that the reference doesn't cover is given a direction of its own there.
    reference = columns if criterion and not linear else prior[: 0 if matched else None]
    uncovered = 1.0 * (slab > 0)
    if linear:
        stacked = np.column_stack([columns, response])
        if conjugacy.mixture is None:
            stacked = np.vstack([stacked, np.column_stack([prior, np.zeros(len(prior))])])
        stacked = _compress(stacked)
        # The last row of a triangle is what all the columns together leave.
        left = stacked[-1, -1] ** 2 if len(stacked) > len(masked) else 0.0
        if evidence.kind != kinds.CONJUGATE and left <= 1e-22 * evidence.total:
            evidence = evidence._replace(perfect=kinds.PERFECT)
        design = Design.of(stacked[:, :-1].T, stacked[:, -1], slab, pull)
        frame = Frame(
            np.append(masked, base),
            lengths,
            rest_root @ loadings[:, -1],
            rest_root,
            problem.n_columns,
            -np.log(ratio or 1),
        )
        rows, offset, n_base = problem.likelihood.take(base[:0]).rows, np.zeros(len(stacked)), 0
    else:

        def padded(array: Floats, value: float = 0.0) -> Floats:
            return np.concatenate([np.full((*array.shape[:-1], n_base), value), array], axis=-1)

        stacked = np.vstack([np.column_stack([basis, columns]), padded(_compress(prior))])
        shifts = np.concatenate([np.zeros(n_rows), targets, np.zeros(len(stacked) - len(basis))])
        design = Design.of(stacked.T, shifts, padded(slab) + FAINT_PRECISION, padded(pull))
        frame = Frame(
            np.append(masked, base),
            lengths,
            np.zeros(n_base),
            0 * rest_root,
            problem.n_columns,
            -np.log(ratio or 1),
        )
        rows, offset = (
            problem.likelihood.rows,
            np.append(problem.offset, np.zeros(len(stacked) - n_rows)),
        )
        functionals, reference = np.hstack([rest_root, functionals]), padded(reference)
        costs, squares, uncovered = padded(costs), padded(squares), padded(uncovered, 1.0)

    reference = _compress(reference)
    first = masked[starts[:-1]]
    pooled, pool_prior = np.zeros(len(first), bool), np.zeros(1)
    if problem.pool is not None:
        pooled, pool_prior = problem.pool.members[first], problem.pool.log_prior
    space = Space(
        design=design,
        reference=Design.of(reference.T, np.zeros(len(reference)), uncovered, 0 * uncovered),
        evidence=evidence,
        rows=rows,
        offset=offset,
        n_base=n_base,
        starts=starts + n_base,
        costs=costs,
        squares=squares,
        log_odds=np.where(pooled, 0.0, problem.prior_log_odds[first]),
        pooled=pooled,
        pool_prior=pool_prior,
        most_units=_most_units(problem, masked[: starts[0]], len(first), most, max_size),
        most_columns=most,
        functionals=np.ascontiguousarray(functionals),
    )
    return space, frame


def _order(problem: Problem, outside: Flags) -> tuple[Indices, Indices]:
    """The forced columns and then each unit's, and where each unit starts."""
    forced = np.flatnonzero((problem.prior_inclusion == 1) & ~outside)
    free = np.flatnonzero(problem.selectable)
    free = free[np.argsort(problem.indicators[free], kind="stable")]
    starts = np.unique(problem.indicators[free], return_index=True)[1]
    return np.append(forced, free), len(forced) + np.append(starts, len(free))


def _most_units(
    problem: Problem, forced: Indices, units: int, columns: int, max_size: int | None
) -> int:
    indicators = problem.indicators[forced]
    fixed = len(np.unique(indicators[indicators >= 0]))
    if max_size is not None and max_size < fixed:
        raise ValueError(f"max_size is {max_size}, but {fixed} indicators are forced to be 1.")
    return max(
        min(units, columns - len(forced), units if max_size is None else max_size - fixed), 0
    )


def _factor(base: Floats) -> tuple[Floats, Floats]:
    basis, triangle = np.linalg.qr(base)
    sizes = np.linalg.norm(base, axis=0)
    if len(base) < len(sizes) or (np.abs(np.diag(triangle)) <= 1e-13 * sizes).any():
        raise UnsupportedModelError(
            "The terms outside the mask are linearly dependent, and their prior is flat or ignored. "
            "Drop a redundant one, such as the intercept beside every level of a factor."
        )
    return basis, triangle


def _project_out(basis: Floats, data: Floats) -> tuple[Floats, Floats]:
    """The residuals and the loadings. The second pass mends what a large mean does to the first."""
    loadings = basis.T @ data
    residuals = data - basis @ loadings
    residuals -= basis @ (basis.T @ residuals)
    varies = np.linalg.norm(residuals, axis=0) > 1e-14 * np.linalg.norm(data, axis=0)
    return residuals * varies, loadings


def _compress(matrix: Floats) -> Floats:
    """As few rows as give the same Gram matrix."""
    return np.linalg.qr(matrix).R if len(matrix) > matrix.shape[1] > 0 else matrix


def _same_gram(first: Floats, second: Floats) -> bool:
    trial = np.random.default_rng(0).normal(size=(first.shape[1], 3))
    one, other = (matrix.T @ (matrix @ trial) for matrix in (first, second))
    return bool(np.abs(one - other).max(initial=0) <= 1e-7 * np.abs(one).max(initial=0))


def _evidence(
    conjugacy: Conjugacy,
    criterion: str | None,
    linear: bool,
    squares: float,
    degrees: int,
    most: int,
    ratio: float,
) -> Evidence:
    """`ratio` is 1 / g at the scales' reference values."""
    shape, total = degrees / 2 + conjugacy.shape, squares + 2 * conjugacy.scale
    log_g = log_weights = np.empty(0)
    if not linear or conjugacy.noise is None:
        kind = kinds.KNOWN_NOISE
    elif shape <= 0 or degrees < 1 or total == 0:
        raise UnsupportedModelError(
            "The terms outside the mask fit the response exactly, so its sigma has no posterior. "
            "See that the response varies, and that there are more rows than such terms."
        )
    elif criterion:
        kind = kinds.EMPIRICAL if criterion == "eb-local" else kinds.CRITERION
    elif (mixture := conjugacy.mixture) is not None:
        kind, power = kinds.MIXTURE, 2 * mixture.slab_powers[np.abs(mixture.slab_powers).argmax()]
        # The trapezoid rule is exact to rounding once it resolves the peak.
        nodes, density = power * mixture.grid - np.log(ratio or 1), mixture.log_density
        sharpness = max(
            most / 2,
            np.abs(np.diff(density[density > density.max() - 1], 2)).max(initial=0)
            / (nodes[1] - nodes[0]) ** 2,
            4,
        )
        stride = (
            1
            if any(mixture.bounded)
            else max(int(0.8 / np.sqrt(sharpness) / abs(nodes[1] - nodes[0])), 1)
        )
        kept = np.flatnonzero(
            (density > density.max() - 60 - 40 * (nodes > 0) * shape) & (nodes > -25)
        )[::stride]
        kept = kept[np.argsort(nodes[kept])]
        log_g, log_weights = nodes[kept], density[kept] - logsumexp(density[kept])
    else:
        kind = kinds.CONJUGATE
    table = empty_table(shape, most) if kind == kinds.MIXTURE else np.empty((0, 0, 3))
    return Evidence(
        kind,
        float(shape),
        float(total),
        float(degrees),
        0.0,
        0.0 if criterion else 0.5,
        log_g,
        log_weights,
        table,
    )
