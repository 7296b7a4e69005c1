"""The best models of an average, their Bayes factors, and the posterior within two of them."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices
from pymc_sparsevb.selection.averaging import scoring, summaries
from pymc_sparsevb.selection.averaging.conjugacy import Conjugacy
from pymc_sparsevb.selection.averaging.correction import correct_one
from pymc_sparsevb.selection.averaging.evidence import PERFECT_BONUS
from pymc_sparsevb.selection.averaging.group_prior import log_priors
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import BackTransform, ModelSpace
from pymc_sparsevb.selection.averaging.sums import INCLUSION, TOTAL_WEIGHT
from pymc_sparsevb.selection.problem.regression import Problem

SINGLE_MODEL_DRAWS = 1000  # enough for a 95% interval of a prediction


@dataclass(frozen=True)
class SingleModel:
    """Draws of the effects given one model. Their means are exact."""

    columns: Indices
    effects: Floats


@dataclass(frozen=True)
class BestModels:
    """The models are in order of probability. Logs are relative to the smallest model's."""

    included: Flags  # by model, and by column of the problem
    probabilities: Floats
    log_bayes_factors: Floats
    log_mass: float  # of all the models that were found
    mass_found: float
    singles: dict[str, SingleModel]  # "best", and "median" if that model is possible


def best_models(
    problem: Problem,
    conjugacy: Conjugacy,
    space: ModelSpace,
    back: BackTransform,
    average: Average,
    rng: np.random.Generator,
    *,
    with_draws: bool,
) -> BestModels:
    smallest = np.zeros((1, space.n_groups), bool)
    median = average.sums[None, INCLUSION, space.starts[:-1]] >= 0.5 * average.sums[TOTAL_WEIGHT]
    scores = scoring.score(space, np.vstack([smallest, median, average.best]))
    (baseline, of_median), evidences = np.split(scores.log_evidence, [2])
    of_median += log_priors(space.prior, median)[0]  # heredity may forbid it
    if average.log_corrections is not None:
        baseline += correct_one(space, smallest[0], 0, rng).log_mass
        evidences += average.log_corrections[: len(evidences)]
    factors = evidences - baseline

    def within(model: Flags) -> SingleModel:
        if average.log_corrections is None:
            sums = scoring.moments(space, model, np.ones(1))
            single = replace(average, sums=sums, sampled=model.repeat(SINGLE_MODEL_DRAWS, axis=0))
        else:
            single = correct_one(space, model[0], SINGLE_MODEL_DRAWS, rng)
        draws = summaries.draw_effects(problem, conjugacy, space, back, single, rng)
        columns = draws.column[draws.draw == 0]
        effects = draws.effect.reshape(SINGLE_MODEL_DRAWS, -1)
        exact = summaries.marginals(space, back, single.sums).mean_if_included[columns]
        return SingleModel(columns, effects + (exact - effects.mean(axis=0)))

    chosen = {"best": average.best[:1]} | ({"median": median} if of_median > -np.inf else {})
    return BestModels(
        included=summaries.column_flags(space, back, average.best),
        probabilities=average.probabilities,
        log_bayes_factors=np.where(factors > PERFECT_BONUS / 2, np.inf, factors),
        log_mass=average.log_mass - baseline - log_priors(space.prior, smallest)[0],
        mass_found=average.mass_found,
        singles={name: within(model) for name, model in chosen.items() if with_draws},
    )
