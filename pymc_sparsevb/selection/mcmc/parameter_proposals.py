"""Shape the steps of a family's own parameters to their posterior."""

from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.selection.linear.parameters import ParameterExpansion, expand_parameters
from pymc_sparsevb.selection.linear.sites import Sites
from pymc_sparsevb.selection.linear.sweep import fit_submodel
from pymc_sparsevb.selection.mcmc.chain import NO_PARAMETER_MOVES
from pymc_sparsevb.selection.mcmc.kernel.state import ParameterMoves
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

MEMORY = 0.6  # the weight of the earlier expansions, since one position's may be far from typical
# With no more rows than this for each parameter, the posterior may be far from Normal, and every
# direction is walked in every iteration. With more, the walks become fewer, down to this share.
ROWS_FOR_WALKS, LEAST_WALK_SHARE = 50, 0.15


def learn_expansion(
    problem: Problem,
    earlier: ParameterExpansion | None,
    sites: Sites,
    position: Position,
    uncollapsed: Flags,
) -> ParameterExpansion | None:
    """A running average of the parameters' expansions, with the collapsed effects following."""
    exact, predictor = problem.exact, position.predictor(problem)
    if not len(exact.parameters):
        return None
    if problem.random_effects is not None and len(position.deviations):
        predictor += problem.random_effects.columns.times(position.deviations, exact.n_rows)
    found = expand_parameters(exact, position.log_scales, predictor[: exact.n_rows])
    found = replace(found, cross=np.pad(found.cross, [(0, 0), (0, problem.n_rows - exact.n_rows)]))
    if not _scales_a_slab(problem):
        members, base = position.split(problem, uncollapsed)
        root = fit_submodel(problem.at(position.log_scales), sites, members, base).root
        found = found.profiled(root.T @ problem.columns[members])
    if earlier is None:
        return found
    pairs = zip(vars(earlier).values(), vars(found).values(), strict=True)
    return ParameterExpansion(*(MEMORY * old + (1 - MEMORY) * new for old, new in pairs))


def plan_parameter_moves(
    problem: Problem, expansion: ParameterExpansion | None, centre: Floats
) -> ParameterMoves:
    """Along the principal axes, about the log scales `centre`."""
    if expansion is None:
        return NO_PARAMETER_MOVES
    axes = expansion.root.T
    directions, whitening = np.zeros((2, len(axes), len(problem.scales)))
    directions[:, problem.exact.parameters] = axes
    whitening[:, problem.exact.parameters] = axes / np.vecdot(axes, axes)[:, None]
    shears = NO_PARAMETER_MOVES.shears if _scales_a_slab(problem) else axes @ expansion.cross
    walk_share = np.clip(ROWS_FOR_WALKS * len(axes) / problem.n_rows, LEAST_WALK_SHARE, 1.0)
    return ParameterMoves(centre, directions, whitening, shears, float(walk_share))


def _scales_a_slab(problem: Problem) -> bool:
    """If so, a step changes the effects' covariance, and a shift by it would not be symmetric."""
    return bool(problem.scale_classes.powers[:, problem.exact.parameters].any())
