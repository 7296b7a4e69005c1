"""Many sparse columns that are always in, such as a random intercept for each subject.

With Z those columns, u their effects less the prior means, and X the other columns,

    predictor = X effects + Z u = (X - Z A) effects + Z v,    where    v = u + A effects.

A is the regression of X on Z, shrunk as the prior of u shrinks it. So v is nearly independent of
the effects a posteriori, and a flip can hold it fixed at no loss. The prior of u = v - A effects
then is one more row of data for each u, with the design -A and the response 0.

The moves see only these longer columns, whose number doesn't grow with the groups. v moves on its
own, one entry at a time. Any A leaves the posterior as it is, so a rough one will do.
"""

from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices


class SparseColumns(NamedTuple):
    """Z by columns: g has the `values` in the `rows` from starts[g] to starts[g + 1].

    The prior sd of u_g is sds[g] * exp(powers[classes[g]] @ log_scales).
    """

    starts: Indices
    rows: Indices
    values: Floats
    sds: Floats
    classes: Indices
    powers: Floats

    @classmethod
    def none(cls) -> "SparseColumns":
        numbers, empty = np.empty(0, np.intp), np.empty(0)
        return cls(np.zeros(1, np.intp), numbers, empty, empty, numbers, np.empty((0, 0)))

    def sds_at(self, log_scales: Floats) -> Floats:
        return self.sds * np.exp(self.powers @ log_scales)[self.classes]

    def times(self, effects: Floats, n_rows: int) -> Floats:
        """Z effects, and then the effects themselves for the prior's rows."""
        products = self.values * effects.repeat(np.diff(self.starts))
        return np.append(np.bincount(self.rows, products, n_rows), effects)
