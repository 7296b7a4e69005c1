"""Measure how the response's own parameters depend on the hyperparameters.

The graph is run with each hyperparameter moved in turn, so its spelling doesn't matter. The outcome
is the `ParameterMap` of families/parameters.py, which is then checked at random points.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Floats, in_pieces
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.parameters import N_COORDINATES, ParameterMap
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.program import compile_program
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.interpret import interpret, known
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.conditional import draws_at
from pymc_sparsevb.reading.regression.link import read_predictor
from pymc_sparsevb.reading.regression.priors import Priors
from pymc_sparsevb.reading.regression.response import Response, as_rows
from pymc_sparsevb.reading.regression.scale_tables import CELLS, ScaleVariable, scale_values

PROBES = np.array([0.9, -2.3, 11.0, -17.0])  # the log scales at which a curve is tried for a line
CHECKED_SPREADS = (0.5, 3.0)  # of the log scales, at the random points
TOLERANCE = 1e-4  # in a coordinate; a curve's table is coarser than rounding
DECIMALS = 10  # to which two rows' coordinates and loadings must agree, to share a class
ENTRIES_AT_ONCE = 4_000_000
LARGEST_COORDINATE = 1e30  # stands in for one that has overflowed, far out on a grid


@dataclass(frozen=True)
class ParameterGraph:
    """The responses' parameters as functions of the log scales.

    `given` has a value for every other free variable, and for any data that differ from the
    model's. `shapes` are those of the responses' rows.
    """

    responses: Sequence[Response]
    family: type[Family]
    scales: Sequence[ScaleVariable]
    given: Values
    shapes: Sequence[tuple[int, ...]]
    graph: ModelGraph
    priors: Priors
    draw_forms: Values  # of the indicators and the slabs

    @classmethod
    def of(
        cls,
        responses: Sequence[Response],
        family: type[Family],
        scales: Sequence[ScaleVariable],
        data: Values,
        shapes: Sequence[tuple[int, ...]],
        graph: ModelGraph,
        priors: Priors,
        values: Values,
    ) -> "ParameterGraph":
        """With every indicator at 1 and every slab at 0. `values` has their forms."""
        indicators, slabs = np.ones((1, len(priors.probability))), np.zeros((1, len(priors.switch)))
        draws = draws_at(priors, values, indicators, slabs)
        own = {draw: values[draw] for draw in draws}
        return cls(responses, family, scales, data | draws, shapes, graph, priors, own)

    @property
    def is_ordered(self) -> bool:
        return "cutpoints" in self.responses[0].roles.others

    @property
    def outputs(self) -> list:
        return [variable for each in self.responses for variable in each.roles.others.values()]

    def inputs(self, log_scales: Floats) -> Values:
        return self.given | scale_values(self.scales, log_scales)

    def coordinates(self, log_scales: Floats) -> Floats:
        return self.arrange(evaluate(self.outputs, self.inputs(log_scales)))

    def arrange(self, arrays: Sequence[Floats]) -> Floats:
        """A pair of coordinates for each row or, if the response is ordered, for each category."""
        if self.is_ordered:
            return np.column_stack([np.append(0, arrays[0]), np.append(arrays[0], 0)])
        with np.errstate(all="ignore"):
            return np.log(self.spread(arrays, missing=1.0))

    def spread(self, arrays: Sequence[Floats], missing: float) -> Floats:
        tables, remaining = [], iter(arrays)
        for response, shape in zip(self.responses, self.shapes, strict=True):
            tables.append(np.full((int(np.prod(shape)), N_COORDINATES), missing))
            for j in range(len(response.roles.others)):
                tables[-1][:, j] = as_rows(response, next(remaining), shape)
        return np.vstack(tables)

    def offset(self, log_scales: Floats) -> Floats:
        """The predictor where every slab is zero. A link's own values would lose its digits."""
        values = {v: known(x) for v, x in self.inputs(log_scales).items()} | self.draw_forms
        zeros, pieces = (
            (np.ones((1, len(self.priors.probability))), np.zeros((1, len(self.priors.switch)))),
            [],
        )
        for response, shape in zip(self.responses, self.shapes, strict=True):
            (linked,) = interpret([response.roles.linked], values)
            predictor, _ = read_predictor(linked, response, self.graph, self.priors)
            with np.errstate(invalid="ignore"):
                pieces.append(as_rows(response, forms.values_at(predictor, *zeros)[0], shape))
        return np.concatenate(pieces)

    def shift(self, log_scales: Floats) -> Floats:
        """How far these scales move the offset. It is NaN for a row with no exposure."""
        with np.errstate(invalid="ignore"):
            return self.offset(log_scales) - self.reference_offset

    @cached_property
    def reference_offset(self) -> Floats:
        return self.offset(np.zeros(len(self.scales)))

    @cached_property
    def in_predictor(self) -> list[bool]:
        """For each scale, whether the linked parameter depends on it other than through a prior."""
        found = set(
            ancestors([each.roles.linked for each in self.responses], blockers=self.draw_forms)
        )
        return [scale.draw in found for scale in self.scales]


def find_parameters(responses: Sequence[Response], scales: Sequence[ScaleVariable]) -> list[bool]:
    """For each scale, whether a formula's parameters may depend on it."""
    draws = [scale.draw for scale in scales]
    others = (v for each in responses if each.has_formula for v in each.roles.others.values())
    found = set(ancestors(others, blockers=draws))
    return [draw in found for draw in draws]


def measure_parameters(source: ParameterGraph, shift_powers: Floats | None = None) -> ParameterMap:
    """The map, with a class for each pair of `ParameterGraph.arrange`.

    With `shift_powers` from other rows, the predictor isn't run.
    """
    scales, zeros = source.scales, np.zeros(len(source.scales))
    reference = source.coordinates(zeros)
    if not np.isfinite(reference).all():
        raise ValueError(
            f"The {' and '.join(source.responses[0].roles.others)} of "
            f"{quoted(each.name for each in source.responses)} must be "
            f"{'finite' if source.is_ordered else 'positive and finite'}."
        )
    loadings, curves = np.zeros((len(scales), *reference.shape)), np.zeros((len(scales), CELLS + 1))
    changes, shifts = [np.empty((0, N_COORDINATES))], [np.empty(0)]
    for number in np.flatnonzero(find_parameters(source.responses, scales)).tolist():
        points = np.outer(PROBES, np.eye(len(scales))[number])
        moved = np.array([source.coordinates(point) for point in points]) - reference
        moved = np.nan_to_num(moved, posinf=np.nan, neginf=np.nan)
        if not (first := moved[np.abs(moved[:2]).max(axis=(1, 2)).argmax()]).round(DECIMALS).any():
            continue
        largest = divmod(int(np.nanargmax(np.abs(first))), N_COORDINATES)
        loadings[number], heights = first / first[largest], moved[:, *largest]
        if np.allclose(heights, PROBES * heights[0] / PROBES[0], rtol=10.0**-DECIMALS, atol=0):
            curves[number] = scales[number].grid * heights[0] / PROBES[0]
        else:
            curves[number] = _tabulate_curve(source, number, largest) - reference[largest]
        if shift_powers is None and source.in_predictor[number] and not source.is_ordered:
            changes.append(moved[0])
            shifts.append(source.shift(points[0]))
    is_known = np.isfinite(shift := np.concatenate(shifts))
    powers = np.linalg.lstsq(np.vstack(changes)[is_known], shift[is_known])[0]
    return ParameterMap(
        reference.round(DECIMALS),
        loadings.round(DECIMALS) + 0.0,  # which turns -0.0 into 0.0
        np.array([scale.grid[0] for scale in scales]),
        np.array([scale.grid[1] - scale.grid[0] for scale in scales]),
        np.clip(
            np.nan_to_num(curves, nan=LARGEST_COORDINATE), -LARGEST_COORDINATE, LARGEST_COORDINATE
        ),
        powers.round(DECIMALS // 2) if shift_powers is None else shift_powers,
    )


def check_parameters(source: ParameterGraph, mapping: ParameterMap, coefficients: Values) -> None:
    """Refuse parameters that the map doesn't describe. `coefficients` are random values."""
    graph, rng, zeros = source.graph, np.random.default_rng(0), np.zeros(len(source.scales))
    elsewhere = replace(source, given=source.given | coefficients)
    roles = " or ".join(source.responses[0].roles.others)
    subject = f"The {'row of ' * source.is_ordered}{roles} of {graph.response_names}"
    if not np.allclose(elsewhere.coordinates(zeros), mapping.reference, 0, TOLERANCE):
        raise UnsupportedModelError(
            f"{subject} depends on the regression's coefficients, and only the predictor may. "
            "Write a Gamma as pm.Gamma(name, alpha, alpha / mu). Or use pm.sample."
        )
    ends = np.reshape([scale.grid[[0, -1]] for scale in source.scales], (-1, 2)).T
    moving = np.array(find_parameters(source.responses, source.scales), bool)
    for spread in CHECKED_SPREADS if moving.any() else ():
        point = np.clip(spread * rng.standard_normal(len(zeros)), *ends) * moving
        expected = mapping.coordinates(point)
        if not np.allclose(source.coordinates(point), expected, TOLERANCE, TOLERANCE):
            raise UnsupportedModelError(
                f"{subject} combines {graph.names_behind(source.outputs)} in a way that isn't "
                "supported. A positive parameter must be a known weight times functions of one "
                "hyperparameter each, and cutpoints a sum of such, or one variable with "
                "transform=pm.distributions.transforms.ordered. Or use pm.sample."
            )
        shift = 0.0 if source.is_ordered else (expected - mapping.reference) @ mapping.shift_powers
        if (moving & source.in_predictor).any() and (
            np.abs(source.shift(point) - shift) > TOLERANCE
        ).any():
            raise UnsupportedModelError(
                f"{subject} also changes its predictor, and not only by a multiple of its log. "
                "Keep it out of the predictor, or use pm.sample."
            )


def _tabulate_curve(source: ParameterGraph, number: int, place: tuple) -> Floats:
    """One coordinate of one class, along the whole grid of one scale."""
    scale, given = source.scales[number], source.inputs(np.zeros(len(source.scales)))
    # Arranging the entries' own numbers shows which of them is in that place.
    arrays = evaluate(source.outputs, given)
    starts = np.cumsum([0, *map(np.size, arrays)])
    numbers = [
        start + np.arange(np.size(a)).reshape(np.shape(a))
        for start, a in zip(starts, arrays, strict=False)
    ]
    entry = int(
        (source.arrange(numbers) if source.is_ordered else source.spread(numbers, 0))[place]
    )
    which = int(np.searchsorted(starts, entry, side="right")) - 1

    centre = given.pop(scale.draw)
    program = compile_program({scale.draw: centre}, [source.outputs[which]], given)
    values = np.repeat(centre.reshape(-1, 1), len(scale.grid), axis=1)
    values[scale.entry] = scale.value(scale.grid)
    pieces = []
    for some in in_pieces(np.arange(len(scale.grid)), max(ENTRIES_AT_ONCE // program.width, 1)):
        (found,) = program(values[:, some].reshape(*centre.shape, -1))
        pieces.append(found.reshape(-1, len(some))[entry - starts[which]])
    with np.errstate(all="ignore"):
        return np.concatenate(pieces) if source.is_ordered else np.log(np.concatenate(pieces))
