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
from pymc_sparsevb.reading.affine.interpret import Known, interpret, positions_of
from pymc_sparsevb.reading.distributions import Response
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.design import Design, read_design
from pymc_sparsevb.reading.regression.link import ADVICE, read_predictor
from pymc_sparsevb.reading.regression.priors import FLAT_SD, ON, Priors, read_priors
from pymc_sparsevb.reading.regression.response import read_observations, read_weights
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
    observations: Array
    weights: Floats
    rows: Array  # for each observation, the flat position of its mean
    values: Values

    @property
    def draws(self) -> list[Variable]:
        return [variable.draw for variable in self.priors.indicators + self.priors.slabs]

    @property
    def effect_priors(self) -> tuple[Floats, Floats]:
        """Each effect's prior mean and sd: with its indicator at 1, and then at 0."""
        design, priors = self.design, self.priors
        sd = np.where(design.scale == 0, 0.0, priors.sd[:, design.slab]) * np.abs(design.scale)
        return design.shift + design.scale * priors.mean[:, design.slab], sd


def read_conditional(
    model: pm.Model,
    graph: ModelGraph,
    response: Response,
    values: Values,
    layout_only: bool,
    like: Conditional | None = None,
) -> Conditional:
    """Read the priors, the link, the design and the data, at the hyperparameters in `values`.

    `like` is a reading whose design is known to be the same.
    """
    priors = read_priors(model, graph, values)
    observations = read_observations(graph, values)
    if like is not None:
        design, family, observations, rows = like.design, like.family, like.observations, like.rows
    else:
        try:
            (mean,) = interpret([response.mean], values)
        except (ValueError, IndexError) as error:
            raise ValueError(
                f"The shapes in the mean of {graph.response_name!r} don't fit together "
                f"({error}). Check that the data have one column for each coefficient."
            ) from error
        predictor, family = read_predictor(mean, response.families, graph, priors)
        if layout_only:
            observations = np.zeros(predictor.shape, int)
        rows = _match_rows(predictor, response.mean, observations, graph)
        with np.errstate(invalid="ignore"):  # NaN in the data is reported later, with its place
            design = read_design(_one_entry_per_row(predictor, rows), priors)
    weights = (
        np.ones(observations.size)
        if layout_only
        else read_weights(graph, response, values, observations.shape)
    )
    return Conditional(priors, design, family, observations, weights, rows, values)


def _match_rows(predictor: Form, mean: Variable, observations: Array, graph: ModelGraph) -> Array:
    axes = zip(
        predictor.shape[::-1], observations.shape[::-1], mean.type.broadcastable[::-1], strict=False
    )
    too_many = len(predictor.shape) > observations.ndim
    if too_many or any(own != full and not stretches for own, full, stretches in axes):
        raise ValueError(
            f"The mean of {graph.response_name!r} has shape {predictor.shape}, but its data "
            f"have shape {observations.shape}. Give the design one row for each observation."
        )
    return np.broadcast_to(positions_of(predictor), observations.shape).ravel()


def _one_entry_per_row(predictor: Form, rows: Array) -> Form:
    if max(predictor.shape, default=1) == prod(predictor.shape) == len(rows):
        return predictor.map(lambda array: array.reshape(-1, array.shape[-1]), rows.shape)
    return forms.gather(predictor, rows)


def check_against_graph(
    read: Conditional, problem: Problem, graph: ModelGraph, response: Response
) -> None:
    """The last line of defence: at random points, both must give the same means."""
    design, priors, rng = read.design, read.priors, np.random.default_rng(0)
    constants = {v: value.array for v, value in read.values.items() if isinstance(value, Known)}
    norms = problem.squared_norms[: len(design.slab)]
    unit = np.sqrt(problem.n_rows / len(norms) / np.where(norms > 0, norms, 1))
    # A column of mere rounding error would otherwise get an effect that magnifies it.
    unit = np.minimum(unit, MOST_PRIOR_SDS * np.sqrt(problem.slab_variance[: len(norms)]))
    every = np.arange(len(norms))
    for share_included, reach in CHECKED_POINTS:
        indicators = (rng.random((1, len(priors.probability))) < share_included).astype(int)
        slabs = np.minimum(priors.sd[ON], FLAT_SD) * rng.standard_normal((1, priors.sd.shape[1]))
        wanted = reach * unit * rng.standard_normal(len(norms))
        slabs[0, design.slab] = (wanted - design.shift[ON]) / design.scale[ON]
        state = 1 - np.append(indicators, 1)[design.indicator]
        effects = design.shift[state, every] + design.scale[state, every] * slabs[0, design.slab]
        given = dict(constants)
        for draw in read.draws:
            value = forms.values_at(read.values[draw], indicators, slabs)[0]
            given[draw] = value.astype(int) if draw.type.dtype.startswith("int") else value
        found: Floats = np.ravel(evaluate([response.mean], given)[0])[read.rows]
        with np.errstate(all="ignore"):
            expected = read.family.mean(
                design.offset + (effects * ~design.silenced) @ design.columns
            )
            differs = np.abs(found - expected) > TOLERANCE * np.maximum(np.abs(expected), 1)
        if differs.any():
            raise UnsupportedModelError(
                f"The mean of {graph.response_name!r} looks like a {read.family.name} regression "
                f"on {graph.names_behind([response.mean])}, but differs from one at some values of "
                f"them. {ADVICE}"
            )
