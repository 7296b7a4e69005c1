"""How the indicators depend on each other a priori, in the form that compiled code reads.

    log p(model) = the sum of each included group's own log odds + a term that couples the groups

The second term is a table, by how many of some indicators are 1, or else that of heredity.py. Both
Markov kernels get its change from `coupling_log_odds`.
"""

from typing import NamedTuple

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.compiled import macro
from pymc_sparsevb.selection.problem.heredity import Heredity, heredity_log_odds


class Dependence(NamedTuple):
    """The coupling term is log_prior[k], where k counts the included entries of `is_counted`."""

    is_counted: Flags
    log_prior: Floats
    heredity: Heredity | None = None  # with it, that table is flat


@macro
def count_included(dependence: Dependence, included: Flags) -> int:
    count = 0
    for j in range(len(included)):
        count += included[j] and dependence.is_counted[j]
    return count


@macro
def coupling_log_odds(
    dependence: Dependence, included: Flags, flips: Indices, count: int
) -> tuple[float, int]:
    """What these flips add to the coupling term, and the count after them."""
    after = count
    for j in flips:
        after += dependence.is_counted[j] * (1 - 2 * included[j])
    of_heredity = heredity_log_odds(dependence.heredity, included, flips)
    return dependence.log_prior[after] - dependence.log_prior[count] + of_heredity, after
