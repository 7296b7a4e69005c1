"""Bayesian adaptive sampling, and its hybrid with sampling with replacement.

Both average over the models that they draw as if there were no others.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, fdtrc, softmax

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.runtime.interrupts import keeping_finished_work
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.evidence import KNOWN_NOISE
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.tree import Tree

LEAST_PROBABILITY = 0.025  # of sampling a group in, and out: the bound of Clyde and others
STABLE = LEAST_PROBABILITY**2  # a mean squared change in the probabilities
MOST_ROUNDS = 100  # of the hybrid's adaptation, after which the fit says that it didn't converge


def sample_adaptively(
    space: ModelSpace,
    probabilities: Floats,
    n_models: int,
    every: int,
    n_draws: int,
    rng: np.random.Generator,
    report: Report,
) -> Average:
    """Draw `n_models` distinct models, and average over them.

    After `every` draws, the probabilities become the inclusion probabilities, if those moved.
    """
    tree = Tree(probabilities, space.prior.max_size, n_models)
    models: list[Flags] = []
    logs: list[Floats] = []
    totals, level, done, rounds = np.zeros(len(probabilities) + 1), -1e300, 0, 0
    with keeping_finished_work(lambda: models) as interrupt:
        while done < n_models:
            batch = tree.draw(min(every, n_models - done), rng)
            logs.append(scoring.log_weights(space, batch))
            models.append(batch)
            done, highest = done + len(batch), max(level, logs[-1].max())
            weights = np.exp(logs[-1] - highest)
            totals = totals * np.exp(level - highest) + np.append(weights @ batch, weights.sum())
            level = highest
            if totals[-1] and _moved(probabilities, estimate := _clip(totals[:-1] / totals[-1])):
                tree.reweight(probabilities := estimate)
                rounds += 1
            report("Sampling models", done, n_models)
    found = scoring.renormalise(
        space, np.vstack(models), np.concatenate(logs[: len(models)]), n_draws, rng
    )
    return replace(found, rounds=rounds, finished=not interrupt.happened)


def sample_hybrid(
    space: ModelSpace,
    probabilities: Floats,
    n_models: int,
    every: int,
    n_draws: int,
    rng: np.random.Generator,
    report: Report,
) -> Average:
    """Rounds of `every` draws, all put back, until the probabilities settle; then the last."""
    rounds, moving = 0, True
    while moving and rounds < MOST_ROUNDS:
        models, logs = _draw(space, probabilities, every, rng)
        scoring.require_some(logs.max())
        estimate = _clip(softmax(logs) @ models)
        rounds, moving, probabilities = rounds + 1, _moved(probabilities, estimate), estimate
        report("Adapting", rounds, None)
    found = scoring.renormalise(space, *_draw(space, probabilities, n_models, rng), n_draws, rng)
    return replace(found, rounds=rounds, finished=not moving)


def calibrated_p_values(space: ModelSpace) -> Floats:
    """1 / (1 - e p log p) for p < 1/e, else 1/2, from dropping each group from the full model."""
    n_groups = space.n_groups
    scores = scoring.score(space, ~np.eye(n_groups + 1, n_groups, dtype=bool))
    if scores.log_evidence[-1] == -np.inf or scores.size[-1] >= space.formula.degrees:
        raise ValueError(
            'start="p-values" needs the full model, and its columns are dependent or too many for '
            'the rows. Use start="mcmc" or "uniform".'
        )
    losses, sizes = (
        np.maximum(scores.explained[-1] - scores.explained[:-1], 0),
        np.diff(space.starts),
    )
    if space.formula.kind == KNOWN_NOISE:
        p = chdtrc(sizes, losses)
    else:
        spare = space.formula.degrees - scores.size[-1]
        p = fdtrc(
            sizes,
            spare,
            losses / sizes * spare / max(space.formula.total - scores.explained[-1], 1e-300),
        )
    p = np.clip(p, 1e-300, 1 / math.e)
    return _clip(1 / (1 - math.e * p * np.log(p)))


def _draw(
    space: ModelSpace, probabilities: Floats, count: int, rng: np.random.Generator
) -> tuple[Flags, Floats]:
    models = Tree(probabilities, space.prior.max_size, count).draw(count, rng)
    return models, scoring.log_weights(space, models)


def _clip(probabilities: Floats) -> Floats:
    return np.clip(probabilities, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)


def _moved(old: Floats, new: Floats) -> bool:
    return bool(((new - old) ** 2).sum() > STABLE * len(old))
