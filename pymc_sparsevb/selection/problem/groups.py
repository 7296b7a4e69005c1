"""Which columns each indicator switches.

A group is the set of columns with one indicator. Most groups have a single column. A group is named
by the number of its first column, so one array can hold a value for each column or for each group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_sparsevb.arrays import Flags, Indices


@dataclass(frozen=True)
class Groups:
    """The last columns are the spikes of any two-Normal mixtures.

    A spike is a copy of one of the columns `spiked`, in the same group, and is included just when
    that column is not.
    """

    indicators: Indices  # each column's, or -1 if it has none; empty if every column has its own
    spiked: Indices
    selectable: Flags  # the columns that the prior allows to be both in and out

    @cached_property
    def of_column(self) -> Indices:
        """The group of each column."""
        own = np.arange(len(self.selectable))
        if not len(self.indicators):
            return own
        _, first, inverse = np.unique(self.indicators, return_index=True, return_inverse=True)
        return np.where(self.indicators < 0, own, first[inverse])

    @cached_property
    def is_first(self) -> Flags:
        """The first column of each group."""
        return self.of_column == np.arange(len(self.selectable))

    @cached_property
    def can_flip(self) -> Flags:
        """The first column of each selectable group."""
        return self.selectable & self.is_first

    @cached_property
    def is_single(self) -> Flags:
        """The selectable columns that are alone in their group."""
        return self.selectable & (np.bincount(self.of_column)[self.of_column] == 1)

    @cached_property
    def wide(self) -> dict[int, Indices]:
        """The columns of each selectable group that has several."""
        columns = np.flatnonzero(self.selectable & ~self.is_single)
        columns = columns[np.argsort(self.of_column[columns], kind="stable")]
        pieces = np.split(columns, np.flatnonzero(self.is_first[columns])[1:])
        return {int(piece[0]): piece for piece in pieces if len(piece)}

    @cached_property
    def is_spike(self) -> Flags:
        return np.arange(len(self.selectable)) >= len(self.selectable) - len(self.spiked)

    def columns_of(self, groups: Indices) -> tuple[Indices, Indices]:
        """The columns of these groups, one group after another, and how many each has."""
        if not self.wide or not len(groups):
            return groups, np.ones_like(groups)
        pieces = [self.wide.get(group, [group]) for group in groups.tolist()]
        return np.concatenate(pieces), np.fromiter(map(len, pieces), np.intp)

    def switch_on(self, is_on: Flags) -> Indices:
        """The included columns, given each group's indicator at the place of its first column."""
        return np.flatnonzero(is_on[self.of_column] != self.is_spike)
