"""Tabulate the prior of a hyperparameter, so that any distribution will do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError, entry_label
from pymc_sparsevb.graph.evaluate import Values, evaluate

LogPrior = Callable[[Floats], Floats]
# A scale's grid has this many cells, and runs this far from its reference unless it is bounded.
CELLS, RANGE = 7680, 60.0
# It shrinks around a narrow prior, until the log density falls by no more than this from its peak
# to the next point. A Normal's cells are then about half of its sd.
STEEPEST_STEP = 0.3
NEGLIGIBLE = 300.0  # this far below its peak, a log density's shape no longer matters
SHRINKAGE, LEAST_REACH = (1.5, 1e3), 1e-9  # the factors of one shrinking, and where it gives up
MARGIN = 1e-11  # as a share of the reach, it keeps the grid's ends inside the support
# A tail counts as straight if its log density is off by no more than this, plus this much for
# each unit of distance.
TAIL_ERROR, TAIL_SLOPE_ERROR = 0.1, 0.05
NEAR_ZERO, POLE = np.array([1e-9, 1e-3]), 0.1  # two shares of a floor, and a fall between them
LARGEST_EXPONENT = 600  # keeps a scale finite


@dataclass(frozen=True, eq=False)
class ScaleVariable:
    """An entry of a variable. At the log scale u it is reference * exp(u), or reference + u.

    If the model always adds a `floor` to it, as in sigma + 1e-6, exp(u) multiplies that sum.
    """

    name: str
    draw: Variable
    shape: tuple[int, ...]  # of the whole variable
    entry: int
    log_prior: LogPrior  # of its value
    is_positive: bool
    reference: float
    grid: Floats
    log_density: Floats  # of u
    bounded: tuple[bool, bool]
    floor: float = 0.0

    @property
    def label(self) -> str:
        return entry_label(self.name, [self.entry] if prod(self.shape) > 1 else [])

    def log_scale(self, value: Floats) -> Floats:
        if not self.is_positive:
            return value - self.reference
        return np.log((value + self.floor) / (self.reference + self.floor))

    def value(self, log_scale: Floats | float) -> Floats:
        if not self.is_positive:
            return self.reference + np.asarray(log_scale)
        factor = np.exp(np.clip(log_scale, -LARGEST_EXPONENT, LARGEST_EXPONENT))
        return (self.reference + self.floor) * factor - self.floor


def scale_values(scales: Sequence[ScaleVariable], log_scales: Floats) -> dict[Variable, Floats]:
    """Each variable's value. The last axis of `log_scales` gives way to the variable's own."""
    entries: dict[Variable, list[Floats]] = {scale.draw: [] for scale in scales}
    for number, scale in enumerate(scales):
        entries[scale.draw].append(scale.value(log_scales[..., number]))
    shapes = {scale.draw: log_scales.shape[:-1] + scale.shape for scale in scales}
    return {draw: np.stack(each, axis=-1).reshape(shapes[draw]) for draw, each in entries.items()}


def entry_log_priors(draw: Variable, shape: tuple[int, ...], constants: Values) -> list[LogPrior]:
    """The log density of each entry of a variable whose entries are independent."""
    points = pt.tensor(dtype=draw.dtype, shape=(None, *[1] * draw.ndim))
    graph = pm.logp(draw, points)

    def log_prior(entry: int, values: Floats) -> Floats:
        (table,) = evaluate([graph], constants | {points: values.reshape(-1, *[1] * draw.ndim)})
        own = np.broadcast_to(table, (len(values), *shape)).reshape(len(values), -1)[:, entry]
        return np.nan_to_num(own, nan=-np.inf, neginf=-np.inf)

    return [partial(log_prior, entry) for entry in range(prod(shape))]


def read_scales(
    name: str,
    draw: Variable,
    centre: Floats,
    support: tuple[Floats, Floats],
    floor: float,
    constants: Values,
) -> list[ScaleVariable]:
    """One for each entry. `centre` has the variable's shape, and is a typical value."""
    bounds = np.column_stack([np.broadcast_to(end, centre.shape).ravel() for end in support])
    scales = []
    for entry, log_prior in enumerate(entry_log_priors(draw, centre.shape, constants)):
        reference, empty = inside(name, float(centre.flat[entry]), bounds[entry]), np.empty(0)
        is_positive = bool(bounds[entry, 0] >= 0)
        blank = ScaleVariable(
            name,
            draw,
            centre.shape,
            entry,
            log_prior,
            is_positive,
            reference,
            empty,
            empty,
            (False, False),
        )
        # A density that is infinite at zero can't be tabulated up to it.
        if floor and is_positive and not -np.diff(log_prior(floor * NEAR_ZERO)).item() > POLE:
            blank = replace(blank, floor=floor)
        scales.append(_fit_grid(blank, bounds[entry]))
    return scales


def inside(name: str, centre: float, bounds: Floats) -> float:
    """The centre, or a point within the bounds if a transform has left it outside."""
    if not np.isfinite(centre):
        raise ValueError(f"The prior of {name!r} has impossible parameters.")
    if bounds[0] < centre < bounds[1]:
        return centre
    step = min(np.ptp(bounds) / 2, max(np.abs(bounds).min(), 1.0))
    return float(bounds[0] + step if centre <= bounds[0] else bounds[1] - step)


def _fit_grid(blank: ScaleVariable, bounds: Floats) -> ScaleVariable:
    whole = scale = _tabulate(blank, bounds, RANGE)
    reach = RANGE
    while (step := _step_at_peak(scale.log_density)) > STEEPEST_STEP and reach > LEAST_REACH:
        reach = min(reach, np.ptp(scale.grid)) / np.clip(np.sqrt(step / STEEPEST_STEP), *SHRINKAGE)
        peak = float(scale.value(scale.grid[scale.log_density.argmax()]))
        scale = _tabulate(replace(blank, reference=peak), bounds, reach)
    if scale.log_density.max() <= -1e100:
        raise ValueError(f"The prior of {blank.name!r} has impossible parameters.")
    if scale is not whole:
        _check_tails(scale, whole)
    return scale


def _tabulate(scale: ScaleVariable, bounds: Floats, reach: float) -> ScaleVariable:
    with np.errstate(divide="ignore"):
        limits = scale.log_scale(bounds)
    low, high = np.clip(limits, -reach, reach)
    margin = MARGIN * reach
    grid = np.linspace(low + margin, high - margin, CELLS + 1)
    density = np.maximum(scale.log_prior(scale.value(grid)) + scale.is_positive * grid, -1e100)
    bounded = bool(low > -reach), bool(high < reach)
    return replace(scale, grid=grid, log_density=density, bounded=bounded)


def _step_at_peak(density: Floats) -> float:
    """How far the log density falls to a neighbour of its peak. One outside the support is none."""
    peak = int(density.argmax())
    around = density[max(peak - 1, 0) : peak + 2]
    return float(density[peak] - around[around > -1e100].min(initial=density[peak]))


def _check_tails(scale: ScaleVariable, whole: ScaleVariable) -> None:
    """Refuse a prior whose tails the narrowed grid would misrepresent.

    Beyond a shrunken grid the log density is taken as straight, and a heavy tail may bend.
    """
    density, cell = scale.log_density, scale.grid[1] - scale.grid[0]
    shift = whole.log_scale(np.array(scale.reference))
    log_scales, true = whole.grid - shift, whole.log_density - scale.is_positive * shift
    for end, inner, outwards in ((0, 1, -1), (-1, -2, 1)):
        distance = outwards * (log_scales - scale.grid[end])
        line = density[end] + (density[end] - density[inner]) * distance / cell
        matters = (distance > 0) & (np.maximum(line, true) > density.max() - NEGLIGIBLE)
        if (np.abs(line - true) > TAIL_ERROR + TAIL_SLOPE_ERROR * distance)[matters].any():
            raise UnsupportedModelError(
                f"The prior of {scale.name!r} has both a very narrow peak and heavy tails, which "
                "can't be tabulated together. Make it a number, widen it, or use pm.sample."
            )
