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
    if not len(problem.spiked):
        return problem, swapped
    spikes = np.flatnonzero(problem.is_spike)
    medians = [
        s.grid[np.searchsorted(softmax(s.log_density).cumsum(), 0.5)] for s in problem.scales
    ]
    variance = problem.at(np.array(medians)).slab_variance
    swapped[problem.spiked] = swapped[spikes] = variance[spikes] > variance[problem.spiked]
    swapped = np.bincount(problem.lead_of, ~swapped)[problem.lead_of] == 0
    if not swapped.any():
        return problem, swapped

    pool = problem.pool
    if pool is not None and swapped[pool.members].any():
        if not swapped[pool.members].all():
            raise UnsupportedModelError(
                "Some indicators with a shared probability pick their wider Normal with a 1, and "
                "others their narrower one. Write them all as pt.switch(gamma, slab_sd, spike_sd)."
            )
        pool = replace(pool, a=pool.b, b=pool.a, lower=1 - pool.upper, upper=1 - pool.lower)
    partners = np.arange(problem.n_columns)
    partners[problem.spiked], partners[spikes] = spikes, problem.spiked
    order = np.where(swapped, partners, np.arange(problem.n_columns))
    return replace(
        problem,
        prior_inclusion=problem.prior_inclusion[order],
        slab_mean=problem.slab_mean[order],
        slab_variance=problem.slab_variance[order],
        scales=tuple(replace(s, slab_powers=s.slab_powers[order]) for s in problem.scales),
        pool=pool,
    ), swapped
