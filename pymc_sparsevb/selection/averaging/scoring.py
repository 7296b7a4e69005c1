"""Scores, moments and draws for batches of models, and what a search among them returns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.selection.averaging.group_prior import log_priors
from pymc_sparsevb.selection.averaging.refit import (
    ModelEstimates,
    ModelScores,
    fit_models,
    new_model_fit,
)
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.sums import empty_sums

KEPT_MODELS = 1000  # the best, which a result lists
NEGLIGIBLE_WEIGHT = 1e-18  # of the largest: adding such a model would change no digit of a sum
NO_WEIGHTS, NO_TABLE = np.empty(0), np.empty((0, 0))
NO_ESTIMATES = ModelEstimates(NO_TABLE, NO_TABLE)


@dataclass(frozen=True)
class Average:
    """What a search among the models found.

    `sums` is the table of sums.py, with a total weight of 1. `best` is in order of probability.
    """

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


def score(space: ModelSpace, models: Flags) -> ModelScores:
    return _fit_each(space, models)


def log_weights(space: ModelSpace, models: Flags) -> Floats:
    """Each model's log posterior probability, up to a constant."""
    return score(space, models).log_evidence + log_priors(space.prior, models)


def moments(space: ModelSpace, models: Flags, weights: Floats) -> Floats:
    """The table of sums.py, for these models with these weights."""
    sums, matters = empty_sums(space), weights > NEGLIGIBLE_WEIGHT * weights.max()
    _fit_each(space, models[matters], weights=weights[matters], sums=sums)
    return sums


def estimates(
    space: ModelSpace, models: Flags, rng: np.random.Generator
) -> tuple[ModelScores, ModelEstimates]:
    noise = rng.standard_normal((len(models), space.n_base + space.most_columns + 1))
    found = ModelEstimates(*np.zeros((2, len(models), len(space.costs))))
    return _fit_each(space, models, noise=noise, found=found), found


def _fit_each(
    space: ModelSpace,
    models: Flags,
    weights: Floats = NO_WEIGHTS,
    sums: Floats = NO_TABLE,
    noise: Floats = NO_TABLE,
    found: ModelEstimates = NO_ESTIMATES,
) -> ModelScores:
    scores = ModelScores(*np.empty((len(ModelScores._fields), len(models))))
    fit_models(space, new_model_fit(space), models, weights, sums, noise, scores, found)
    return scores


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
