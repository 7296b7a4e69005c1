"""The mean-field approximation at the best bound that a search can find."""

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.cavi import (
    MAX_SWEEPS,
    ActiveSet,
    Optimum,
    activate,
    diagonal_precision,
    settled,
    sweep,
)
from pymc_sparsevb.selection.mode import find_mode
from pymc_sparsevb.selection.problem import Problem, Report
from pymc_sparsevb.selection.search import search_subsets


def fit_mean_field(problem: Problem, report: Report) -> Optimum:
    """Search among 0/1 inclusion flags, then ascend from the best. The bound never falls."""
    path = search_subsets(problem, np.flatnonzero(problem.prior_inclusion == 1), report)
    inclusion, mean = np.zeros(problem.n_columns), problem.slab_mean.copy()
    inclusion[path[-1].members], mean[path[-1].members] = 1.0, path[-1].mode.point
    return ascend(problem, inclusion, mean, [subset.bound for subset in path], report)


def ascend(
    problem: Problem, inclusion: Floats, mean: Floats, bounds: list[float], report: Report
) -> Optimum:
    """Closed-form sweeps, each after Newton steps on mu in place of the slow turns of mu and z."""
    # Leaving q(beta_j) at its prior costs the bound about (w_j * reach_j)^2 / 4.
    reach = (problem.slab_variance + problem.slab_mean**2) * problem.squared_norms
    matters = inclusion > 0
    active, current, converged = None, None, False
    try:
        while not converged and len(bounds) < MAX_SWEEPS:
            matters |= inclusion * reach > 1e-4
            active = activate(problem, np.flatnonzero(matters), active)
            latent = _best_latent(problem, active, inclusion, mean)
            current = sweep(problem, active, inclusion, latent)
            converged = (
                current.bound - bounds[-1] < 1e-6
                and settled(inclusion, current.inclusion)
            )
            inclusion, mean = current.inclusion, current.mean
            bounds = [*bounds, current.bound]
            report("Coordinate ascent", len(bounds), None)
    except KeyboardInterrupt:
        if current is None:
            raise
    assert current is not None
    return Optimum(current, np.array(bounds), converged)


def _best_latent(problem: Problem, active: ActiveSet, inclusion: Floats, mean: Floats) -> Floats:
    """E z - offset after maximising the bound over mu and q(z) together."""
    indices = active.indices
    effects = inclusion * mean
    effects[indices] = 0.0
    shifted = np.flatnonzero(effects)
    base = problem.offset + effects[shifted] @ problem.columns[shifted]
    precision = diagonal_precision(problem, indices, inclusion)
    centre = (problem.slab_mean / problem.slab_variance)[indices] / precision
    columns = active.columns * inclusion[indices, None]
    mode = find_mode(problem.likelihood, base, columns, centre, precision, mean[indices], tolerance=1e-9, max_steps=2)
    return mode.predictor - problem.offset + mode.slope
