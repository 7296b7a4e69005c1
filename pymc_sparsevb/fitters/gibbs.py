"""Exact MCMC for spike-and-slab regression."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import pymc as pm

from pymc_sparsevb.compat import Result
from pymc_sparsevb.errors import ConvergenceWarning
from pymc_sparsevb.fitters.chains import chain_attrs, chain_complaint, chain_selection
from pymc_sparsevb.fitters.requirements import read_for_method
from pymc_sparsevb.fitters.run import check_regression_draws, package_regression, start_run
from pymc_sparsevb.runtime.arguments import Seed, whole_number
from pymc_sparsevb.selection.fit import sample_from_modes
from pymc_sparsevb.selection.mcmc.fixed_length import sample_fixed_length

DEFAULT_DRAWS = 1000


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

    The chains start apart: in each of the modes that a search finds, or at draws of the indicators
    from their prior, with scattered scales. A sweep flips indicators with the coefficients
    integrated out, swaps columns, crosses between modes, and redraws the coefficients. The search
    and the moves are those of ``fit_mfvb``, so only ``pm.sample`` checks that independently.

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

    with start_run(model, draws, chains, random_seed, progressbar, var_names, cores) as run:
        regression = read_for_method(run.model, "gibbs")
        check_regression_draws(run, regression)
        run.report("Searching for modes", 0, None)
        sweeps, work = run.draws or DEFAULT_DRAWS, (run.rng, run.workers.scatter, run.report)
        fit = sample_from_modes(
            regression.problem,
            lambda problem, modes: sample_fixed_length(
                problem, modes, run.chains, tune, sweeps, *work
            ),
            run.rng,
        )

        complaint = chain_complaint(regression, fit)
        attrs = {"method": "gibbs", "tuning_steps": tune, "converged": int(not complaint)}
        groups = {"selection": chain_selection(regression, fit)}
        run = replace(run, draws=min(run.draws, fit.length))
        result = package_regression(run, regression, fit.draws, groups, attrs | chain_attrs(fit))

    if complaint:
        message = f"sample_gibbs may not have converged. {complaint} Raise draws and tune."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result
