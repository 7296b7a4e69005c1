"""The `models` group."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.groups import coefficient_dataset
from pymc_sparsevb.selection.averaging import scoring, summaries
from pymc_sparsevb.selection.averaging.conjugacy import Conjugacy
from pymc_sparsevb.selection.averaging.correction import correct_one
from pymc_sparsevb.selection.averaging.evidence import PERFECT_BONUS
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import BackTransform, ModelSpace, log_priors

SINGLE_MODEL_DRAWS = 1000


def models_dataset(
    regression: Regression,
    conjugacy: Conjugacy,
    space: ModelSpace,
    back: BackTransform,
    average: Average,
    n_draws: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    smallest = np.zeros((1, len(space.log_odds)), bool)
    median = average.sums[:1, space.starts[:-1]] >= 0.5 * average.sums[0, -1]
    baseline, of_median, *evidences = scoring.score(
        space, np.vstack([smallest, median, average.best])
    )[:, 0]
    if average.log_corrections is not None:
        baseline += correct_one(space, smallest[0], 0, rng).log_mass
        evidences = list(evidences + average.log_corrections[: len(evidences)])
    factors = np.array(evidences) - baseline
    variables = {
        "included": (("model", "coefficient"), summaries.column_flags(space, back, average.best)),
        "probability": ("model", average.probabilities),
        "log_bayes_factor": ("model", np.where(factors > PERFECT_BONUS / 2, np.inf, factors)),
        "log_mass": average.log_mass - baseline - log_priors(space, smallest)[0],
        "mass_found": average.mass_found,
    }
    singles = {"best": average.best[:1]} | ({"median": median} if of_median > -np.inf else {})
    for name, model in singles.items() if n_draws else ():
        if average.log_corrections is None:
            sums, repeated = (
                scoring.moments(space, model, np.ones(1)),
                model.repeat(SINGLE_MODEL_DRAWS, 0),
            )
            single = replace(average, sums=sums, sampled=repeated)
        else:
            single = correct_one(space, model[0], SINGLE_MODEL_DRAWS, rng)
        draws = summaries.draw_effects(regression.problem, conjugacy, space, back, single, rng)
        columns, effects = (
            draws.column[draws.draw == 0],
            draws.effect.reshape(SINGLE_MODEL_DRAWS, -1),
        )
        exact = summaries.marginals(space, back, single.sums)
        effects += exact.mean_if_included[columns] - effects.mean(axis=0)
        variables[f"{name}_columns"] = f"{name}_column", columns
        variables[f"{name}_effects"] = ("sample", f"{name}_column"), effects
    return coefficient_dataset(regression, {}).assign(variables)
