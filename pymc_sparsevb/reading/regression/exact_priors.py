"""Tabulate the priors of selection/problem/exact_priors.py, and choose their first stand-ins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from scipy.special import ndtri, softmax

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.columns import insert_column
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.ordered import Ordered
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import distribution_name
from pymc_sparsevb.reading.affine.forms import ABSENT
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.conditional import Conditional
from pymc_sparsevb.reading.regression.hyperparameters import MOST_PARAMETERS, check_alone
from pymc_sparsevb.reading.regression.priors import ON, FreeVariable, known_arrays
from pymc_sparsevb.reading.regression.scale_tables import (
    CELLS,
    RANGE,
    LogPrior,
    ScaleVariable,
    entry_log_priors,
    inside,
)
from pymc_sparsevb.reading.support import read_support
from pymc_sparsevb.selection.problem.exact_priors import NO_SCALE, ExactPriors
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.posterior import Draws
from pymc_sparsevb.selection.problem.regression import Problem

# A table's unit is this share of its centre's size, or of 1, and it reaches exp(REACH) units away.
UNIT, REACH = 1e-10, 60.0
MARGIN = 1e-9  # keeps its ends inside the support
STEEPEST_END = 0.5  # a log density that rises more in its last cell has a pole there
ROUNDING = 1e-8
STAND_IN_SDS = 200.0  # the reach of a stand-in's own grid, at which its cells are still fine


@dataclass(frozen=True)
class _PriorTable:
    """A log density over asinh((value - centre) / unit), and the Normal with the same quartiles."""

    centre: float
    unit: float
    grid: Floats
    log_density: Floats
    mean: float
    sd: float


@dataclass(frozen=True)
class CutpointShift:
    """The scales are those of the problem less `direction` times the effect of `column`.

    The problem lacks the scale `anchor`, which is 0 before that.
    """

    column: int
    anchor: int
    direction: Floats

    def undo(self, draws: Draws) -> Draws:
        """The draws without the hidden column, and with the model's own scales."""
        is_hidden = draws.column == self.column
        shifts = np.bincount(draws.draw[is_hidden], draws.effect[is_hidden], len(draws.log_scales))
        log_scales = np.insert(draws.log_scales, self.anchor, 0.0, axis=1)
        draw, column, effect = (
            each[~is_hidden] for each in (draws.draw, draws.column, draws.effect)
        )
        return Draws(draw, column, effect, log_scales - np.outer(shifts, self.direction))


def with_shaped_priors(
    problem: Problem, read: Conditional, model: pm.Model, graph: ModelGraph
) -> Problem:
    """The problem with the exact priors of the terms that were read as flat."""
    design, constants = read.design, known_arrays(read.values)
    mean, variance, entries = problem.slab_mean.copy(), problem.slab_variance.copy(), []
    for variable in read.priors.shaped:
        name, draw = variable.name, variable.draw
        check_alone(name, draw, graph)
        columns = _own_columns(variable, read, problem)
        (centres,) = evaluate([support_point(draw)], constants)
        support = read_support(model[name], model, constants)
        bounds = np.column_stack([np.broadcast_to(end, variable.shape).ravel() for end in support])
        log_priors = entry_log_priors(draw, variable.shape, constants)
        for j, centre, ends, log_prior in zip(
            columns, np.ravel(centres), bounds, log_priors, strict=True
        ):
            table = _tabulate(name, log_prior, inside(name, centre, ends), ends)
            shift, scale = design.shift[ON, j], design.scale[ON, j]
            mean[j], variance[j] = shift + scale * table.mean, (scale * table.sd) ** 2
            line = -shift / scale, 1 / scale, 0.0
            entries.append(_entry(table, j, NO_SCALE, line, mean[j], variance[j]))
    if not entries:
        return problem
    return problem.changed(
        slab_mean=mean, slab_variance=variance, exact_priors=_joined(None, entries)
    )


def with_cutpoint_shift(
    problem: Problem, variables: Sequence[ScaleVariable], column: int
) -> tuple[Problem, CutpointShift | None]:
    """Give the cutpoints' common shift a column, at this place, if their priors let them shift."""
    if not isinstance(family := problem.likelihood, Ordered):
        return problem, None
    if (direction := _shift_direction(problem, variables)) is None:
        return problem, None
    moved: list[int] = np.flatnonzero(direction).tolist()
    anchor, bounds = moved[0], {k: _bounds(variables[k]) for k in moved}
    tables = {
        k: _tabulate(variables[k].name, variables[k].log_prior, variables[k].reference, bounds[k])
        for k in moved
    }
    variance = 1 / sum((direction[k] / tables[k].sd) ** 2 for k in moved)
    scales, entries = list(problem.scales), []
    for k, table in tables.items():
        if k == anchor:
            line = variables[k].reference, -direction[k], 0.0
            entries.append(_entry(table, column, NO_SCALE, line, 0.0, variance))
            continue
        own = table.sd**2 + (tables[anchor].sd * direction[k] / direction[anchor]) ** 2
        grid = min(STAND_IN_SDS * np.sqrt(own), RANGE) * np.linspace(-1, 1, CELLS + 1)
        stand_in = -(grid**2 / own + np.log(2 * np.pi * own)) / 2
        scales[k] = replace(scales[k], grid=grid, log_density=stand_in, bounded=(False, False))
        line = variables[k].reference, -direction[k], 1.0
        entries.append(_entry(table, column, k - 1, line, 0.0, own))

    del scales[anchor]
    fields = ("loadings", "grid_starts", "grid_steps", "curves")
    mapping = family.mapping._replace(
        **{name: np.delete(getattr(family.mapping, name), anchor, axis=0) for name in fields}
    )
    prior, shared = problem.model_prior, problem.model_prior.shared
    wider = ModelPrior.of(
        np.insert(prior.inclusion, column, 1.0),
        np.insert(prior.groups.indicators, column, ABSENT),
        prior.groups.spiked,
        shared and replace(shared, columns=np.insert(shared.columns, column, False)),
    )
    return replace(
        problem,
        columns=insert_column(problem.columns, column, np.ones(problem.n_rows)),
        likelihood=replace(family, mapping=mapping),
        model_prior=replace(wider, parentage=prior.parentage),
        slab_mean=np.insert(problem.slab_mean, column, 0.0),
        slab_variance=np.insert(problem.slab_variance, column, variance),
        scales=tuple(replace(s, slab_powers=np.insert(s.slab_powers, column, 0.0)) for s in scales),
        tails=None if problem.tails is None else np.insert(problem.tails, column, np.inf),
        exact_priors=_joined(problem.exact_priors, entries),
    ), CutpointShift(column, anchor, direction)


def _bounds(variable: ScaleVariable) -> Floats:
    return np.where(variable.bounded, variable.value(variable.grid[[0, -1]]), [-np.inf, np.inf])


def _shift_direction(problem: Problem, variables: Sequence[ScaleVariable]) -> Floats | None:
    """The change in the scales that adds 1 to every cutpoint, among those that are no logs."""
    mapping = cast(Ordered, problem.likelihood).mapping
    slopes = np.zeros(len(variables))
    for k in problem.parameters:
        scale, rises = problem.scales[k], np.diff(mapping.curves[k]) / mapping.grid_steps[k]
        is_free = scale.is_proper and not variables[k].is_positive
        if is_free and not scale.slab_powers.any() and np.ptp(rises) < ROUNDING * abs(rises[0]):
            slopes[k] = rises.mean()
    jacobian = (mapping.loadings[:, 1:, 0] * slopes[:, None]).T
    direction = np.linalg.lstsq(jacobian, np.ones(len(jacobian)))[0].round(10)
    return direction if np.allclose(jacobian @ direction, 1, 0, ROUNDING) else None


def _own_columns(variable: FreeVariable, read: Conditional, problem: Problem) -> list[int]:
    """The column of each entry, which must be always in and have no unknown scale."""
    column_of = dict(zip(read.design.slab.tolist(), range(len(read.design.slab)), strict=True))
    columns = [
        column_of.get(k, ABSENT) for k in range(variable.entries.start, variable.entries.stop)
    ]
    subject = f"{variable.name!r} has a {distribution_name(variable.draw.owner)} prior"
    is_plain = (read.design.indicator == ABSENT) & ~read.design.silenced
    if ABSENT in columns or not is_plain[columns].all():
        raise UnsupportedModelError(
            f"{subject}, which only a plain term that is always in the predictor may have. With an "
            "indicator, use pm.Normal, pm.Laplace, pm.StudentT or pm.Cauchy. Or use "
            "pm.sample."
        )
    if scales := [scale.name for scale in problem.scales if scale.slab_powers[columns].any()]:
        raise UnsupportedModelError(
            f"{subject}, and the predictor multiplies or divides it by {quoted(scales)}. Give it a "
            "pm.Normal, pm.Laplace, pm.StudentT or pm.Cauchy prior, or use pm.sample."
        )
    if len(columns) > MOST_PARAMETERS or max(variable.shape, default=1) < len(columns):
        raise UnsupportedModelError(
            f"{subject} and the shape {variable.shape}, and the limit for that is one axis of "
            f"{MOST_PARAMETERS} entries. Give it a pm.Normal prior, or use pm.sample."
        )
    return columns


def _tabulate(name: str, log_prior: LogPrior, centre: float, bounds: Floats) -> _PriorTable:
    unit = UNIT * max(abs(centre), min(np.ptp(bounds), 1.0))
    low, high = np.clip(np.arcsinh((bounds - centre) / unit), -REACH, REACH)
    grid = np.linspace(low + MARGIN, high - MARGIN, CELLS + 1)
    values = centre + unit * np.sinh(grid)
    density = np.maximum(log_prior(values), -1e100)
    masses = density + np.log(np.cosh(grid))
    has_pole = max(density[0] - density[1], density[-1] - density[-2]) > STEEPEST_END
    is_cut_off = (np.isinf(bounds) & (masses[[0, -1]] > masses.max() + np.log(ROUNDING))).any()
    if has_pole or is_cut_off:
        raise UnsupportedModelError(
            f"The prior of {name!r} is improper, or its density is infinite at a bound, so it "
            "can't be tabulated. Give it another, such as pm.HalfNormal, or use pm.sample."
        )
    lower, median, upper = np.interp([0.25, 0.5, 0.75], softmax(masses).cumsum(), values)
    return _PriorTable(centre, unit, grid, density, median, (upper - lower) / (2 * ndtri(0.75)))


def _entry(
    table: _PriorTable,
    column: int,
    scale: int,
    line: tuple[float, float, float],
    mean: float,
    variance: float,
) -> ExactPriors:
    """`line` gives the variable's value as a + b * effect + c * u. The Normal is its stand-in."""
    origin, slope, scale_slope = line
    jacobian = abs(slope if scale == NO_SCALE else scale_slope)
    return ExactPriors(
        columns=np.array([column], np.intp),
        scales=np.array([scale], np.intp),
        origins=np.array([(origin - table.centre) / table.unit]),
        slopes=np.array([slope / table.unit]),
        scale_slopes=np.array([scale_slope / table.unit]),
        grid_starts=table.grid[:1],
        grid_steps=np.diff(table.grid[:2]),
        densities=table.log_density[None] + np.log(jacobian),
        stand_in_means=np.array([mean]),
        stand_in_precisions=np.array([1 / variance]),
    )


def _joined(first: ExactPriors | None, others: list[ExactPriors]) -> ExactPriors:
    parts = others if first is None else [first, *others]
    return ExactPriors(*map(np.concatenate, zip(*parts, strict=True)))
