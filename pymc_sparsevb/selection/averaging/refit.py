"""Fit one model after another with the add/drop engine."""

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
    tally,
)
from pymc_sparsevb.selection.linear.updates import (
    SPARE,
    Members,
    add_members,
    admit,
    copy_members,
    dismiss,
    empty_members,
    regress,
    whiten,
)

NEWTON_STEPS, NEWTON_TOLERANCE = 60, 1e-7
UNBOUNDED_VARIANCE = 1e6  # on a column of length 1, which only separation leaves
LOG_VOLUME, LOG_COST, SQUARES, EXPLAINED, SEPARATED = range(5)


class ModelFit(NamedTuple):
    """The fitted model, as a `members.Holder`. `design` is a copy whose sites may change."""

    members: Members
    base: Floats
    row_work: Floats
    member_work: Floats
    design: SiteDesign
    flags: Flags  # the units that are in
    ledger: Floats  # sums over the members, and whether a fit ran off to infinity
    effects: Floats  # of every column: the last fit's, and the last good Newton iterate


def new_model_fit(space: ModelSpace) -> ModelFit:
    design, room = space.design, space.n_base + space.most_columns + SPARE + 1
    rows = max(design.columns.shape[1], space.reference.columns.shape[1])
    own = design._replace(
        weights=design.weights.copy(),
        shifts=design.shifts.copy(),
        squared_norms=design.squared_norms.copy(),
    )
    return ModelFit(
        empty_members(room, room),
        np.append(space.offset, np.zeros(rows - len(space.offset))),
        np.empty((2, rows)),
        np.empty((3, room)),
        own,
        np.zeros(len(space.log_odds), bool),
        np.zeros(5),
        np.zeros((2, len(space.costs))),
    )


@kernel
def fit_models(
    space: ModelSpace,
    fitted: ModelFit,
    models: Flags,
    weights: Floats,
    sums: Floats,
    noise: Floats,
    scores: Floats,
    effects: Floats,
) -> None:
    """Write each model's log evidence, explained squares and size to its row of `scores`.

    Any `weights` add its moments to `sums`. Any `noise`, which is standard Normal, is turned in
    place into errors of the estimate, and the estimate goes to `effects`.
    """
    members = fitted.members
    for row in range(len(models)):
        evidence, explained = fit(space, fitted, models[row], False)
        scores[row, 0], scores[row, 1] = evidence.log_evidence, explained
        scores[row, 2] = members.size[0] - space.n_base
        if not evidence.log_evidence > -np.inf:
            continue
        if len(weights):
            add_moments(space, fitted, evidence, weights[row], sums)
        for position in range(members.size[0] if len(noise) else 0):
            error = 0.0
            for k in range(members.size[0]):
                error += members.root[position, k] * noise[row, k]
            effects[0, row, members.indices[position]] = members.mean[position]
            effects[1, row, members.indices[position]] = error


@helper
def fit(
    space: ModelSpace, fitted: ModelFit, model: Flags, from_last: bool
) -> tuple[Evidence, float]:
    """The verdict on a model, and the squares that it explains. It is left on the bench.

    With `from_last`, the bench holds a usable model, and only the differences may be worked.
    """
    members, design, ledger = fitted.members, fitted.design, fitted.ledger
    impossible = Evidence(-np.inf, 0.0, 0.0, 0.0, 0.0), 0.0
    is_linear, has_reference = len(space.rows.counts) == 0, space.reference.columns.shape[1] > 0
    log_prior_volume = 0.0
    if has_reference:
        if not _move(space, space.reference, fitted, model, False, DEPENDENT):
            return impossible
        log_prior_volume = ledger[LOG_VOLUME]
    if is_linear:
        if not _move(space, design, fitted, model, from_last and not has_reference, DEPENDENT):
            return impossible
        explained = ledger[EXPLAINED] - ledger[SQUARES]
    else:
        explained = 2 * _newton(space, fitted, model) - ledger[SQUARES]
    evidence = evaluate_evidence(space.formula, members.size[0] - space.n_base, explained)
    volume = space.formula.volume * (log_prior_volume - ledger[LOG_VOLUME])
    return _plus(evidence, ledger[LOG_COST] + volume), explained


@inlined
def peek(
    space: ModelSpace, fitted: ModelFit, column: int, is_member: bool
) -> tuple[Evidence, float, float]:
    """The verdict with one column flipped, for a linear model with no reference.

    Also the column's pivot and score, which `flip` takes.
    """
    members, design, ledger = fitted.members, fitted.design, fitted.ledger
    if is_member:
        position = 0
        while members.indices[position] != column:
            position += 1
        sign, pivot = -1, 1 / _variance(members, position)
        score = members.mean[position] * pivot
    else:
        sign, (pivot, score) = 1, regress(design, fitted, column)
        is_dependent = (
            pivot <= DEPENDENT * design.squared_norms[column] and not design.precision[column]
        )
        if is_dependent or members.size[0] == space.most_columns:
            return Evidence(-np.inf, 0.0, 0.0, 0.0, 0.0), pivot, score
    explained = (
        ledger[EXPLAINED] - ledger[SQUARES] + sign * (score * score / pivot - space.squares[column])
    )
    evidence = evaluate_evidence(space.formula, members.size[0] + sign, explained)
    extra = ledger[LOG_COST] + sign * space.costs[column]
    if space.formula.volume:
        extra -= space.formula.volume * (ledger[LOG_VOLUME] + sign * math.log(pivot))
    return _plus(evidence, extra), pivot, score


@inlined
def flip(
    space: ModelSpace, fitted: ModelFit, column: int, is_member: bool, pivot: float, score: float
) -> None:
    """Drop a member, or add the column that was just regressed."""
    sign, ledger = 1 - 2 * is_member, fitted.ledger
    if is_member:
        mean, variance, _ = dismiss(fitted, column)
        pivot, score = 1 / variance, mean / variance
    else:
        admit(fitted, column, pivot, score, 0.0)
    ledger[LOG_VOLUME] += sign * math.log(pivot) if space.formula.volume else 0.0
    ledger[EXPLAINED] += sign * score * score / pivot
    ledger[LOG_COST] += sign * space.costs[column]
    ledger[SQUARES] += sign * space.squares[column]


@macro
def _plus(evidence: Evidence, extra: float) -> Evidence:
    return Evidence(evidence[0] + extra, evidence[1], evidence[2], evidence[3], evidence[4])


@inlined
def copy_model_fit(source: ModelFit, destination: ModelFit) -> None:
    copy_members(source.members, destination.members)
    for k in range(len(source.ledger)):
        destination.ledger[k] = source.ledger[k]
    for unit in range(len(source.flags)):
        destination.flags[unit] = source.flags[unit]


@helper
def _move(
    space: ModelSpace,
    design: SiteDesign,
    fitted: ModelFit,
    model: Flags,
    from_last: bool,
    floor: float,
) -> bool:
    """Make the model's columns the members. False if they are dependent, or too many."""
    members, flags, ledger, starts = fitted.members, fitted.flags, fitted.ledger, space.starts
    if not from_last:
        members.size[0] = 0
        ledger[LOG_VOLUME] = ledger[LOG_COST] = ledger[SQUARES] = ledger[EXPLAINED] = 0.0
    for unit in range(len(flags)):
        if from_last and flags[unit] and not model[unit]:
            for column in range(starts[unit], starts[unit + 1]):
                flip(space, fitted, column, True, 0.0, 0.0)
        flags[unit] &= from_last and model[unit]
    for unit in range(-1, len(flags)):
        if (unit < 0 and from_last) or (unit >= 0 and (flags[unit] or not model[unit])):
            continue
        for column in range(starts[unit] if unit >= 0 else 0, starts[unit + 1]):
            if members.size[0] == space.n_base + space.most_columns:
                return False
            pivot, score = regress(design, fitted, column)
            if not pivot > floor * design.squared_norms[column] and design.precision[column] == 0:
                return False
            flip(space, fitted, column, False, pivot, score)
        if unit >= 0:
            flags[unit] = True
    return True


@inlined
def _newton(space: ModelSpace, fitted: ModelFit, model: Flags) -> float:
    """The highest log posterior. Each step fits the Gaussian sites of the step before."""
    members, design, point, good = (
        fitted.members,
        fitted.design,
        fitted.effects[0],
        fitted.effects[1],
    )
    members.size[0] = 0
    for unit in range(-1, len(model)):
        for column in range(space.starts[unit] if unit >= 0 else 0, space.starts[unit + 1]):
            if unit < 0 or model[unit]:
                if members.size[0] == space.n_base + space.most_columns:
                    return -np.inf
                members.indices[members.size[0]], good[column] = column, 0.0
                members.size[0] += 1
    best = -np.inf
    for step in range(NEWTON_STEPS):
        height = _set_sites(space, fitted)
        # The last model's effects are a good start, unless they were extreme.
        if not height > best - NEWTON_TOLERANCE or (step == 0 and fitted.ledger[SEPARATED]):
            for position in range(members.size[0]):
                j = members.indices[position]
                point[j] = (point[j] + good[j]) / 2 if step else 0.0
            continue
        _move(space, design, fitted, model, False, 0.0)
        best, gain = height, 0.0
        for position in range(members.size[0]):
            j, slope = members.indices[position], 0.0
            for i in range(len(design.weights)):
                slope += design.columns[j, i] * fitted.row_work[1, i]
            slope += design.pull[j] - design.precision[j] * point[j]
            gain += slope * (members.mean[position] - point[j]) / 2
            good[j], point[j] = point[j], members.mean[position]
        if gain < NEWTON_TOLERANCE:
            best += gain
            break
    largest = 0.0
    for position in range(members.size[0]):
        if design.precision[members.indices[position]] <= FAINT_PRECISION:
            largest = max(largest, _variance(members, position))
    fitted.ledger[SEPARATED] = largest > UNBOUNDED_VARIANCE
    return best


@macro
def _set_sites(space: ModelSpace, fitted: ModelFit) -> float:
    """Expand the rows at the present effects, and return the log posterior there.

    Each row's slope goes to row_work[1]. Rows beyond the data's are Gaussian, and hold priors.
    """
    members, design, predictor, height = fitted.members, fitted.design, fitted.row_work[0], 0.0
    for position in range(members.size[0]):
        j = members.indices[position]
        effect = members.effects[position] = fitted.effects[0, j]
        height += effect * (design.pull[j] - design.precision[j] * effect / 2)
    for i in range(len(predictor)):
        predictor[i] = fitted.base[i]
    add_members(design.columns, members, predictor[: len(design.weights)])
    for i in range(len(design.weights)):
        slope = design.shifts[i] - predictor[i]
        value = -slope * slope / 2
        if i < len(space.rows.counts):
            value, slope, curvature = read_row(space.rows, i, predictor[i])
            design.weights[i] = max(curvature, 1e-14)
            design.shifts[i] = slope + design.weights[i] * predictor[i]
        height += value
        fitted.row_work[1, i] = slope
    for position in range(members.size[0]):
        j, norm = members.indices[position], 0.0
        for i in range(len(design.weights)):
            norm += design.weights[i] * design.columns[j, i] ** 2
        design.squared_norms[j] = norm
    return height


@macro
def _variance(members: Members, position: int) -> float:
    total = 0.0
    for k in range(members.size[0]):
        total += members.root[position, k] ** 2
    return total


@inlined
def add_moments(
    space: ModelSpace, fitted: ModelFit, evidence: Evidence, weight: float, sums: Floats
) -> None:
    """Of the model on the bench. The last column's last row is the weight of separated models."""
    members, loadings = fitted.members, fitted.member_work[2]
    for position in range(members.size[0]):
        variance = _variance(members, position)
        tally(sums, members.indices[position], weight, evidence, members.mean[position], variance)
    for term in range(len(space.functionals)):
        mean = 0.0
        for position in range(members.size[0]):
            loadings[position] = space.functionals[term, members.indices[position]]
            mean += loadings[position] * members.mean[position]
        variance = whiten(members, loadings, fitted.member_work[1])
        tally(sums, len(space.costs) + term, weight, evidence, mean, variance)
    sums[0, -1] += weight
    sums[1, -1] += weight * evidence.noise
    sums[2, -1] += weight * fitted.ledger[SEPARATED]
