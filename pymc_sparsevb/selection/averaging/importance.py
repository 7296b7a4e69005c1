"""Importance sampling within each model of a non-Gaussian regression.

Laplace's method takes a model's posterior to be the Gaussian at its mode. With few events, or near
separation, the real one is skewed and far wider. In the coordinates z that make that Gaussian
standard, let f(z) be the posterior density over its value at the mode. Then

    evidence / Laplace's = integral of f(z) dz / (2 pi)^(k/2).

The draws come in opposite pairs from a Student t. Each sum over them is divided by the same sum for
the Gaussian that has the t's centre and shape, whose true value is known, so little noise is left
where the posterior is nearly Gaussian. Where a pilot run shows that it isn't, the centre and shape
are first moved to the weighted moments of further runs (population Monte Carlo).
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.compiled import allocating, helper, kernel
from pymc_sparsevb.families.tables import log_likelihood
from pymc_sparsevb.selection.averaging.refit import ModelFit, add_moments, fit
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.sums import FIRST, INCLUSION, SECOND, TOTAL_WEIGHT
from pymc_sparsevb.selection.linear.updates import PREDICTOR, add_to_predictor

PILOT_DRAWS = 16  # enough to tell a nearly Gaussian posterior from a skewed one
SPARE_DEGREES = 4  # the t has this many degrees of freedom more than it has dimensions
# The root-mean-square log weight above which the proposal adapts: always, and if that is cheap
# beside the draws that the model will get.
POOR_FIT, FAIR_FIT = 2.0, 0.4
# A step of adaptation has the first number of draws, and the second for each dimension. Its weights
# are flattened until their effective size is this share of the draws.
STEP_DRAWS, STEP_DRAWS_EACH, STEP_SHARE = 96, 24, 0.2
MOST_STEPS = 60  # a separated model under a wide prior needs dozens
SETTLED_STEPS = 2  # so many running without flattening end the adaptation
# The flattening power is halved until it is this small, and then falls faster.
SMALL_POWER, FASTER = 1e-3, 16


class Weighed(NamedTuple):
    """What `weigh_models` writes. The sums are as from `empty_sums`."""

    ratios: Floats  # of each model's evidence to Laplace's
    variances: Floats  # of the logs of those estimates
    exact_sums: Floats
    laplace_sums: Floats
    shares: Floats  # of each draw in its model
    effects: Floats  # of each draw in turn, for its model's columns in order


class _Proposal(NamedTuple):
    """The effects are centre + root u, where u is a standard t."""

    centre: Floats
    root: Floats
    log_volume: Floats  # one entry: log det root, less that of Laplace's


@kernel
def weigh_models(
    space: ModelSpace,
    fitted: ModelFit,
    models: Flags,
    weights: Floats,
    counts: Indices,
    out: Weighed,
    rng: np.random.Generator,
) -> None:
    """Make an even number of draws, `counts`, in each model. `weights` are Laplace's."""
    collapsed, draw, entry = fitted.collapsed, 0, 0
    for row in range(len(models)):
        evidence, _ = fit(space, fitted, models[row], False)
        add_moments(space, fitted, evidence, weights[row], out.laplace_sums)
        size, count = collapsed.size[0], counts[row]
        proposal = _Proposal(np.empty(size), np.empty((size, size)), np.zeros(1))
        for a in range(size):
            proposal.centre[a] = collapsed.effects[a] = collapsed.mean[a]
            for b in range(size):
                proposal.root[a, b] = collapsed.root[a, b]
        peak = _log_posterior(space, fitted)

        _, _, exact, gaussian = _draw(space, fitted, proposal, peak, PILOT_DRAWS, rng)
        mean_square, step_draws = 0.0, STEP_DRAWS + STEP_DRAWS_EACH * size
        for k in range(PILOT_DRAWS):
            mean_square += min((exact[k] - gaussian[k]) ** 2, 1e6) / PILOT_DRAWS
        if mean_square > (FAIR_FIT if count > 2 * step_draws else POOR_FIT) ** 2:
            _adapt(space, fitted, proposal, peak, step_draws, rng)

        _, effects, exact, gaussian = _draw(space, fitted, proposal, peak, count, rng)
        ratio = math.exp(_normalise(exact, 1.0, exact) - _normalise(gaussian, 1.0, gaussian))
        out.ratios[row], out.variances[row] = ratio, 0.0
        for k in range(count):
            gap, partner = exact[k] - gaussian[k], exact[k ^ 1] - gaussian[k ^ 1]
            out.variances[row] += gap * gap + max(gap * partner, 0.0)
            out.shares[draw + k] = exact[k]
            for a in range(size):
                out.effects[entry + k * size + a] = effects[k, a]
        draw, entry = draw + count, entry + count * size
        _add_exact_moments(
            space, fitted, proposal, effects, exact, gaussian, weights[row] * ratio, out.exact_sums
        )


@helper
def _log_posterior(space: ModelSpace, fitted: ModelFit) -> float:
    """At the included effects, up to a constant. Rows beyond the data's hold Gaussian priors."""
    collapsed, design, n_data = fitted.collapsed, fitted.design, len(space.rows.counts)
    predictor, total = fitted.row_work[PREDICTOR, : len(design.weights)], 0.0
    for i in range(len(predictor)):
        predictor[i] = fitted.base[i]
    add_to_predictor(design.columns, collapsed, predictor)
    for position in range(collapsed.size[0]):
        j, effect = collapsed.indices[position], collapsed.effects[position]
        total += effect * (design.prior_shift[j] - design.precision[j] * effect / 2)
    for i in range(n_data, len(predictor)):
        total -= (design.shifts[i] - predictor[i]) ** 2 / 2
    return total + log_likelihood(space.rows, predictor[:n_data])


@allocating
def _draw(
    space: ModelSpace,
    fitted: ModelFit,
    proposal: _Proposal,
    peak: float,
    count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Standard draws, their effects, and their log weights for the posterior and the Gaussian."""
    size, degrees = len(proposal.centre), len(proposal.centre) + SPARE_DEGREES
    scores, effects = np.empty((count, size)), np.empty((count, size))
    exact, gaussian = np.empty(count), np.empty(count)
    for k in range(count):
        radius = 0.0 if k % 2 else math.sqrt(degrees / (2 * rng.standard_gamma(degrees / 2)))
        square = 0.0
        for a in range(size):
            scores[k, a] = -scores[k - 1, a] if k % 2 else radius * rng.standard_normal()
            square += scores[k, a] ** 2
        for a in range(size):
            effect = proposal.centre[a]
            for b in range(size):
                effect += proposal.root[a, b] * scores[k, b]
            effects[k, a] = fitted.collapsed.effects[a] = effect
        log_t = -(degrees + size) / 2 * math.log1p(square / degrees)
        log_density = _log_posterior(space, fitted) - peak
        exact[k] = (
            (log_density if log_density > -1e100 else -1e100) + proposal.log_volume[0] - log_t
        )
        gaussian[k] = -square / 2 - log_t
    return scores, effects, exact, gaussian


@helper
def _normalise(logs: Floats, power: float, shares: Floats) -> float:
    """Write the weights' shares, after raising them to a power. Returns the log of their sum."""
    top, total = -np.inf, 0.0
    for each in logs:
        top = max(top, each)
    for k in range(len(logs)):
        shares[k] = math.exp(power * (logs[k] - top))
        total += shares[k]
    for k in range(len(logs)):
        shares[k] /= total
    return power * top + math.log(total)


@allocating
def _adapt(
    space: ModelSpace,
    fitted: ModelFit,
    proposal: _Proposal,
    peak: float,
    count: int,
    rng: np.random.Generator,
) -> None:
    """Match the proposal to the weighted draws, until two steps running need no flattening."""
    size, shares, settled = len(proposal.centre), np.empty(count), 0
    mean, factor = np.empty(size), np.empty((size, size))
    for _ in range(MOST_STEPS):
        scores, _, logs, _ = _draw(space, fitted, proposal, peak, count, rng)
        power, effective = 2.0, 0.0
        while effective < STEP_SHARE * count:
            power /= 2 if power > SMALL_POWER else FASTER
            _normalise(logs, power, shares)
            effective = 0.0
            for share in shares:
                effective += share * share
            effective = 1 / effective

        # A Cholesky factor of the weighted covariance, in which the old shape counts as some draws.
        old = size / (size + effective)
        for a in range(size):
            mean[a] = 0.0
            for k in range(count):
                mean[a] += shares[k] * scores[k, a]
            for b in range(a + 1):
                entry = 0.0
                for k in range(count):
                    entry += shares[k] * (scores[k, a] - mean[a]) * (scores[k, b] - mean[b])
                entry = (1 - old) * entry + old * (a == b)
                for c in range(b):
                    entry -= factor[a, c] * factor[b, c]
                factor[a, b] = math.sqrt(entry) if a == b else entry / factor[b, b]
            proposal.log_volume[0] += math.log(factor[a, a])
        for a in range(size):
            for b in range(size):
                proposal.centre[a] += proposal.root[a, b] * mean[b]
                entry = 0.0
                for c in range(b, size):
                    entry += proposal.root[a, c] * factor[c, b]
                proposal.root[a, b] = entry
        settled = settled + 1 if power == 1 else 0
        if settled == SETTLED_STEPS:
            return


@allocating
def _add_exact_moments(
    space: ModelSpace,
    fitted: ModelFit,
    proposal: _Proposal,
    effects: Floats,
    exact: Floats,
    gaussian: Floats,
    weight: float,
    sums: Floats,
) -> None:
    """As `add_moments`, for each included column and then each term outside the mask."""
    indices, size = fitted.collapsed.indices, len(proposal.centre)
    loadings, gaps = np.empty(size), np.empty(len(exact))
    for term in range(size + len(space.functionals)):
        for a in range(size):
            loadings[a] = term == a if term < size else space.functionals[term - size, indices[a]]
        first, last = (term, term + 1) if term < size else (0, size)
        centre = known = shift = spread = seen = 0.0
        for b in range(size):
            centre += loadings[b] * proposal.centre[b]
            entry = 0.0
            for a in range(first, last):
                entry += loadings[a] * proposal.root[a, b]
            known += entry * entry
        for k in range(len(exact)):
            gaps[k] = -centre
            for a in range(first, last):
                gaps[k] += loadings[a] * effects[k, a]
            shift += exact[k] * gaps[k]
        for k in range(len(exact)):
            spread += exact[k] * (gaps[k] - shift) ** 2
            seen += gaussian[k] * gaps[k] ** 2
        # Part of the Gaussian's correction, since a whole ratio of few draws would be biased.
        variance = max(spread + min(spread / (seen + 1e-300), 1.0) * (known - seen), 0.0)
        place = indices[term] if term < size else len(space.costs) + term - size
        sums[INCLUSION, place] += weight
        sums[FIRST, place] += weight * (centre + shift)
        sums[SECOND, place] += weight * ((centre + shift) ** 2 + variance)
    sums[TOTAL_WEIGHT] += weight
