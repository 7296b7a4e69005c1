"""Make the wider Normal of a two-Normal mixture its slab, however the indicator is coded."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from pymc_sparsevb.arrays import Flags
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.selection.problem.regression import Problem


def put_slabs_first(problem: Problem) -> tuple[Problem, Flags]:
    """The same posterior with every slab wider than its spike, and the columns that were swapped.

    An unknown scale counts at its prior median. A group is swapped only if all its columns ask.
    """
    swapped = np.zeros(problem.n_columns, bool)
    if not len(problem.groups.spiked):
        return problem, swapped
    spikes = np.flatnonzero(problem.groups.is_spike)
    medians = [
        s.grid[np.searchsorted(softmax(s.log_density).cumsum(), 0.5)] for s in problem.scales
    ]
    variance = problem.at(np.array(medians)).slab_variance
    swapped[problem.groups.spiked] = swapped[spikes] = (
        variance[spikes] > variance[problem.groups.spiked]
    )
    swapped = np.bincount(problem.groups.of_column, ~swapped)[problem.groups.of_column] == 0
    if not swapped.any():
        return problem, swapped

    shared = problem.model_prior.shared
    if problem.model_prior.has_relatives[swapped].any():
        raise UnsupportedModelError(
            "Under heredity a 1 must pick the wider Normal. Write the mixture as "
            "pt.switch(gamma, slab_sd, spike_sd)."
        )
    if shared is not None and swapped[shared.columns].any():
        if not swapped[shared.columns].all():
            raise UnsupportedModelError(
                "Some indicators with a shared probability pick their wider Normal with a 1, and "
                "others their narrower one. Write them all as pt.switch(gamma, slab_sd, spike_sd)."
            )
        shared = replace(
            shared, a=shared.b, b=shared.a, lower=1 - shared.upper, upper=1 - shared.lower
        )
    partners = np.arange(problem.n_columns)
    partners[problem.groups.spiked], partners[spikes] = spikes, problem.groups.spiked
    order = np.where(swapped, partners, np.arange(problem.n_columns))
    return replace(
        problem,
        model_prior=replace(
            problem.model_prior, inclusion=problem.model_prior.inclusion[order], shared=shared
        ),
        slab_mean=problem.slab_mean[order],
        slab_variance=problem.slab_variance[order],
        tails=None if problem.tails is None else problem.tails[order],
        scales=tuple(replace(s, slab_powers=s.slab_powers[order]) for s in problem.scales),
    ), swapped
