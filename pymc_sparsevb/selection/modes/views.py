"""The Gaussian linear models on which backward elimination runs.

Unknown scales can hide a mode: with much noise and a narrow slab, no column looks useful. So some
columns are viewed twice: at the present scales, and as least squares would see them, with wide
slabs and the noise that the full model leaves.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.columns import at_rows, inner_products, pick
from pymc_sparsevb.selection.linear.cholesky import CollinearError
from pymc_sparsevb.selection.linear.sweep import Scan
from pymc_sparsevb.selection.modes.elimination import LinearModel

# A wide slab lets a column move the predictor by this many sds of the noise.
WIDE_SLAB = 30.0
# A lenient view gives every group this much more log odds. It keeps the larger models whose mass
# lies in their number, or in columns that each need several others.
LENIENCE = 2.0
RIDGE = 1e-9  # as a share of a Gram matrix's diagonal, it lets dependent columns have a factor
LEAST_WEIGHT = 1e-30  # of a site, as a share of the greatest; a row that says nothing has none
LEAST_INFORMATION = 1e-8  # the same share, for a column that the included ones explain
# The least share of the response's squares that counts as noise: from all rows, where only rounding
# sets a limit, and from a sample of them, which can't show that nearly everything is explained.
LEAST_NOISE, LEAST_SAMPLED_NOISE = 1e-12, 0.05


def linear_views(
    here: Scan, columns: Indices, may_leave: Flags, rows: Indices | None
) -> Iterator[tuple[bool, LinearModel]]:
    """These columns' model at the present scales and, if any scale is unknown, by least squares.

    Each comes with a flag for the second kind. `rows` is a sample for the Gram matrix, or None for
    all.
    """
    problem, sites = here.problem, here.sites
    # The effects that stay are measured from where they are, which keeps large means out of it.
    origin = np.where(may_leave, 0.0, here.scores[columns])
    base = problem.offset + origin[~may_leave] @ problem.columns[columns[~may_leave]]
    slopes, chosen = sites.shifts - sites.weights * base, pick(problem.columns, columns)
    products, gram = inner_products(slopes[None], chosen)[0], weighted_gram(here, columns, rows)
    groups = np.where(may_leave, problem.groups.of_column[columns], -1)

    def model_with(variance: Floats, noise: float) -> LinearModel:
        mean = problem.slab_mean[columns]
        # A shared probability must not make a virtue of being in.
        log_odds = problem.model_prior.entry_log_odds[columns]
        log_odds = np.where(
            problem.model_prior.is_shared[columns], np.minimum(log_odds, 0.0), log_odds
        )
        log_odds = np.where(may_leave & problem.groups.is_first[columns], log_odds, 0.0)
        log_odds -= (np.log(variance) + mean**2 / variance) / 2
        moments = products / noise + (mean - origin) / variance
        return LinearModel(gram / noise, moments, 1 / variance, log_odds, groups, problem.n_rows)

    variance = problem.slab_variance[columns]
    yield False, model_with(variance, 1.0)
    has_tails = problem.local_corrections is not None
    if not (problem.scales or has_tails):
        return
    noise, spare_rows = 1.0, problem.n_rows - len(columns)
    if any(scale.noise_power or scale.is_parameter for scale in problem.scales) and spare_rows > 1:
        with suppress(CollinearError):
            plain = replace(model_with(variance, 1.0), precision=RIDGE * gram.diagonal() + 1e-300)
            explained = products @ plain.root(np.arange(len(columns)))
            total = slopes**2 @ (1 / np.maximum(sites.weights, LEAST_WEIGHT * sites.weights.max()))
            least = total * (LEAST_NOISE if rows is None else LEAST_SAMPLED_NOISE) + 1e-100
            noise = max(total - explained @ explained, least) / spare_rows
    is_unknown = np.any([scale.slab_powers[columns] for scale in problem.scales], axis=0)
    is_unknown |= has_tails
    information = np.where(here.pivots > 0, here.pivots, -1 / here.pivots)[columns] - 1 / variance
    information = np.maximum(information, LEAST_INFORMATION * gram.diagonal() + 1e-200)
    wide = WIDE_SLAB**2 * noise * problem.n_rows / information
    yield True, model_with(np.where(is_unknown, np.maximum(wide, variance), variance), noise)


def weighted_gram(here: Scan, columns: Indices, rows: Indices | None) -> Floats:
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


def lenient(model: LinearModel) -> LinearModel:
    sizes = np.bincount(model.groups + 1)[model.groups + 1]
    return replace(model, entry_log_odds=model.entry_log_odds + LENIENCE / sizes)
