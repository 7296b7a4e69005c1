"""What a Markov chain adds to a result: its diagnostics, its stamp, and any complaint."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.groups import selection_dataset
from pymc_sparsevb.selection.mcmc.run import ChainFit


def chain_selection(regression: Regression, fit: ChainFit) -> xr.Dataset:
    arrays = {"r_hat": fit.diagnostics.r_hat, "ess": fit.diagnostics.ess}
    if len(fit.shares):
        arrays["sampling_share"] = fit.shares
    count = len(regression.labels)
    return selection_dataset(regression, fit.marginals, fit.errors).assign(
        {name: ("coefficient", array[:count]) for name, array in arrays.items()}
    )


def chain_attrs(fit: ChainFit) -> dict[str, Any]:
    return {
        "iterations": fit.iterations,
        "n_modes": fit.diagnostics.n_modes,
        "largest_pip_mcse": float(fit.errors.inclusion.max()),
        "largest_mean_mcse_in_sds": float(fit.errors.mean.max()),
    }


def chain_complaint(regression: Regression, fit: ChainFit) -> str:
    """Every reason to doubt that the chains converged, in sentences. Empty if there is none."""
    diagnostics, problem = fit.diagnostics, regression.problem
    reasons = [fit.complaint] if fit.complaint else []
    if (poor := np.flatnonzero(diagnostics.shortfalls > 1)).size:
        # A spike is never checked, so any other column is the hidden one of the cutpoints.
        hidden = ["the first cutpoint"] * (problem.n_columns - len(regression.labels))
        names = [*regression.labels, *hidden, *(scale.name for scale in problem.scales)]
        reasons.append(
            f"The draws of {quoted(names[k] for k in poor)} have R-hat up to "
            f"{min(diagnostics.r_hat[poor].max(), 999):.2f} and effective sample sizes down to "
            f"{diagnostics.ess[poor].min():.0f}"
        )
    if diagnostics.missed_a_mode:
        reasons.append("No chain reached one of the posterior's likely modes")
    return " ".join(f"{reason}." for reason in reasons)
