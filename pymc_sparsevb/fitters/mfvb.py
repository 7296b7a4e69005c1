"""Spike-and-slab regression: exact MCMC from a variational start, or the variational fit alone."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import pymc as pm
import xarray as xr

from pymc_sparsevb.compat import Result
from pymc_sparsevb.errors import ConvergenceWarning, quoted
from pymc_sparsevb.fitters.chains import chain_attrs, chain_complaint, chain_selection
from pymc_sparsevb.fitters.requirements import read_for_method
from pymc_sparsevb.fitters.run import check_regression_draws, package_regression, start_run
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.groups import coefficient_dataset, selection_dataset
from pymc_sparsevb.runtime.arguments import Seed
from pymc_sparsevb.selection.fit import fit_exactly, fit_mean_field, last_step
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.problem.posterior import Marginals, Position
from pymc_sparsevb.selection.screening import can_screen, widen
from pymc_sparsevb.selection.variational.cavi import published_steps
from pymc_sparsevb.selection.variational.state import Optimum, draw_effects

Method = Literal["calibrated", "mean-field", "paper"]


def fit_mfvb(
    method: Method = "calibrated",
    diagonal: bool = False,
    *,
    model: pm.Model | None = None,
    draws: int = 500,
    chains: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    var_names: Sequence[str] | None = None,
    cores: int | None = None,
) -> Result:
    """Fit a spike-and-slab regression, in place of ``pm.sample``.

    The model may be any spelling of::

        y_i ~ family(offset_i + sum_j X_ij gamma_j beta_j)
        gamma_j ~ Bernoulli(rho_j),    beta_j ~ Normal(m_j, s_j)

    with a binary, Gaussian, Student t, count, positive, censored or ordered response. It may have
    terms and random effects outside the mask, priors on rho and on the scales, heavy-tailed slabs,
    groups of columns, heredity, and a narrow slab for a spike. The manual lists the spellings.

    Parameters
    ----------
    method
        ``"calibrated"``, the default, is exact MCMC from a variational start. It searches for the
        posterior's modes, and runs until its chains agree and its Monte Carlo errors are small.
        The other two are the closed-form fits. ``"mean-field"`` stops at the variational optimum,
        which is overconfident. ``"paper"`` is the iteration of Fasano and Rebaudo, for their probit
        model alone, and often ends in a far worse one.
    diagonal
        For ``"paper"`` only: its shortcut for very many columns, which leaves the covariances
        between coefficients out of the update of the inclusion probabilities.
    model
        Defaults to the model in context.
    draws, chains
        Draws in each chain, and the number of chains (4 by default). With ``draws=0`` the
        result has no ``posterior`` group.
    random_seed
        The same seed gives the same result, for any ``cores``.
    progressbar
        Whether to show progress once the fit has taken a second.
    var_names
        The free variables and Deterministics to store. By default, all.
    cores
        The number of threads. By default, the number of processors, up to 4.

    Returns
    -------
    InferenceData or DataTree
        What ``pm.sample`` would return, with the further groups ``selection`` and
        ``variational``. The default's draws keep their chains and their order. A fit that doesn't
        converge gives a ``ConvergenceWarning``, as does Ctrl-C, which returns what is finished.

    Raises
    ------
    UnsupportedModelError
        If the model can't be fitted exactly as it was declared.
    """
    check_method(method, diagonal)

    with start_run(model, draws, chains, random_seed, progressbar, var_names, cores) as run:
        regression = read_for_method(run.model, method)
        check_regression_draws(run, regression)

        attrs: dict[str, Any] = {"method": method, "diagonal": int(diagonal)}
        if method == "calibrated":
            optimum, marginals, fit = fit_exactly(
                regression.problem, run.chains, run.draws, run.rng, run.workers.map, run.report
            )
            effects, complaint = fit.draws, chain_complaint(regression, fit)
            run, selection = replace(run, draws=fit.length), chain_selection(regression, fit)
            attrs |= {"corrections": ", ".join(fit.moves), **chain_attrs(fit)}
        else:
            problem, log_scales = prepare(regression.problem)
            problem = problem if can_screen(problem) and method != "paper" else problem.dense()
            first = Position.empty(problem, log_scales)
            if method == "paper":
                steps = published_steps(problem, diagonal=diagonal)
                optimum = last_step(steps, run.report, survives_interrupt=True)
            else:
                optimum = fit_mean_field(
                    problem, first, run.rng, run.report, survives_interrupt=True
                )
            marginals = widen(problem, optimum)
            effects = draw_effects(optimum, problem, run.chains * run.draws, run.rng)
            complaint = "" if optimum.converged else "Its bound was still rising."
            selection = selection_dataset(regression, marginals)
            attrs |= {"corrections": "none", "iterations": len(optimum.bounds)}
        variational = _variational(regression, marginals, optimum)
        groups = {"selection": selection, "variational": variational}
        result = package_regression(
            run, regression, effects, groups, attrs | {"converged": int(not complaint)}
        )

    if complaint:
        warnings.warn(_warning(attrs, complaint), ConvergenceWarning, stacklevel=2)
    return result


def check_method(method: str, diagonal: bool) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {quoted(get_args(Method))}, not {method!r}.")
    if diagonal and method != "paper":
        raise ValueError(f'diagonal=True is for method="paper"; "{method}" has no use for it.')


def _variational(regression: Regression, q: Marginals, optimum: "Optimum") -> xr.Dataset:
    sd = np.sqrt(q.variance_if_included)
    arrays = {"inclusion": q.inclusion, "mean": q.mean_if_included, "sd": sd}
    dataset = coefficient_dataset(
        regression, {name: a[: len(regression.labels)] for name, a in arrays.items()}
    )
    return dataset.assign(elbo=("step", optimum.bounds), converged=optimum.converged)


def _warning(attrs: dict[str, Any], complaint: str) -> str:
    message = f"fit_mfvb stopped after {attrs['iterations']} iterations without converging. "
    message += complaint
    if "largest_pip_mcse" in attrs:
        message += (
            f" The Monte Carlo errors reach {attrs['largest_pip_mcse']:.2g} for an inclusion "
            f"probability and {attrs['largest_mean_mcse_in_sds']:.2g} sds for a mean, and may be "
            "understated. Compare fits from several seeds, or ask for more draws."
        )
    return message
