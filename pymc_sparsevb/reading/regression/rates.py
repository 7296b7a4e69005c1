"""See which indicators have which unknown inclusion probability."""

import numpy as np
import pymc as pm

from pymc_sparsevb.arrays import Indices
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.evaluate import Values
from pymc_sparsevb.reading.affine.forms import ABSENT
from pymc_sparsevb.reading.affine.interpret import known
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.conditional import (
    Conditional,
)
from pymc_sparsevb.reading.regression.hyperparameters import (
    RateVariable,
)
from pymc_sparsevb.reading.regression.priors import read_priors
from pymc_sparsevb.selection.problem.beta_binomial import BetaBinomial
from pymc_sparsevb.selection.problem.regression import Problem

# Each inclusion probability is marked with a random value in this range, and recognised this
# closely.
MARK_RANGE, MARK_TOLERANCE = (0.1, 0.9), 1e-13


def read_sources(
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


def shared_probability(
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
