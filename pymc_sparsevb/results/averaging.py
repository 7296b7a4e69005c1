"""The `models` group."""

import numpy as np
import xarray as xr

from pymc_sparsevb.reading.regression import Regression
from pymc_sparsevb.results.groups import coefficient_dataset
from pymc_sparsevb.selection.averaging import scoring, summaries
from pymc_sparsevb.selection.averaging.evidence import PERFECT_BONUS
from pymc_sparsevb.selection.averaging.priors import Conjugacy
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import Frame, Space, log_priors

SINGLE_MODEL_DRAWS = 1000


def models_dataset(
    regression: Regression,
    conjugacy: Conjugacy,
    space: Space,
    frame: Frame,
    average: Average,
    n_draws: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    smallest = np.zeros((1, len(space.log_odds)), bool)
    median = average.sums[:1, space.starts[:-1]] >= 0.5 * average.sums[0, -1]
    baseline, of_median, *evidences = scoring.score(
        space, np.vstack([smallest, median, average.best])
    )[:, 0]
    factors = np.array(evidences) - baseline
    variables = {
        "included": (("model", "coefficient"), summaries.column_flags(space, frame, average.best)),
        "probability": ("model", average.probabilities),
        "log_bayes_factor": ("model", np.where(factors > PERFECT_BONUS / 2, np.inf, factors)),
        "log_mass": average.log_mass - baseline - log_priors(space, smallest)[0],
        "mass_found": average.mass_found,
    }
    singles = {"best": average.best[:1]} | ({"median": median} if of_median > -np.inf else {})
    for name, model in singles.items() if n_draws else ():
        repeated = np.repeat(model, SINGLE_MODEL_DRAWS, axis=0)
        draws = summaries.draw_effects(regression.problem, conjugacy, space, frame, repeated, rng)
        columns, effects = draws.column[draws.draw == 0], draws.effect.reshape(len(repeated), -1)
        exact = summaries.marginals(space, frame, scoring.moments(space, model, np.ones(1)))
        effects += exact.mean_if_included[columns] - effects.mean(axis=0)
        variables[f"{name}_columns"] = f"{name}_column", columns
        variables[f"{name}_effects"] = ("sample", f"{name}_column"), effects
    return coefficient_dataset(regression, {}).assign(variables)
