"""Read a spike-and-slab regression from a PyMC model, and check it against the model's graph."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.scalar import Cast
from scipy.special import ndtr

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.compat import IDENTITY_OPS
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.reading import forms
from pymc_sparsevb.reading.data import replace_data
from pymc_sparsevb.reading.design import Design, read_design
from pymc_sparsevb.reading.evaluate import Values, evaluate
from pymc_sparsevb.reading.forms import ABSENT, Form
from pymc_sparsevb.reading.graph import ModelGraph, distribution_name, random_output, read_graph
from pymc_sparsevb.reading.interpret import Known, interpret, known, positions_of
from pymc_sparsevb.reading.labels import Label, label_coefficients
from pymc_sparsevb.reading.link import ADVICE, read_predictor
from pymc_sparsevb.reading.priors import Priors, read_priors
from pymc_sparsevb.selection.probit import Probit
from pymc_sparsevb.selection.problem import Problem


@dataclass(frozen=True)
class Regression:
    """A problem to solve, and all that is needed to put its answer in the user's terms."""

    problem: Problem
    design: Design
    priors: Priors
    labels: list[Label]
    observations: Array
    graph: ModelGraph
    values: Values


def read_regression(
    model: pm.Model, data: Mapping[str, Any] | None = None, *, layout_only: bool = False
) -> Regression:
    """`data` stands in for the values of some `pm.Data`, which stay as they are.

    With `layout_only`, the response is all zeros, so that the design may have any rows.
    """
    graph = read_graph(model)
    values = replace_data(graph, data or {})
    priors = read_priors(model, graph, values)
    probability, observations = _read_response(graph, values)
    try:
        (value,) = interpret([probability], values)
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"The shapes in the probability of {graph.response_name!r} don't fit together "
            f"({error}). Check that the data have one column for each coefficient."
        ) from error
    predictor = read_predictor(value, graph, priors)
    if layout_only:
        observations = np.zeros(predictor.shape, int)
    rows = _match_rows(predictor, probability, observations, graph)
    with np.errstate(invalid="ignore"):  # NaN in the data is reported below, with its place
        design = read_design(_one_entry_per_row(predictor, rows), priors)
    labels = label_coefficients(model, priors, design)
    problem, design = _make_problem(design, priors, observations)
    _check_finite(problem, labels)
    regression = Regression(problem, design, priors, labels, observations, graph, values)
    _check_against_graph(regression, probability, rows)
    return regression


def response_parameters(graph: ModelGraph) -> list[Variable]:
    """The number of trials, if the response has one, and then its probability."""
    node = random_output(graph.response).owner
    if not isinstance(node.op, pm.Bernoulli | pm.Binomial):
        raise UnsupportedModelError(
            f"{graph.response_name!r} has a {distribution_name(node)} distribution, and only a "
            "binary response is supported: pm.Bernoulli with a probit link. Or use pm.sample."
        )
    return list(node.op.dist_params(node))


def _read_response(graph: ModelGraph, values: Values) -> tuple[Variable, Array]:
    """The response's probability, and its data."""
    name, draw = graph.response_name, random_output(graph.response)
    *trials, probability = response_parameters(graph)
    # PyMC casts the data to integers, which would hide a 0.7.
    data = graph.observations
    while data.owner and (
        type(data.owner.op).__name__ in IDENTITY_OPS
        or isinstance(getattr(data.owner.op, "scalar_op", None), Cast)
    ):
        data = data.owner.inputs[0]
    observed, *counts = interpret([data, *trials], values)
    if not all(isinstance(count, Known) and np.all(count.array == 1) for count in counts):
        raise UnsupportedModelError(
            f"{name!r} is Binomial with n other than 1. Give each trial a row of its own."
        )
    if not isinstance(observed, Known):
        raise UnsupportedModelError(f"The data of {name!r} are random. Observe a fixed array.")
    observations = np.asarray(observed.array)
    if observations.size == 0:
        raise ValueError(f"{name!r} has no rows of data.")
    if not ((observations == 0) | (observations == 1)).all():
        found = quoted(np.unique(observations).tolist())
        raise UnsupportedModelError(
            f"The data of {name!r} must be 0 or 1, but hold {found}. "
            'Recode them, as in observed=(y == "case") or observed=(y > 0).'
        )
    observations = observations.astype(graph.response.type.dtype)
    if draw is not graph.response and observations.ndim > 1:
        # pymc.dims has transposed the draw, so its probability has other axes than its data.
        raise UnsupportedModelError(f"{name!r} has several dims. Stack them into one dim of rows.")
    values[draw] = known(observations)
    return probability, observations


def _match_rows(
    predictor: Form, probability: Variable, observations: Array, graph: ModelGraph
) -> Array:
    """For each observation, the flat position of its predictor."""
    axes = zip(
        predictor.shape[::-1],
        observations.shape[::-1],
        probability.type.broadcastable[::-1],
        strict=False,
    )
    too_many = len(predictor.shape) > observations.ndim
    if too_many or any(own != full and not stretches for own, full, stretches in axes):
        raise ValueError(
            f"The probability of {graph.response_name!r} has shape {predictor.shape}, but its data "
            f"have shape {observations.shape}. Give the design one row for each observation."
        )
    return np.broadcast_to(positions_of(predictor), observations.shape).ravel()


def _one_entry_per_row(predictor: Form, rows: Array) -> Form:
    if max(predictor.shape, default=1) == prod(predictor.shape) == len(rows):
        return predictor.map(lambda array: array.reshape(-1, array.shape[-1]), rows.shape)
    return forms.gather(predictor, rows)


def _make_problem(design: Design, priors: Priors, observations: Array) -> tuple[Problem, Design]:
    inclusion = np.append(priors.probability, 1.0)[design.indicator]
    # A coefficient that is multiplied by zero is never in, and its indicator sees no data.
    silenced = design.scale == 0
    if (silenced & (design.shift != 0)).any():
        raise UnsupportedModelError(
            "A non-centred coefficient has scale 0, which makes its effect a fixed number. "
            "Give it a positive scale, or move the term into an offset."
        )
    design = replace(
        design,
        indicator=np.where(silenced, ABSENT, design.indicator),
        scale=np.where(silenced, 1.0, design.scale),
    )
    problem = Problem(
        columns=design.columns,
        offset=design.offset,
        likelihood=Probit(2.0 * observations.ravel() - 1),
        prior_inclusion=np.where(silenced, 0.0, inclusion),
        slab_mean=design.shift + design.scale * priors.mean[design.slab],
        slab_variance=(design.scale * priors.sd[design.slab]) ** 2,
    )
    return problem, design


def _check_finite(problem: Problem, labels: list[Label]) -> None:
    usable = np.isfinite(problem.squared_norms * problem.slab_variance + problem.slab_mean)
    if not usable.all():
        column = int(usable.argmin())
        row = np.abs(problem.columns[column]).argmax()
        raise ValueError(
            f"Column {labels[column]!r} of the design is {problem.columns[column, row]} in row "
            f"{row}, and is multiplied by an effect with prior sd "
            f"{np.sqrt(problem.slab_variance[column])}. Both must be finite: drop or impute "
            "missing values, and don't divide a constant column by its sd."
        )
    if not np.isfinite(problem.offset).all():
        row = np.isfinite(problem.offset).argmin()
        raise ValueError(
            f"The predictor's offset is {problem.offset[row]} in row {row}. Drop or impute it."
        )


def _check_against_graph(regression: Regression, probability: Variable, rows: Array) -> None:
    """The last line of defence: at random points, both must give the same probabilities."""
    problem, design, priors = regression.problem, regression.design, regression.priors
    rng = np.random.default_rng(0)
    constants = {
        v: value.array for v, value in regression.values.items() if isinstance(value, Known)
    }
    unit = np.sqrt(
        problem.n_rows
        / problem.n_columns
        / np.where(problem.squared_norms > 0, problem.squared_norms, 1)
    )
    for share_included, reach in [(0.5, 1.0), (0.3, 3.0), (0.8, 20.0)]:
        indicators = (rng.random((1, len(priors.probability))) < share_included).astype(int)
        slabs = priors.sd * rng.standard_normal((1, len(priors.sd)))
        effects = reach * unit * rng.standard_normal(problem.n_columns)
        slabs[0, design.slab] = (effects - design.shift) / design.scale
        effects *= np.append(indicators, 1)[design.indicator]
        effects[(problem.prior_inclusion == 0) & (design.indicator == ABSENT)] = 0.0
        given = dict(constants)
        for draw in map(random_output, regression.graph.free.values()):
            value = forms.values_at(regression.values[draw], indicators, slabs)[0]
            given[draw] = value.astype(int) if draw.type.dtype.startswith("int") else value
        found: Floats = np.ravel(evaluate([probability], given)[0])[rows]
        if (np.abs(found - ndtr(problem.offset + effects @ problem.columns)) > 1e-5).any():
            raise UnsupportedModelError(
                f"The probability of {regression.graph.response_name!r} looks like a probit "
                f"regression on {regression.graph.names_behind([probability])}, but differs from "
                f"one at some values of them. {ADVICE}"
            )
