"""The bootstrap, in which a model's log-likelihood is only a loss to be minimised."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.special import ndtri

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import substitute
from pymc_sparsevb.possibilistic.likelihoods.problem import Traits
from pymc_sparsevb.reading.parametric.from_graph import (
    GraphLikelihood,
    compile_likelihood,
    log_densities,
)
from pymc_sparsevb.reading.parametric.structure import Structure

KERNEL_NODES = 64  # quantiles of the kernel, which stand for it around each row
KERNEL_REACH = 6  # in bandwidths: the response must be possible this far from its data
NUDGE = 0.1  # moves the start off any value at which the rows' covariates would cancel
RESAMPLE_COST, SMOOTHED_COST = 8.0, 15.0  # roughly, the nanoseconds to draw one row


def resampled_likelihood(structure: Structure) -> GraphLikelihood:
    """Data sets are resamples of the rows, held as the number of times that each was drawn.

    Responses with equally many rows are resampled together, since they may be paired.
    """
    responses = structure.responses
    variables = structure.of_coordinates([response.variable for response in responses])
    values = [variable.type() for variable in variables]
    data = {
        v: pt.constant(r.observations.astype(v.dtype))
        for v, r in zip(values, responses, strict=True)
    }
    terms = substitute(log_densities(responses, variables, values), data)
    weights: dict[int, Variable] = {}
    total = pt.constant(0.0)
    for response, term, example in zip(
        responses, terms, evaluate(terms, structure.examples), strict=True
    ):
        if np.ndim(example) == 0 or len(example) < 2:
            raise UnsupportedModelError(
                f"The bootstrap resamples rows, but {response.name!r} is a single observation. "
                'Give it one row for each independent unit, or use resample="model".'
            )
        weight = weights.setdefault(len(example), pt.tensor(dtype="float64", shape=(len(example),)))
        total += (weight * term.sum(axis=list(range(1, term.ndim)))).sum()

    def sampler(points: Floats, rng: np.random.Generator) -> list[Array]:
        count = len(points)
        picks = [
            rng.integers(rows, size=(rows, count)) * count + np.arange(count) for rows in weights
        ]
        return [np.bincount(each.ravel(), minlength=each.size) for each in picks]

    examples = {weight: np.ones(rows) for rows, weight in weights.items()}
    return compile_likelihood(
        structure, total, examples, sampler, Traits(1, RESAMPLE_COST * sum(weights), resampled=True)
    )


def smoothed_likelihood(structure: Structure) -> tuple[GraphLikelihood, Floats]:
    """The likelihood of data from a kernel density estimate, and samples that stand for that."""
    response, *others = structure.responses
    y = response.observations
    (variable,) = structure.of_coordinates([response.variable])
    value = variable.type()
    (term,) = log_densities([response], [variable], [value])
    suitable = not others and y.ndim == 1 and y.dtype.kind == "f" and np.ptp(y) > 0
    if suitable:
        width = _bandwidth(y)
        samples = y[:, None] + width * ndtri((np.arange(KERNEL_NODES) + 0.5) / KERNEL_NODES)
        point = {key: start + NUDGE for key, start in structure.examples.items()}
        trials = (y, y[::-1], y - KERNEL_REACH * width, y + KERNEL_REACH * width)
        terms = [evaluate([term], point | {value: trial})[0] for trial in trials]
        suitable = np.isfinite(terms).all() and np.allclose(terms[0], terms[1][::-1])
    if not suitable:
        raise UnsupportedModelError(
            'resample="smoothed" needs one continuous response that can take any value, without '
            'covariates. Use resample="bootstrap".'
        )

    def sampler(points: Floats, rng: np.random.Generator) -> list[Array]:
        shape = (len(y), len(points))
        return [rng.choice(y, shape) + width * rng.standard_normal(shape)]

    traits = Traits(1, SMOOTHED_COST * len(y), resampled=True)
    return compile_likelihood(structure, term.sum(), {value: y}, sampler, traits), samples


def _bandwidth(y: Floats) -> float:
    """Silverman's rule: 0.9 min(sd, IQR / 1.34) n^(-1/5). An IQR of zero is left out."""
    spread = min(y.std(), np.ptp(np.quantile(y, [0.25, 0.75])) / 1.34 or np.inf)
    return 0.9 * spread * len(y) ** -0.2
