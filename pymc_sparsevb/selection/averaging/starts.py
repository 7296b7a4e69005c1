"""Where the chains among models start: the modes that the sampler's own search finds.

That search needs independent Normal slabs. A g-prior or a criterion is stood in for by wide ones,
with the prior odds raised to match, and the models found are then weighed by the real evidence.
"""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Flags
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.space import FAINT_PRECISION, BackTransform, ModelSpace
from pymc_sparsevb.selection.linear.cholesky import CollinearError
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.modes.search import MOST_MODES, NEGLIGIBLE, climb_everywhere
from pymc_sparsevb.selection.modes.views import WIDE_SLAB
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem


def starting_models(
    problem: Problem, space: ModelSpace, back: BackTransform, rng: np.random.Generator
) -> Flags:
    """A row of flags for each mode that may matter, best first. There may be none."""
    stand_in, log_scales = prepare(_with_independent_slabs(problem, space, back))
    first_columns = back.order[space.starts[:-1] - space.n_base]
    try:
        modes = climb_everywhere(stand_in, Position.empty(stand_in, log_scales), rng)
    except CollinearError:
        modes = []
    found = [mode.position.included[first_columns] for mode in modes]
    models = np.unique([np.zeros(len(first_columns), bool), *found], axis=0)
    models = models[models.sum(axis=1) <= space.prior.max_size]
    logs = scoring.log_weights(space, models)
    best = scoring.top(logs, MOST_MODES)
    return models[best[logs[best] > logs.max() - NEGLIGIBLE]]


def _with_independent_slabs(problem: Problem, space: ModelSpace, back: BackTransform) -> Problem:
    masked = back.order[: len(back.lengths)]
    has_none = space.design.precision[space.n_base :] <= FAINT_PRECISION
    columns, lengths = masked[has_none], back.lengths[has_none]
    mean, variance = problem.slab_mean.copy(), problem.slab_variance.copy()
    mean[columns], variance[columns] = 0.0, WIDE_SLAB**2 * problem.n_rows / lengths**2
    # Every slab is a multiple of the noise, as a conjugate one is already.
    tied = np.isfinite(variance) * 1.0
    noises = [scale for scale in problem.scales if scale.noise_power]
    raised = np.isin(np.arange(problem.n_columns), columns) * np.log(WIDE_SLAB)
    return replace(
        problem,
        slab_mean=mean,
        slab_variance=variance,
        scales=tuple(replace(s, slab_powers=tied * s.noise_power) for s in noises),
        model_prior=replace(problem.model_prior, extra_log_odds=raised),
    )
