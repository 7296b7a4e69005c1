"""Read a spike-and-slab regression from a PyMC model, hyperparameters and all."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.columns import squared_norms
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.evaluate import Values, evaluate
from pymc_sparsevb.graph.variables import lower_dims, random_output
from pymc_sparsevb.reading.affine.forms import ABSENT
from pymc_sparsevb.reading.affine.interpret import known
from pymc_sparsevb.reading.model_graph import ModelGraph, read_graph
from pymc_sparsevb.reading.regression.conditional import (
    Conditional,
    check_against_graph,
    read_conditional,
)
from pymc_sparsevb.reading.regression.data import replace_data
from pymc_sparsevb.reading.regression.design import Design
from pymc_sparsevb.reading.regression.hyperparameters import (
    RateVariable,
    ScaleVariable,
    find_hyperparameters,
)
from pymc_sparsevb.reading.regression.labels import Label, label_coefficients
from pymc_sparsevb.reading.regression.mixtures import put_slabs_first
from pymc_sparsevb.reading.regression.priors import OFF, ON, Priors, read_priors
from pymc_sparsevb.reading.regression.response import read_response
from pymc_sparsevb.selection.problem.beta_binomial import BetaBinomial
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale

PROBES = (0.7, -4.3)  # the log scales at which each scale is tried
ROUNDING = 1e-9  # as a share of a value that no scale should move
POWER_DECIMALS = 6  # a power is measured to these, which makes 1/2 and -1 exact
# Each inclusion probability is marked with a random value in this range, and recognised this
# closely.
MARK_RANGE, MARK_TOLERANCE = (0.1, 0.9), 1e-13


@dataclass(frozen=True)
class Powers:
    """What a scale variable does: it multiplies each of these by exp(power * log scale).

    The first axis is for an indicator of 1, and then of 0.
    """

    prior: Floats  # each slab entry's sd
    design: Floats  # each coefficient's scale
    noise: float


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
    scales: dict[ScaleVariable, Powers]
    rates: list[RateVariable]
    sources: Indices  # each indicator's entry among those of `rates`, or ABSENT
    inverted: Flags  # the coefficients whose slab is the one that an indicator of 0 picks


def read_regression(
    model: pm.Model, data: Mapping[str, Any] | None = None, *, layout_only: bool = False
) -> Regression:
    """Read a model as a spike-and-slab regression, or raise `UnsupportedModelError`.

    `data` stands in for the values of some `pm.Data`, which stay as they are. With `layout_only`,
    the response is all zeros, so that the design may have any rows.
    """
    try:
        return _read(model, data, layout_only)
    except UnsupportedModelError as error:
        if _may_suit_fit_im(model):
            error.args = (f"{error} With no indicators, this may be a model for fit_im.",)
        raise


def _may_suit_fit_im(model: pm.Model) -> bool:
    """fit_im ignores priors, so none may be there to shrink coefficients or to tie them."""
    if not model.observed_RVs or model.discrete_value_vars:
        return False
    for variable in model.free_RVs:
        node = random_output(lower_dims([variable])[0]).owner
        is_vague = isinstance(node.op, pm.Flat | pm.HalfFlat | pm.Uniform | pm.Normal)
        if isinstance(node.op, pm.Laplace) or (variable.ndim and not is_vague):
            return False
        if not set(ancestors(variable.owner.inputs)).isdisjoint(model.free_RVs):
            return False
    return True


def _read(model: pm.Model, data: Mapping[str, Any] | None, layout_only: bool) -> Regression:
    graph = read_graph(model)
    response, given = read_response(graph), replace_data(graph, data or {})
    scales, rates = find_hyperparameters(model, graph, response.noise, given)
    given |= at_references(scales, rates)
    base = read_conditional(model, graph, response, dict(given), layout_only)
    labels = label_coefficients(model, base.priors, base.design)
    if not layout_only:
        base.family(base.observations.ravel(), base.weights).check_data(graph.response_name)
    problem = _make_problem(base, graph.response_name, layout_only)
    _check_finite(problem, labels)
    check_against_graph(base, problem, graph, response)

    in_mean, powers = set(ancestors([response.mean], blockers=base.draws)), {}
    for scale in scales:
        changes = ({scale.draw: _known_scale(scale, u)} for u in PROBES)
        like = None if scale.draw in in_mean else base
        try:
            probes = [
                read_conditional(model, graph, response, given | c, layout_only, like)
                for c in changes
            ]
        except ValueError as error:
            raise _not_a_scale(scale.name) from error
        powers[scale] = _read_powers(scale.name, base, probes)
    sources = _read_sources(model, graph, given, rates, base)
    if misused := [rate.name for rate in rates if rate.draw in in_mean]:
        raise UnsupportedModelError(f"{quoted(misused)} must only be an inclusion probability.")
    problem = replace(
        problem,
        scales=tuple(_make_scale(scale, each, base.design) for scale, each in powers.items()),
        model_prior=replace(
            problem.model_prior, shared=_shared_probability(rates, sources, problem)
        ),
    )
    problem, swapped = put_slabs_first(problem)
    observations = base.observations.astype(graph.response.type.dtype)
    return Regression(
        problem,
        base.design,
        base.priors,
        labels,
        observations,
        graph,
        base.values,
        powers,
        rates,
        sources,
        swapped[: len(labels)],
    )


def observed_rows(regression: Regression) -> Flags:
    """Which of all the rows have a response. PyMC picks their means out with this mask."""
    graph = regression.graph
    if not graph.has_missing:
        return np.ones(regression.observations.size, bool)
    name = graph.response_name.removesuffix("_observed")
    marks = {graph.derived[f"{name}_unobserved"]: 0, graph.response: 1}
    return np.ravel(evaluate([graph.derived[name]], marks)[0]) == 1


def at_references(scales: list[ScaleVariable], rates: list[RateVariable]) -> Values:
    values = {rate.draw: known(rate.mean.reshape(rate.shape)) for rate in rates}
    return values | {scale.draw: _known_scale(scale, 0.0) for scale in scales}


def _known_scale(scale: ScaleVariable, log_scale: float) -> Any:
    return known(np.reshape(scale.value(log_scale), [1] * scale.draw.ndim))


def _by_column(design: Design, table: Floats) -> Floats:
    """A value for each of the problem's columns, from one for each state and coefficient."""
    return np.concatenate([table[ON], table[OFF, design.spiked]])


def _make_problem(read: Conditional, name: str, layout_only: bool) -> Problem:
    design, priors, spiked = read.design, read.priors, read.design.spiked
    inclusion = np.where(design.silenced, 0.0, np.append(priors.probability, 1.0)[design.indicator])
    mean, sd = read.effect_priors
    y, is_certain = read.observations.ravel().astype(float), _certain_rows(read, name, layout_only)
    return Problem(
        columns=design.columns[np.r_[: len(design.slab), spiked]]
        if len(spiked)
        else design.columns,
        offset=np.where(is_certain, 0.0, design.offset),
        likelihood=read.family(y * ~is_certain, read.weights * ~is_certain),
        model_prior=ModelPrior.of(
            np.append(inclusion, 1 - inclusion[spiked]),
            np.append(design.indicator, design.indicator[spiked]),
            spiked,
        ),
        slab_mean=_by_column(design, mean),
        slab_variance=_by_column(design, sd) ** 2,
    )


def _certain_rows(read: Conditional, name: str, layout_only: bool) -> Flags:
    """The rows that can have only one response, as with no exposure, and so say nothing."""
    offset, y = read.design.offset, read.observations.ravel()
    with np.errstate(all="ignore"):
        only = read.family.mean(offset) * read.weights
    is_certain = np.isinf(offset) & np.isfinite(only)
    if (impossible := is_certain & (y != only)).any() and not layout_only:
        row = impossible.argmax()
        raise ValueError(
            f"Row {row} of {name!r} is {y[row]:g}, but the model allows only {only[row]:g} there, "
            "as when the exposure is zero. Correct that row, or drop it."
        )
    return is_certain


def _check_finite(problem: Problem, labels: list[Label]) -> None:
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


def _read_powers(name: str, base: Conditional, probes: list[Conditional]) -> Powers:
    def powers(probe: Conditional, log_scale: float) -> Floats:
        pairs = [(probe.priors.sd, base.priors.sd), (probe.design.scale, base.design.scale)]
        pairs.append((base.weights**0.5, probe.weights**0.5))
        with np.errstate(all="ignore"):
            logs = [np.where(new == old, 0.0, np.log(new / old)).ravel() for new, old in pairs]
        return np.concatenate(logs) / log_scale

    def summarise(design: Design) -> list[Floats]:
        weights = np.linspace(1, 2, len(design.offset))
        return [design.shift, design.offset, squared_norms(design.columns, weights)]

    def keeps_the_rest(probe: Conditional) -> bool:
        pairs = [
            (probe.priors.mean, base.priors.mean),
            (probe.priors.probability, base.priors.probability),
        ]
        if probe.design is not base.design:
            pairs += zip(summarise(probe.design), summarise(base.design), strict=True)
        return all(
            a is b or (a.shape == b.shape and np.allclose(a, b, ROUNDING, 0)) for a, b in pairs
        )

    if all(map(keeps_the_rest, probes)):
        first, second = map(powers, probes, PROBES)
        edges = np.cumsum([base.priors.sd.size, base.design.scale.size])
        prior, design, noise = np.split(first.round(POWER_DECIMALS), edges)
        if np.allclose(first, second, atol=10.0**-POWER_DECIMALS) and np.ptp(noise) == 0:
            return Powers(prior.reshape(2, -1), design.reshape(2, -1), noise[0])
    raise _not_a_scale(name)


def _not_a_scale(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{name!r} is neither a Normal or Flat coefficient nor a scale. A hyperparameter may only "
        "multiply the standard deviations of some coefficients or of the noise, as a power or "
        "through exp. Write it so, make it a number, or use pm.sample."
    )


def _make_scale(scale: ScaleVariable, powers: Powers, design: Design) -> Scale:
    slab_powers = _by_column(design, powers.prior[:, design.slab] + powers.design)
    return Scale(
        scale.name, scale.grid, scale.log_density, scale.bounded, slab_powers, powers.noise
    )


def _read_sources(
    model: pm.Model, graph: ModelGraph, given: Values, rates: list[RateVariable], base: Conditional
) -> Indices:
    """Give every entry a value of its own, and see where those turn up."""
    sources = np.full(len(base.priors.probability), ABSENT)
    if not rates:
        return sources
    edges = np.cumsum([len(rate.mean) for rate in rates])
    marks = np.sort(np.random.default_rng(0).uniform(*MARK_RANGE, edges[-1]))
    pieces = zip(rates, np.split(marks, edges[:-1]), strict=True)
    probe = read_priors(
        model, graph, given | {r.draw: known(x.reshape(r.shape)) for r, x in pieces}
    )
    changed = probe.probability != base.priors.probability
    sources[changed] = np.searchsorted(marks, probe.probability[changed] - MARK_TOLERANCE) % len(
        marks
    )
    same_slabs = np.array_equal([probe.sd, probe.mean], [base.priors.sd, base.priors.mean])
    if not same_slabs or not np.allclose(
        marks[sources[changed]], probe.probability[changed], 0, MARK_TOLERANCE
    ):
        raise UnsupportedModelError(
            f"{quoted(rate.name for rate in rates)} must itself be the inclusion probability, as "
            'in pm.Bernoulli("gamma", rho), and nothing else. Or use pm.sample.'
        )
    return sources


def _shared_probability(
    rates: list[RateVariable], sources: Indices, problem: Problem
) -> BetaBinomial | None:
    """An entry with one indicator only gives that its mean probability, so nothing is shared."""
    used = sources[np.setdiff1d(problem.groups.indicators, ABSENT)]
    entries, counts = np.unique(used[used != ABSENT], return_counts=True)
    if not (counts > 1).any():
        return None
    if (counts > 1).sum() > 1:
        raise UnsupportedModelError(
            f"{quoted(rate.name for rate in rates)} has several entries that are each shared by "
            "some indicators, and only one shared probability is supported. Or use pm.sample."
        )
    entry = entries[counts.argmax()]
    members = np.append(sources, ABSENT)[problem.groups.indicators] == entry
    return BetaBinomial(
        members, int(counts.max()), *np.hstack([rate.parameters for rate in rates])[:, entry]
    )
