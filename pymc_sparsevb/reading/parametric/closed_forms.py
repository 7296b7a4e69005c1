"""Recognise the models that have closed forms, by what they compute and not by their spelling."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.special import expit, logit, ndtr, ndtri

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import is_random, random_output, substitute
from pymc_sparsevb.possibilistic.likelihoods.glm import CanonicalRegression, ProbitRegression
from pymc_sparsevb.possibilistic.likelihoods.normal import LinearRegression, MultivariateNormal
from pymc_sparsevb.possibilistic.likelihoods.problem import Likelihood, Map
from pymc_sparsevb.reading.parametric.derivatives import Coordinates, GraphMap
from pymc_sparsevb.reading.parametric.structure import Structure

Curve = Callable[[Floats], Floats]
# A link, its inverse, and how far out the predictor is compared with the graph.
LOG, LOGIT, PROBIT = (np.log, np.exp, 25.0), (logit, expit, 20.0), (ndtri, ndtr, 5.5)
IDENTITY = (np.asarray, np.asarray, 1e6)


def tuned_likelihood(structure: Structure) -> Likelihood | None:
    if len(structure.responses) > 1:
        return None
    (response,) = structure.responses
    draw = random_output(response.variable)
    op, y = draw.owner.op, response.observations.astype(float)
    families = (pm.Poisson, pm.Bernoulli, pm.Binomial, pm.Normal, pm.MvNormal)
    if not isinstance(op, families) or (draw is not response.variable and y.ndim > 1):
        return None
    arguments = structure.of_coordinates(op.dist_params(draw.owner))
    if is_random(arguments):
        return None
    with np.errstate(all="ignore"):
        if isinstance(op, pm.MvNormal):
            return _multivariate(structure, arguments, y)
        if isinstance(op, pm.Normal):
            return _gaussian(structure, arguments, y)
        return _counts(structure, op, arguments, y)


def _counts(
    structure: Structure, op: object, arguments: list[Variable], y: Floats
) -> Likelihood | None:
    trials = None if isinstance(op, pm.Poisson) else np.ones((y.size, 1))
    if isinstance(op, pm.Binomial):
        if not set(ancestors(arguments[:1])).isdisjoint(structure.examples):
            return None
        trials = (
            np.broadcast_to(evaluate(arguments[:1], {})[0], y.shape).reshape(-1, 1).astype(float)
        )
    counts = y.reshape(-1, 1)
    if (counts < 0).any() or (counts % 1).any() or (trials is not None and (counts > trials).any()):
        return None
    for link in [LOG] if trials is None else [LOGIT, PROBIT]:
        if found := _linear(structure, arguments[-1], y.shape, *link):
            family = ProbitRegression if link is PROBIT else CanonicalRegression
            coefficients, design, offset = found
            mapping: Map = (
                Coordinates() if coefficients is None else GraphMap(structure, coefficients)
            )
            return family(mapping, design, offset[:, None], counts, trials)
    return None


def _gaussian(structure: Structure, arguments: list[Variable], y: Floats) -> Likelihood | None:
    mean, sigma = arguments
    trials = structure.start + np.random.default_rng(0).normal(size=(6, len(structure.start)))
    sigmas = GraphMap(structure, [pt.broadcast_to(sigma, y.shape)])(trials)
    # Known weights are fine: the rows' sigmas must only keep their ratios.
    weights = sigmas[0] / sigmas
    if not (sigmas > 0).all() or not np.allclose(weights, weights[:, :1], rtol=1e-12, atol=0):
        return None
    if not (found := _linear(structure, mean, y.shape, *IDENTITY)):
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
    structure: Structure,
    mean: Variable,
    shape: tuple[int, ...],
    link: Curve,
    inverse: Curve,
    span: float,
) -> tuple[list[Variable] | None, Floats, Floats] | None:
    """The coefficients, design and offset with link(mean) = offset + design @ coefficients.

    The coefficients are the declared values, or None for the coordinates themselves.
    """
    mean = pt.broadcast_to(mean, shape)
    if found := _probe(GraphMap(structure, [mean]), len(structure.start), link, inverse, span):
        return None, *found
    if all(parameter.transform is None for parameter in structure.parameters):
        return None
    # The same graph with the transforms taken out, as when a coefficient has a Uniform prior.
    plain = structure.untransformed()
    values = {
        p.value: q.coordinates for p, q in zip(structure.parameters, plain.parameters, strict=True)
    }
    if found := _probe(
        GraphMap(plain, substitute([mean], values)), len(plain.start), link, inverse, span
    ):
        return list(values), *found
    return None


def _probe(
    mean: Map, dimension: int, link: Curve, inverse: Curve, span: float
) -> tuple[Floats, Floats] | None:
    offset, steps = link(mean(np.zeros((1, dimension)))), np.ones(dimension)
    if not np.isfinite(offset).all():
        return None
    # Each step is made to move the predictor by about its own size, whatever the units.
    aim = 1.0 if link is not np.asarray else max(np.abs(offset).max(), 1.0)
    for _ in range(12):
        changes = link(mean(np.diag(steps))) - offset
        sizes = np.abs(changes).max(axis=0) / aim
        factors = np.where(np.isfinite(sizes), np.where(sizes > 0, 1 / sizes, 1.0), 1e-3)
        if (np.abs(np.log(factors)) < 1).all():
            break
        steps = steps * factors
    else:
        return None
    design = changes / steps
    # Random coefficients, and then ones that the columns' correlations make large.
    rng, unit = np.random.default_rng(0), changes / aim
    _, spread, axes = np.linalg.svd(
        unit[:: len(unit) // (20 * dimension + 200) + 1], full_matrices=False
    )
    whitened = (rng.normal(size=(6, len(spread))) / np.maximum(spread, 1e-5 * spread[0])) @ axes
    trials = np.vstack([rng.normal(size=(6, dimension)), whitened])
    heights = np.resize([1.0, -1.0, 0.2, -0.2, 1 / span, -1 / span], len(trials)) * span
    trials *= (heights / np.abs(trials @ unit.T).max(axis=1))[:, None] * steps
    predictor, actual = offset + design @ trials.T, mean(trials)
    if link is np.asarray:
        slack = 1e-9 * np.abs(predictor).max(axis=0)
    else:
        # Some spellings hold a constant in single precision.
        slack = np.abs(inverse(predictor + 1e-5) - inverse(predictor)) + 1e-15 * (
            link is not np.log
        )
    return (design, offset[:, 0]) if (np.abs(inverse(predictor) - actual) <= slack).all() else None
