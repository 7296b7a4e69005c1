"""Find pairs of groups that are likely to flip together, though unlikely to one at a time.

They are swaps of nearly identical columns, and joint drops of columns that matter only through
their difference. Linked columns have far too many such pairs for each to be treated as a mode.
"""

from collections.abc import Iterable

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.linear.sweep import Scan

# For an increasing pair of groups, the best log odds seen for flipping both, from each of the four
# states 2 * gamma_first + gamma_second.
PairOdds = dict[tuple[int, int], Floats]

WORST_LOG_ODDS = -5.0  # a less likely pair would be proposed to no purpose
LEAST_ADVANTAGE = 0.5  # in log odds, over the likelier of the pair's own two flips
# From one scan, at the most. A pair of wide groups costs a small matrix inversion to score.
MAX_PAIRS, MAX_GROUP_PAIRS = 400, 100
LINKED = 0.25  # only columns this close do together what they don't do one after the other


def merge_pairs(pair_odds: PairOdds, found: Iterable[PairOdds]) -> PairOdds:
    """All the pairs, each with the best log odds that were seen for it."""
    merged = dict(pair_odds)
    for batch in found:
        for pair, log_odds in batch.items():
            merged[pair] = np.maximum(merged[pair], log_odds) if pair in merged else log_odds
    return merged


def member_pairs(here: Scan, uncollapsed: Flags) -> PairOdds:
    """Swaps and joint drops of single columns, of which the first is included."""
    members, rows = here.submodel.members, here.member_rows()
    free = here.problem.groups.is_single & ~uncollapsed
    row, second = np.nonzero((here.closeness(rows) > LINKED) & np.outer(free[members], free))
    first = members[row]
    log_odds = here.pair_log_odds(first, second, rows[row, second])
    shortcut = _is_shortcut(log_odds, here.flip_log_odds[np.array([first, second])])
    useful = np.flatnonzero(shortcut & (first != second))
    useful = useful[np.argsort(-log_odds[useful])[:MAX_PAIRS]]
    return _tabulate(here, np.sort(np.column_stack([first, second])[useful]), log_odds[useful])


def group_swaps(here: Scan, uncollapsed: Flags) -> PairOdds:
    """Swaps in which a group has several columns."""
    problem, members = here.problem, here.submodel.members
    if not problem.groups.wide:
        return {}
    is_on = here.pivots[problem.groups.of_column] < 0
    free = problem.groups.selectable & ~uncollapsed[problem.groups.of_column]
    linked = (here.closeness(here.member_rows()) > LINKED) & np.outer(
        (free & is_on)[members], free & ~is_on
    )
    row, column = np.nonzero(linked)
    pairs = np.unique(
        np.sort(problem.groups.of_column[np.column_stack([members[row], column])]), axis=0
    )
    pairs = pairs[~problem.groups.is_single[pairs].all(axis=1)][:MAX_GROUP_PAIRS]
    sets = [
        np.concatenate([problem.groups.wide.get(group, [group]) for group in pair])
        for pair in pairs
    ]
    log_odds = np.empty(len(sets))
    for size in set(map(len, sets)):
        chosen = [number for number, each in enumerate(sets) if len(each) == size]
        log_odds[chosen] = here.flip_sets(np.array([sets[number] for number in chosen])).log_odds
    useful = _is_shortcut(log_odds, here.flip_log_odds[pairs.T])
    return _tabulate(here, pairs[useful], log_odds[useful])


def _is_shortcut(log_odds: Floats | float, single_log_odds: Floats) -> Flags:
    """Whether a pair is likely enough to propose, and easier than either of its flips alone."""
    easier = np.minimum(log_odds, 0) > single_log_odds.max(axis=0) + LEAST_ADVANTAGE
    return easier & (log_odds > WORST_LOG_ODDS)


def _tabulate(here: Scan, flips: Indices, log_odds: Floats) -> PairOdds:
    """Each row of `flips` is a pair, whose way back to `here` has the opposite log odds."""
    flags = 2 * (here.pivots[flips[:, 0]] < 0) + (here.pivots[flips[:, 1]] < 0)
    table, rows = np.full((len(flips), 4), -np.inf), np.arange(len(flips))
    table[rows, flags], table[rows, 3 - flags] = log_odds, -log_odds
    return dict(zip(map(tuple, flips.tolist()), table, strict=True))
