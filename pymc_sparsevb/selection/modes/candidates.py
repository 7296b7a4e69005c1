"""Models that may lie in other modes than the one at hand.

Backward elimination runs on the finalists. Every local maximum of its path is a candidate, and so
is the best model without each column that others can replace.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pymc_sparsevb.arrays import Flags, Indices
from pymc_sparsevb.selection.linear.cholesky import CollinearError
from pymc_sparsevb.selection.linear.sweep import Scan
from pymc_sparsevb.selection.modes.elimination import LinearModel, path_maxima
from pymc_sparsevb.selection.modes.finalists import FEW_COLUMNS, find_finalists
from pymc_sparsevb.selection.modes.views import lenient, linear_views

# Each candidate costs a climb, so only so many come from the plain path, the lenient one and bans.
MOST_PEAKS, MOST_LENIENT_PEAKS, MOST_BANS = 5, 3, 6
# A column can be replaced if the finalists inflate its effect's variance by this factor. It is
# banned together with its twins, between which the chains' own swaps move.
REPLACEABLE, TWIN_CORRELATION = 4.0, 0.95
# The sites misjudge a far model, and more so with every flip. Beyond this, in log probability, it
# is still not worth a climb.
HOPELESS, HOPELESS_PER_FLIP = 30.0, 3.0
# With the rows' total weight below this, one more column might separate them all.
FEW_DOUBTFUL_ROWS, MOST_COMPLETIONS = 10.0, 3


@dataclass(frozen=True)
class Candidate:
    """A model to climb from, and whether it was found with wide slabs and little noise."""

    included: Flags
    by_least_squares: bool


def find_candidates(here: Scan, rng: np.random.Generator) -> Iterator[Candidate]:
    """The candidates that are seen from `here`, which is a scan at a mode."""
    problem, columns = here.problem, find_finalists(here, rng)
    for by_least_squares, model in linear_views(
        here, columns, problem.groups.selectable[columns], None
    ):
        with suppress(CollinearError):
            for kept in _good_models(model):
                on = np.isin(np.arange(problem.n_columns), columns[kept])
                included = on[problem.groups.of_column] != problem.groups.is_spike
                yield Candidate(included, by_least_squares)


def completions(here: Scan) -> list[Candidate]:
    """Models with one more group, where that might complete a separation of the rows.

    Such a column gains far more than the sites' parabola shows.
    """
    problem, family = here.problem, here.problem.likelihood
    if not family.has_walls or here.sites.weights.sum() * family.walls[1] ** 2 > FEW_DOUBTFUL_ROWS:
        return []
    outside = np.flatnonzero(
        (here.pivots > 0) & problem.groups.selectable & ~problem.groups.is_spike
    )
    best = outside[np.argsort(-(here.scores**2 / here.pivots)[outside])[:MOST_COMPLETIONS]]
    groups = (problem.groups.of_column == group for group in problem.groups.of_column[best])
    return [Candidate((here.pivots < 0) ^ group, by_least_squares=False) for group in groups]


def _good_models(model: LinearModel) -> Iterator[Indices]:
    """The maxima of the plain path and of the lenient one, and then those under each ban."""
    everything = np.arange(len(model.groups))
    path = sorted(path_maxima(model, everything), key=lambda peak: -peak.log_posterior)
    yield from (peak.kept for peak in path[:MOST_PEAKS])
    for peak in islice(path_maxima(lenient(model), everything), MOST_LENIENT_PEAKS):
        # A climb among many columns is slow, so there the plain path makes a start on it.
        yield (
            peak.kept
            if len(everything) <= FEW_COLUMNS
            else next(path_maxima(model, peak.kept)).kept
        )

    best, full = path[0], model.root(everything)
    inflation = np.vecdot(full, full)[best.kept] / best.variances * (model.groups[best.kept] >= 0)
    order = np.argsort(-inflation)
    stay = np.flatnonzero(model.groups < 0)
    explained = model.gram[:, stay] @ model.root(stay)
    partial = model.gram - explained @ explained.T
    lengths = np.sqrt(np.maximum(partial.diagonal(), 1e-300))
    waiting = best.kept[order[inflation[order] > REPLACEABLE]]
    for _ in range(MOST_BANS):
        if not len(waiting):
            return
        column = waiting[0]
        twins = np.abs(partial[column]) > TWIN_CORRELATION * lengths[column] * lengths
        banned = np.isin(model.groups, model.groups[twins | (everything == column)])
        rival = next(path_maxima(model, everything[~banned | (model.groups < 0)]))
        # The columns that left with this one are of its set, and would give the same rival.
        waiting = waiting[np.isin(waiting, rival.kept)]
        if has_hope(
            best.log_posterior - rival.log_posterior, len(np.setxor1d(rival.kept, best.kept))
        ):
            yield rival.kept


def has_hope(deficit: float, n_flips: int) -> bool:
    """Whether a model this far below the best, and this many flips from it, is worth a climb."""
    return deficit < HOPELESS + HOPELESS_PER_FLIP * n_flips
