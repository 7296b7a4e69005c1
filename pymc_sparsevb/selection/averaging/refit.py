"""Fit one model after another by rank-one updates, and by Newton's method where it is needed."""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.compiled import helper, inlined, kernel, macro
from pymc_sparsevb.families.tables import read_row
from pymc_sparsevb.selection.averaging.evidence import Evidence, evaluate_evidence
from pymc_sparsevb.selection.averaging.space import (
    DEPENDENT,
    FAINT_PRECISION,
    ModelSpace,
    SiteDesign,
)
from pymc_sparsevb.selection.averaging.sums import (
    NOISE_SUM,
    SEPARATED_WEIGHT,
    TOTAL_WEIGHT,
    add_effect,
)
from pymc_sparsevb.selection.linear.updates import (
    LOADINGS,
    PREDICTOR,
    SLOPES,
    SPARE,
    WHITENED,
    Collapsed,
    add_column,
    add_to_predictor,
    copy_collapsed,
    drop_column,
    empty_collapsed,
    empty_work,
    regress,
    whiten,
)

# Under separation a step gains only a constant factor, so it takes dozens to meet the tolerance.
NEWTON_STEPS, NEWTON_TOLERANCE = 60, 1e-7
UNBOUNDED_VARIANCE = 1e6  # on a column of length 1, which only separation leaves
LEAST_WEIGHT = 1e-14  # of a row, whose curvature underflows far on the right side of a wall
# The entries of `ModelFit.totals`. Over the included columns: the log determinant of their
# precision, their `costs`, their priors' `squares` and the squares that they explain. Last, whether
# Newton's method ran off to infinity.
LOG_VOLUME, LOG_COST, SQUARES, EXPLAINED, SEPARATED = range(5)


class ModelFit(NamedTuple):
    """The last model fitted, as a `LinearState`. Its `design` is a copy, whose sites change."""

    collapsed: Collapsed
    base: Floats
    row_work: Floats
    column_work: Floats
    design: SiteDesign
    flags: Flags  # the groups that are in
    totals: Floats
    effects: Floats  # of every column, from the last fit that had it
    last_good: Floats  # the same at the last Newton step that went uphill


class ModelScores(NamedTuple):
    """Each has an entry for every model."""

    log_evidence: Floats
    explained: Floats  # the sum of squares, or twice the maximised log posterior
    size: Floats  # in columns


class ModelEstimates(NamedTuple):
    """For each model and column: the penalised estimate, and a draw of its error at sigma = 1."""

    means: Floats
    errors: Floats


def new_model_fit(space: ModelSpace) -> ModelFit:
    design, room = space.design, space.n_base + space.most_columns + SPARE + 1
    rows = max(design.columns.shape[1], space.reference.columns.shape[1])
    own = design._replace(
        weights=design.weights.copy(),
        shifts=design.shifts.copy(),
        squared_norms=design.squared_norms.copy(),
    )
    return ModelFit(
        empty_collapsed(room, room),
        np.append(space.offset, np.zeros(rows - len(space.offset))),
        *empty_work(rows, room),
        own,
        np.zeros(space.n_groups, bool),
        np.zeros(SEPARATED + 1),
        np.zeros(len(space.costs)),
        np.zeros(len(space.costs)),
    )


@kernel
def fit_models(
    space: ModelSpace,
    fitted: ModelFit,
    models: Flags,
    weights: Floats,
    sums: Floats,
    noise: Floats,
    scores: ModelScores,
    estimates: ModelEstimates,
) -> None:
    """Fit each model, and write its scores.

    If there are `weights`, the models' moments are added to `sums`. If there is `noise`, which must
    be standard Normal, it is turned into the errors of `estimates`.
    """
    collapsed = fitted.collapsed
    for row in range(len(models)):
        evidence, explained = fit(space, fitted, models[row], False)
        scores.log_evidence[row], scores.explained[row] = evidence.log_evidence, explained
        scores.size[row] = collapsed.size[0] - space.n_base
        if not evidence.log_evidence > -np.inf:
            continue
        if len(weights):
            add_moments(space, fitted, evidence, weights[row], sums)
        for position in range(collapsed.size[0] if len(noise) else 0):
            error = 0.0
            for k in range(collapsed.size[0]):
                error += collapsed.root[position, k] * noise[row, k]
            estimates.means[row, collapsed.indices[position]] = collapsed.mean[position]
            estimates.errors[row, collapsed.indices[position]] = error


@helper
def fit(
    space: ModelSpace, fitted: ModelFit, model: Flags, from_last: bool
) -> tuple[Evidence, float]:
    """Bring `fitted` to this model, and return its evidence and the squares that it explains.

    `from_last` says that `fitted` holds a usable model, so that only the differences need be
    worked.
    """
    collapsed, design, totals = fitted.collapsed, fitted.design, fitted.totals
    impossible = Evidence(-np.inf, 0.0, 0.0, 0.0, 0.0), 0.0
    is_linear, has_reference = len(space.rows.counts) == 0, space.reference.columns.shape[1] > 0
    log_prior_volume = 0.0
    if has_reference:
        if not _move(space, space.reference, fitted, model, False, DEPENDENT):
            return impossible
        log_prior_volume = totals[LOG_VOLUME]
    if is_linear:
        if not _move(space, design, fitted, model, from_last and not has_reference, DEPENDENT):
            return impossible
        explained = totals[EXPLAINED] - totals[SQUARES]
    else:
        explained = 2 * _newton(space, fitted, model) - totals[SQUARES]
    evidence = evaluate_evidence(space.formula, collapsed.size[0] - space.n_base, explained)
    volume = space.formula.volume * (log_prior_volume - totals[LOG_VOLUME])
    return _plus(evidence, totals[LOG_COST] + volume), explained


@inlined
def score_flip(
    space: ModelSpace, fitted: ModelFit, column: int, is_included: bool
) -> tuple[Evidence, float, float]:
    """The evidence if one column were flipped, in a linear model that has no reference.

    It also returns the column's pivot and score, which `flip` takes.
    """
    collapsed, design, totals = fitted.collapsed, fitted.design, fitted.totals
    if is_included:
        position = 0
        while collapsed.indices[position] != column:
            position += 1
        sign, pivot = -1, 1 / _variance(collapsed, position)
        score = collapsed.mean[position] * pivot
    else:
        sign, (pivot, score) = 1, regress(design, fitted, column)
        is_dependent = (
            pivot <= DEPENDENT * design.squared_norms[column] and not design.precision[column]
        )
        if is_dependent or collapsed.size[0] == space.most_columns:
            return Evidence(-np.inf, 0.0, 0.0, 0.0, 0.0), pivot, score
    explained = (
        totals[EXPLAINED] - totals[SQUARES] + sign * (score * score / pivot - space.squares[column])
    )
    evidence = evaluate_evidence(space.formula, collapsed.size[0] + sign, explained)
    extra = totals[LOG_COST] + sign * space.costs[column]
    if space.formula.volume:
        extra -= space.formula.volume * (totals[LOG_VOLUME] + sign * math.log(pivot))
    return _plus(evidence, extra), pivot, score


@inlined
def flip(
    space: ModelSpace, fitted: ModelFit, column: int, is_included: bool, pivot: float, score: float
) -> None:
    """Drop an included column, or add the one that was just regressed."""
    sign, totals = 1 - 2 * is_included, fitted.totals
    if is_included:
        mean, variance, _ = drop_column(fitted, column)
        pivot, score = 1 / variance, mean / variance
    else:
        add_column(fitted, column, pivot, score, 0.0)
    totals[LOG_VOLUME] += sign * math.log(pivot) if space.formula.volume else 0.0
    totals[EXPLAINED] += sign * score * score / pivot
    totals[LOG_COST] += sign * space.costs[column]
    totals[SQUARES] += sign * space.squares[column]


@macro
def _plus(evidence: Evidence, extra: float) -> Evidence:
    return Evidence(
        evidence.log_evidence + extra,
        evidence.shrinkage,
        evidence.square,
        evidence.noise,
        evidence.slab_noise,
    )


@inlined
def copy_model_fit(source: ModelFit, destination: ModelFit) -> None:
    copy_collapsed(source.collapsed, destination.collapsed)
    for k in range(len(source.totals)):
        destination.totals[k] = source.totals[k]
    for group in range(len(source.flags)):
        destination.flags[group] = source.flags[group]


@helper
def _move(
    space: ModelSpace,
    design: SiteDesign,
    fitted: ModelFit,
    model: Flags,
    from_last: bool,
    floor: float,
) -> bool:
    """Include just the model's columns. False if they are dependent, or too many."""
    collapsed, flags, totals, starts = fitted.collapsed, fitted.flags, fitted.totals, space.starts
    if not from_last:
        collapsed.size[0] = 0
        totals[LOG_VOLUME] = totals[LOG_COST] = totals[SQUARES] = totals[EXPLAINED] = 0.0
    for group in range(len(flags)):
        if from_last and flags[group] and not model[group]:
            for column in range(starts[group], starts[group + 1]):
                flip(space, fitted, column, True, 0.0, 0.0)
        flags[group] &= from_last and model[group]
    for group in range(-1, len(flags)):
        if (group < 0 and from_last) or (group >= 0 and (flags[group] or not model[group])):
            continue
        for column in range(starts[group] if group >= 0 else 0, starts[group + 1]):
            if collapsed.size[0] == space.n_base + space.most_columns:
                return False
            pivot, score = regress(design, fitted, column)
            if not pivot > floor * design.squared_norms[column] and design.precision[column] == 0:
                return False
            flip(space, fitted, column, False, pivot, score)
        if group >= 0:
            flags[group] = True
    return True


@inlined
def _newton(space: ModelSpace, fitted: ModelFit, model: Flags) -> float:
    """The highest log posterior. Each step fits the Gaussian sites of the step before."""
    collapsed, design = fitted.collapsed, fitted.design
    point, good = fitted.effects, fitted.last_good
    collapsed.size[0] = 0
    for group in range(-1, len(model)):
        for column in range(space.starts[group] if group >= 0 else 0, space.starts[group + 1]):
            if group < 0 or model[group]:
                if collapsed.size[0] == space.n_base + space.most_columns:
                    return -np.inf
                collapsed.indices[collapsed.size[0]], good[column] = column, 0.0
                collapsed.size[0] += 1
    best = -np.inf
    for step in range(NEWTON_STEPS):
        log_density = _set_sites(space, fitted)
        # The last model's effects are a good start, unless they were extreme.
        if not log_density > best - NEWTON_TOLERANCE or (step == 0 and fitted.totals[SEPARATED]):
            for position in range(collapsed.size[0]):
                j = collapsed.indices[position]
                point[j] = (point[j] + good[j]) / 2 if step else 0.0
            continue
        _move(space, design, fitted, model, False, 0.0)
        best, gain = log_density, 0.0
        for position in range(collapsed.size[0]):
            j, slope = collapsed.indices[position], 0.0
            for i in range(len(design.weights)):
                slope += design.columns[j, i] * fitted.row_work[SLOPES, i]
            slope += design.prior_shift[j] - design.precision[j] * point[j]
            gain += slope * (collapsed.mean[position] - point[j]) / 2
            good[j], point[j] = point[j], collapsed.mean[position]
        if gain < NEWTON_TOLERANCE:
            best += gain
            break
    largest = 0.0
    for position in range(collapsed.size[0]):
        if design.precision[collapsed.indices[position]] <= FAINT_PRECISION:
            largest = max(largest, _variance(collapsed, position))
    fitted.totals[SEPARATED] = largest > UNBOUNDED_VARIANCE
    return best


@macro
def _set_sites(space: ModelSpace, fitted: ModelFit) -> float:
    """Expand the rows at the present effects, and return the log posterior there.

    Each row's slope goes to row_work[SLOPES]. Rows beyond the data's are Gaussian, and hold priors.
    """
    collapsed, design = fitted.collapsed, fitted.design
    predictor, log_density = fitted.row_work[PREDICTOR], 0.0
    for position in range(collapsed.size[0]):
        j = collapsed.indices[position]
        effect = collapsed.effects[position] = fitted.effects[j]
        log_density += effect * (design.prior_shift[j] - design.precision[j] * effect / 2)
    for i in range(len(predictor)):
        predictor[i] = fitted.base[i]
    add_to_predictor(design.columns, collapsed, predictor[: len(design.weights)])
    for i in range(len(design.weights)):
        slope = design.shifts[i] - predictor[i]
        value = -slope * slope / 2
        if i < len(space.rows.counts):
            value, slope, curvature = read_row(space.rows, i, predictor[i])
            design.weights[i] = max(curvature, LEAST_WEIGHT)
            design.shifts[i] = slope + design.weights[i] * predictor[i]
        log_density += value
        fitted.row_work[SLOPES, i] = slope
    for position in range(collapsed.size[0]):
        j, norm = collapsed.indices[position], 0.0
        for i in range(len(design.weights)):
            norm += design.weights[i] * design.columns[j, i] ** 2
        design.squared_norms[j] = norm
    return log_density


@macro
def _variance(collapsed: Collapsed, position: int) -> float:
    total = 0.0
    for k in range(collapsed.size[0]):
        total += collapsed.root[position, k] ** 2
    return total


@inlined
def add_moments(
    space: ModelSpace, fitted: ModelFit, evidence: Evidence, weight: float, sums: Floats
) -> None:
    """Add the fitted model's moments to the table of sums.py, with this weight."""
    collapsed, loadings = fitted.collapsed, fitted.column_work[LOADINGS]
    for position in range(collapsed.size[0]):
        variance = _variance(collapsed, position)
        add_effect(
            sums, collapsed.indices[position], weight, evidence, collapsed.mean[position], variance
        )
    for term in range(len(space.functionals)):
        mean = 0.0
        for position in range(collapsed.size[0]):
            loadings[position] = space.functionals[term, collapsed.indices[position]]
            mean += loadings[position] * collapsed.mean[position]
        variance = whiten(collapsed, loadings, fitted.column_work[WHITENED])
        add_effect(sums, len(space.costs) + term, weight, evidence, mean, variance)
    sums[TOTAL_WEIGHT] += weight
    sums[NOISE_SUM] += weight * evidence.noise
    sums[SEPARATED_WEIGHT] += weight * fitted.totals[SEPARATED]
