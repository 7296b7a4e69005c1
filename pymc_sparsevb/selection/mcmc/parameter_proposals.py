"""Shape the steps of a family's own parameters to their posterior."""

import numpy as np

from pymc_sparsevb.arrays import Flags
from pymc_sparsevb.selection.linear.parameters import ParameterExpansion, expand_parameters
from pymc_sparsevb.selection.linear.sites import Sites
from pymc_sparsevb.selection.linear.sweep import fit_submodel
from pymc_sparsevb.selection.mcmc.chain import NO_PARAMETER_MOVES
from pymc_sparsevb.selection.mcmc.kernel.state import ParameterMoves
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

MEMORY = 0.6  # the weight of the earlier expansions, since one position's may be far from typical


def learn_expansion(
    problem: Problem,
    earlier: ParameterExpansion | None,
    sites: Sites,
    position: Position,
    uncollapsed: Flags,
) -> ParameterExpansion | None:
    """A running average of the parameters' expansions, with the collapsed effects following."""
    if not len(problem.parameters):
        return None
    found = expand_parameters(problem, position.log_scales, position.predictor(problem))
    if not _scales_a_slab(problem):
        members, base = position.split(problem, uncollapsed)
        root = fit_submodel(problem.at(position.log_scales), sites, members, base).root
        found = found.profiled(root.T @ problem.columns[members])
    if earlier is None:
        return found
    pairs = zip(vars(earlier).values(), vars(found).values(), strict=True)
    return ParameterExpansion(*(MEMORY * old + (1 - MEMORY) * new for old, new in pairs))


def plan_parameter_moves(problem: Problem, expansion: ParameterExpansion | None) -> ParameterMoves:
    """Along the principal axes."""
    if expansion is None:
        return NO_PARAMETER_MOVES
    axes = expansion.root.T
    directions = np.zeros((len(axes), len(problem.scales)))
    directions[:, problem.parameters] = axes
    shears = NO_PARAMETER_MOVES.shears if _scales_a_slab(problem) else axes @ expansion.cross
    return ParameterMoves(directions, shears)


def _scales_a_slab(problem: Problem) -> bool:
    """If so, a step changes the effects' covariance, and a shift by it would not be symmetric."""
    return bool(problem.scale_classes.powers[:, problem.parameters].any())
