"""Find sets of columns that are likely to flip together, though unlikely to one at a time.

They are the ways between the modes of a posterior: swaps of near-twins, columns that matter
only through their difference, and different sets of columns that span the same signal.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices, in_pieces
from pymc_sparsevb.selection.engine import Scan, Submodel, drop_log_odds, fit_submodel, scan

# For an increasing tuple of columns, the best log odds seen for flipping them all, from each
# of the four states 2 * gamma[first column] + gamma[second column].
Jumps = dict[tuple[int, ...], Floats]

WORST_LOG_ODDS = -5.0
MAX_PAIRS, MAX_UNIT_PAIRS = 400, 100
MAX_BANS, MAX_FLIPS = 8, 6
SKETCH_ROWS, PROBE_BLOCK, NEIGHBOURS = 96, 128, 3
MAX_CORRELATIONS = 20_000_000
CHEAP_FULL_MODEL = 1e8  # multiplications


def merge(jumps: Jumps, found: Iterable[Jumps]) -> Jumps:
    merged = dict(jumps)
    for batch in found:
        for jump, log_odds in batch.items():
            merged[jump] = np.maximum(merged[jump], log_odds) if jump in merged else log_odds
    return merged


def member_pairs(here: Scan, loose: Flags) -> Jumps:
    """Swaps and joint drops."""
    members, rows = here.submodel.members, here.member_rows()
    # Only strongly linked columns do together what they don't do one after the other.
    free = here.problem.singles & ~loose
    row, second = np.nonzero((_closeness(here, rows) > 0.25) & np.outer(free[members], free))
    return _useful_pairs(here, members[row], second, rows[row, second])


def unit_swaps(here: Scan, loose: Flags) -> Jumps:
    """Swaps in which a unit has several columns. A jump names such a unit by its lead."""
    problem, members = here.problem, here.submodel.members
    if not problem.units:
        return {}
    is_on = here.pivots[problem.lead_of] < 0
    free = problem.selectable & ~loose[problem.lead_of]
    linked = (_closeness(here, here.member_rows()) > 0.25) & np.outer(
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


def outside_pairs(here: Scan, loose: Flags) -> Iterator[Jumps]:
    """Joint additions. Such columns are nearly collinear, which a few rows are enough to show."""
    outside = np.flatnonzero((here.pivots > 0) & here.problem.singles & ~loose)
    sketch = here.residual_columns(np.argsort(-here.sites.weights)[:SKETCH_ROWS])
    sketch /= np.sqrt(np.vecdot(sketch, sketch) + 1e-300)[:, None]
    sketch = sketch.astype(np.float32)
    n_probes = min(len(outside), MAX_CORRELATIONS // max(len(outside), 1))
    if n_probes < len(outside):
        # Not every column can be a probe, but near-copies are found anyway.
        yield from _neighbouring_pairs(here, outside, sketch[outside])
    outside = outside[np.argsort(-here.flip_log_odds[outside])]
    sketch = sketch[outside]
    for start in range(0, n_probes, PROBE_BLOCK):
        closeness = np.abs(sketch[start : start + PROBE_BLOCK] @ sketch[start:].T)
        np.fill_diagonal(closeness, 0.0)
        probes = np.arange(len(closeness))
        for _ in range(NEIGHBOURS):
            nearest = closeness.argmax(axis=1)
            close = closeness[probes, nearest] > 0.5
            if not close.any():
                break
            closeness[probes, nearest] = 0.0
            first, second = outside[start + probes[close]], outside[start + nearest[close]]
            yield _useful_pairs(here, first, second, here.outside_entries(first, second))


def _neighbouring_pairs(here: Scan, outside: Indices, sketch: Array) -> Iterator[Jumps]:
    """Near-copies agree in the signs of most of their entries, and so meet when sorted by those."""
    found, bits = [], int(np.log2(len(outside))) + 1
    for start in range(0, sketch.shape[1] - bits, bits // 2):
        signs = sketch[:, start : start + bits] > 0
        order = np.argsort((signs ^ signs[:, :1]) @ 2 ** np.arange(bits), kind="stable")
        for some in in_pieces(np.column_stack([order[:-1], order[1:]]), 10_000):
            closeness = np.abs(np.vecdot(sketch[some[:, 0]], sketch[some[:, 1]]))
            found.append(some[closeness > 0.9])
    pairs = outside[np.unique(np.concatenate([np.empty((0, 2), np.intp), *found]), axis=0)]
    likeliest = np.argsort(-here.flip_log_odds[pairs].sum(axis=1))
    affordable = pairs[likeliest[: MAX_CORRELATIONS // here.problem.n_rows]]
    for first, second in (some.T for some in in_pieces(affordable, PROBE_BLOCK)):
        yield _useful_pairs(here, first, second, here.outside_entries(first, second))


def rival_models(here: Scan, loose: Flags) -> Iterator[Jumps]:
    """Jumps to the models found by forcing columns in or out, and by pruning the full model."""
    problem = here.problem
    allowed = problem.singles & ~loose
    closeness = _closeness(here, here.member_rows())[:, allowed & (here.pivots > 0)]
    closeness = closeness.max(axis=1, initial=0.0)
    members = here.submodel.members
    replaceable = (closeness > 0.45) & allowed[members] & (here.flip_log_odds[members] < -1)
    banned = members[np.argsort(-closeness * replaceable)[: min(replaceable.sum(), MAX_BANS)]]
    full = np.union1d(members, np.flatnonzero(allowed))
    try_full = len(full) < problem.n_rows and len(full) * problem.columns.size < CHEAP_FULL_MODEL

    home = _rescan(here, _prune(here, members, allowed).members)
    rivals = [_prune(here, full, allowed)] if try_full else []
    # With no ban, the first column forced in may soak up a direction that hid the others.
    bans: list[list[int]] = np.intersect1d(banned, home.submodel.members)[:, None].tolist()
    for ban in [[], *bans]:
        kept, others = np.setdiff1d(home.submodel.members, ban).astype(np.intp), allowed.copy()
        others[ban] = False
        for step in range(3):
            there = _rescan(here, kept) if ban or step else home
            gains = np.where(others & (there.pivots > 0), there.flip_log_odds, -np.inf)
            if gains.max() <= (WORST_LOG_ODDS if step else -np.inf):
                break
            kept = np.union1d(kept, gains.argmax())
            rivals.append(_prune(here, kept, allowed))
    for rival in rivals:
        flips = np.setxor1d(home.submodel.members, rival.members)
        log_odds = rival.log_posterior - home.submodel.log_posterior
        if 1 < len(flips) <= MAX_FLIPS and _is_shortcut(log_odds, home.flip_log_odds[flips]):
            yield _tabulate(home, flips[None], np.array([log_odds]))


def _rescan(here: Scan, members: Indices) -> Scan:
    return scan(here.problem, here.sites, members, here.base)


def _prune(here: Scan, members: Indices, allowed: Flags) -> Submodel:
    """Drop the members that the posterior would rather be without, the worst half at a time."""
    while True:
        submodel = fit_submodel(here.problem, here.sites, members, here.base)
        gains = np.where(allowed[members], drop_log_odds(here.problem, submodel), -np.inf)
        if not (count := int((gains > 0).sum())):
            return submodel
        members = np.sort(members[np.argsort(-gains)[(count + 1) // 2 :]])


def _closeness(here: Scan, member_rows: Floats) -> Floats:
    """|S_ij| / sqrt|S_ii S_jj|, for members i: how strongly i and j are linked."""
    scale = np.sqrt(np.abs(here.pivots))
    return np.abs(member_rows) / np.outer(scale[here.submodel.members], scale)


def _useful_pairs(here: Scan, first: Indices, second: Indices, cross: Floats) -> Jumps:
    fit, volume = here.pair_terms(first, second, cross)
    log_odds = here.prior_gains[first] + here.prior_gains[second] + fit - volume
    shortcut = _is_shortcut(log_odds, here.flip_log_odds[np.array([first, second])])
    useful = np.flatnonzero(shortcut & (first != second))
    useful = useful[np.argsort(-log_odds[useful])[:MAX_PAIRS]]
    return _tabulate(here, np.sort(np.column_stack([first, second])[useful]), log_odds[useful])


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
