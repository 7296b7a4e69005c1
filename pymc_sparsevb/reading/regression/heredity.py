"""Read the indicators whose probability depends on other indicators."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc, betaincinv

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.graph.program import compile_program
from pymc_sparsevb.graph.variables import substitute
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import ABSENT
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.conditional import Conditional
from pymc_sparsevb.reading.regression.hyperparameters import RateVariable
from pymc_sparsevb.reading.regression.priors import locate, probability_of
from pymc_sparsevb.reading.regression.truth_tables import (
    MOST_INDICATORS,
    MOST_PARENTS,
    padded,
    random_settings,
    truth_table,
)
from pymc_sparsevb.selection.problem.heredity import SHARED
from pymc_sparsevb.selection.problem.model_prior import ModelPrior, Parentage

NODES = (np.arange(400) + 0.5) / 400  # quantiles of a shared probability, to average over
LEAST_PROBABILITY = 1e-12  # keeps a child's reference log odds finite


@dataclass(frozen=True)
class Children:
    """A `Parentage` among the indicators' own entries, with a rate's mean where it has a rate."""

    entries: Indices
    parents: Indices
    probabilities: Floats
    has_rate: Flags  # for each of those, whether it is the entry's unknown probability
    replaced: Indices  # the entry that each stands for while it is allowed, or ABSENT

    def look_up(self, table: Array, indicators: Array) -> Array:
        """Each child's cell of a table, for each row of all the indicators."""
        states = indicators[:, self.parents] @ (1 << np.arange(self.parents.shape[1]))
        return table[np.arange(len(table)), states]


def read_children(
    read: Conditional, graph: ModelGraph, given: Values, rates: list[RateVariable], sources: Indices
) -> Children | None:
    """`given` has the data and the hyperparameters. `sources` has each entry's rate."""
    priors = read.priors
    if not priors.conditional:
        return None
    names = quoted(dict.fromkeys(graph.source_of(each.name) for each in priors.conditional))
    if len(priors.probability) > 2 * MOST_INDICATORS:
        raise UnsupportedModelError(
            f"{names} depends on other indicators, and the limit for that is {MOST_INDICATORS:,} "
            "of them. Keep fewer interactions, or drop the heredity."
        )
    entries = np.concatenate(
        [np.arange(len(priors.probability))[v.entries] for v in priors.conditional]
    )
    is_fixed = np.isin(priors.probability, (0, 1))
    is_fixed[entries] = False
    settings = np.where(is_fixed, priors.probability == 1, random_settings(len(is_fixed)))
    # With every rate at half of its mean, a cell that is a rate shows by being halved too.
    halved = given | {rate.draw: rate.mean.reshape(rate.shape) / 2 for rate in rates}
    plain, other = (_probabilities(read, graph, each, settings) for each in (given, halved))
    own_mean = np.concatenate([*(rate.mean for rate in rates), [np.nan]])[sources[entries]]
    is_rate = np.isclose(plain, own_mean) & np.isclose(other, own_mean / 2)
    if not ((plain >= 0) & (plain <= 1)).all():
        raise ValueError(f"The probability of {names} must be between 0 and 1 for any parents.")
    if (~is_rate & (plain != other)).any():
        raise UnsupportedModelError(
            f"For some values of its parents, the probability of {names} is a function of an "
            "unknown one. It must be a number or that variable itself, as in rho * gamma[a] * "
            "gamma[b]. Or use pm.sample."
        )
    found = [truth_table(settings, values) for values in np.where(is_rate, SHARED, plain).T]
    tables = [each for each in found if each is not None and each[1][0] != 1]
    if len(tables) < len(found):
        raise UnsupportedModelError(
            f"An entry of {names} depends on more than {MOST_PARENTS} other indicators, or is sure "
            "to be 1 when they are all 0. Give it fewer parents, or use pm.sample."
        )
    parents, table = padded([each[0] for each in tables], [each[1] for each in tables], entries)
    replaced = np.full(len(priors.probability), ABSENT)
    starts = {each.name: each.start for each in priors.indicators}
    for name in graph.auxiliary.keys() & starts.keys():
        for k, own in enumerate(graph.auxiliary[name].replaces):
            replaced[starts[name] + k] = ABSENT if own is None else starts[own[0]] + own[1]
    means = np.where(table == SHARED, own_mean[:, None], table)
    return Children(entries, parents, means, table == SHARED, replaced[entries])


def with_parentage(prior: ModelPrior, children: Children, read: Conditional) -> ModelPrior:
    """The prior with heredity, and with each child's marginal probability as its reference."""
    groups = prior.groups
    first_column = np.full(len(read.priors.probability) + 1, ABSENT)
    first_column[groups.indicators[groups.is_first]] = np.flatnonzero(groups.is_first)
    for entry in np.union1d(children.entries, children.parents).tolist():
        if first_column[entry] == ABSENT:
            raise UnsupportedModelError(
                f"An entry of {locate(read.priors.indicators, entry).name!r} is a parent or a "
                "child of other indicators, but switches no coefficient alone. Give it one, write "
                "the heredity as a product or as a probability but not as both, or use pm.sample."
            )
    columns, parents = first_column[children.entries], first_column[children.parents]
    is_shared = children.has_rate & prior.is_shared[columns, None]
    parentage = Parentage(columns, parents, np.where(is_shared, SHARED, children.probabilities))
    marginals = _marginals(prior, parentage)[groups.of_column]
    inclusion = np.where(groups.is_spike, 1 - marginals, marginals)
    plain = ModelPrior.of(inclusion, groups.indicators, groups.spiked, prior.shared)
    return replace(plain, parentage=parentage)


def _probabilities(read: Conditional, graph: ModelGraph, given: Values, settings: Flags) -> Floats:
    """Of each entry of the conditional variables, for each setting of all the indicators."""
    priors, outputs = read.priors, []
    for each in priors.conditional:
        whole = probability_of(each.draw) * np.ones(read.values[each.draw].shape)
        outputs += substitute([graph.free[each.name].ravel()], {each.draw: whole})
    no_slabs = np.zeros((len(settings), 0))
    draws = {
        each.draw: np.moveaxis(
            forms.values_at(read.values[each.draw], settings, no_slabs), 0, -1
        ).astype(each.draw.dtype)
        for each in priors.indicators
    }
    program = compile_program({v: array[..., 0] for v, array in draws.items()}, outputs, given)
    return np.vstack(program(*draws.values())).T


def _marginals(prior: ModelPrior, parentage: Parentage) -> Floats:
    """Given any shared probability, a child's parents are taken to be independent."""
    rates = np.zeros(1)
    if (shared := prior.shared) is not None:
        low, high = betainc(shared.a, shared.b, [shared.lower, shared.upper])
        rates = betaincinv(shared.a, shared.b, low + NODES * (high - low))
    given = np.where(prior.is_shared[:, None], rates, prior.inclusion[:, None])
    bits = (
        np.arange(parentage.probabilities.shape[1])[:, None]
        >> np.arange(parentage.parents.shape[1])
        & 1
    )
    for child, parents, row in zip(*parentage, strict=True):
        chances = np.where(bits[..., None], given[parents], 1 - given[parents]).prod(axis=1)
        given[child] = (chances * np.where(row[:, None] == SHARED, rates, row[:, None])).sum(axis=0)
    marginals, own = prior.inclusion.copy(), given[parentage.children].mean(axis=1)
    marginals[parentage.children] = np.clip(own, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return marginals
