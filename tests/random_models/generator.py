"""A random regression for each seed. Sizes are kept to what enumeration can afford."""

from dataclasses import replace

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp, ndtr

from tests.random_models import designs
from tests.random_models.case import Case, ScalePrior
from tests.random_models.designs import Block, log_uniform
from tests.random_models.enumeration import first_axes, tabulate
from tests.random_models.plans import HIDING, random_plan


def _widths(rng, plan, count):
    """The number of columns under each of `count` indicators."""
    if not plan.has("groups"):
        return np.ones(count, int)
    return np.r_[rng.integers(2, 4), rng.integers(1, 4, count)][:count]


def _set_widths(rng, plan, kind, room):
    """The widths of a set of 3 to 15 columns, under at most `room` indicators."""
    if kind == "group differences":
        return np.full(rng.integers(2, min(room, 5) + 1), rng.integers(2, 4))
    sizes = np.arange(5 if kind == "control and treatments" and room >= 5 else 3, room + 1)
    chances = np.ones(len(sizes)) if plan.family == "Gaussian" else 1 / sizes
    widths = _widths(rng, plan, rng.choice(sizes, p=chances / chances.sum()))
    return widths[widths.cumsum() <= 15]


def _row_information(plan):
    """Roughly a row's Fisher information about its predictor."""
    information = {"Gaussian": 1, "probit": 0.55, "logit": 0.2, "Poisson": 2}[plan.family]
    return information * (5 if plan.has("binomial") else 1)


def _blocks(rng, plan):
    """The hidden sets, and the other columns of the core."""
    room, kinds, is_gaussian = plan.most_indicators, [], plan.family == "Gaussian"
    if plan.kind == "two sets":
        kinds = [str(kind) for kind in rng.choice(list(designs.SETS)[1:], 2)]
    elif plan.kind in HIDING:
        kinds = [plan.kind]
    widths = [_set_widths(rng, plan, kind, min(15, room // len(kinds))) for kind in kinds]
    room = (room if is_gaussian else min(room, 10)) - sum(map(len, widths))

    if kinds:
        is_binary = plan.family in ("probit", "logit") and not plan.has("binomial")
        rows_per_column = rng.uniform(25, 45) * (1.4 if is_binary or plan.has("crowd") else 0.7)
        rows_per_column *= 2.5 if plan.risks_separation and is_binary else 1
        n = int(rows_per_column * max(4, sum(map(sum, widths))))
        count = rng.integers(0, 1 + np.clip(room, 0, 5))
    elif plan.kind in designs.ORDINARY:
        n, count = int(log_uniform(rng, 40, 500)), rng.integers(4, room + 1)
    else:
        count = rng.integers(3, min(room, 5 if plan.has("groups") else 7) + 1)
        n = rng.integers(20, 60) if plan.kind == "near-separation" else rng.integers(10, 25)
    others = _widths(rng, plan, count)
    n = max(n, others.sum() + 4, rng.integers(200, 400) * plan.has("crowd"))

    sets = [designs.hidden_block(rng, k, n, w) for k, w in zip(kinds, widths, strict=True)]
    if not count:
        return sets, Block(np.empty((n, 0)), np.empty(0), others)
    kind = plan.kind if plan.kind in designs.ORDINARY else str(rng.choice(["plain", "correlated"]))
    active = rng.integers(0, 3) if kinds else rng.integers(plan.kind == "near-separation", 5)
    unit = 1 / np.sqrt(n * _row_information(plan))
    block = designs.ordinary_block(rng, kind, n, others, unit, active)
    spread = (block.X @ block.effects).std()
    if plan.kind == "near-separation":
        return sets, replace(block, effects=block.effects * log_uniform(rng, 3, 20) / spread)
    limit = {"Gaussian": np.inf, "Poisson": 1.0}.get(plan.family, 2.5)
    return sets, replace(block, effects=block.effects / max(1, spread / limit))


def _respond(family, eta, trials, uniforms):
    """Responses by inversion, so that they change little when the predictor does."""
    if family == "Gaussian":
        return eta + stats.norm.ppf(uniforms)
    if family == "Poisson":
        y = stats.poisson.ppf(uniforms, np.exp(np.minimum(eta, 7))).astype(int)
    else:
        y = stats.binom.ppf(uniforms, trials, (ndtr if family == "probit" else expit)(eta))
        y = y.astype(int)
        if (y == trials).all():
            y[0] -= 1
    # Responses all alike would make the posterior improper under a flat intercept.
    y[0] += not y.any()
    return y


def _inclusion_prior(rng, plan, count):
    if plan.has("crowd"):
        return (1.0, float(count)) if plan.has("shared rate") else rng.uniform(0.5, 2) / count
    if plan.has("shared rate"):
        return float(rng.choice([0.5, 1, 1, 2])), float(rng.choice([1, 4, count]))
    return float(rng.choice([0.02, 0.05, 0.1, 0.2, 0.2, 0.5]))


def _scale_prior(rng, kinds, size):
    return ScalePrior(str(rng.choice(kinds)), float(size * log_uniform(rng, 0.5, 3)))


def _builder(rng, seed, plan):
    """The case as a function of its hidden sets' strengths, with all else drawn once."""
    sets, others = _blocks(rng, plan)
    n, blocks = len(others.X), [*sets, others]
    if plan.has("crowd"):
        room = int(0.9 * n) - sum(len(block.effects) for block in blocks)
        count = room if rng.random() < 0.35 and room < 600 else rng.integers(100, min(room, 500))
        blocks.append(Block(rng.normal(size=(n, count)), np.zeros(count), np.ones(count, int)))
    X = np.hstack([block.X for block in blocks])
    widths = np.concatenate([block.widths for block in blocks])
    owner = np.repeat(np.arange(len(blocks)), [len(block.widths) for block in blocks])
    groups = np.repeat(np.arange(len(widths)), widths)
    direction = np.concatenate([block.effects for block in blocks])

    p = X.shape[1]
    location, scale = np.zeros(p), np.ones(p)
    if plan.has("raw columns"):
        location, scale = designs.raw_units(rng, p, plan.has("years"))
    # Without hidden sets, half of the raw designs keep a slab that takes no notice of the units.
    slab_unit = 1 / scale if sets or plan.has("crowd") or rng.random() < 0.5 else np.ones(p)
    y_scale, y_location = 1.0, 0.0
    if plan.has("raw response"):
        y_scale = log_uniform(rng, 0.02, 500)
        y_location = y_scale * rng.choice([0, 3, 10, 50])
    is_raw = plan.has("raw columns") or y_location > 0
    intercept_sd = y_scale * rng.choice([np.inf, np.inf, 1000, 10] if is_raw else [np.inf, 10, 2])
    if sets and plan.has("raw columns"):
        intercept_sd = np.inf

    trials = rng.integers(1, 10, n) if plan.has("binomial") else np.ones(n, int)
    offset = np.log(log_uniform(rng, 0.3, 3, n)) if plan.has("exposure") else np.zeros(n)
    baseline = rng.uniform(-0.3, 1.5) if plan.family == "Poisson" else rng.uniform(-0.8, 0.8)
    uniforms = rng.random(n)

    slab = rng.choice([1, 3, 10] if plan.kind == "near-separation" else [0.5, 1, 1, 2.5, 10])
    relative_slab = log_uniform(rng, 0.7, 3)
    if plan.has("narrow slab"):
        relative_slab = rng.uniform(0.25, 0.5)
        if not sets:
            slab = max(np.abs(direction).max(), 0.1) / rng.uniform(3, 10)
    shares_slab = rng.random() < 0.6 or (plan.has("crowd") and plan.has("shared rate"))
    spike = log_uniform(rng, 0.1, 0.5 if plan.has("crowd") else 1.5)
    spike /= np.sqrt(n * _row_information(plan))
    sigma, tau, light = y_scale, 1.0, ["HalfNormal", "Exponential", "InverseGamma", "LogNormal"]
    if plan.has("unknown noise"):
        sigma = _scale_prior(rng, [*light, "HalfCauchy"], y_scale)
    if plan.has("unknown slab"):
        tau = _scale_prior(rng, light, 1.0)
    rho = _inclusion_prior(rng, plan, len(widths))

    # Shuffle the columns, and number the indicators in the order in which they then appear.
    order = rng.permutation(p)
    appearing = np.argsort(np.unique(groups[order], return_index=True)[1])
    shuffled_groups, shuffled_owner = np.argsort(appearing)[groups[order]], owner[appearing]
    raw_X = (location + scale * X)[:, order]

    def build(strengths):
        effects, sd = direction.copy(), np.full(p, float(slab))
        for k, strength in enumerate(strengths):
            members = owner[groups] == k
            effects[members] *= strength
            sd[members] = relative_slab * np.sqrt(np.mean(effects[members] ** 2))
        if sets and shares_slab:
            sd[owner[groups] >= len(sets)] = max(sd[0], slab if plan.has("crowd") else 0)
        signal = (X - X.mean(0)) @ effects
        centre = (signal.min() + signal.max()) / 2 if plan.risks_separation else 0
        eta = offset + baseline + signal - centre
        y = _respond(plan.family, eta, trials, uniforms)
        return Case(
            seed=seed,
            family=plan.family,
            kind=plan.kind,
            features=plan.features,
            X=raw_X,
            y=y_location + y_scale * y if plan.family == "Gaussian" else y,
            trials=trials,
            offset=offset,
            groups=shuffled_groups,
            crowd=shuffled_owner > len(sets),
            hidden=tuple(np.flatnonzero(shuffled_owner == k) for k in range(len(sets))),
            slab=(sd * slab_unit)[order] * (1 if plan.has("tied slab") else y_scale),
            intercept_sd=float(intercept_sd),
            rho=rho,
            spike=float(min(0.2, spike / sd.max())) * plan.has("mixture"),
            sigma=sigma,
            tau=tau,
            is_tied=plan.has("tied slab"),
        )

    return build, len(sets)


def _log_odds_of_set(case, which):
    """Laplace's log posterior odds of a whole hidden set against none of it.

    The set is made one indicator, and so is each other set and the rest of the core.
    """
    label = np.full(len(case.crowd), len(case.hidden))
    for k, members in enumerate(case.hidden):
        label[members] = k
    kept, sizes = ~case.crowd[case.groups], np.bincount(label[case.core])
    merged = replace(
        case,
        X=case.X[:, kept],
        slab=case.slab[kept],
        groups=label[case.groups[kept]],
        crowd=np.zeros(len(sizes), bool),
        rho=0.5,
    )
    bits = np.arange(2 ** len(sizes))[:, None] >> np.arange(len(sizes)) & 1
    scores = logsumexp(tabulate(merged, first_axes(merged)).scores, axis=1)
    scores += case.log_prior(bits @ sizes)
    return logsumexp(scores[bits[:, which] == 1]) - logsumexp(scores[bits[:, which] == 0])


def _tune(build, strengths, which, target):
    """The strength at which a set has about the log odds `target`: a climb, and then bisection."""
    misses = {}

    def is_enough(strength):
        case = build([*strengths[:which], strength, *strengths[which + 1 :]])
        misses[strength] = _log_odds_of_set(case, which) - target
        return misses[strength] > 0

    high = 0.3
    while not is_enough(high) and high < 5:
        high *= 1.6
    low = high / 1.6 if high > 0.3 else 0.0
    for _ in range(8):
        if min(map(abs, misses.values())) < 0.3:
            break
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return min(misses, key=lambda strength: abs(misses[strength]))


def random_case(seed):
    """The case for `seed`. A hidden set is tuned to about even odds, or to win by 5 to 40 nats."""
    rng = np.random.default_rng(seed)
    plan = random_plan(rng)
    build, count = _builder(rng, seed, plan)
    targets = rng.uniform(-1, 1, count) if plan.has("even odds") else rng.uniform(5, 40, count)
    strengths = [0.5] * count
    # Each of two sets is noise to the other, so the first is tuned again.
    for which in [0, 1, 0] if count == 2 else range(count):
        strengths[which] = _tune(build, strengths, which, targets[which])
    return build(strengths)
