"""Scores, moments and draws for batches of models, and what a search among them returns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.selection.averaging.refit import fit_models, new_model_fit
from pymc_sparsevb.selection.averaging.space import ModelSpace, empty_sums, log_priors

KEPT_MODELS = 1000
NO_WEIGHTS, NO_NOISE, NO_EFFECTS = np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0))


@dataclass(frozen=True)
class Average:
    """`sums` is as from `empty_sums`, with total weight 1. `best` is in order of probability."""

    sums: Floats
    best: Flags
    probabilities: Floats
    sampled: Flags  # from the posterior
    n_models: int
    log_mass: float  # the sum of prior times evidence, over the models that were found
    mass_found: float = np.nan
    errors: Floats | None = None  # of `sums`
    rounds: int = 0
    finished: bool = True
    # Once Laplace's approximation is corrected: a draw within each sampled model, and what was
    # added to the log evidences of the best models and then of the sampled ones.
    effects: Floats | None = None
    log_corrections: Floats | None = None


def score(space: ModelSpace, models: Flags) -> Floats:
    """Each model's log evidence, explained squares and size."""
    scores = np.empty((len(models), 3))
    fit_models(
        space, new_model_fit(space), models, NO_WEIGHTS, NO_NOISE, NO_NOISE, scores, NO_EFFECTS
    )
    return scores


def log_weights(space: ModelSpace, models: Flags) -> Floats:
    return score(space, models)[:, 0] + log_priors(space, models)


def moments(space: ModelSpace, models: Flags, weights: Floats) -> Floats:
    sums, matters = empty_sums(space), weights > 1e-18 * weights.max()
    scores = np.empty((matters.sum(), 3))
    fit_models(
        space,
        new_model_fit(space),
        models[matters],
        weights[matters],
        sums,
        NO_NOISE,
        scores,
        NO_EFFECTS,
    )
    return sums


def estimates(space: ModelSpace, models: Flags, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each model's scores, and for all columns its estimate and a draw of that estimate's error."""
    noise = rng.standard_normal((len(models), space.n_base + space.most_columns + 1))
    scores, effects = np.empty((len(models), 3)), np.zeros((2, len(models), len(space.costs)))
    fit_models(space, new_model_fit(space), models, NO_WEIGHTS, NO_NOISE, noise, scores, effects)
    return scores, effects


def renormalise(
    space: ModelSpace, models: Flags, logs: Floats, n_draws: int, rng: np.random.Generator
) -> Average:
    """Average over these distinct models as if there were no others."""
    require_some(logs.max())
    weights, best = softmax(logs), top(logs)
    sampled = models[rng.choice(len(models), n_draws, p=weights)]
    sums = moments(space, models, weights)
    return Average(sums, models[best], weights[best], sampled, len(models), logsumexp(logs))


def distinct(models: Flags) -> tuple[Flags, Indices]:
    """The different ones in the order of their first rows, and each row's number among them."""
    numbers: dict[bytes, int] = {}
    places = np.array(
        [numbers.setdefault(model.tobytes(), len(numbers)) for model in models], np.intp
    )
    return models[np.unique(places, return_index=True)[1]], places


def top(logs: Floats, count: int = KEPT_MODELS) -> np.ndarray:
    """The places of the largest finite ones, in order."""
    places = np.argpartition(-logs, count)[:count] if len(logs) > count else np.arange(len(logs))
    places = places[np.argsort(-logs[places], kind="stable")]
    return places[logs[places] > -np.inf]


def require_some(best: float) -> None:
    if not best > -np.inf:
        raise UnsupportedModelError(
            "Every model that was tried has dependent columns, or more than the rows allow. See "
            'that the forced-in columns are independent, and with many columns use method="auto".'
        )
