"""How precise the estimates should be, and how far a run is from that.

Errors fall with the root of a run's length. So a shortfall, the square of an error over its goal,
is how many times longer the run must be.
"""

import numpy as np
from scipy.special import ndtr

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.mcmc.estimates import Rounds, hyper_errors, monte_carlo_errors
from pymc_sparsevb.selection.problem.regression import Problem

# The risk that any inclusion probability is off by more than the tolerance must be this small.
TOLERANCE, RISK = 0.05, 0.1
INCLUSION_GOAL = 0.024  # and no one's standard error may be above this
MOMENT_GOAL = 0.08  # the standard error of an effect's mean and sd, in units of that sd
HYPER_GOAL = 0.06  # the same for a hyperparameter's mean, on which every column depends
NEGLIGIBLE_ERROR = 1 / 3  # of the largest: a column with a smaller error adds nothing to the risk
STANDARD_SCORES = np.linspace(2, 5, 61)  # of the tolerance, from one doubtful column to millions


def column_shortfalls(
    problem: Problem, rounds: Rounds, caution: float = 1.0, *, of_sds: bool = True
) -> Floats:
    """How many times longer the run must be, for each column to meet its goals.

    With `caution`, the goals for single errors are those of a run that many times as long.
    """
    errors = monte_carlo_errors(problem, rounds)
    inclusion_goal = min(INCLUSION_GOAL / np.sqrt(caution), _goal_at_risk(errors.inclusion))
    of_moments = np.maximum(errors.mean, errors.sd) if of_sds else errors.mean
    moment_goal = MOMENT_GOAL / np.sqrt(caution)
    return np.maximum(errors.inclusion / inclusion_goal, of_moments / moment_goal) ** 2


def hyper_shortfall(rounds: Rounds) -> float:
    return float(hyper_errors(rounds).max() / HYPER_GOAL) ** 2


def _goal_at_risk(errors: Floats) -> float:
    """The largest standard error at which, with the others in proportion, the risk is met.

    It is 0.014 for three hundred equally doubtful columns.
    """
    largest = errors.max()
    shares = errors[errors > largest * NEGLIGIBLE_ERROR] / largest if largest else np.ones(1)
    risks = 2 * ndtr(-STANDARD_SCORES[:, None] / shares).sum(axis=1)
    return TOLERANCE / float(np.interp(-RISK, -risks, STANDARD_SCORES))
