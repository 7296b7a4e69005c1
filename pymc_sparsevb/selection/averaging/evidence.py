"""A Gaussian model's evidence and shrinkage, from its size k and the share left unexplained.

With z = -log of that share, and noise whose variance is inverse gamma a posteriori, the log Bayes
factor of least squares on the (penalised) design is `shape` * z. Under a g-prior it is

    -k/2 log(1 + g) - shape log(1 - u (1 - exp(-z))),    u = g / (1 + g),

which is maximised over g for local empirical Bayes, and integrated over it for a mixture.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import helper, inlined

# The kinds of formula. CRITERION is BIC or AIC, EMPIRICAL maximises over g, and MIXTURE integrates.
KNOWN_NOISE, CONJUGATE, CRITERION, EMPIRICAL, MIXTURE = range(5)
# Shares that rounding alone leaves: in an ill-conditioned model, and at the least.
PERFECT, LEAST_SHARE = 1e-12, 1e-16
# With fewer residual degrees of freedom, some of very many models fit that well by chance.
CONVINCING = 3
KNOTS_PER_UNIT = 40  # of the table's log(1 + shape z), for cubic interpolation
LOG_INTEGRAL, MEAN_U, MEAN_U_SQUARED = range(3)  # the last axis of the table
NEGLIGIBLE_NODE = 25  # in log weight below the peak; past the peak, the later nodes are less still
# Where perfect fits have infinite evidence, the limit keeps only the smallest of them.
PERFECT_BONUS, PERFECT_STEP = 1e7, 60.0


class EvidenceFormula(NamedTuple):
    """The constants from which every model's evidence follows. formula.py chooses them."""

    kind: int
    shape: float
    total: float  # the sum of squares that the empty model leaves, with the noise prior's part
    degrees: float  # of freedom of the empty model's residuals
    perfect: float  # the share that counts as none; 0 if no model can fit exactly
    volume: float  # 1/2 if the determinants count, and 0 if they cancel or are left out
    log_g: Floats  # for a mixture: nodes, and their log prior weights
    log_weights: Floats
    table: Floats  # by k and log(1 + shape z): the log integral, E u and E u^2; NaN until needed


class Evidence(NamedTuple):
    """A model's log evidence, and the moments of its shrinkage u and its noise.

    Given the model, an effect is u b + sqrt(u) sigma e, for the least-squares estimate b and its
    error e.
    """

    log_evidence: float
    shrinkage: float  # E u
    square: float  # E u^2
    noise: float  # E sigma^2
    slab_noise: float  # E u sigma^2


def empty_table(shape: float, most: int) -> Floats:
    knots = int(math.log1p(-shape * math.log(LEAST_SHARE)) * KNOTS_PER_UNIT) + 5
    return np.full((most + 1, knots, 3), np.nan)


@inlined
def evaluate_evidence(formula: EvidenceFormula, size: int, explained: float) -> Evidence:
    """The evidence of a model with `size` columns, which explain this sum of squares."""
    if formula.kind == KNOWN_NOISE:
        return Evidence(explained / 2, 1.0, 1.0, 1.0, 1.0)
    share = max(1 - explained / formula.total, formula.perfect, LEAST_SHARE)
    spare, z = formula.degrees - size, -math.log(share)
    log_evidence, shrinkage, square = formula.shape * z, 1.0, 1.0
    if formula.kind == EMPIRICAL:
        g = max((1 / share - 1) * spare / max(size, 1) - 1, 0.0)
        shrinkage, square = g / (1 + g), (g / (1 + g)) ** 2
        log_evidence = (
            formula.shape * (math.log1p(g) - math.log1p(g * share)) - size * math.log1p(g) / 2
        )
    elif formula.kind == MIXTURE:
        log_evidence, shrinkage, square = _look_up(formula, size, z)
    if share == formula.perfect and spare >= CONVINCING:
        log_evidence = PERFECT_BONUS - PERFECT_STEP * size
    if formula.kind == CRITERION:
        noise = formula.total * share / max(spare, 1)
        return Evidence(log_evidence, 1.0, 1.0, noise, noise)
    # With too few rows the noise has no finite mean, and the clip only keeps the sums usable.
    base_noise = formula.total / max(2 * formula.shape - 2, 1e-9)
    noise = base_noise * max(1 - shrinkage + shrinkage * share, 0.0)
    return Evidence(
        log_evidence,
        shrinkage,
        square,
        noise,
        base_noise * max(shrinkage - square + square * share, 0.0),
    )


@inlined
def _look_up(formula: EvidenceFormula, size: int, z: float) -> tuple[float, float, float]:
    """Cubic interpolation through the four nearest knots."""
    position = math.log1p(formula.shape * z) * KNOTS_PER_UNIT
    first = max(int(position) - 1, 0)
    s, table = position - first, formula.table[size]
    weights = (
        -(s - 1) * (s - 2) * (s - 3) / 6,
        s * (s - 2) * (s - 3) / 2,
        -s * (s - 1) * (s - 3) / 2,
        s * (s - 1) * (s - 2) / 6,
    )
    value = shrinkage = square = 0.0
    for k in range(4):
        if math.isnan(table[first + k, LOG_INTEGRAL]):
            _integrate(formula, size, first + k)
        value += weights[k] * table[first + k, LOG_INTEGRAL]
        shrinkage += weights[k] * table[first + k, MEAN_U]
        square += weights[k] * table[first + k, MEAN_U_SQUARED]
    return value + (formula.shape - size / 2) * z, shrinkage, square


@helper
def _integrate(formula: EvidenceFormula, size: int, knot: int) -> None:
    """Fill a knot. Its value leaves out the part that is linear in z, which is most of it."""
    z = math.expm1(knot / KNOTS_PER_UNIT) / formula.shape
    share, top, mass, first, second = math.exp(-z), -np.inf, 0.0, 0.0, 0.0
    for node in range(len(formula.log_g)):
        g = math.exp(formula.log_g[node])
        log_density = formula.log_weights[node] + (formula.shape - size / 2) * math.log1p(g)
        log_density -= formula.shape * math.log1p(g * share)
        if log_density < top - NEGLIGIBLE_NODE and g * share > 1 + 2 * formula.shape:
            break
        fade, weight = (
            (math.exp(top - log_density), 1.0)
            if log_density > top
            else (1.0, math.exp(log_density - top))
        )
        top, u = max(top, log_density), g / (1 + g)
        mass, first, second = (
            mass * fade + weight,
            first * fade + weight * u,
            second * fade + weight * u * u,
        )
    # Another thread takes the knot as filled once its first entry is, so that goes last.
    formula.table[size, knot, MEAN_U_SQUARED], formula.table[size, knot, MEAN_U] = (
        second / mass,
        first / mass,
    )
    formula.table[size, knot, LOG_INTEGRAL] = top + math.log(mass) - (formula.shape - size / 2) * z
