"""Give identical columns identical estimates.

Columns that are the same up to their sign, with the same prior and in identical groups, can trade
places without changing the posterior. So each has the average of their moments, and averaging
their estimates only removes Monte Carlo error.
"""

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.columns import inner_products
from pymc_sparsevb.selection.problem.posterior import Marginals, StandardErrors
from pymc_sparsevb.selection.problem.regression import Problem


def average_copies(
    problem: Problem, marginals: Marginals, errors: StandardErrors
) -> tuple[Marginals, StandardErrors]:
    """The estimates and their errors, averaged within each set of identical columns."""
    labels, signs = _label_copies(problem)
    if (copied := np.bincount(labels)[labels] > 1).sum() == 0:
        return marginals, errors

    def average(values: Floats, weights: Floats) -> Floats:
        means = np.bincount(labels, weights * values) / np.bincount(labels, weights)
        return np.where(copied, means[labels], values)

    evenly, by_probability = np.ones(len(labels)), marginals.inclusion + 1e-100
    own_mean = signs * marginals.mean_if_included
    mean = average(own_mean, by_probability)
    variance = average(marginals.variance_if_included + (own_mean - mean) ** 2, by_probability)
    averaged = Marginals(average(marginals.inclusion, evenly), signs * mean, variance)
    return averaged, StandardErrors(*(average(row, evenly) for row in errors))


def _label_copies(problem: Problem) -> tuple[Indices, Floats]:
    """A number that copies share, and the signs that make them equal."""
    # Two random contrasts and the mean tell columns apart, to the precision of a float32 each.
    rng = np.random.default_rng(0)
    contrasts = rng.standard_normal((2, problem.n_rows))
    contrasts = np.vstack(
        [contrasts - contrasts.mean(axis=1, keepdims=True), np.ones(problem.n_rows)]
    )
    prints = inner_products(contrasts, problem.columns)
    signs = np.where(prints[0] < 0, -1.0, 1.0)
    mantissas, exponents = np.frexp(prints * signs)
    traits = [
        *np.ldexp(mantissas.astype(np.float32).astype(float), exponents),
        problem.slab_mean * signs,
        problem.slab_variance,
        *problem.model_prior.traits,
        problem.scale_classes.of_column,
    ]
    if problem.tails is not None:
        traits.append(problem.tails)
    if problem.exact_priors is not None:
        numbers = np.arange(problem.n_columns)
        traits.append(np.where(np.isin(numbers, problem.exact_priors.columns), numbers, -1))
    labels = _number_alike(traits)
    of_group = np.bincount(problem.groups.of_column, rng.integers(2**31, size=len(labels))[labels])
    return _number_alike([labels, of_group[problem.groups.of_column]]), signs


def _number_alike(traits: list) -> Indices:
    order = np.lexsort(traits)
    table = np.array(traits)[:, order]
    labels = np.empty(len(order), np.intp)
    labels[order] = np.append(0, (table[:, 1:] != table[:, :-1]).any(axis=0).cumsum())
    return labels
