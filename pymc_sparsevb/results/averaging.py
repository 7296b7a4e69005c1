"""The `models` group."""

import xarray as xr

from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.groups import coefficient_dataset
from pymc_sparsevb.selection.averaging.best_models import BestModels


def models_dataset(regression: Regression, best: BestModels) -> xr.Dataset:
    variables = {
        "included": (("model", "coefficient"), best.included),
        "probability": ("model", best.probabilities),
        "log_bayes_factor": ("model", best.log_bayes_factors),
        "log_mass": best.log_mass,
        "mass_found": best.mass_found,
    }
    for name, single in best.singles.items():
        variables[f"{name}_columns"] = f"{name}_column", single.columns
        variables[f"{name}_effects"] = ("sample", f"{name}_column"), single.effects
    return coefficient_dataset(regression, {}).assign(variables)
