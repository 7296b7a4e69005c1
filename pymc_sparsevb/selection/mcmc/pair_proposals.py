"""Find pairs of units that are likely to flip together, though unlikely to one at a time.

They are swaps of near-twins, and joint drops of columns that matter only through their difference.
Linked columns have far too many such pairs for each to be treated as a mode of its own.
"""

from collections.abc import Iterable

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.linear.sweep import Scan

# For an increasing pair of leads, the best log odds seen for flipping both units, from each
# of the four states 2 * gamma[first] + gamma[second].
Jumps = dict[tuple[int, int], Floats]

WORST_LOG_ODDS = -5.0
MAX_PAIRS, MAX_UNIT_PAIRS = 400, 100
LINKED = 0.25  # only columns this close do together what they don't do one after the other


def merge(jumps: Jumps, found: Iterable[Jumps]) -> Jumps:
    merged = dict(jumps)
    for batch in found:
        for jump, log_odds in batch.items():
            merged[jump] = np.maximum(merged[jump], log_odds) if jump in merged else log_odds
    return merged


def member_pairs(here: Scan, loose: Flags) -> Jumps:
    """Swaps and joint drops."""
    members, rows = here.submodel.members, here.member_rows()
    free = here.problem.singles & ~loose
    row, second = np.nonzero((here.closeness(rows) > LINKED) & np.outer(free[members], free))
    first = members[row]
    log_odds = here.pair_log_odds(first, second, rows[row, second])
    shortcut = _is_shortcut(log_odds, here.flip_log_odds[np.array([first, second])])
    useful = np.flatnonzero(shortcut & (first != second))
    useful = useful[np.argsort(-log_odds[useful])[:MAX_PAIRS]]
    return _tabulate(here, np.sort(np.column_stack([first, second])[useful]), log_odds[useful])


def unit_swaps(here: Scan, loose: Flags) -> Jumps:
    """Swaps in which a unit has several columns. A jump names such a unit by its lead."""
    problem, members = here.problem, here.submodel.members
    if not problem.units:
        return {}
    is_on = here.pivots[problem.lead_of] < 0
    free = problem.selectable & ~loose[problem.lead_of]
    linked = (here.closeness(here.member_rows()) > LINKED) & np.outer(
        (free & is_on)[members], free & ~is_on
    )
    row, column = np.nonzero(linked)
    pairs = np.unique(np.sort(problem.lead_of[np.column_stack([members[row], column])]), axis=0)
    pairs = pairs[~problem.singles[pairs].all(axis=1)][:MAX_UNIT_PAIRS]
    sets = [np.concatenate([problem.units.get(lead, [lead]) for lead in pair]) for pair in pairs]
    log_odds = np.empty(len(sets))
    for size in set(map(len, sets)):
        chosen = [number for number, each in enumerate(sets) if len(each) == size]
        log_odds[chosen] = here.flip_sets(np.array([sets[number] for number in chosen]))[0]
    useful = _is_shortcut(log_odds, here.flip_log_odds[pairs.T])
    return _tabulate(here, pairs[useful], log_odds[useful])


def _is_shortcut(log_odds: Floats | float, single_log_odds: Floats) -> Flags:
    """Whether a jump is likely enough to try, and easier than any of its flips alone."""
    easier = np.minimum(log_odds, 0) > single_log_odds.max(axis=0) + 0.5
    return easier & (log_odds > WORST_LOG_ODDS)


def _tabulate(here: Scan, flips: Indices, log_odds: Floats) -> Jumps:
    """Each row of `flips` is a jump from `here`, and its way back has the opposite log odds."""
    flags = 2 * (here.pivots[flips[:, 0]] < 0) + (here.pivots[flips[:, 1]] < 0)
    table, rows = np.full((len(flips), 4), -np.inf), np.arange(len(flips))
    table[rows, flags], table[rows, 3 - flags] = log_odds, -log_odds
    return dict(zip(map(tuple, flips.tolist()), table, strict=True))
