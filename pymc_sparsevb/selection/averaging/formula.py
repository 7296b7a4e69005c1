"""Fill in the evidence's formula for a problem: its kind, its constants and any nodes in g."""

import numpy as np
from scipy.special import logsumexp

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.selection.averaging.conjugacy import Conjugacy
from pymc_sparsevb.selection.averaging.evidence import (
    CONJUGATE,
    CRITERION,
    EMPIRICAL,
    KNOWN_NOISE,
    MIXTURE,
    PERFECT,
    EvidenceFormula,
    empty_table,
)
from pymc_sparsevb.selection.linear.cholesky import compress_rows
from pymc_sparsevb.selection.problem.scales import Scale

EXACT_FIT = 1e-22  # a share of the response's squares that only rounding leaves
# The nodes in log g are this many sds of the sharpest possible peak apart, which makes the
# trapezoid rule exact to rounding. No peak is taken to be flatter than this curvature.
NODE_SPACING, LEAST_CURVATURE = 0.8, 4
# A node is dropped if its log prior is this far below the prior's peak, beyond what a fit can make
# up for. -log(1 - R^2) is at most the second number in double precision.
PRIOR_DEPTH, MOST_LOG_FIT = 60, 40
LEAST_LOG_G = -25  # a smaller g shrinks every effect to nothing


def choose_formula(
    conjugacy: Conjugacy,
    criterion: str | None,
    columns: Floats,
    response: Floats,
    n_rows: int,
    degrees: int,
    most: int,
    ratio: float,
) -> EvidenceFormula:
    """The formula that suits the priors, or the criterion that takes their place.

    `columns` and `response` are what the terms outside the mask leave, with `degrees` of freedom. A
    model has at `most` so many columns. `ratio` is 1 / g at the scales' reference values.
    """
    shape = degrees / 2 + conjugacy.shape
    total = float(response @ response) + 2 * conjugacy.scale
    nothing = np.empty(0)
    formula = EvidenceFormula(
        kind=KNOWN_NOISE,
        shape=shape,
        total=total,
        degrees=float(degrees),
        perfect=0.0,
        volume=0.5,
        log_g=nothing,
        log_weights=nothing,
        table=np.empty((0, 0, 3)),
    )
    if conjugacy.noise is None:
        return formula
    if shape <= 0 or degrees < 1 or total == 0:
        raise UnsupportedModelError(
            "The terms outside the mask fit the response exactly, so its sigma has no posterior. "
            "See that the response varies, and that there are more rows than such terms."
        )
    if not criterion and conjugacy.mixture is None:
        return formula._replace(kind=CONJUGATE)

    # The last row of a triangle is what all the columns together leave.
    triangle = compress_rows(np.column_stack([columns, response]))
    left = triangle[-1, -1] ** 2 if len(triangle) > columns.shape[1] else 0.0
    formula = formula._replace(
        perfect=PERFECT * bool(left + 2 * conjugacy.scale <= EXACT_FIT * total)
    )
    if criterion == "eb-local":
        return formula._replace(kind=EMPIRICAL)
    if conjugacy.mixture is None:
        return formula._replace(kind=CRITERION, shape=n_rows / 2)
    log_g, log_weights = _nodes(conjugacy.mixture, ratio, most, shape)
    return formula._replace(
        kind=MIXTURE, log_g=log_g, log_weights=log_weights, table=empty_table(shape, most)
    )


def _nodes(mixture: Scale, ratio: float, most: int, shape: float) -> tuple[Floats, Floats]:
    """Values of log g and their log weights, for a trapezoid rule that resolves the peak."""
    nodes = 2 * mixture.slab_power * mixture.grid - np.log(ratio or 1)
    density, step = mixture.log_density, abs(nodes[1] - nodes[0])
    of_prior = np.abs(np.diff(density[density > density.max() - 1], 2)).max(initial=0) / step**2
    stride = (
        1
        if any(mixture.bounded)
        else max(int(NODE_SPACING / np.sqrt(max(most / 2, of_prior, LEAST_CURVATURE)) / step), 1)
    )
    # The data can favour a large g by up to this much, and a small one hardly at all.
    matters = (density > density.max() - PRIOR_DEPTH - MOST_LOG_FIT * shape * (nodes > 0)) & (
        nodes > LEAST_LOG_G
    )
    kept = np.flatnonzero(matters)[::stride][:: 1 if mixture.slab_power > 0 else -1]
    return nodes[kept], density[kept] - logsumexp(density[kept])
