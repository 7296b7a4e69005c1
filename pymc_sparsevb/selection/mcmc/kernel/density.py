"""The exact log density, for the moves that are accepted on it.

A helper whose `reference` to the extras is None compiles to nothing.
"""

import math
from collections.abc import Sequence

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, macro
from pymc_sparsevb.families.formulas import refresh_terms, sum_formula
from pymc_sparsevb.families.joint import joint_log_likelihood
from pymc_sparsevb.families.parameters import write_coordinates
from pymc_sparsevb.families.tables import log_likelihood
from pymc_sparsevb.selection.linear.updates import Collapsed
from pymc_sparsevb.selection.mcmc.kernel.state import Extras, Target
from pymc_sparsevb.selection.problem.exact_priors import exact_prior_term


@macro
def extras_of(target: Target) -> Extras:
    """For a move that is made only where there are some."""
    return target.extras[0]  # type: ignore[index]


@macro
def exact_log_likelihood(target: Target, predictor: Floats) -> float:
    """From the family's table, its formula or its callback, of which it has one."""
    of_formula = formula_log_likelihood(target.extras, predictor, predictor[:0])
    return log_likelihood(target.rows, predictor) + of_formula


@helper
def formula_log_likelihood(
    reference: Sequence[Extras] | None, predictor: Floats, slopes: Floats
) -> float:
    """With that of any random effects' rows. Slopes are added to `slopes`, unless it is empty."""
    if reference is None:
        return 0.0
    extras = reference[0]
    total, precisions = sum_formula(extras.formula, predictor, slopes), extras.random_precisions
    total += joint_log_likelihood(extras.callback, predictor, slopes)
    first = len(predictor) - len(extras.random.sds)
    for g in range(len(extras.random.sds)):
        total -= precisions[g] * predictor[first + g] ** 2 / 2
        if len(slopes):
            slopes[first + g] -= precisions[g] * predictor[first + g]
    return total + precisions[-1] / 2


@helper
def prior_correction(
    reference: Sequence[Extras] | None, collapsed: Collapsed, force: Floats
) -> float:
    """The log of the exact priors over their stand-ins. Their columns are always collapsed.

    Its gradient in the collapsed effects is added to `force`, unless that is empty.
    """
    if reference is None:
        return 0.0
    extras = reference[0]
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
def follow_parameters(reference: Sequence[Extras] | None) -> None:
    """Bring the formula and the random effects' prior to the log scales."""
    if reference is None:
        return
    extras = reference[0]
    write_coordinates(extras.formula.mapping, extras.log_scales, extras.formula.coordinates)
    refresh_terms(extras.formula)
    random, total, last, log_sd, factor = extras.random, 0.0, -1, 0.0, 1.0
    for g in range(len(random.sds)):
        if random.classes[g] != last:
            last, log_sd = random.classes[g], 0.0
            for k in range(len(extras.log_scales)):
                log_sd += random.powers[last, k] * extras.log_scales[k]
            factor = math.exp(-2 * log_sd)
        extras.random_precisions[g], total = factor / random.sds[g] ** 2, total - 2 * log_sd
    extras.random_precisions[-1] = total
