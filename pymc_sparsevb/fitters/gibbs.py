"""Exact MCMC for spike-and-slab regression."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr

from pymc_sparsevb.compat import Result
from pymc_sparsevb.errors import ConvergenceWarning, quoted
from pymc_sparsevb.fitters.requirements import check_for_method
from pymc_sparsevb.fitters.run import (
    Seed,
    check_regression_draws,
    package_regression,
    start_run,
    walk_attrs,
    whole_number,
)
from pymc_sparsevb.reading.regression import read_regression
from pymc_sparsevb.results.diagnostics import effective_sample_size, r_hat
from pymc_sparsevb.results.groups import selection_dataset

DEFAULT_DRAWS = 1000
# The few visits of a rarer column would set off alarms by chance.
LEAST_CHECKED_PIP = 0.05
WORST_R_HAT, LEAST_ESS = 1.05, 100


def sample_gibbs(
    draws: int = DEFAULT_DRAWS,
    *,
    tune: int = 1000,
    model: pm.Model | None = None,
    chains: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    var_names: Sequence[str] | None = None,
    cores: int | None = None,
) -> Result:
    """Sample the exact posterior of any model that ``fit_mfvb`` takes, in place of ``pm.sample``.

    The chains start at different draws of the indicators from their prior. A sweep flips
    indicators with the coefficients integrated out, swaps columns, and redraws the coefficients.

    Parameters
    ----------
    draws
        Sweeps to keep in each chain. With ``draws=0``, the default number are made, and the
        result has everything but its ``posterior`` group.
    tune
        Sweeps before those, during which the proposals adapt.
    model, chains, random_seed, progressbar, var_names, cores
        As in ``fit_mfvb``.

    Returns
    -------
    InferenceData or DataTree
        What ``pm.sample`` would return, with the further group ``selection``. It holds ``r_hat``
        and ``ess`` for the effects with inclusion probability above 0.05; bad ones give a
        ``ConvergenceWarning``. After Ctrl-C, the result has the draws that were finished.
    """
    tune = whole_number("tune", tune, least=0)
    # Imported here so that importing the package doesn't load Numba.
    from pymc_sparsevb.selection.gibbs import sample_chains
    from pymc_sparsevb.selection.start import prepare

    with start_run(model, draws, chains, random_seed, progressbar, var_names, cores) as run:
        regression = read_regression(run.model)
        check_for_method(regression, "gibbs")
        check_regression_draws(run, regression)
        (problem, coordinates), sweeps = (
            prepare(regression.problem.dense()),
            run.draws or DEFAULT_DRAWS,
        )
        fit = sample_chains(
            problem, coordinates, run.chains, tune, sweeps, run.rng, run.pool.scatter, run.report
        )
        sweeps = fit.n_draws // run.chains

        selection = selection_dataset(regression, fit.marginals, fit.errors)
        checked = np.flatnonzero(selection["pip"].to_numpy() > LEAST_CHECKED_PIP)
        columns = np.append(np.arange(len(regression.labels)), problem.spiked)[fit.draws.column]
        effects = replace(fit.draws, column=columns).as_matrix(fit.n_draws, problem.n_columns)
        effects = effects[:, checked].toarray()
        for name, diagnostic in (("r_hat", r_hat), ("ess", effective_sample_size)):
            values = np.full(len(regression.labels), np.nan)
            values[checked] = diagnostic(effects.reshape(run.chains, sweeps, len(checked)))
            selection[name] = "coefficient", values

        complaint = _complaint(selection, fit.n_draws) if fit.finished else "It was interrupted"
        attrs = {"method": "gibbs", "tuning_steps": tune, "converged": int(not complaint)}
        run = replace(run, draws=min(run.draws, sweeps))
        result = package_regression(
            run, regression, fit.draws, {"selection": selection}, attrs | walk_attrs(fit)
        )

    if complaint:
        message = f"sample_gibbs may not have converged. {complaint}. Raise draws and tune."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result


def _complaint(selection: xr.Dataset, n_draws: int) -> str:
    if n_draws < LEAST_ESS:
        return f"It made only {n_draws} draws"
    poor = (selection["r_hat"] > WORST_R_HAT) | (selection["ess"] < LEAST_ESS)
    if not poor.any():
        return ""
    labels = quoted(selection["coefficient"].to_numpy()[poor.to_numpy()].tolist())
    return (
        f"The effects of {labels} have R-hat up to {float(selection['r_hat'].max()):.2f} and "
        f"effective sample sizes down to {float(selection['ess'].min()):.0f}"
    )
