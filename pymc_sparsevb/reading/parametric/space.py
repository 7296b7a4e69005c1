"""Between points and the values of a model's variables."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.special import expit, logit

from pymc_sparsevb.arrays import Array, Floats, Indices
from pymc_sparsevb.errors import entry_label, quoted
from pymc_sparsevb.graph.draw_by_draw import BATCHING_FAILURES, agrees_with_graph, evaluate_each
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.program import Program, compile_program
from pymc_sparsevb.graph.variables import is_random
from pymc_sparsevb.possibilistic.contours.parametric import Chart
from pymc_sparsevb.possibilistic.optimise.level_sets import Quantity
from pymc_sparsevb.possibilistic.optimise.maximum import Estimate
from pymc_sparsevb.possibilistic.optimise.rays import value_at
from pymc_sparsevb.reading.parametric.structure import Parameter, Structure

CHUNK_ENTRIES = 500_000
CHECKED_POINTS = 3
# Transforms that act on each entry alone.
ENTRYWISE = ("NoneType", "Log", "LogOdds", "Interval", "LogExpM1")
# An entry is constant if it moves only by rounding under offsets of all these sizes. A log or a
# logit is moved no further than the last number, lest it overflow.
OFFSET_SIZES, LONGEST_LOG_OFFSET = np.geomspace(1e-9, 1e9, 9), 3
HAIR, DECIMALS = (
    1e-14,
    12,
)  # a relative change that is only rounding, and the digits that outlast it
# Shares that a user rounded needn't add up exactly: these are relative to each and to the largest.
OWN_SLACK, SHARED_SLACK = 2e-3, 1e-3


@dataclass(frozen=True)
class Selection:
    """Some entries of one variable, by their flat positions."""

    name: str
    entries: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class ParameterSpace:
    """Converts between unconstrained points and the declared values of any variable."""

    structure: Structure
    axis_labels: dict[str, list[tuple | None]]
    _graphs: dict[str, Variable] = field(default_factory=dict)
    _programs: dict[object, Program] = field(default_factory=dict)

    @classmethod
    def of(cls, model: pm.Model, structure: Structure) -> "ParameterSpace":
        dims = {name: model.named_vars_to_dims.get(name) or () for name in structure.named}
        return cls(structure, {name: [model.coords.get(d) for d in dims[name]] for name in dims})

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.structure.parameters}

    def values(self, name: str, points: Floats, rng: np.random.Generator | None = None) -> Array:
        """A variable at each point, along the first axis. Missing responses need a generator."""
        if name not in self._graphs:
            self._prepare(name)
        if name in self._programs:
            with suppress(*BATCHING_FAILURES):
                return self._in_batches(self._programs[name], points, rng)
        if not len(points):
            return self.values(name, self.structure.start[None], rng)[:0]
        return evaluate_each({name: self._graphs[name]}, self._draws(points), {}, rng)[name]

    def _prepare(self, name: str) -> None:
        """Keep a batched program for the variable, if the graph itself gives the same values."""
        structure, rng = self.structure, np.random.default_rng(0)
        graphs = structure.of_coordinates([structure.named[name]], observed=True)
        (self._graphs[name],) = graphs
        points = structure.start + rng.normal(size=(CHECKED_POINTS, len(structure.start)))
        with suppress(*BATCHING_FAILURES):
            program = compile_program(structure.examples, graphs, check_shapes=True)
            found = {name: self._in_batches(program, points, rng)}
            if agrees_with_graph(found, {name: graphs[0]}, self._draws(points), {}):
                self._programs[name] = program

    def _draws(self, points: Floats) -> dict[Variable, Array]:
        pairs = zip(self.structure.examples, self.structure.split(points), strict=True)
        return {variable: np.moveaxis(array, -1, 0) for variable, array in pairs}

    def _in_batches(
        self, program: Program, points: Floats, rng: np.random.Generator | None
    ) -> Array:
        size, pieces = max(CHUNK_ENTRIES // program.width, 1), []
        for start in range(0, max(len(points), 1), size):
            chunk = points[start : start + size]
            (array,) = program(*self.structure.split(chunk), rng=rng)
            pieces.append(
                np.moveaxis(np.broadcast_to(array, (*array.shape[:-1], len(chunk))), -1, 0)
            )
        return np.concatenate(pieces)

    def estimates(self, selection: Selection, estimate: Estimate) -> Floats:
        """The selection at the estimate, or its limit where the supremum isn't attained."""
        point, escape = estimate.point, estimate.escape[None]
        if (
            selection.name not in self.parameters
            or self.transform_name(selection.name) not in ENTRYWISE
        ):
            return self.flat(selection, point[None])[0]
        return value_at(
            lambda points: self.flat(selection, points), point, escape, np.array([np.inf])
        )[0]

    def constant(self, entry: Selection) -> float | None:
        """The value of an entry that no parameter moves, as on a correlation matrix's diagonal."""
        start = self.structure.start
        offsets = (
            np.random.default_rng(0).normal(size=(len(OFFSET_SIZES), len(start)))
            * OFFSET_SIZES[:, None]
        )
        values = self.flat(
            entry,
            start
            + np.where(
                self.structure.transformed,
                offsets.clip(-LONGEST_LOG_OFFSET, LONGEST_LOG_OFFSET),
                offsets,
            ),
        )
        moves = not np.isfinite(values).all() or np.ptp(values) > HAIR * np.abs(values).max()
        return None if moves else float(values[0, 0].round(DECIMALS))

    def is_random(self, name: str) -> bool:
        graphs = self.structure.of_coordinates([self.structure.named[name]], observed=True)
        return is_random(graphs)

    def labels(self, selection: Selection) -> list[str]:
        """As ArviZ writes them: beta[weight]."""
        labels = [
            entry_label(selection.name, place) for place in product(*self._axes(selection.name))
        ]
        return [labels[entry] for entry in selection.entries]

    def select(self, text: str) -> Selection:
        """A whole variable, or one entry by its label or position: "beta[weight]", "beta[1]"."""
        known = list(self.structure.named)
        for full in sorted(known, key=len, reverse=True) if isinstance(text, str) else []:
            for name in (full, full.rpartition("::")[2]):
                if text == name or (text.startswith(f"{name}[") and text.endswith("]")):
                    return self._select(full, text[len(name) :])
        raise ValueError(
            f"The model has no variable {text!r}. Its free variables and Deterministics are "
            f"{quoted(known, limit=20)}."
        )

    def flat(self, selection: Selection, points: Floats) -> Floats:
        values = self.values(selection.name, points)
        return values.reshape(len(points), prod(values.shape[1:]))[:, selection.entries].astype(
            float
        )

    def quantity(self, selection: Selection) -> tuple[Quantity, Chart]:
        """The selection as a function of a point, and that function's values as declared.

        Where it can be, the function is some of the coordinates, which have no bounds.
        """
        coordinates = self._coordinates(selection)
        if coordinates is None and self.transform_name(selection.name) == "Simplex":
            chart = Chart(expit, lambda shares: logit(HAIR + (1 - 2 * HAIR) * shares))
            return Quantity(lambda points: logit(self.flat(selection, points))), chart
        if coordinates is None:
            return Quantity(lambda points: self.flat(selection, points)), Chart()
        parameter, start = self.parameters[selection.name], self.structure.start
        inside = self.values(selection.name, start[None])

        def values(places: Floats) -> Floats:
            points = np.tile(start, (len(places), 1))
            points[:, coordinates] = places
            return self.flat(selection, points)

        def locate(declared: Floats) -> Floats:
            whole = np.repeat(inside.reshape(1, -1), len(declared), axis=0)
            whole[:, selection.entries] = declared
            return self._locate(parameter, whole)[:, coordinates - parameter.columns.start]

        return Quantity.of_coordinates(coordinates), Chart(values, locate)

    def _axes(self, name: str) -> list[Sequence[object]]:
        shape = self.values(name, self.structure.start[None]).shape[1:]
        declared = self.axis_labels[name] or [None] * len(shape)
        return [axis or range(length) for axis, length in zip(declared, shape, strict=True)]

    def _select(self, name: str, subscript: str) -> Selection:
        if self.is_random(name):
            raise ValueError(f"{name!r} is random, and not a function of the parameters.")
        axes = self._axes(name)
        shape = tuple(map(len, axes))
        if not subscript:
            return Selection(name, tuple(range(prod(shape))), shape)
        for choices in (axes, [range(length) for length in shape]):
            labels = [entry_label("", place).replace(" ", "") for place in product(*choices)]
            if subscript.replace(" ", "") in labels:
                return Selection(name, (labels.index(subscript.replace(" ", "")),), ())
        entries = self.labels(Selection(name, tuple(range(prod(shape))), shape))
        raise ValueError(f"{name!r} has no entry {subscript}. It has {quoted(entries)}.")

    def _coordinates(self, selection: Selection) -> Indices | None:
        if (parameter := self.parameters.get(selection.name)) is None:
            return None
        columns = np.arange(parameter.columns.start, parameter.columns.stop)
        if selection.shape or not parameter.prior.ndim:
            return columns
        if self.transform_name(selection.name) in ENTRYWISE:
            return columns[self._order(parameter)[list(selection.entries)]]
        return None

    def transform_name(self, name: str) -> str:
        transform = getattr(self.parameters.get(name), "transform", None)
        return type(transform).__name__.removesuffix("Transform")

    def _order(self, parameter: Parameter) -> Indices:
        """Each declared entry's position in the random variable behind it."""
        (example,) = evaluate([parameter.value], self.structure.examples)
        numbers = np.arange(example.size).reshape(example.shape)
        return evaluate([parameter.variable], {parameter.prior: numbers})[0].ravel()

    def _locate(self, parameter: Parameter, declared: Floats) -> Floats:
        """The coordinates of flat values of one parameter, and NaN outside its support."""
        (example,) = evaluate([parameter.value], self.structure.examples)
        wanted = declared[:, np.argsort(self._order(parameter))]
        if parameter.transform is None:
            return np.where(np.isfinite(wanted), wanted, np.nan)
        if parameter not in self._programs:
            value = pt.tensor(dtype=parameter.prior.dtype, shape=example.shape)
            inputs = parameter.prior.owner.inputs
            forward = parameter.transform.forward(value, *inputs)
            again = parameter.transform.backward(forward, *inputs)
            self._programs[parameter] = compile_program({value: example}, [forward, again])
        found = np.full((len(wanted), parameter.start.size), np.nan)
        # A value on its bound has no coordinates, but one a hair inside has.
        for nudge in (HAIR, 0.0):
            nudged = wanted + nudge * (example.ravel() - wanted)
            arrays = self._programs[parameter](nudged.T.reshape(*example.shape, len(wanted)))
            places, again = (a.reshape(prod(a.shape[:-1]), len(wanted)).T for a in arrays)
            close = np.isclose(
                again, nudged, rtol=OWN_SLACK, atol=SHARED_SLACK * np.abs(wanted).max(1)[:, None]
            )
            good = close.all(axis=1) & np.isfinite(places).all(axis=1)
            found[good] = places[good]
        return found
