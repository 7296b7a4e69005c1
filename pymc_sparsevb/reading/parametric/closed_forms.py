"""Recognise the models that have closed forms, by what they compute and not by their spelling."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.families.binomial import Binomial
from pymc_sparsevb.families.family import CanonicalFamily, Family
from pymc_sparsevb.families.gaussian import Gaussian
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import is_random, random_output, substitute
from pymc_sparsevb.possibilistic.likelihoods.glm import CanonicalLinear, GeneralisedLinear
from pymc_sparsevb.possibilistic.likelihoods.normal import LinearRegression, MultivariateNormal
from pymc_sparsevb.possibilistic.likelihoods.problem import Likelihood, Map
from pymc_sparsevb.reading.distributions import match_response
from pymc_sparsevb.reading.parametric.derivatives import Coordinates, GraphMap
from pymc_sparsevb.reading.parametric.structure import Structure

TRIALS = 6  # random points of each kind, at which a closed form is compared with the graph
HEIGHTS = (1.0, -1.0, 0.2, -0.2)  # of their predictors, as shares of the family's range
SAME_RATIO = 1e-12  # of two rows' sigmas at different points
# A probing step is rescaled up to so many times, and by this factor where the mean isn't finite.
MOST_RESCALINGS, OVERFLOW_FACTOR = 12, 1e-3
SAMPLED_ROWS, SAMPLED_ROWS_EACH = 200, 20  # enough to show correlations, and more for each column
LEAST_SPREAD = 1e-5  # as a share of the largest; whitening further would only magnify rounding
# The tolerances: of a linear mean, as a share; of a predictor behind a link; and of a probability.
LINEAR_SLACK, PREDICTOR_SLACK, PROBABILITY_SLACK = 1e-9, 1e-5, 1e-15


def closed_form_likelihood(structure: Structure) -> Likelihood | None:
    """None if the model is no regression of a known family, nor a multivariate Normal sample."""
    if len(structure.responses) > 1:
        return None
    (observed,) = structure.responses
    draw, y = random_output(observed.variable), observed.observations.astype(float)
    response, node = match_response(draw.owner), draw.owner
    if response is None and not isinstance(node.op, pm.MvNormal):
        return None
    if draw is not observed.variable and y.ndim > 1:
        return None  # pymc.dims has transposed the draw, so its axes aren't those of the data
    parameters = node.op.dist_params(node)
    if is_random(arguments := structure.of_coordinates(parameters)):
        return None
    with np.errstate(all="ignore"):
        if response is None:
            return _multivariate(structure, arguments, y)
        graphs = dict(zip(parameters, arguments, strict=True))
        mean, other = graphs[response.linked], graphs.get(response.other)
        if response.families == (Gaussian,):
            return _gaussian(structure, mean, other, y)
        return _generalised_linear(structure, observed.name, response.families, mean, other, y)


def _generalised_linear(
    structure: Structure,
    name: str,
    families: Sequence[type[Family]],
    mean: Variable,
    other: Variable | None,
    y: Floats,
) -> Likelihood | None:
    """The distribution's other parameter, such as the number of trials, must be known."""
    weights = np.ones(y.size)
    if other is not None:
        if not set(ancestors([other])).isdisjoint(structure.examples):
            return None
        values = np.broadcast_to(evaluate([other], {})[0], y.shape).ravel().astype(float)
        weights = families[0].weights_from(values, name)
    for family in families:
        if found := _linear(structure, mean, y.shape, family):
            coefficients, design, offset = found
            data = family(y.ravel(), weights)
            data.check_data(name)
            mapping: Map = (
                Coordinates() if coefficients is None else GraphMap(structure, coefficients)
            )
            kind = CanonicalLinear if issubclass(family, CanonicalFamily) else GeneralisedLinear
            return kind(data, mapping, design, offset[:, None])
    return None


def _gaussian(
    structure: Structure, mean: Variable, sigma: Variable, y: Floats
) -> Likelihood | None:
    trials = structure.start + np.random.default_rng(0).normal(size=(TRIALS, len(structure.start)))
    sigmas = GraphMap(structure, [pt.broadcast_to(sigma, y.shape)])(trials)
    # Known weights are fine: the rows' sigmas must only keep their ratios.
    weights = sigmas[0] / sigmas
    if not (sigmas > 0).all() or not np.allclose(weights, weights[:, :1], rtol=SAME_RATIO, atol=0):
        return None
    if not (found := _linear(structure, mean, y.shape, Gaussian)):
        return None
    coefficients, design, offset = found
    used = np.flatnonzero(design.any(axis=0))
    column = pt.concatenate([each.ravel() for each in coefficients or structure.examples])
    first = sigma[(0,) * sigma.ndim]
    parameters = GraphMap(structure, [column[used], first])
    return LinearRegression.of(
        parameters, weights[:, :1] * design[:, used], weights[:, 0] * (y.ravel() - offset)
    )


def _multivariate(structure: Structure, arguments: list[Variable], y: Floats) -> Likelihood | None:
    mean, covariance = evaluate(arguments, structure.examples)
    size = y.shape[-1]
    if y.ndim != 2 or len(y) <= size or (mean.size, covariance.size) != (size, size**2):
        return None
    return MultivariateNormal.of(GraphMap(structure, arguments), y)


def _linear(
    structure: Structure, mean: Variable, shape: tuple[int, ...], family: type[Family]
) -> tuple[list[Variable] | None, Floats, Floats] | None:
    """The coefficients, design and offset with link(mean) = offset + design @ coefficients.

    The coefficients are the declared values, or None for the coordinates themselves.
    """
    mean = pt.broadcast_to(mean, shape)
    if found := _probe(GraphMap(structure, [mean]), len(structure.start), family):
        return None, *found
    if all(parameter.transform is None for parameter in structure.parameters):
        return None
    # The same graph with the transforms taken out, as when a coefficient has a Uniform prior.
    plain = structure.untransformed()
    values = {
        p.value: q.coordinates for p, q in zip(structure.parameters, plain.parameters, strict=True)
    }
    if found := _probe(GraphMap(plain, substitute([mean], values)), len(plain.start), family):
        return list(values), *found
    return None


def _probe(mean: Map, dimension: int, family: type[Family]) -> tuple[Floats, Floats] | None:
    """The design and the offset, if the link of the mean is linear in the point."""
    link, inverse, span = family.link, family.inverse_link, family.predictor_range
    is_identity = family.has_identity_link()
    offset, steps = link(mean(np.zeros((1, dimension)))), np.ones(dimension)
    if not np.isfinite(offset).all():
        return None
    # Each step is made to move the predictor by about its own size, whatever the units.
    aim = max(np.abs(offset).max(), 1.0) if is_identity else 1.0
    for _ in range(MOST_RESCALINGS):
        changes = link(mean(np.diag(steps))) - offset
        sizes = np.abs(changes).max(axis=0) / aim
        factors = np.where(np.isfinite(sizes), np.where(sizes > 0, 1 / sizes, 1.0), OVERFLOW_FACTOR)
        if (np.abs(np.log(factors)) < 1).all():
            break
        steps = steps * factors
    else:
        return None
    design = changes / steps
    # Random coefficients, and then ones that the columns' correlations make large.
    rng, unit = np.random.default_rng(0), changes / aim
    _, spread, axes = np.linalg.svd(
        unit[:: len(unit) // (SAMPLED_ROWS + SAMPLED_ROWS_EACH * dimension) + 1],
        full_matrices=False,
    )
    whitened = (
        rng.normal(size=(TRIALS, len(spread))) / np.maximum(spread, LEAST_SPREAD * spread[0])
    ) @ axes
    trials = np.vstack([rng.normal(size=(TRIALS, dimension)), whitened])
    heights = np.resize([*HEIGHTS, 1 / span, -1 / span], len(trials)) * span
    trials *= (heights / np.abs(trials @ unit.T).max(axis=1))[:, None] * steps
    predictor, actual = offset + design @ trials.T, mean(trials)
    if is_identity:
        slack = LINEAR_SLACK * np.abs(predictor).max(axis=0)
    else:
        # Some spellings hold a constant in single precision.
        slack = np.abs(inverse(predictor + PREDICTOR_SLACK) - inverse(predictor))
        # A probability near 0 may have been computed as 1 minus another.
        slack += PROBABILITY_SLACK * issubclass(family, Binomial)
    return (design, offset[:, 0]) if (np.abs(inverse(predictor) - actual) <= slack).all() else None
