"""Read the regression given its hyperparameters, and check that against the model's graph."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import Form
from pymc_sparsevb.reading.affine.interpret import Known, interpret, join, positions_of
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.design import Design, read_design
from pymc_sparsevb.reading.regression.link import ADVICE, read_predictor
from pymc_sparsevb.reading.regression.priors import FLAT_SD, OFF, ON, Priors, read_priors
from pymc_sparsevb.reading.regression.response import (
    Response,
    read_observations,
    read_weights,
    several_families,
)
from pymc_sparsevb.selection.problem.regression import Problem

# The points of the check: the share of the indicators that are 1, and the predictor's sd. The last
# goes far into the link's tails.
CHECKED_POINTS = ((0.5, 1.0), (0.3, 3.0), (0.8, 20.0))
MOST_PRIOR_SDS = 1e4  # that a checked effect may be from zero
TOLERANCE = 1e-5  # of a mean; it allows for constants in single precision


@dataclass(frozen=True)
class Conditional:
    """The regression that a model is once its hyperparameters have been given values."""

    priors: Priors
    design: Design
    family: type[Family]
    observations: list[Array]  # of each observed variable. The rows are theirs, one after another.
    weights: Floats
    rows: list[Array]  # for each observation, the flat position of its linked parameter
    values: Values

    @property
    def draws(self) -> list[Variable]:
        return [variable.draw for variable in self.priors.indicators + self.priors.slabs]

    @property
    def y(self) -> Floats:
        return np.concatenate([each.ravel() for each in self.observations], dtype=float)

    @property
    def effect_priors(self) -> tuple[Floats, Floats]:
        """Each effect's prior mean and sd: with its indicator at 1, and then at 0."""
        design, priors = self.design, self.priors
        sd = np.where(design.scale == 0, 0.0, design.of_entries(priors.sd)) * np.abs(design.scale)
        return design.shift + design.scale * design.of_entries(priors.mean), sd


def read_conditional(
    model: pm.Model,
    graph: ModelGraph,
    responses: list[Response],
    values: Values,
    layout_only: bool,
    like: Conditional | None = None,
) -> Conditional:
    """Read the priors, the link, the design and the data, at the hyperparameters in `values`.

    `like` is a reading whose design is known to be the same.
    """
    priors = read_priors(model, graph, values)
    observations = [read_observations(each.observed, values) for each in responses]
    if like is not None:
        design, family, observations, rows = like.design, like.family, like.observations, like.rows
    else:
        predictors, families = zip(
            *(_read_linked(each, graph, priors, values) for each in responses), strict=True
        )
        if len(set(families)) > 1:
            raise several_families(graph)
        if layout_only:
            observations = [np.zeros(predictor.shape, int) for predictor in predictors]
        family, rows = families[0], list(map(_match_rows, predictors, responses, observations))
        pieces = list(map(one_entry_per_row, predictors, rows))
        with np.errstate(invalid="ignore"):  # NaN in the data is reported later, with its place
            design = read_design(join(0, pieces) if pieces[1:] else pieces[0], priors)
    weights = [
        np.ones(data.size) if layout_only else read_weights(graph, each, values, data.shape)
        for each, data in zip(responses, observations, strict=True)
    ]
    return Conditional(priors, design, family, observations, np.concatenate(weights), rows, values)


def _read_linked(
    response: Response, graph: ModelGraph, priors: Priors, values: Values
) -> tuple[Form, type[Family]]:
    try:
        (linked,) = interpret([response.roles.linked], values)
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"The shapes in the mean of {response.name!r} don't fit together ({error}). Check "
            "that the data have one column for each coefficient."
        ) from error
    return read_predictor(linked, response, graph, priors)


def _match_rows(predictor: Form, response: Response, observations: Array) -> Array:
    mean = response.roles.linked
    axes = zip(
        predictor.shape[::-1], observations.shape[::-1], mean.type.broadcastable[::-1], strict=False
    )
    too_many = len(predictor.shape) > observations.ndim
    if too_many or any(own != full and not stretches for own, full, stretches in axes):
        raise ValueError(
            f"The mean of {response.name!r} has shape {predictor.shape}, but its data "
            f"have shape {observations.shape}. Give the design one row for each observation."
        )
    return np.broadcast_to(positions_of(predictor), observations.shape).ravel()


def one_entry_per_row(predictor: Form, rows: Array) -> Form:
    if max(predictor.shape, default=1) == prod(predictor.shape) == len(rows):
        return predictor.map(lambda array: array.reshape(-1, array.shape[-1]), rows.shape)
    return forms.gather(predictor, rows)


def check_against_graph(
    read: Conditional, problem: Problem, graph: ModelGraph, responses: list[Response]
) -> None:
    """The last line of defence: at random points, both must give the same linked parameter."""
    design, rng = read.design, np.random.default_rng(0)
    constants = {v: value.array for v, value in read.values.items() if isinstance(value, Known)}
    linked = [each.roles.linked for each in responses]
    for share_included, reach in CHECKED_POINTS:
        draws, effects = random_point(read, problem, share_included, reach, rng)
        pairs = zip(evaluate(linked, constants | draws), read.rows, strict=True)
        found = np.concatenate([np.ravel(array)[rows] for array, rows in pairs])
        with np.errstate(all="ignore"):
            expected = read.family.inverse_link(design.offset + effects @ design.columns)
            differs = np.abs(found - expected) > TOLERANCE * np.maximum(np.abs(expected), 1)
        if differs.any():
            raise UnsupportedModelError(
                f"The mean of {graph.response_names} looks like a {read.family.name} regression "
                f"on {graph.names_behind(linked)}, but differs from one at some values of them. "
                f"{ADVICE}"
            )


def random_point(
    read: Conditional,
    problem: Problem,
    share_included: float,
    reach: float,
    rng: np.random.Generator,
) -> tuple[Values, Floats]:
    """Values of the indicators and slabs, and their effects. The predictor's sd is near `reach`."""
    design, priors = read.design, read.priors
    norms = problem.squared_norms[: len(design.slab)]
    unit = np.sqrt(problem.n_rows / len(norms) / np.where(norms > 0, norms, 1))
    # A column of mere rounding error would otherwise get an effect that magnifies it.
    unit = np.minimum(unit, MOST_PRIOR_SDS * np.sqrt(problem.slab_variance[: len(norms)]))
    indicators = (rng.random((1, len(priors.probability))) < share_included).astype(int)
    slabs = np.minimum(priors.sd[ON], FLAT_SD) * rng.standard_normal((1, priors.sd.shape[1]))
    wanted = reach * unit * rng.standard_normal(len(norms))
    slabs[0, design.entries[OFF]] = slabs[0, design.slab] = (
        wanted - design.shift[ON]
    ) / design.scale[ON]
    state, every = 1 - np.append(indicators, 1)[design.indicator], np.arange(len(norms))
    effects = (
        design.shift[state, every]
        + design.scale[state, every] * slabs[0, design.entries[state, every]]
    )
    return draws_at(priors, read.values, indicators, slabs), effects * ~design.silenced


def draws_at(priors: Priors, values: Values, indicators: Array, slabs: Floats) -> Values:
    """The value of each indicator and slab variable, from one row of all their entries."""
    draws = [variable.draw for variable in priors.indicators + priors.slabs]
    return {v: forms.values_at(values[v], indicators, slabs)[0].astype(v.dtype) for v in draws}
