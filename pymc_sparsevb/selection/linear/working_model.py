"""Estimate random effects roughly, and make the working model of problem/random_effects.py.

The estimate is Laplace's: Newton's method for the effects and u together, by sparse algebra, in
turns with MacKay's update of the scales of u and Newton's of the family's own parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.columns import sparse_columns
from pymc_sparsevb.families.gaussian import Gaussian, LogGaussian
from pymc_sparsevb.families.normal import LogNormal, Normal
from pymc_sparsevb.families.parameters import N_COORDINATES, ParameterMap
from pymc_sparsevb.selection.linear.cholesky import inverse_root
from pymc_sparsevb.selection.linear.parameters import expand_parameters, parameter_step
from pymc_sparsevb.selection.problem.model_prior import Parentage
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.random_effects import SparseColumns
from pymc_sparsevb.selection.problem.regression import Problem, RandomEffects
from pymc_sparsevb.selection.problem.scales import classify_columns

# Fewer random effects than this move better as ordinary columns, and so does one that acts on more
# than this share of the rows.
LEAST_RANDOM_EFFECTS, DENSEST = 50, 0.1
MOST_TURNS, MOST_HALVINGS = 60, 30
SETTLED = 0.3  # a turn that moves every scale by fewer sds, and gains less, is the last
LONGEST_SCALE_STEP = 2.0
LEAST_WEIGHT = 1e-12  # of a row, as a share of the greatest, so that its working response is finite


@dataclass(frozen=True)
class Split:
    """A problem without its random effects, and those."""

    rest: Problem  # its offset has their prior means
    kept: Indices  # the places of its columns in the whole problem
    places: Indices  # and those of the random effects
    matrix: csr_array  # Z'
    columns: SparseColumns


@dataclass(frozen=True)
class RandomFit:
    position: Position
    random: Floats  # u
    spreads: Floats  # the log scales' sds, for those that were fitted; otherwise NaN


def split_random_effects(problem: Problem) -> Split | None:
    """None if they are few. One whose scale also does something else stays an ordinary column."""
    is_fit = (
        (problem.model_prior.inclusion == 1) & (problem.groups.indicators < 0)
        if len(problem.groups.indicators)
        else np.zeros(problem.n_columns, bool)
    )
    is_fit &= np.isfinite(problem.slab_variance)
    if problem.tails is not None:
        is_fit &= np.isinf(problem.tails)
    if problem.exact_priors is not None:
        is_fit[problem.exact_priors.columns] = False
    if is_fit.sum() < LEAST_RANDOM_EFFECTS:
        return None
    counts = np.diff(sparse_columns(problem.columns, np.flatnonzero(is_fit)).indptr)
    is_fit[is_fit] = counts <= DENSEST * problem.n_rows
    for scale in problem.scales * len(problem.scales):  # one exclusion can lead to another
        if scale.noise_power or scale.is_parameter or scale.slab_powers[~is_fit].any():
            is_fit &= scale.slab_powers == 0
    if is_fit.sum() < LEAST_RANDOM_EFFECTS or is_fit.all():
        return None
    places, kept = np.flatnonzero(is_fit), np.flatnonzero(~is_fit)
    matrix = sparse_columns(problem.columns, places)
    powers, classes = classify_columns(
        [replace(s, slab_powers=s.slab_powers[places]) for s in problem.scales], len(places)
    )
    starts, rows = (each.astype(np.intp) for each in (matrix.indptr, matrix.indices))
    columns = SparseColumns(
        starts, rows, matrix.data, np.sqrt(problem.slab_variance[places]), classes, powers[:-1]
    )
    rest = replace(
        _without(problem, kept), offset=problem.offset + problem.slab_mean[places] @ matrix
    )
    return Split(_noise_as_parameter(rest), kept, places, matrix, columns)


def fit_random_effects(split: Split, problem: Problem, start: RandomFit) -> RandomFit:
    """Within the model of `start`. `problem` is `split.rest` as `prepare` has left it."""
    members, log_scales = np.flatnonzero(start.position.included), start.position.log_scales.copy()
    effects, random, spreads = start.position.effects[members], start.random, start.spreads.copy()
    powers, classes, squares_of = split.columns.powers, split.columns.classes, split.matrix.power(2)
    for _ in range(MOST_TURNS):
        now, precisions = problem.at(log_scales), split.columns.sds_at(log_scales) ** -2
        effects, random, predictor, gain = _newton_step(
            split, now, members, precisions, effects, random
        )
        # These variances leave out that the effects, and the other u in a row, are unknown too.
        variances = 1 / (squares_of @ now.likelihood.expand(predictor)[2] + precisions)
        counts, squares = (
            np.bincount(classes, each, len(powers))
            for each in (1 - variances * precisions, random**2 * precisions)
        )
        step = np.zeros(len(log_scales))
        if len(problem.parameters):
            expansion = expand_parameters(problem, log_scales, predictor, variances @ squares_of)
            step = parameter_step(problem, log_scales, expansion)
            spreads[problem.parameters] = np.linalg.norm(expansion.root, axis=1)
        for k in np.flatnonzero(powers.any(axis=0)).tolist():
            scale = problem.scales[k]
            logs = scale.log_conditional(log_scales[k], powers[:, k], counts, squares)
            step[k] = np.clip(
                scale.grid[logs.argmax()] - log_scales[k], -LONGEST_SCALE_STEP, LONGEST_SCALE_STEP
            )
            spreads[k] = np.sqrt(scale.variance(logs))
        log_scales += step
        if gain < SETTLED and not (np.abs(step) > SETTLED * spreads).any():
            break
    return RandomFit(Position.of(problem, members, effects, log_scales), random, spreads)


def working_model(split: Split, problem: Problem, fit: RandomFit) -> Problem:
    """The Gaussian problem that touches the true one at this estimate."""
    position, matrix, log_scales = fit.position, split.matrix, fit.position.log_scales
    predictor = position.predictor(problem) + fit.random @ matrix
    _, slopes, weights = problem.at(log_scales).likelihood.expand(predictor)
    weights, precisions = (
        np.maximum(weights, LEAST_WEIGHT * weights.max()),
        split.columns.sds_at(log_scales) ** -2,
    )
    regressions = _solver(matrix, weights, precisions)(matrix @ (problem.columns * weights).T).T
    columns = np.hstack([problem.columns - regressions @ matrix, -regressions])
    v = fit.random + position.effects @ regressions
    offset = np.append(problem.offset + v @ matrix, v)
    rows = slice(problem.n_rows)
    exact = replace(problem, columns=columns[:, rows], offset=offset[rows])
    scales = list(problem.scales)
    for k in np.flatnonzero(np.isfinite(fit.spreads)).tolist():
        pinned = -(((scales[k].grid - log_scales[k]) / fit.spreads[k]) ** 2) / 2
        scales[k] = replace(scales[k], log_density=pinned, is_parameter=False)
    response = np.append(predictor + slopes / weights, np.zeros(len(v)))
    return replace(
        problem,
        columns=np.ascontiguousarray(columns),
        offset=offset,
        likelihood=Gaussian(response, np.append(weights, precisions)),
        scales=tuple(scales),
        random_effects=RandomEffects(split.columns, exact),
    )


def _newton_step(
    split: Split,
    problem: Problem,
    members: Indices,
    precisions: Floats,
    effects: Floats,
    random: Floats,
) -> tuple[Floats, Floats, Floats, float]:
    """The effects, u and the predictor after one step uphill, and what it gained."""
    matrix, columns = split.matrix, problem.columns[members]
    centre, own = problem.slab_mean[members], 1 / problem.slab_variance[members]

    def height(effects: Floats, random: Floats) -> tuple[float, Floats]:
        predictor = problem.offset + effects @ columns + random @ matrix
        penalty = float(own @ (effects - centre) ** 2 + precisions @ random**2)
        return problem.likelihood.expand(predictor)[0] - penalty / 2, predictor

    start, predictor = height(effects, random)
    _, slopes, weights = problem.likelihood.expand(predictor)
    pulls = matrix @ slopes - precisions * random
    solved = _solver(matrix, weights, precisions)(
        np.column_stack([matrix @ (columns * weights).T, pulls])
    )
    regressions, alone = solved[:, :-1].T, solved[:, -1]
    rest = columns - regressions @ matrix
    root = inverse_root(
        rest * weights @ rest.T + regressions * precisions @ regressions.T + np.diag(own)
    )
    step = root @ ((columns @ slopes - own * (effects - centre) - regressions @ pulls) @ root)
    for share in 0.5 ** np.arange(MOST_HALVINGS):
        trial = effects + share * step, random + share * (alone - step @ regressions)
        end, moved = height(*trial)
        if end > start:
            return *trial, moved, end - start
    return effects, random, predictor, 0.0


def _solver(matrix: csr_array, weights: Floats, precisions: Floats) -> Callable[[Floats], Floats]:
    """Solves with Z'WZ + the prior's precision."""
    from scipy.sparse.linalg import splu  # slow to import, and seldom needed

    gram = (matrix * weights) @ matrix.T + diags_array(precisions)
    return splu(gram.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0).solve


def _without(problem: Problem, kept: Indices) -> Problem:
    """`Problem.restrict`, but keeping the groups, none of which loses a column."""
    prior, groups, rest = problem.model_prior, problem.groups, problem.restrict(kept)
    parentage = prior.parentage and Parentage(
        np.searchsorted(kept, prior.parentage.children),
        np.searchsorted(kept, prior.parentage.parents),
        prior.parentage.probabilities,
    )
    spiked = np.searchsorted(kept, groups.spiked)
    plain = prior.of(
        prior.inclusion[kept], groups.indicators[kept], spiked, rest.model_prior.shared
    )
    return replace(rest, model_prior=replace(plain, parentage=parentage))


def _noise_as_parameter(problem: Problem) -> Problem:
    """A Gaussian as a formula. The moves of its noise would take the prior's rows for data."""
    family, scales = problem.likelihood, problem.scales
    if not any(scale.noise_power for scale in scales):
        return problem
    reference = np.zeros((problem.n_rows, N_COORDINATES))
    reference[:, 0] = -np.log(family.weights) / 2
    loadings = np.zeros((len(scales), *reference.shape))
    loadings[..., 0] = [[scale.noise_power] for scale in scales]
    lines = np.tile([0.0, 1.0], (len(scales), 1))
    mapping = ParameterMap(
        reference, loadings, lines[:, 0].copy(), lines[:, 1].copy(), lines, np.zeros(N_COORDINATES)
    )
    is_log = isinstance(family, LogGaussian)
    data, ones = np.exp(family.y) if is_log else family.y, np.ones(problem.n_rows)
    return replace(
        problem,
        likelihood=(LogNormal if is_log else Normal).with_rows(data, ones, 0 * ones, mapping),
        scales=tuple(replace(s, noise_power=0.0, is_parameter=bool(s.noise_power)) for s in scales),
    )
