"""Pairs of nearly collinear columns that are likely to enter together.

With more columns than rows, backward elimination sees only the sets that fall in one block. A
pair can be found wherever its columns are, because a few rows are enough to show a correlation.
"""

from collections.abc import Iterator

import numpy as np

from pymc_sparsevb.arrays import Array, Indices, in_pieces
from pymc_sparsevb.selection.linear.sweep import Scan

SKETCH_ROWS = 96  # a chance correlation in so many rows has an sd of 0.1
# The correlations in those rows that make a pair worth scoring: among all pairs, and among those
# that meet by their signs, where chance would give far too many.
LEAST_CORRELATION, LEAST_FOR_NEIGHBOURS = 0.5, 0.9
MOST_CORRELATIONS = 20_000_000  # a fraction of a second; further columns meet only by their signs
PAIRS_AT_ONCE, PROBES_AT_ONCE = 10_000, 128  # these keep temporary arrays small
PARTNERS = 3  # of each column
# A pair is reported if its log odds are above the least, and beat those of either column alone.
LEAST_LOG_ODDS, LEAST_SYNERGY, MOST_PAIRS = -8.0, 2.0, 16


def near_copies(here: Scan) -> Indices:
    """The columns of the likeliest such pairs. Each may be the first of a wide group."""
    problem = here.problem
    outside = np.flatnonzero(
        (here.pivots > 0) & problem.groups.selectable & ~problem.groups.is_spike
    )
    outside = outside[np.argsort(-here.flip_log_odds[outside])]
    sketch = _sketch(here)[outside]
    n_probes = min(len(outside), MOST_CORRELATIONS // len(outside))
    found = [np.empty((0, 2), np.intp), *_most_correlated(sketch, n_probes)]
    if n_probes < len(outside):
        found += _alike_in_sign(sketch)
    pairs = np.unique(np.sort(np.concatenate(found)), axis=0)
    pairs = outside[pairs[np.argsort(pairs.sum(axis=1))[: MOST_CORRELATIONS // problem.n_rows]]]

    log_odds = [np.empty(0)]
    for first, second in (some.T for some in in_pieces(pairs, PROBES_AT_ONCE)):
        together = here.pair_log_odds(first, second, here.outside_entries(first, second))
        alone = here.flip_log_odds[[first, second]].max(axis=0)
        log_odds.append(np.where(together > alone + LEAST_SYNERGY, together, -np.inf))
    scores = np.concatenate(log_odds)
    best = np.argsort(-scores)[:MOST_PAIRS]
    return pairs[best[scores[best] > LEAST_LOG_ODDS]].ravel()


def _sketch(here: Scan) -> Array:
    """Each column's residual on the weightiest rows, at length 1."""
    residuals = here.residual_columns(np.argsort(-here.sites.weights)[:SKETCH_ROWS])
    residuals /= np.sqrt(np.vecdot(residuals, residuals) + 1e-300)[:, None]
    return residuals.astype(np.float32)


def _most_correlated(sketch: Array, n_probes: int) -> Iterator[Indices]:
    """Each of the first rows of the sketch, with its closest partners among the later ones."""
    for start in range(0, n_probes, PROBES_AT_ONCE):
        closeness = np.abs(sketch[start : start + PROBES_AT_ONCE] @ sketch[start:].T)
        np.fill_diagonal(closeness, 0.0)
        probes = np.arange(len(closeness))
        for _ in range(PARTNERS):
            nearest = closeness.argmax(axis=1)
            close = closeness[probes, nearest] > LEAST_CORRELATION
            if not close.any():
                break
            closeness[probes, nearest] = 0.0
            yield start + np.column_stack([probes, nearest])[close]


def _alike_in_sign(sketch: Array) -> Iterator[Indices]:
    """Near-copies agree in the signs of most of their entries, and so meet when sorted by those."""
    bits = int(np.log2(len(sketch))) + 1
    for start in range(0, sketch.shape[1] - bits, bits // 2):
        signs = sketch[:, start : start + bits] > 0
        order = np.argsort((signs ^ signs[:, :1]) @ 2 ** np.arange(bits), kind="stable")
        for some in in_pieces(np.column_stack([order[:-1], order[1:]]), PAIRS_AT_ONCE):
            closeness = np.abs(np.vecdot(sketch[some[:, 0]], sketch[some[:, 1]]))
            yield some[closeness > LEAST_FOR_NEIGHBOURS]
