"""Fit the walk's sites and schedule to what the walkers have seen.

Tuning decides how fast the walk mixes. It can't change the distribution that the walk targets.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.engine import Scan, Sites, make_sites
from pymc_sparsevb.selection.moves import Schedule
from pymc_sparsevb.selection.problem import Problem

# The best log odds seen for flipping (first, second), with first < second, from each of the
# four states 2 * gamma[first] + gamma[second].
Pairs = dict[tuple[int, int], Floats]

SPARE_MULTIPLICATIONS = 5e4
MAX_EFFORT = 8
MAX_PAIRS = 400
WORST_PAIR_LOG_ODDS = -5.0
PROBE_BLOCK = 128
SKETCH_ROWS = 96
NEIGHBOURS = 3
MAX_CORRELATIONS = 20_000_000


def match_sites(problem: Problem, row_moments: Floats) -> Sites:
    """Regress each row's log-likelihood slope on its predictor, over the walk.

    By Stein's identity this line is expectation propagation's moment-matched site.
    """
    predictor, slope, square, product = row_moments
    # Where the predictor has barely moved, the curvature at its mean decides.
    ridge = 1e-4 * (1 + 1e-6 * square)
    curvature = problem.likelihood.expand(predictor)[2]
    weights = (predictor * slope - product + ridge * curvature) / (square - predictor**2 + ridge)
    return make_sites(problem, predictor, slope, np.maximum(weights, 0.0))


def find_loose(problem: Problem, sites: Sites, size: float) -> Flags:
    """The columns for which moving alone beats being a member of a model of this size.

    Moving alone is at worst 1 + v x'Dx times slower to mix, and about size / 4 times cheaper.
    """
    return 1 + problem.slab_variance * sites.squared_norms < size / 4


def member_pairs(scan: Scan, loose: Flags) -> Pairs:
    """Swaps and joint drops that get round a barrier to single flips."""
    members, rows, scale = scan.submodel.members, scan.member_rows(), np.sqrt(np.abs(scan.pivots))
    # Only strongly linked columns do together what they don't do one after the other.
    row, second = np.nonzero(np.abs(rows) > np.outer(0.25 * scale[members], scale))
    return _useful_pairs(scan, loose, members[row], second, rows[row, second])


def outside_pairs(scan: Scan, loose: Flags) -> Iterator[Pairs]:
    """Joint additions, for columns that matter only together, as through their difference.

    Such columns are nearly collinear, which a few rows are enough to show.
    """
    outside = np.flatnonzero((scan.pivots > 0) & scan.problem.selectable & ~loose)
    outside = outside[np.argsort(-scan.flip_log_odds[outside])]
    sketch = scan.residual_columns(np.argsort(-scan.sites.weights)[:SKETCH_ROWS])[outside]
    sketch /= np.sqrt(np.vecdot(sketch, sketch) + 1e-300)[:, None]
    sketch = sketch.astype(np.float32)
    n_probes = min(len(outside), MAX_CORRELATIONS // max(len(outside), 1))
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
            yield _useful_pairs(scan, loose, first, second, scan.outside_entries(first, second))


def _useful_pairs(scan: Scan, loose: Flags, first: Indices, second: Indices, cross: Floats) -> Pairs:
    fit, volume = scan.pair_terms(first, second, cross)
    log_odds = scan.prior_gains[first] + scan.prior_gains[second] + fit - volume
    barrier = np.maximum(scan.flip_log_odds[first], scan.flip_log_odds[second])
    useful = (log_odds > WORST_PAIR_LOG_ODDS) & (np.minimum(log_odds, 0) > barrier + 0.5)
    useful = np.flatnonzero(useful & (first != second) & ~loose[second])
    useful = useful[np.argsort(-log_odds[useful])[:MAX_PAIRS]]

    low, high = np.sort([first[useful], second[useful]], axis=0)
    flags = 2 * (scan.pivots[low] < 0) + (scan.pivots[high] < 0)
    table = np.full((len(useful), 4), -np.inf)
    table[np.arange(len(useful)), flags] = log_odds[useful]
    table[np.arange(len(useful)), 3 - flags] = -log_odds[useful]
    return dict(zip(zip(low.tolist(), high.tolist(), strict=True), table, strict=True))


def merge_pairs(pairs: Pairs, found: Iterable[Pairs]) -> Pairs:
    merged = dict(pairs)
    for batch in found:
        for pair, log_odds in batch.items():
            merged[pair] = np.maximum(merged[pair], log_odds) if pair in merged else log_odds
    return merged


def make_schedule(
    problem: Problem,
    estimates: Floats,
    effort: Floats,
    pairs: Pairs,
    loose: Flags,
    step_size: float,
) -> Schedule:
    """Propose each flip about as often as it would be accepted, and doubtful columns most.

    Each row of `estimates` is a guess at the inclusion probabilities.
    `effort` multiplies the proposals of each column that has been slow to mix.
    """
    singles = np.flatnonzero(problem.selectable | (loose & (problem.prior_inclusion == 1)))
    # Too few proposals would go unnoticed, so each direction believes its most hopeful estimate.
    chance_in = np.maximum(estimates.max(axis=0)[singles], 0.25 / problem.n_columns)
    chance_out = np.maximum(1 - estimates.min(axis=0)[singles], 0.06)
    # Where flips are cheap, try unlikely ones too: they are the way into other modes.
    size = chance_in.sum() + 1
    spare = SPARE_MULTIPLICATIONS / (problem.n_rows * (size + 8))
    attention = np.clip(np.maximum(6 * chance_in * chance_out, spare / size / 4), 0.12, 1.0)
    rates = np.zeros((len(singles), 4))
    rates[:, 0] = attention * np.minimum(1.5 * chance_in / chance_out, 1)
    rates[:, 0] = np.clip(spare / problem.n_columns, rates[:, 0], attention)
    rates[:, 3] = attention * np.minimum(1.5 * chance_out / chance_in, 1)
    # A visit is also what redraws a loose column's effect.
    rates[loose[singles], 3] = np.maximum(attention, np.sqrt(chance_in))[loose[singles]]

    usable = [pair for pair in pairs if not loose[pair[0]] and not loose[pair[1]]]
    first, second = np.array(usable, np.intp).reshape(-1, 2).T
    log_odds = np.array([pairs[pair] for pair in usable]).reshape(-1, 4)
    pair_rates = np.exp(np.clip(log_odds + 0.5, -4.0, 0.0)) * np.isfinite(log_odds)

    first, second = np.concatenate([singles, first]), np.concatenate([singles, second])
    rates = np.vstack([rates, pair_rates]) * np.maximum(effort[first], effort[second])[:, None]
    # A rate above 1 takes several turns, spread out so that one doesn't just undo the last.
    turns = np.ceil(rates.max(axis=1)).astype(np.intp)
    order = np.concatenate([np.flatnonzero(turns > turn) for turn in range(MAX_EFFORT)])
    rates = np.clip(rates / turns[:, None], 1e-300, 0.95)[order]
    return Schedule(first[order], second[order], np.log(rates), -np.log1p(-rates), loose, step_size)
