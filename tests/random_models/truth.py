"""A case's true inclusion probabilities, from NumPy and SciPy alone.

1. Every model of the core is scored at every node of a grid over the unknown scales. Call such a
   pair a state. No search is involved, so no mode of the core can be missed.
2. Given a state, the crowd's columns are taken as independent, each with its odds of being added
   alone. That completes an approximate posterior q, which gives every model some probability and
   whose inclusion probabilities Q_k are plain sums.
3. Importance sampling corrects q. With w = p(y, model, scales) / q(model, scales),

       pip_k / (1 - pip_k) = Q_k / (1 - Q_k) * E_q[w | gamma_k = 1] / E_q[w | gamma_k = 0].

   Models are drawn from q tilted towards each indicator's rarer value, so that small probabilities
   are as accurate, relatively, as large ones.

A Gaussian response without a crowd needs only the first step. The last step would overlook a set
of the crowd that matters only together, but those columns are independent noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from tests.random_models import gaussian, glm
from tests.random_models.enumeration import (
    Table,
    enumerate_core,
    family_module,
    forward_selection,
    model_bits,
)

SMALLEST = 0.001
FIRST_DRAWS = 1500
NEGLIGIBLE_NATS = 30


@dataclass(frozen=True)
class Truth:
    """Each indicator's inclusion probability, and the standard error of that number.

    The error includes the mass that was left out. `is_hidden` says that forward selection takes
    no more than half of a planted set whose mean inclusion probability is above 0.1.
    """

    pip: np.ndarray
    error: np.ndarray
    is_hidden: bool


@dataclass(frozen=True)
class Approximation:
    """q: the states' core models, nodes and masses, and the crowd's log odds in `odds[row]`."""

    table: Table
    model: np.ndarray
    node: np.ndarray
    mass: np.ndarray
    row: np.ndarray
    odds: np.ndarray
    left_out: float


def approximate(case, table):
    scores, bits = table.scores, model_bits(len(case.core))
    model, node = np.nonzero(scores > scores.max() - NEGLIGIBLE_NATS)
    logs = scores[model, node]
    left_out = table.edge_mass + abs(np.expm1(logsumexp(logs) - logsumexp(scores)))
    row, odds = np.zeros(len(model), int), np.empty((1, 0))
    if case.crowd.any():
        # The leading states and the best of each size get odds of their own; the rest, an average.
        sizes, order = bits.sum(1)[model], np.argsort(-logs)
        best_of_size = order[np.unique(sizes[order], return_index=True)[1]]
        own = np.union1d(order[: 20_000 if case.family == "Gaussian" else 4000], best_of_size)
        gamma = np.zeros((len(own), len(case.crowd)), bool)
        gamma[:, case.core] = bits[model[own]]
        scales = table.sigma[node[own]], table.tau[node[own]]
        odds = family_module(case).score_crowd(case, gamma, *scales)
        odds += (case.log_prior(sizes[own] + 1) - case.log_prior(sizes[own]))[:, None]
        odds = np.vstack([np.log(softmax(logs[own]) @ np.exp(odds)), odds])
        row[own] = 1 + np.arange(len(own))
        logs = logs + np.logaddexp(0, odds).sum(1)[row]
    return Approximation(table, model, node, softmax(logs), row, odds, left_out)


def marginals(case, q):
    """The probabilities under q that each indicator is 0 (first row) and 1 (second row)."""
    bits = model_bits(len(case.core))
    by_model, by_row = np.bincount(q.model, q.mass, len(bits)), np.bincount(q.row, q.mass)
    result = np.empty((2, len(case.crowd)))
    result[:, case.core] = by_model @ ~bits, by_model @ bits
    result[:, case.crowd] = by_row @ expit(-q.odds), by_row @ expit(q.odds)
    return result


def draw_models(case, q, count, rng):
    """States and models drawn from q t, and their tilts t = t_0 + sum_k c_k [gamma_k is rare].

    The kth term gives an indicator's rarer value its share of the draws. t_0 flattens the states'
    masses, in case Laplace's method has underrated some.
    """
    shares = marginals(case, q)
    rare = shares.argmin(0).astype(bool) | case.crowd
    chance = np.where(rare, shares[1], shares[0])
    boost = 1 / np.maximum(chance, SMALLEST)
    flatten = 1 / np.sqrt(q.mass)
    base = max(1, boost @ chance / 8) * (1 + flatten / (q.mass @ flatten))
    bits, added = model_bits(len(case.core)), expit(q.odds)
    core_tilt = base + ((bits == rare[case.core]) @ boost[case.core])[q.model]
    tilted = q.mass * (core_tilt + (added @ boost[case.crowd])[q.row])
    states = rng.choice(len(tilted), count, p=tilted / tilted.sum())

    # Choose a term of the tilt. If it is a column's of the crowd, that column is in.
    added = added[q.row[states]]
    terms = np.c_[added * boost[case.crowd], core_tilt[states]].cumsum(1)
    chosen = (terms < rng.random((count, 1)) * terms[:, -1:]).sum(1)
    others = (rng.random(added.shape) < added) | (chosen[:, None] == np.arange(added.shape[1]))
    gamma = np.empty((count, len(case.crowd)), bool)
    gamma[:, case.core], gamma[:, case.crowd] = bits[q.model[states]], others
    return states, gamma, core_tilt[states] + others @ boost[case.crowd]


def log_weights(case, q, states, gamma, rng):
    """log w for each draw, up to a constant. Outside the Gaussian family, w is an estimate."""
    table, nodes = q.table, q.node[states]
    keys = np.c_[np.packbits(gamma, axis=1), nodes.astype(np.int32)[:, None].view(np.uint8)]
    keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    distinct = case, gamma[first], table.sigma[nodes[first]], table.tau[nodes[first]]
    if case.family == "Gaussian":
        evidence = gaussian.log_evidence(*distinct)[which]
    else:
        evidence = glm.sample_log_evidence(*distinct, which, rng)
    exact = evidence + case.log_prior(gamma.sum(1)) + table.log_weight[nodes]
    crowd = (q.odds[q.row[states]] * gamma[:, case.crowd]).sum(1)
    return exact - table.scores[q.model[states], nodes] - crowd


def correct(case, q, count, rng):
    """The inclusion probabilities from `count` draws, and the standard errors of their log odds.

    Each conditional mean is a ratio R = sum(w / t) / sum(1 / t), whose log has the variance
    sum((w - R)^2 / t^2) / sum(w / t)^2. A value with under ten draws keeps its mass under q, to
    within a factor of e.
    """
    states, gamma, tilt = draw_models(case, q, count, rng)
    logs = log_weights(case, q, states, gamma, rng)
    w = np.exp(logs - logsumexp(logs, b=1 / tilt / np.sum(1 / tilt)))
    masses, variance = marginals(case, q), np.zeros(len(case.crowd))
    for k in range(len(case.crowd)):
        for value in (0, 1):
            drawn = gamma[:, k] == value
            if drawn.sum() < 10:
                variance[k] += 1
                continue
            weights, inverse = w[drawn], 1 / tilt[drawn]
            ratio = weights @ inverse / inverse.sum()
            masses[value, k] *= ratio
            variance[k] += np.sum(((weights - ratio) * inverse) ** 2) / (weights @ inverse) ** 2
    return masses[1] / masses.sum(0), np.sqrt(variance)


def sample_until_accurate(case, q, effort, rng):
    """Aim at an error in the log odds of 0.01 at even odds, rising to 0.02 at the smallest."""
    rows = 100 if case.family == "Gaussian" else max(len(case.y), 30)
    count, most = int(effort * FIRST_DRAWS), int(effort * min(1.2e7 / rows, 2e7 / len(case.crowd)))
    while True:
        pip, error = correct(case, q, count, rng)
        rarer = np.minimum(pip, 1 - pip)
        target = (0.02 - 0.01 * np.sqrt(2 * rarer)) / np.sqrt(effort)
        excess = np.max(error / target, where=rarer > 0.8 * SMALLEST, initial=0)
        if excess <= 1 or count >= most:
            return pip, error * pip * (1 - pip)
        count = min(most, int(count * np.clip(1.5 * excess**2, 2, 12)))


def truth(case, effort=1.0, seed=0):
    """Solve `case`. The sampling error falls as one over the square root of `effort`."""
    table = enumerate_core(case)
    q = approximate(case, table)
    if case.family == "Gaussian" and not case.crowd.any():
        pip, error = marginals(case, q)[1], 0.0
    else:
        pip, error = sample_until_accurate(
            case, q, effort, np.random.default_rng([case.seed, seed])
        )
    selected = case.core[forward_selection(table)]
    is_hidden = any(
        pip[members].mean() > 0.1 and np.isin(members, selected).mean() <= 0.5
        for members in case.hidden
    )
    return Truth(pip, np.hypot(error, np.full(len(pip), q.left_out)), is_hidden)
