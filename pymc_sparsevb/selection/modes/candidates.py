"""Models that may lie in other modes than the one at hand.

Backward elimination runs twice. First it thins out all the columns that are not in, in one block
if there are rows enough, and otherwise block by block. Then it runs on the finalists: what is left
of those, the columns that are in, and the columns most closely linked to them. Every peak of that
path is a candidate, and so is the best model without each column that others can replace.

Unknown scales can hide a mode: with much noise and a narrow slab, no column looks useful. So each
elimination is also made as least squares would see it, with wide slabs and the noise that the full
model leaves.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices, in_pieces
from pymc_sparsevb.columns import at_rows, inner_products, pick, squared_norms
from pymc_sparsevb.selection.linear.cholesky import CollinearError, inverse_root
from pymc_sparsevb.selection.linear.sweep import Scan, Sites, scan, sites_at
from pymc_sparsevb.selection.modes.elimination import LinearModel, path_maxima
from pymc_sparsevb.selection.modes.near_copies import near_copies
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

# Blocks: the most columns in a single one, the most in each of several, and the most that several
# cover. A block costs the cube of its size, and the likeliest columns are covered first.
LARGEST_FULL_MODEL, LARGEST_BLOCK, MOST_BLOCKED = 5000, 256, 12_000
# A block's Gram matrix comes from a sample of the rows: this many for each column, or the least.
ROWS_PER_COLUMN, LEAST_ROWS = 4, 2000
FEW_COLUMNS = 48  # so many can be finalists at no cost worth saving
MOST_SURVIVORS = 400
FEW_SPARE_ROWS = 0.5  # the columns for each row, above which the full model is mostly noise
MOST_PEAKS, MOST_BANS = 5, 6
# A column can be replaced if the finalists inflate its effect's variance by this factor. It is
# banned together with its twins, between which the chains' own swaps move.
REPLACEABLE, TWIN_CORRELATION = 4.0, 0.95
# A wide slab lets a column move the predictor by this many sds of the noise.
WIDE_SLAB = 30.0
HOPELESS, HOPELESS_PER_FLIP = 30.0, 3.0  # in log probability
# A second path gives every unit this much more log odds. It keeps the larger models whose mass lies
# in their number, or in columns that each need several others.
LENIENCE, MOST_LENIENT_PEAKS = 2.0, 3
# With the rows' total weight below this, one more column might separate them all.
FEW_DOUBTFUL_ROWS, MOST_COMPLETIONS = 10.0, 3


@dataclass(frozen=True)
class Candidate:
    included: Flags
    by_least_squares: bool


class RowSites(Protocol):
    @property
    def weights(self) -> Floats: ...
    @property
    def shifts(self) -> Floats: ...


def scan_at(problem: Problem, position: Position, rows: RowSites | None = None) -> Scan:
    """Every column's prospects. By default the sites touch the likelihood at this position."""
    now = problem.at(position.coordinates, problem.pool_log_odds(position.included))
    if rows is None:
        sites = sites_at(now, position.predictor(problem))
    else:
        sites = Sites(rows.weights, rows.shifts, squared_norms(problem.columns, rows.weights))
    return scan(now, sites, np.flatnonzero(position.included), problem.offset)


def find_candidates(here: Scan, rng: np.random.Generator) -> Iterator[Candidate]:
    """`here` is a scan at a mode."""
    problem, columns = here.problem, find_finalists(here, rng)
    for by_least_squares, model in _views(here, columns, problem.selectable[columns], None):
        with suppress(CollinearError):
            for kept in _good_models(model):
                on = np.isin(np.arange(problem.n_columns), columns[kept])
                included = on[problem.lead_of] != problem.is_spike
                yield Candidate(included, by_least_squares)


def completions(here: Scan) -> list[Candidate]:
    """A column that completes a separation gains far more than the sites' parabola shows."""
    problem = here.problem
    if problem.likelihood.is_quadratic or here.sites.weights.sum() > FEW_DOUBTFUL_ROWS:
        return []
    outside = np.flatnonzero((here.pivots > 0) & problem.selectable & ~problem.is_spike)
    best = outside[np.argsort(-(here.scores**2 / here.pivots)[outside])[:MOST_COMPLETIONS]]
    units = (problem.lead_of == lead for lead in problem.lead_of[best])
    return [Candidate((here.pivots < 0) ^ unit, by_least_squares=False) for unit in units]


def find_finalists(here: Scan, rng: np.random.Generator) -> Indices:
    """Whole units, and no spikes: here an effect in its spike counts as zero."""
    problem, members = here.problem, here.submodel.members
    is_slab, is_outside = ~problem.is_spike, here.pivots > 0
    inside = members[is_slab[members]]
    outside = np.flatnonzero(is_outside & is_slab & problem.selectable)
    if len(outside) <= FEW_COLUMNS:
        return np.union1d(inside, outside)

    blocks = _blocks(here, outside, problem.n_rows - len(inside))
    survivors = [_survivors(here, inside, block, rng) for block in blocks]
    if len(blocks) > 1:
        survivors.append(near_copies(here))
    elif len(outside) > FEW_SPARE_ROWS * problem.n_rows:
        survivors.append(_most_dependent(here, np.append(inside, outside)))
    links = here.closeness(here.member_rows())[(problem.selectable & is_slab)[members]][:, outside]
    count = min(FEW_COLUMNS, problem.n_rows // 4) * bool(len(links))
    linked = outside[np.argsort(-links.max(axis=0, initial=0.0))[:count]]
    chosen = problem.lead_of[np.concatenate([inside, linked, *survivors])]
    return np.flatnonzero(np.isin(problem.lead_of, chosen) & is_slab)


def _blocks(here: Scan, outside: Indices, spare_rows: int) -> list[Indices]:
    # The last columns need no rows of their own: their prior tells them apart.
    if len(outside) <= min(spare_rows + 2, LARGEST_FULL_MODEL):
        return [outside]
    size = int(np.clip(spare_rows // 2, FEW_COLUMNS // 2, LARGEST_BLOCK))
    leads = outside[here.problem.leads[outside]]
    likeliest = leads[np.argsort(-here.flip_log_odds[leads])]
    size = max(size * len(leads) // len(outside), 1)
    # Columns that depend on each other tend to be declared together, so that order is kept.
    covered = np.sort(likeliest[:MOST_BLOCKED])
    pieces = [
        *in_pieces(covered, -(-len(covered) // -(-len(covered) // size))),
        likeliest[: size // 2],
    ]
    blocks = [here.problem.columns_of(piece)[0] for piece in pieces]
    return [block[~here.problem.is_spike[block]] for block in blocks]


def _survivors(here: Scan, inside: Indices, block: Indices, rng: np.random.Generator) -> Indices:
    """The block's columns at the first peak of each view, with the columns `inside` held in."""
    columns, n_rows = np.append(inside, block), here.problem.n_rows
    sample = max(ROWS_PER_COLUMN * len(columns), LEAST_ROWS)
    rows = np.sort(rng.choice(n_rows, sample, replace=False)) if n_rows > 2 * sample else None
    found = [block[:0]]
    for _, model in _views(here, columns, np.arange(len(columns)) >= len(inside), rows):
        with suppress(CollinearError):
            peak = next(path_maxima(_lenient(model), np.arange(len(columns))))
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
    gram = _gram(here, columns, None)
    np.fill_diagonal(gram, gram.diagonal() * (1 + 1e-9) + 1e-300)
    with suppress(CollinearError):
        root = inverse_root(gram.copy())
        inflation = np.vecdot(root, root) * gram.diagonal()
        order = np.argsort(-inflation)[:FEW_COLUMNS]
        return columns[order[inflation[order] > 2 * np.median(inflation)]]
    return columns[:0]


def _views(
    here: Scan, columns: Indices, may_leave: Flags, rows: Indices | None
) -> Iterator[tuple[bool, LinearModel]]:
    """These columns' model at the present scales and, if any is unknown, by least squares."""
    problem, sites = here.problem, here.sites
    # The effects that stay are measured from where they are, which keeps large means out of it.
    origin = np.where(may_leave, 0.0, here.scores[columns])
    base = problem.offset + origin[~may_leave] @ problem.columns[columns[~may_leave]]
    slopes, chosen = sites.shifts - sites.weights * base, pick(problem.columns, columns)
    products, gram = inner_products(slopes[None], chosen)[0], _gram(here, columns, rows)
    units = np.where(may_leave, problem.lead_of[columns], -1)

    def model_with(variance: Floats, noise: float) -> LinearModel:
        mean = problem.slab_mean[columns]
        # A shared probability must not make a virtue of being in.
        log_odds = (problem.prior_log_odds + problem.boosts)[columns]
        log_odds = np.where(problem.pooled[columns], np.minimum(log_odds, 0.0), log_odds)
        log_odds = np.where(may_leave & problem.leads[columns], log_odds, 0.0)
        log_odds -= (np.log(variance) + mean**2 / variance) / 2
        moments = products / noise + (mean - origin) / variance
        return LinearModel(gram / noise, moments, 1 / variance, log_odds, units, problem.n_rows)

    variance = problem.slab_variance[columns]
    yield False, model_with(variance, 1.0)
    if not problem.scales:
        return
    noise, spare_rows = 1.0, problem.n_rows - len(columns)
    if any(scale.noise_power for scale in problem.scales) and spare_rows > 1:
        with suppress(CollinearError):
            plain = replace(model_with(variance, 1.0), precision=1e-9 * gram.diagonal() + 1e-300)
            explained = products @ plain.root(np.arange(len(columns)))
            total = slopes**2 @ (1 / sites.weights)
            # A sample of the rows can't show that nearly everything is explained.
            least = total * (1e-12 if rows is None else 0.05) + 1e-100
            noise = max(total - explained @ explained, least) / spare_rows
    is_unknown = np.any([scale.slab_powers[columns] for scale in problem.scales], axis=0)
    information = np.where(here.pivots > 0, here.pivots, -1 / here.pivots)[columns] - 1 / variance
    information = np.maximum(information, 1e-8 * gram.diagonal() + 1e-200)
    wide = WIDE_SLAB**2 * noise * problem.n_rows / information
    yield True, model_with(np.where(is_unknown, np.maximum(wide, variance), variance), noise)


def _gram(here: Scan, columns: Indices, rows: Indices | None) -> Floats:
    """X'DX, or its estimate from a sample of the rows."""
    problem, weights = here.problem, here.sites.weights
    if rows is None:
        weighted = problem.columns[columns] * np.sqrt(weights)
        return weighted @ weighted.T
    weighted = at_rows(pick(problem.columns, columns), rows)
    weighted *= np.sqrt(weights[rows] * len(weights) / len(rows))
    gram = weighted @ weighted.T
    # The sample may miss the few rows in which a rare column isn't zero.
    np.fill_diagonal(gram, np.maximum(gram.diagonal(), here.sites.squared_norms[columns] / 2))
    return gram


def _good_models(model: LinearModel) -> Iterator[Indices]:
    everything = np.arange(len(model.units))
    path = sorted(path_maxima(model, everything), key=lambda peak: -peak.log_posterior)
    yield from (peak.kept for peak in path[:MOST_PEAKS])
    for peak in islice(path_maxima(_lenient(model), everything), MOST_LENIENT_PEAKS):
        # A climb among many columns is slow, so there the plain path makes a start on it.
        yield (
            peak.kept
            if len(everything) <= FEW_COLUMNS
            else next(path_maxima(model, peak.kept)).kept
        )

    best, full = path[0], model.root(everything)
    inflation = np.vecdot(full, full)[best.kept] / best.variances * (model.units[best.kept] >= 0)
    order = np.argsort(-inflation)
    stay = np.flatnonzero(model.units < 0)
    explained = model.gram[:, stay] @ model.root(stay)
    partial = model.gram - explained @ explained.T
    lengths = np.sqrt(np.maximum(partial.diagonal(), 1e-300))
    waiting = best.kept[order[inflation[order] > REPLACEABLE]]
    for _ in range(MOST_BANS):
        if not len(waiting):
            return
        column = waiting[0]
        twins = np.abs(partial[column]) > TWIN_CORRELATION * lengths[column] * lengths
        banned = np.isin(model.units, model.units[twins | (everything == column)])
        rival = next(path_maxima(model, everything[~banned | (model.units < 0)]))
        # The columns that left with this one are of its set, and would give the same rival.
        waiting = waiting[np.isin(waiting, rival.kept)]
        if has_hope(
            best.log_posterior - rival.log_posterior, len(np.setxor1d(rival.kept, best.kept))
        ):
            yield rival.kept


def has_hope(deficit: float, n_flips: int) -> bool:
    """Whether a model this far below the best, and this many flips from it, is worth a climb."""
    return deficit < HOPELESS + HOPELESS_PER_FLIP * n_flips


def _lenient(model: LinearModel) -> LinearModel:
    sizes = np.bincount(model.units + 1)[model.units + 1]
    return replace(model, entry_log_odds=model.entry_log_odds + LENIENCE / sizes)
