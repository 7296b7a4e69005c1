"""The exact log density, for the moves that are accepted on it.

A helper whose argument `extras` is None compiles to nothing.
"""

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.families.formulas import refresh_terms, sum_formula
from pymc_sparsevb.families.parameters import write_coordinates
from pymc_sparsevb.families.tables import log_likelihood
from pymc_sparsevb.selection.linear.updates import Collapsed
from pymc_sparsevb.selection.mcmc.kernel.state import Extras, Target
from pymc_sparsevb.selection.problem.exact_priors import exact_prior_term


@macro
def exact_log_likelihood(target: Target, predictor: Floats) -> float:
    """From the family's table or its formula, of which it has one."""
    of_formula = formula_log_likelihood(target.extras, predictor, predictor[:0])
    return log_likelihood(target.rows, predictor) + of_formula


@helper
def formula_log_likelihood(extras: Extras | None, predictor: Floats, slopes: Floats) -> float:
    """Each row's slope is added to `slopes`, unless that is empty."""
    if extras is None:
        return 0.0
    return sum_formula(extras.formula, predictor, slopes)


@helper
def prior_correction(extras: Extras | None, collapsed: Collapsed, force: Floats) -> float:
    """The log of the exact priors over their stand-ins. Their columns are always collapsed.

    Its gradient in the collapsed effects is added to `force`, unless that is empty.
    """
    if extras is None:
        return 0.0
    total, priors = 0.0, extras.exact_priors
    for entry in range(len(priors.columns)):
        for position in range(collapsed.size[0]):
            if collapsed.indices[position] == priors.columns[entry]:
                effect = collapsed.effects[position]
                value, slope = exact_prior_term(priors, entry, effect, extras.log_scales)
                total += value
                if len(force):
                    force[position] += slope
    return total


@helper
def follow_parameters(extras: Extras | None) -> None:
    """Bring the formula to the log scales."""
    if extras is None:
        return
    write_coordinates(extras.formula.mapping, extras.log_scales, extras.formula.coordinates)
    refresh_terms(extras.formula)
