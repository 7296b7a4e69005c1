"""Read a spike-and-slab regression from a PyMC model, hyperparameters and all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.gaussian import Gaussian
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import lower_dims, random_output
from pymc_sparsevb.reading.affine.interpret import known
from pymc_sparsevb.reading.model_graph import ModelGraph, read_graph
from pymc_sparsevb.reading.regression.auxiliary import with_auxiliaries
from pymc_sparsevb.reading.regression.conditional import (
    Conditional,
    check_against_graph,
    read_conditional,
)
from pymc_sparsevb.reading.regression.data import replace_data
from pymc_sparsevb.reading.regression.design import Design
from pymc_sparsevb.reading.regression.exact_priors import (
    CutpointShift,
    with_cutpoint_shift,
    with_shaped_priors,
)
from pymc_sparsevb.reading.regression.heredity import Children, read_children, with_parentage
from pymc_sparsevb.reading.regression.hyperparameters import (
    RateVariable,
    find_hyperparameters,
)
from pymc_sparsevb.reading.regression.labels import Label, label_coefficients
from pymc_sparsevb.reading.regression.likelihood import certain_rows, read_family
from pymc_sparsevb.reading.regression.link import NonlinearError
from pymc_sparsevb.reading.regression.mixtures import put_slabs_first
from pymc_sparsevb.reading.regression.parameters import (
    find_parameters,
)
from pymc_sparsevb.reading.regression.powers import (
    PROBES,
    IrregularNoiseError,
    Powers,
    not_a_scale,
    read_powers,
)
from pymc_sparsevb.reading.regression.priors import OFF, ON, Priors, known_arrays
from pymc_sparsevb.reading.regression.products import with_products
from pymc_sparsevb.reading.regression.rates import read_sources, shared_probability
from pymc_sparsevb.reading.regression.response import Response, read_responses
from pymc_sparsevb.reading.regression.scale_tables import ScaleVariable, scale_values
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale

Reading = TypeVar("Reading")

WITHOUT_INDICATORS = (
    "The model has no indicators to sample, so pm.sample suits it. To select variables here, write "
    'X @ (pm.Bernoulli("gamma", 0.1, shape=p) * pm.Normal("beta", 0, 1, shape=p)).'
)


@dataclass(frozen=True)
class Regression:
    """A problem to solve, and all that is needed to put its answer in the user's terms."""

    problem: Problem
    design: Design
    priors: Priors
    labels: list[Label]
    observations: dict[str, Array]
    graph: ModelGraph
    values: Values
    scales: dict[ScaleVariable, Powers]
    rates: list[RateVariable]
    sources: Indices  # each indicator's entry among those of `rates`, or ABSENT
    inverted: Flags  # the coefficients whose slab is the one that an indicator of 0 picks
    cutpoint_shift: CutpointShift | None  # if the problem has a hidden column for that
    children: Children | None  # under heredity


def read_regression(
    model: pm.Model, data: Mapping[str, Any] | None = None, *, layout_only: bool = False
) -> Regression:
    """Read a model as a spike-and-slab regression, or raise `UnsupportedModelError`.

    `data` stands in for the values of some `pm.Data`, which stay as they are. With `layout_only`,
    the response is all zeros, so that the design may have any rows.
    """
    try:
        return read_rewritten(model, data or {}, partial(_read, model, layout_only))
    except UnsupportedModelError as error:
        if _may_suit_fit_im(model):
            error.args = (f"{error} With no indicators, this may be a model for fit_im.",)
        elif model.observed_RVs and not _has_indicators(model):
            error.args = (f"{error} {WITHOUT_INDICATORS}",)
        raise


def _has_indicators(model: pm.Model) -> bool:
    """A mixture has them too, inside it."""
    mixtures = (isinstance(getattr(v.owner, "op", None), pm.Mixture) for v in model.free_RVs)
    return bool(model.discrete_value_vars) or any(mixtures)


def _may_suit_fit_im(model: pm.Model) -> bool:
    """fit_im ignores priors, so none may be there to shrink coefficients or to tie them."""
    if not model.observed_RVs or _has_indicators(model):
        return False
    for variable in model.free_RVs:
        node = random_output(lower_dims([variable])[0]).owner
        is_vague = isinstance(node.op, pm.Flat | pm.HalfFlat | pm.Uniform | pm.Normal)
        if isinstance(node.op, pm.Laplace) or (variable.ndim and not is_vague):
            return False
        if not set(ancestors(variable.owner.inputs)).isdisjoint(model.free_RVs):
            return False
    return True


def read_rewritten(
    model: pm.Model, data: Mapping[str, Any], read: Callable[[ModelGraph, Values], Reading]
) -> Reading:
    """Apply `read` to the graph in terms of plain indicators and slabs, and to its new data."""
    graph = read_graph(model)
    given = replace_data(graph, data)
    graph = with_auxiliaries(model, graph, known_arrays(given))
    try:
        return read(graph, dict(given))
    except NonlinearError:
        # Looking for products of indicators takes longer than reading a model that has none.
        if (rewritten := with_products(graph, known_arrays(given))) is None:
            raise
    return read(rewritten, dict(given))


def _read(model: pm.Model, layout_only: bool, graph: ModelGraph, given: Values) -> Regression:
    try:
        return _read_as(model, graph, read_responses(graph), given, layout_only)
    except IrregularNoiseError:
        responses = read_responses(graph, prefer_formulas=True)
        if not responses[0].has_formula:
            raise
        return _read_as(model, graph, responses, given, layout_only)


def _read_as(
    model: pm.Model, graph: ModelGraph, responses: list[Response], data: Values, layout_only: bool
) -> Regression:
    scales, rates = find_hyperparameters(model, graph, responses, data)
    given = data | at_references(scales, rates)
    base = read_conditional(model, graph, responses, dict(given), layout_only)
    labels = label_coefficients(model, graph, base.priors, base.design)
    problem = make_problem(
        base, np.where(certain_rows(base, graph, layout_only), 0.0, base.design.offset)
    )
    check_finite(problem, labels)
    check_against_graph(base, problem, graph, responses)

    in_linked = set(ancestors([each.roles.linked for each in responses], blockers=base.draws))
    if misused := [rate.name for rate in rates if rate.draw in in_linked]:
        raise UnsupportedModelError(f"{quoted(misused)} must only be an inclusion probability.")
    # A parameter of a formula changes no reading, unless the predictor or a prior has it too.
    in_priors, powers, made = set(ancestors(base.draws)), {}, []
    for scale, is_parameter in zip(scales, find_parameters(responses, scales), strict=True):
        units = np.array([each is scale for each in scales])
        like = None if scale.draw in in_linked else base
        is_apart = is_parameter and like is not None and scale.draw not in in_priors
        try:
            probes = [
                base
                if is_apart
                else read_conditional(
                    model,
                    graph,
                    responses,
                    given | _known_scales(scales, u * units),
                    layout_only,
                    like,
                )
                for u in PROBES
            ]
        except ValueError as error:
            raise not_a_scale(scale.name) from error
        powers[scale] = read_powers(scale.name, base, probes, may_shift=is_parameter)
        made.append(make_scale(scale, powers[scale], base.design, is_parameter))
    sources = read_sources(model, graph, given, rates, base)
    prior = replace(problem.model_prior, shared=shared_probability(rates, sources, problem))
    if children := read_children(base, graph, known_arrays(given), rates, sources):
        prior = with_parentage(prior, children, base)
    problem = replace(problem, scales=tuple(made), model_prior=prior)
    if not layout_only:
        family = read_family(base, problem, graph, responses, scales, given)
        problem = with_shaped_priors(replace(problem, likelihood=family), base, model, graph)
    problem, swapped = put_slabs_first(problem)
    problem, shift = with_cutpoint_shift(problem, scales, len(labels))
    pairs = zip(graph.observed, base.observations, strict=True)
    return Regression(
        problem=problem,
        design=base.design,
        priors=base.priors,
        labels=labels,
        observations={each.name: y.astype(each.variable.type.dtype) for each, y in pairs},
        graph=graph,
        values=base.values,
        scales=powers,
        rates=rates,
        sources=sources,
        inverted=swapped[: len(labels)],
        cutpoint_shift=shift,
        children=children,
    )


def observed_rows(regression: Regression) -> Flags:
    """Which of all the rows have a response. PyMC picks their means out with this mask."""
    graph, masks = regression.graph, []
    for each in graph.observed:
        masks.append(np.ones(regression.observations[each.name].size, bool))
        if graph.has_missing(each):
            marks = {graph.derived[f"{each.whole_name}_unobserved"]: 0, each.variable: 1}
            masks[-1] = np.ravel(evaluate([graph.derived[each.whole_name]], marks)[0]) == 1
    return np.concatenate(masks)


def at_references(scales: list[ScaleVariable], rates: list[RateVariable]) -> Values:
    values = {rate.draw: known(rate.mean.reshape(rate.shape)) for rate in rates}
    return values | _known_scales(scales, np.zeros(len(scales)))


def _known_scales(scales: list[ScaleVariable], log_scales: Floats) -> Values:
    return {draw: known(value) for draw, value in scale_values(scales, log_scales).items()}


def _by_column(design: Design, table: Floats) -> Floats:
    """A value for each of the problem's columns, from one for each state and coefficient."""
    return np.concatenate([table[ON], table[OFF, design.spiked]])


def make_problem(read: Conditional, offset: Floats) -> Problem:
    """The design and the slabs. The response's family is only a placeholder."""
    design, priors, spiked = read.design, read.priors, read.design.spiked
    inclusion = np.where(design.silenced, 0.0, np.append(priors.probability, 1.0)[design.indicator])
    mean, sd = read.effect_priors
    tails = _by_column(design, priors.tails[design.entries])
    return Problem(
        columns=design.columns[np.r_[: len(design.slab), spiked]]
        if len(spiked)
        else design.columns,
        offset=offset,
        likelihood=Gaussian(read.y, read.weights),
        model_prior=ModelPrior.of(
            np.append(inclusion, 1 - inclusion[spiked]),
            np.append(design.indicator, design.indicator[spiked]),
            spiked,
        ),
        slab_mean=_by_column(design, mean),
        slab_variance=_by_column(design, sd) ** 2,
        tails=tails if np.isfinite(tails).any() else None,
    )


def check_finite(problem: Problem, labels: list[Label]) -> None:
    usable = np.isfinite(problem.squared_norms + problem.slab_mean) & (problem.slab_variance > 0)
    if not usable.all():
        column = int(usable.argmin())
        row = np.abs(problem.columns[column]).argmax()
        raise ValueError(
            f"Column {labels[column]!r} of the design is {problem.columns[column][row]} in row "
            f"{row}, and is multiplied by an effect with prior sd "
            f"{np.sqrt(problem.slab_variance[column])}. Both must be finite: drop or impute "
            "missing values, and don't divide a constant column by its sd."
        )
    if not np.isfinite(problem.offset).all():
        row = np.isfinite(problem.offset).argmin()
        raise ValueError(
            f"The predictor's offset is {problem.offset[row]} in row {row}. Drop or impute it."
        )


def make_scale(scale: ScaleVariable, powers: Powers, design: Design, is_parameter: bool) -> Scale:
    slab_powers = _by_column(design, design.of_entries(powers.prior) + powers.design)
    return Scale(
        scale.label,
        scale.grid,
        scale.log_density,
        scale.bounded,
        slab_powers,
        powers.noise,
        is_parameter,
    )
