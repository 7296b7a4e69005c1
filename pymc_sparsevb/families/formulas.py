"""Families with parameters of their own, which the sampler moves along with the effects.

No fixed table can hold such a log-likelihood, so the family compiles two small functions, and the
kernel calls them by their addresses. One kernel therefore serves them all.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.compiled import address_of, call_back, helper, kernel, macro
from pymc_sparsevb.families.family import Derivatives, Family
from pymc_sparsevb.families.parameters import N_COORDINATES, ParameterMap
from pymc_sparsevb.families.positive import check_positive
from pymc_sparsevb.families.tables import Rows, no_rows

Triple = tuple[float, float, float]

# The columns of `Formula.terms`: what `class_terms` returns, and the change in the predictor.
FIRST_TERM, SECOND_TERM, LOG_CONSTANT, SHIFT = range(4)
CLASS_Y, CLASS_SIDE, CLASS_SIZE = range(3)  # the columns of `Formula.class_data`


class Formula(NamedTuple):
    """A family as compiled code sees it. `refresh_terms` brings `terms` up to `coordinates`."""

    row_address: int
    class_address: int
    y: Floats
    sides: Floats
    weights: Floats
    classes: Indices
    class_data: Floats
    mapping: ParameterMap
    coordinates: Floats
    terms: Floats


def no_formula() -> Formula:
    """The formula of a family that has a table instead."""
    empty, coordinates = np.empty(0), np.empty((0, N_COORDINATES))
    classes, class_data, terms = np.empty(0, np.intp), np.empty((0, 3)), np.empty((0, SHIFT + 1))
    mapping = ParameterMap.fixed(coordinates)
    return Formula(0, 0, empty, empty, empty, classes, class_data, mapping, coordinates, terms)


@dataclass(frozen=True)
class FormulaFamily(Family):
    """The weights are 1, or 0 for a row that says nothing.

    A row's side is 1 if its true value is at least y, -1 if it is at most y, and 0 if it is y. The
    rows of a class have the same parameters and the same side, and the same y if that is discrete.
    """

    sides: Floats
    classes: Indices
    mapping: ParameterMap
    coordinates: Floats  # the present ones, by class

    may_be_censored: ClassVar[bool] = False
    takes_logs: ClassVar[bool] = False  # if so, the data are positive, and `y` holds their logs

    @staticmethod
    @abstractmethod
    def class_terms(first: float, second: float, y: float, side: float) -> Triple:
        """A `@callback`. From a class's coordinates: two numbers for `row`, and a log constant.

        The constant has the terms that depend on the parameters but not on the predictor. It must
        not be finite where the parameters are impossible.
        """

    @staticmethod
    @abstractmethod
    def row(predictor: float, y: float, side: float, first: float, second: float) -> Triple:
        """A `@callback`. The rest of a row's log-likelihood, its slope and its curvature."""

    @staticmethod
    def mean(predictor: Floats, first: Floats, second: Floats) -> Floats:
        """The response's expectation before any censoring, given the coordinates."""
        return predictor

    @staticmethod
    def draw(predictor: Floats, first: Floats, second: Floats, rng: np.random.Generator) -> Floats:
        """New data before any censoring, on the user's scale. `simulate` may do without it."""
        raise NotImplementedError

    @classmethod
    def with_rows(
        cls, observations: Floats, weights: Floats, sides: Floats, mapping: ParameterMap
    ) -> Self:
        """The family for these data, from a map that has a class for every row."""
        traits = np.column_stack([mapping.reference, *mapping.loadings, sides])
        if cls.is_discrete:
            traits = np.column_stack([traits, observations])
        first, classes = _number_rows(traits)
        mapping = mapping.take(first)
        with np.errstate(all="ignore"):  # `check_data` reports what is out of range
            y = np.log(observations) if cls.takes_logs else observations
        return cls(y, weights, sides, classes, mapping, mapping.reference)

    def at(self, log_scales: Floats) -> Self:
        return self.with_coordinates(self.mapping.coordinates(log_scales))

    def with_coordinates(self, coordinates: Floats) -> Self:
        family = replace(self, coordinates=coordinates)
        vars(family).update(class_data=self.class_data)
        return family

    @cached_property
    def class_data(self) -> Floats:
        table = np.zeros((len(self.coordinates), CLASS_SIZE + 1))
        table[self.classes, CLASS_Y], table[self.classes, CLASS_SIDE] = self.y, self.sides
        table[:, CLASS_SIZE] = np.bincount(self.classes, self.weights, len(table))
        return table

    @cached_property
    def terms(self) -> Floats:
        terms = np.empty((len(self.coordinates), SHIFT + 1))
        _compute_terms(self._formula(self.coordinates, terms))
        return terms

    def formula(self) -> Formula:
        """With arrays of its own, for a kernel that moves the parameters."""
        return self._formula(self.coordinates.copy(), self.terms.copy())

    def _formula(self, coordinates: Floats, terms: Floats) -> Formula:
        return Formula(
            address_of(self.row),
            address_of(self.class_terms),
            self.y,
            self.sides,
            self.weights,
            self.classes,
            self.class_data,
            self.mapping,
            coordinates,
            terms,
        )

    @property
    def rows(self) -> Rows:
        return no_rows()

    @property
    def is_possible(self) -> bool:
        return bool(np.isfinite(self.terms[:, LOG_CONSTANT]).all())

    def derivatives(self, predictor: Floats) -> Derivatives:
        table = np.ascontiguousarray(predictor, float).reshape(-1, np.shape(predictor)[-1])
        out = np.empty((3, *table.shape))
        _compute_rows(self._formula(self.coordinates, self.terms), table, out)
        values, slopes, curvatures = out.reshape(3, *np.shape(predictor))
        return values, slopes, curvatures

    @classmethod
    def expectation(
        cls, predictor: Floats, mapping: ParameterMap, log_scales: Floats, rows: Indices
    ) -> Floats:
        """What `predict` reports for some rows, from a map that has a class for every row.

        The predictor and the log scales have a first axis over the draws.
        """
        mapping = mapping.take(rows)
        own = mapping.coordinates(log_scales)
        shifts = (own - mapping.reference) @ mapping.shift_powers
        return cls.mean(predictor + shifts, own[..., 0], own[..., 1])

    def simulate(self, predictor: Floats, count: int, rng: np.random.Generator) -> Floats:
        first, second = self.coordinates[self.classes].T
        shifted = np.repeat(predictor, count, axis=1).T + self.terms[self.classes, SHIFT]
        return self.draw(shifted, first, second, rng).T

    @property
    def constants(self) -> Floats:
        """The Jacobian of any log, for the rows that have a density."""
        return -self.y * (self.sides == 0) * self.takes_logs

    def check_data(self, name: str) -> None:
        if self.takes_logs:
            check_positive(name, self.y)

    @property
    def has_walls(self) -> bool:
        return self.is_discrete or bool(self.sides.any())

    @property
    def walls(self) -> tuple[Floats, float]:
        """A censored row's wall is at its limit, and about as thick as the noise."""
        if self.is_discrete or not self.sides.any():
            return super().walls
        places = self.y - self.terms[self.classes, SHIFT]
        return places, float(self.derivatives(places)[2].mean() + 1e-300) ** -0.5

    @property
    def free_sides(self) -> Floats:
        return self.sides

    def take(self, rows: Indices) -> Self:
        return replace(super().take(rows), sides=self.sides[rows], classes=self.classes[rows])


def _number_rows(traits: Floats) -> tuple[Indices, Indices]:
    """The first row of each distinct kind, and each row's kind."""
    varying = np.ascontiguousarray(traits[:, np.append(np.ptp(traits[:, :-1], axis=0) > 0, True)])
    keys = varying.view(f"V{varying.itemsize * varying.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


@helper
def refresh_terms(formula: Formula) -> None:
    coordinates, terms, mapping = formula.coordinates, formula.terms, formula.mapping
    for k in range(len(terms)):
        y, side = formula.class_data[k, CLASS_Y], formula.class_data[k, CLASS_SIDE]
        terms[k, FIRST_TERM], terms[k, SECOND_TERM], terms[k, LOG_CONSTANT] = call_back(
            formula.class_address, (coordinates[k, 0], coordinates[k, 1], y, side)
        )
        terms[k, SHIFT] = 0.0
        for j in range(N_COORDINATES):
            change = coordinates[k, j] - mapping.reference[k, j]
            terms[k, SHIFT] += mapping.shift_powers[j] * change


@macro
def read_formula(formula: Formula, row: int, predictor: float) -> Triple:
    """A row's log-likelihood less its class's constant, its slope and its curvature."""
    terms, k = formula.terms, np.uintp(formula.classes[row])
    own = formula.y[row], formula.sides[row], terms[k, FIRST_TERM], terms[k, SECOND_TERM]
    value, slope, curvature = call_back(formula.row_address, (predictor + terms[k, SHIFT], *own))
    weight = formula.weights[row]
    return weight * value, weight * slope, weight * curvature


@helper
def sum_formula(formula: Formula, predictor: Floats, slopes: Floats) -> float:
    """The log-likelihood, or NaN if the parameters are impossible.

    Each row's slope is added to `slopes`, unless that is empty.
    """
    total, terms = 0.0, formula.terms
    for k in range(len(terms)):
        total += formula.class_data[k, CLASS_SIZE] * terms[k, LOG_CONSTANT]
    for i in range(len(formula.y)):
        value, slope, _ = read_formula(formula, i, predictor[i])
        total += value
        if len(slopes):
            slopes[i] += slope
    return total


@kernel
def _compute_terms(formula: Formula) -> None:
    refresh_terms(formula)


@kernel
def _compute_rows(formula: Formula, predictors: Floats, out: Floats) -> None:
    for draw in range(len(predictors)):
        _write_rows(formula, predictors[draw], out[0, draw], out[1, draw], out[2, draw])


@helper
def _write_rows(
    formula: Formula, predictor: Floats, values: Floats, slopes: Floats, curvatures: Floats
) -> None:
    for i in range(len(formula.y)):
        value, slopes[i], curvatures[i] = read_formula(formula, i, predictor[i])
        values[i] = value + formula.weights[i] * formula.terms[formula.classes[i], LOG_CONSTANT]
