"""A problem as a space of models: which columns each indicator switches, and at what prior cost.

The terms outside the mask are projected out of the other columns, and those are scaled to length
1. That makes the answers free of the columns' units and means.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.families.tables import Rows
from pymc_sparsevb.selection.averaging.evidence import EvidenceFormula
from pymc_sparsevb.selection.averaging.group_prior import GroupPrior

DEPENDENT = 1e-10  # the share of a column that the others must leave unexplained
# On columns of length 1. It keeps Newton's steps finite under separation, and changes nothing else.
FAINT_PRECISION = 1e-12


class SiteDesign(NamedTuple):
    """A weighted Gaussian linear model, as a `LinearTarget` of linear/updates.py."""

    columns: Floats
    weights: Floats
    shifts: Floats
    squared_norms: Floats
    precision: Floats
    prior_shift: Floats

    @classmethod
    def of(
        cls, columns: Floats, response: Floats, precision: Floats, prior_shift: Floats
    ) -> "SiteDesign":
        columns, weights = np.ascontiguousarray(columns), np.ones(columns.shape[1])
        return cls(
            columns, weights, response.copy(), np.vecdot(columns, columns), precision, prior_shift
        )


class ModelSpace(NamedTuple):
    """A model is a row of flags, one for each group whose indicator may be 0 or 1.

    Group g has the columns from starts[g] to starts[g + 1]. Those before starts[0] are always in,
    and the first `n_base` of them don't count towards a model's size.
    """

    design: SiteDesign
    # Its determinant is the prior's, or it only tells which columns are dependent. It may be empty.
    reference: SiteDesign
    formula: EvidenceFormula
    rows: Rows  # empty for a Gaussian response, which needs no iteration
    offset: Floats
    n_base: int
    starts: Indices
    costs: Floats  # each column's constant in the log evidence
    squares: Floats  # and in the sum of squares
    prior: GroupPrior
    n_groups: int
    most_columns: int
    functionals: Floats  # each term outside the mask, as a combination of the columns' effects


@dataclass(frozen=True)
class BackTransform:
    """The way back from a `ModelSpace` to the problem's own columns.

    `rest` holds the effects of the terms outside the mask, in the empty model.
    """

    order: Indices  # of the space's columns after the base, and then of the functionals
    lengths: Floats
    rest: Floats
    rest_root: Floats  # of its covariance there, over sigma^2
    n_columns: int
    log_g: float  # at the scales' reference values, under a g-prior
