"""Bayesian adaptive sampling, and its hybrid with sampling with replacement.

Both average over the models that they draw as if there were no others.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, fdtrc, softmax

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.selection.averaging import scoring
from pymc_sparsevb.selection.averaging.evidence import KNOWN_NOISE
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.tree import Tree

LEAST_CHANCE = 0.025
STABLE = LEAST_CHANCE**2  # a mean squared change in the chances
MOST_ROUNDS = 100


def sample_adaptively(
    space: ModelSpace,
    chances: Floats,
    n_models: int,
    every: int,
    n_draws: int,
    rng: np.random.Generator,
    report: Report,
) -> Average:
    """After `every` draws, the chances become the inclusion probabilities, if those moved."""
    tree, models, logs = Tree(chances, space.most_units, n_models), [], []
    totals, level, done, rounds = np.zeros(len(chances) + 1), -1e300, 0, 0
    finished = True
    try:
        while done < n_models:
            batch = tree.draw(min(every, n_models - done), rng)
            logs.append(scoring.log_weights(space, batch))
            models.append(batch)
            done, highest = done + len(batch), max(level, logs[-1].max())
            weights = np.exp(logs[-1] - highest)
            totals = totals * np.exp(level - highest) + np.append(weights @ batch, weights.sum())
            level = highest
            if totals[-1] and _moved(chances, estimate := _clip(totals[:-1] / totals[-1])):
                tree.reweight(chances := estimate)
                rounds += 1
            report("Sampling models", done, n_models)
    except KeyboardInterrupt:
        if not models:
            raise
        finished = False
    found = scoring.renormalise(
        space, np.vstack(models), np.concatenate(logs[: len(models)]), n_draws, rng
    )
    return replace(found, rounds=rounds, finished=finished)


def sample_hybrid(
    space: ModelSpace,
    chances: Floats,
    n_models: int,
    every: int,
    n_draws: int,
    rng: np.random.Generator,
    report: Report,
) -> Average:
    """Rounds of `every` draws, all put back, until the chances are stable; then the final draws."""
    rounds, moving = 0, True
    while moving and rounds < MOST_ROUNDS:
        models, logs = _draw(space, chances, every, rng)
        scoring.require_some(logs.max())
        estimate = _clip(softmax(logs) @ models)
        rounds, moving, chances = rounds + 1, _moved(chances, estimate), estimate
        report("Adapting", rounds, None)
    found = scoring.renormalise(space, *_draw(space, chances, n_models, rng), n_draws, rng)
    return replace(found, rounds=rounds, finished=not moving)


def calibrated_p_values(space: ModelSpace) -> Floats:
    """1 / (1 - e p log p) for p < 1/e, else 1/2, from dropping each unit from the full model."""
    units = len(space.log_odds)
    scores = scoring.score(space, ~np.eye(units + 1, units, dtype=bool))
    if scores[-1, 0] == -np.inf or scores[-1, 2] >= space.formula.degrees:
        raise ValueError(
            'start="p-values" needs the full model, and its columns are dependent or too many for '
            'the rows. Use start="mcmc" or "uniform".'
        )
    losses, sizes = np.maximum(scores[-1, 1] - scores[:-1, 1], 0), np.diff(space.starts)
    if space.formula.kind == KNOWN_NOISE:
        p = chdtrc(sizes, losses)
    else:
        spare = space.formula.degrees - scores[-1, 2]
        p = fdtrc(
            sizes, spare, losses / sizes * spare / max(space.formula.total - scores[-1, 1], 1e-300)
        )
    p = np.clip(p, 1e-300, 1 / np.e)
    return _clip(1 / (1 - np.e * p * np.log(p)))


def _draw(
    space: ModelSpace, chances: Floats, count: int, rng: np.random.Generator
) -> tuple[Flags, Floats]:
    models = Tree(chances, space.most_units, count).draw(count, rng)
    return models, scoring.log_weights(space, models)


def _clip(chances: Floats) -> Floats:
    return np.clip(chances, LEAST_CHANCE, 1 - LEAST_CHANCE)


def _moved(old: Floats, new: Floats) -> bool:
    return bool(((new - old) ** 2).sum() > STABLE * len(old))
