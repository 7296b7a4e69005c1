"""Thin a design out to the columns that might belong to another mode.

Backward elimination runs on all the excluded columns: in one block if there are rows enough, and
otherwise block by block. The finalists are what survives that, the included columns, and the
columns that are most closely linked to those.
"""

from contextlib import suppress

import numpy as np

from pymc_sparsevb.arrays import Indices, in_pieces
from pymc_sparsevb.selection.linear.cholesky import CollinearError, inverse_root
from pymc_sparsevb.selection.linear.sweep import Scan
from pymc_sparsevb.selection.modes.elimination import path_maxima
from pymc_sparsevb.selection.modes.near_copies import near_copies
from pymc_sparsevb.selection.modes.views import RIDGE, lenient, linear_views, weighted_gram

# Blocks: the most columns in a single one, the most in each of several, and the most that several
# cover. A block costs the cube of its size, and the likeliest columns are covered first.
LARGEST_FULL_MODEL, LARGEST_BLOCK, MOST_BLOCKED = 5000, 256, 12_000
# A block's Gram matrix comes from a sample of the rows: this many for each column, or the least.
ROWS_PER_COLUMN, LEAST_ROWS = 4, 2000
FEW_COLUMNS = 48  # so many can be finalists at no cost worth saving
MOST_SURVIVORS = 400  # of a block: those whose effects the data determine best
FEW_SPARE_ROWS = 0.5  # the columns for each row, above which the full model is mostly noise
ROWS_PER_LINKED_COLUMN = 4  # with fewer rows, columns look linked by chance
HIGH_INFLATION = 2  # times the median column's variance inflation


def find_finalists(here: Scan, rng: np.random.Generator) -> Indices:
    """The finalists' columns. They are whole groups, and an effect in its spike counts as zero."""
    problem, members = here.problem, here.submodel.members
    is_slab, is_outside = ~problem.groups.is_spike, here.pivots > 0
    inside = members[is_slab[members]]
    outside = np.flatnonzero(is_outside & is_slab & problem.groups.selectable)
    if len(outside) <= FEW_COLUMNS:
        return np.union1d(inside, outside)

    blocks = _blocks(here, outside, problem.n_rows - len(inside))
    survivors = [_survivors(here, inside, block, rng) for block in blocks]
    if len(blocks) > 1:
        survivors.append(near_copies(here))
    elif len(outside) > FEW_SPARE_ROWS * problem.n_rows:
        survivors.append(_most_dependent(here, np.append(inside, outside)))
    links = here.closeness(here.member_rows())[(problem.groups.selectable & is_slab)[members]][
        :, outside
    ]
    count = min(FEW_COLUMNS, problem.n_rows // ROWS_PER_LINKED_COLUMN) * bool(len(links))
    linked = outside[np.argsort(-links.max(axis=0, initial=0.0))[:count]]
    chosen = problem.groups.of_column[np.concatenate([inside, linked, *survivors])]
    return np.flatnonzero(np.isin(problem.groups.of_column, chosen) & is_slab)


def _blocks(here: Scan, outside: Indices, spare_rows: int) -> list[Indices]:
    """The excluded columns in sets that are small enough to fit all at once."""
    # The last columns need no rows of their own: their prior tells them apart.
    if len(outside) <= min(spare_rows + 2, LARGEST_FULL_MODEL):
        return [outside]
    size = int(np.clip(spare_rows // 2, FEW_COLUMNS // 2, LARGEST_BLOCK))
    groups = outside[here.problem.groups.is_first[outside]]
    likeliest = groups[np.argsort(-here.flip_log_odds[groups])]
    size = max(size * len(groups) // len(outside), 1)
    # Columns that depend on each other tend to be declared together, so that order is kept.
    covered = np.sort(likeliest[:MOST_BLOCKED])
    pieces = [
        *in_pieces(covered, -(-len(covered) // -(-len(covered) // size))),
        likeliest[: size // 2],
    ]
    blocks = [here.problem.groups.columns_of(piece)[0] for piece in pieces]
    return [block[~here.problem.groups.is_spike[block]] for block in blocks]


def _survivors(here: Scan, inside: Indices, block: Indices, rng: np.random.Generator) -> Indices:
    """The block's columns at the first maximum of each view, with the columns `inside` held in."""
    columns, n_rows = np.append(inside, block), here.problem.n_rows
    sample = max(ROWS_PER_COLUMN * len(columns), LEAST_ROWS)
    rows = np.sort(rng.choice(n_rows, sample, replace=False)) if n_rows > 2 * sample else None
    found = [block[:0]]
    for _, model in linear_views(here, columns, np.arange(len(columns)) >= len(inside), rows):
        with suppress(CollinearError):
            peak = next(path_maxima(lenient(model), np.arange(len(columns))))
            found.append(
                columns[peak.kept[np.argsort(peak.variances * model.precision[peak.kept])]][
                    :MOST_SURVIVORS
                ]
            )
    return np.concatenate(found)


def _most_dependent(here: Scan, columns: Indices) -> Indices:
    """The columns that the others explain best, whatever the response.

    With few rows to spare the full model says little about any effect, and the elimination may
    drop one of a set early. The set still stands out by its variance inflation.
    """
    gram = weighted_gram(here, columns, None)
    np.fill_diagonal(gram, gram.diagonal() * (1 + RIDGE) + 1e-300)
    with suppress(CollinearError):
        root = inverse_root(gram.copy())
        inflation = np.vecdot(root, root) * gram.diagonal()
        order = np.argsort(-inflation)[:FEW_COLUMNS]
        return columns[order[inflation[order] > HIGH_INFLATION * np.median(inflation)]]
    return columns[:0]
