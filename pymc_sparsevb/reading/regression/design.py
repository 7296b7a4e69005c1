"""Turn the form of a linear predictor into a design matrix: one column for each coefficient."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pymc_sparsevb.arrays import Array, Flags, Floats, Indices
from pymc_sparsevb.columns import Matrix, pick, stack
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.reading.affine.forms import (
    ABSENT,
    PER_VARIABLE,
    Factor,
    Form,
    Terms,
    as_matrix,
    centre_code,
    product,
)
from pymc_sparsevb.reading.regression.priors import OFF, ON, Priors, locate

ADVICE = "Give each coefficient at most one indicator of its own, as in X @ (gamma * beta)."
SINGLE_PRECISION = 1e-7  # some spellings of a link hold their constants so
ROUNDING = 1e-12  # as a share of an entry


@dataclass(frozen=True)
class Design:
    """The predictor is offset + sum_j effect_j * columns[j], with

        effect_j = shift[state, j] + scale[state, j] * beta[entries[state, j]]

    The state is ON when the column's indicator is 1, and OFF when it is 0. That state's effect is
    zero unless the column is `spiked`. Masked columns come first, and a column outside the mask has
    the indicator ABSENT. So has a `silenced` one, which is multiplied by zero.
    """

    columns: Matrix
    offset: Floats
    indicator: Indices
    entries: Indices  # they differ between the states only for a spike that is its own variable
    scale: Floats
    shift: Floats
    silenced: Flags

    @property
    def slab(self) -> Indices:
        return self.entries[ON]

    def of_entries(self, table: Floats) -> Floats:
        """A value for each state and column, from one for each state and slab entry."""
        return np.take_along_axis(table, self.entries, axis=1)

    @cached_property
    def spiked(self) -> Indices:
        return np.flatnonzero(self.scale[OFF])


@dataclass(frozen=True)
class _Table:
    """Terms that are the same in every row: scale * column * indicator * slab."""

    indicator: Indices
    slab: Indices
    scale: Floats
    columns: Matrix

    def take(self, chosen: Array | slice) -> "_Table":
        return _Table(
            self.indicator[chosen],
            self.slab[chosen],
            self.scale[chosen],
            pick(self.columns, chosen),
        )

    def dense(self) -> "_Table":
        return replace(self, columns=self.columns[:])


def read_design(predictor: Form, priors: Priors) -> Design:
    """Collect a predictor's terms into one column for each coefficient, and an offset."""
    (n_rows,) = predictor.shape
    tables = [_tabulate(part, n_rows) for part in predictor.parts]
    # With the masked terms first, the usual model's design is copied once and never reordered.
    tables.sort(key=lambda table: (table.slab < 0).all() * 2 + (table.indicator < 0).all())
    table = _Table(
        np.concatenate([table.indicator for table in tables]),
        np.concatenate([table.slab for table in tables]),
        np.concatenate([table.scale for table in tables]),
        stack([table.columns for table in tables]),
    )
    table = _merge_repeats(table)
    table, spikes = _split_spikes(table, priors)
    table, partners = _pair_spikes(table, spikes, priors)
    coefficients = np.flatnonzero(table.slab >= 0)
    switches = np.maximum(table.indicator[coefficients], priors.switch[table.slab[coefficients]])
    order = _declared_order(switches, table.slab[coefficients], priors)
    in_place = np.array_equal(coefficients[order], np.arange(len(order)))
    main = table.take(slice(len(order)) if in_place else coefficients[order])
    entries = np.array([main.slab, partners[main.slab]])
    own_spikes = np.where(entries[OFF] == main.slab, spikes[main.slab], 0.0)
    _check_pairing(main, own_spikes, priors)

    # In a centred mixture the indicator changes the prior, and leaves the predictor alone.
    centred = (main.indicator == ABSENT) & (switches[order] != ABSENT)
    scale = np.array([main.scale + own_spikes, np.where(centred, main.scale, spikes[entries[OFF]])])
    main = replace(main, indicator=switches[order])
    constants = table.take(table.slab < 0).dense()
    offset, shift = _fold_constants(main, scale[OFF] != 0, constants, priors)
    # Undo the rounding of sqrt(2) inside the link, so that beta is its own effect.
    scale = np.where(np.abs(np.abs(scale) - 1) < SINGLE_PRECISION, np.sign(scale), scale)
    # A coefficient that is multiplied by zero is never in, and its indicator sees no data.
    silenced = scale[ON] == 0
    if (silenced & (shift[ON] != 0)).any():
        raise UnsupportedModelError(
            "A non-centred coefficient has scale 0, which makes its effect a fixed number. "
            "Give it a positive scale, or move the term into an offset."
        )
    scale[ON, silenced], indicator = 1.0, np.where(silenced, ABSENT, main.indicator)
    return Design(main.columns, offset, indicator, entries, scale, shift, silenced)


def _split_spikes(table: _Table, priors: Priors) -> tuple[_Table, Floats]:
    """Take out the unmasked terms that repeat a masked one, and give their scale for each slab."""
    masked = np.full(len(priors.switch) + 1, ABSENT)
    switched = np.flatnonzero((table.slab >= 0) & (table.indicator != ABSENT))
    masked[table.slab[switched]] = switched
    hosts = np.where(table.indicator == ABSENT, masked[np.maximum(table.slab, ABSENT)], ABSENT)
    spikes, terms = np.zeros(len(priors.switch)), np.flatnonzero(hosts != ABSENT)
    if not len(terms):
        return table, spikes
    ratio, proportional = _ratios(table.columns[terms], table.columns[hosts[terms]])
    terms = terms[proportional]
    spikes[table.slab[terms]] = ratio[proportional] * table.scale[terms]
    return table.take(np.setdiff1d(np.arange(len(hosts)), terms)), spikes


def _pair_spikes(table: _Table, spikes: Floats, priors: Priors) -> tuple[_Table, Indices]:
    """Take out each term that acts only when its indicator is 0, if a slab has its column then.

    Returns each slab entry's spike, which is itself if it has no other. `spikes` is rescaled.
    """
    partners, is_masked = np.arange(len(spikes)), (table.slab >= 0) & (table.indicator != ABSENT)
    own = np.where(is_masked, spikes[np.maximum(table.slab, 0)], np.nan)
    is_spike = (own != 0) & (np.abs(table.scale + own) <= ROUNDING * np.abs(own))
    is_open, keep = own == 0, np.ones(len(own), bool)
    for term in np.flatnonzero(is_spike):
        hosts = np.flatnonzero(is_open & (table.indicator == table.indicator[term]))
        ratio, proportional = _ratios(
            table.columns[np.full(len(hosts), term)], table.columns[hosts]
        )
        if proportional.any() and priors.switch[table.slab[term]] == ABSENT:
            host = hosts[proportional.argmax()]
            partners[table.slab[host]] = table.slab[term]
            spikes[table.slab[term]] *= ratio[proportional.argmax()]
            is_open[host] = keep[term] = False
    return (table if keep.all() else table.take(keep)), partners


def _declared_order(indicator: Indices, slab: Indices, priors: Priors) -> Indices:
    """The entries of variables that are masked, even in part, and then those of the others."""
    variable = np.searchsorted([variable.start for variable in priors.slabs], slab, side="right")
    return np.lexsort((slab, ~np.isin(variable, variable[indicator >= 0])))


def _tabulate(terms: Terms, n_rows: int) -> _Table:
    """Factors that differ between rows are data; the others are part of the effect."""
    # One row can't show what differs between rows, so there the array with most axes is the data.
    data_rank = max([1, *(factor.rank for factor in terms.factors)]) if n_rows == 1 else np.inf
    same_variables = len(terms.indicator) == len(terms.slab) == 1
    data: list[Factor] = []
    scales = [np.ones((1, terms.count))]
    for factor in terms.factors:
        if same_variables:
            is_scale = len(factor.values) == 1 and factor.rank < data_rank
        else:
            is_scale = factor.values.size == 1 or factor.rank == PER_VARIABLE
        if is_scale and factor.sparse is None:
            scales.append(factor.values)
        else:
            data.append(factor)
    scale = product(scales)
    if len(terms.alive) > 1 or not same_variables:
        values = np.where(terms.alive, product(factor.dense for factor in data), 0.0)
        data = [Factor(values, 2)]
    values = as_matrix(data, (n_rows, terms.count))

    if same_variables:
        row = (terms.indicator[0], terms.slab[0], scale[0], terms.alive.any(axis=0))
        indicator, slab, scale, alive = np.broadcast_arrays(*row)
        table = _Table(indicator, slab, scale, values.T)
        return table if alive.all() else table.take(alive)

    # Rows name different variables, as in beta[group]: give each variable a column.
    indicator, slab, alive, scale, _ = np.broadcast_arrays(*terms.arrays[:3], scale, values)
    first, which = _distinct(indicator[alive], slab[alive])
    columns = csr_array((values[alive], (which, np.nonzero(alive)[0])), (len(first), n_rows), float)
    return _Table(indicator[alive][first], slab[alive][first], scale[alive][first], columns)


def _distinct(indicator: Indices, slab: Indices) -> tuple[Indices, Indices]:
    """The first term with each pair of variables, and each term's place among those."""
    keys = (indicator.astype(np.int64) << 32) + slab
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _merge_repeats(table: _Table) -> _Table:
    """Add up the terms that share their variables, and drop those that cancel."""
    variable = np.flatnonzero(table.slab >= 0)
    if len(np.unique(table.slab[variable])) == len(variable):
        return table
    table = table.dense()
    # The first term sets the effect's scale, so it should be the design and not, say, its mean.
    table = table.take(np.argsort((table.columns == 1).all(axis=1), kind="stable"))
    first, which = _distinct(table.indicator, table.slab)
    totals = np.zeros((len(first), table.columns.shape[1]))
    np.add.at(totals, which, table.columns * table.scale[:, None])
    merged = table.take(first)
    ratio, proportional = _ratios(totals, merged.columns)
    proportional &= (ratio != 0) | (merged.scale == 0)  # a column that cancels is one of zeros
    fallback = np.where(merged.scale == 0, 1.0, merged.scale)
    merged.columns[~proportional] = (totals / fallback[:, None])[~proportional]
    merged.scale[:] = np.where(proportional, ratio, fallback)
    vanishes = ~totals.any(axis=1)
    has_other = np.isin(merged.slab, merged.slab[~vanishes | (merged.indicator >= 0)])
    elsewhere = np.isin(merged.slab, merged.slab[~vanishes])
    return merged.take(~(vanishes & np.where(merged.indicator >= 0, elsewhere, has_other)))


def _ratios(rows: Floats, bases: Floats) -> tuple[Floats, Flags]:
    """The multiple of each base that is nearest to its row, and whether it equals that row."""
    norms = np.vecdot(bases, bases)
    ratio = np.divide(np.vecdot(rows, bases), norms, out=np.ones_like(norms), where=norms > 0)
    error = np.abs(rows - ratio[:, None] * bases).max(axis=1)
    return ratio, error <= ROUNDING * np.abs(rows).max(axis=1)


def _check_pairing(table: _Table, spikes: Floats, priors: Priors) -> None:
    if not len(table.slab):
        raise UnsupportedModelError(f"The predictor has no coefficient. {ADVICE}")
    slabs, counts = np.unique(table.slab, return_counts=True)
    switch = priors.switch[table.slab]
    wrong = (table.indicator != ABSENT) & (switch != ABSENT) & (switch != table.indicator)
    wrong |= (spikes != 0) & (np.abs(table.scale + spikes) <= ROUNDING * np.abs(spikes))
    if counts.max() > 1 or wrong.any():
        slab = slabs[counts.argmax()] if counts.max() > 1 else table.slab[wrong.argmax()]
        masks = {
            locate(priors.indicators, k).name for k in table.indicator[table.slab == slab] if k >= 0
        }
        raise UnsupportedModelError(
            f"An entry of {locate(priors.slabs, slab).name!r} is not simply switched off by a 0 in "
            f"{quoted(sorted(masks))}: it has several indicators, as the unknown mean of a "
            "masked slab does, or an effect only when its indicator is 0. "
            f"{ADVICE} Or use pm.sample."
        )


def _fold_constants(
    main: _Table, spiked: Flags, constants: _Table, priors: Priors
) -> tuple[Floats, Floats]:
    """The offset, and in both states the part of each effect that doesn't come from its slab."""
    # The extra last entry answers for ABSENT.
    by_indicator = np.full(len(priors.probability) + 1, ABSENT)
    by_slab = np.full(len(priors.switch) + 1, ABSENT)
    masked = main.indicator >= 0
    by_indicator[main.indicator[masked]] = np.flatnonzero(masked)
    by_slab[main.slab] = np.arange(len(main.slab))
    switched, own = constants.indicator >= 0, by_slab[centre_code(constants.slab)]
    fits = (own >= 0) & ((main.indicator[own] == constants.indicator) | (~switched & spiked[own]))
    host = np.where(fits, own, np.where(switched, by_indicator[constants.indicator], ABSENT))

    ratio, proportional = _ratios(constants.columns, main.columns[host])
    folds = proportional & (host >= 0)
    stray = switched & ~folds & (constants.scale != 0) & constants.columns.any(axis=1)
    if stray.any():
        name = locate(priors.indicators, constants.indicator[stray][0]).name
        raise UnsupportedModelError(
            f"{name!r} switches a fixed term of the predictor, with no Normal coefficient of "
            f"its own. {ADVICE}"
        )
    amounts = ratio * constants.scale
    on, always = (
        np.bincount(host[f], amounts[f], len(main.slab)) for f in (folds, folds & ~switched)
    )
    return constants.scale[~folds] @ constants.columns[~folds], np.array(
        [on, always * spiked], float
    )
