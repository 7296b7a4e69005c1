"""Bayesian model averaging."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pymc as pm

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compat import Result
from pymc_sparsevb.errors import ConvergenceWarning, UnsupportedModelError, quoted
from pymc_sparsevb.fitters.requirements import check_closed_form
from pymc_sparsevb.fitters.run import check_regression_draws, package_regression, start_run
from pymc_sparsevb.reading.regression.read import Regression, read_regression
from pymc_sparsevb.reading.regression.zellner import read_zellner
from pymc_sparsevb.results.averaging import models_dataset
from pymc_sparsevb.results.groups import selection_dataset
from pymc_sparsevb.runtime.arguments import Seed, whole_number
from pymc_sparsevb.selection.averaging import summaries
from pymc_sparsevb.selection.averaging.best_models import best_models
from pymc_sparsevb.selection.averaging.conjugacy import read_conjugacy
from pymc_sparsevb.selection.averaging.correction import LEAST_SAMPLE, correct_average
from pymc_sparsevb.selection.averaging.prepare import build_space
from pymc_sparsevb.selection.averaging.search import SearchPlan, search
from pymc_sparsevb.selection.averaging.space import BackTransform, ModelSpace
from pymc_sparsevb.selection.averaging.starts import starting_models
from pymc_sparsevb.selection.averaging.sums import SEPARATED_WEIGHT
from pymc_sparsevb.selection.problem.copies import average_copies

Method = Literal["auto", "enumerate", "bas", "hybrid"]
Criterion = Literal["bic", "aic", "eb-local"]
Start = Literal["uniform", "p-values", "mcmc"]
MOST_COLUMNS = 5000  # the search keeps tables of their square
MOST_SEPARATED_WEIGHT = 1e-8  # so little of the posterior may lie on models with no estimate


def fit_bas(
    method: Method = "auto",
    n_models: int | None = None,
    evidence: Criterion | None = None,
    *,
    max_size: int | None = None,
    start: Start | Sequence[float] | float | None = None,
    update_every: int | None = None,
    model: pm.Model | None = None,
    draws: int = 500,
    chains: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    var_names: Sequence[str] | None = None,
    cores: int | None = None,
) -> Result:
    """Average a regression over its models, in place of ``pm.sample``.

    A Normal response needs a conjugate prior: ``GPrior``, or Normal coefficients whose scale is a
    multiple of the noise's. For the other responses, the search uses Laplace's approximation, and
    importance sampling then corrects the evidences and the posterior within each model.

    Parameters
    ----------
    method
        ``"enumerate"`` visits every model. ``"auto"`` does if that takes about a second, and
        otherwise samples until the Monte Carlo errors are small. ``"bas"`` is the adaptive sampling
        of Clyde, Ghosh and Littman, and ``"hybrid"`` its variant with replacement. Those two
        average over the models that they draw, which is biased if much mass is left unseen.
    n_models
        How many models to draw. By default 65,536 for ``"bas"`` and ``"hybrid"``. For ``"auto"``,
        the most to enumerate, and otherwise the number of steps.
    evidence
        ``"bic"``, ``"aic"`` or ``"eb-local"``, in place of the declared priors of the coefficients
        and the noise.
    max_size
        The most indicators that may be 1.
    start, update_every
        For ``"bas"`` and ``"hybrid"``: the first sampling probabilities, as ``"uniform"`` (the
        default), ``"p-values"``, ``"mcmc"`` or numbers; and the draws between updates (500).
    model, draws, chains, random_seed, progressbar, var_names, cores
        As in ``fit_mfvb``.

    Returns
    -------
    InferenceData or DataTree
        What ``pm.sample`` would return, with the further groups ``selection`` and ``models``.
    """
    _check_keywords(method, n_models, evidence, max_size, start, update_every)

    with start_run(model, draws, chains, random_seed, progressbar, var_names, cores) as run:
        regression = read_regression(run.model)
        check_closed_form(regression, "fit_bas")
        problem, n_draws = regression.problem, run.chains * run.draws
        if problem.n_columns > MOST_COLUMNS:
            raise ValueError(
                f"fit_bas takes up to {MOST_COLUMNS} columns, and this model has "
                f"{problem.n_columns}. Use fit_mfvb."
            )
        check_regression_draws(run, regression)
        problem, zellner = problem.dense(), read_zellner(regression)
        conjugacy = read_conjugacy(problem, zellner, evidence)
        space, back = build_space(problem, conjugacy, zellner, evidence, max_size)
        find_modes = partial(starting_models, problem, space, back, run.rng)
        probabilities = _start(start, regression, space, back)
        plan = SearchPlan(method, n_models, probabilities, update_every, run.chains, find_modes)
        is_approximate = not (evidence or problem.likelihood.is_quadratic)
        n_sampled = max(n_draws, is_approximate * run.chains * -(-LEAST_SAMPLE // run.chains))
        work = run.rng, run.workers.map, run.report
        average, name = search(space, plan, n_sampled, *work)
        if average.sums[SEPARATED_WEIGHT] > MOST_SEPARATED_WEIGHT:
            raise UnsupportedModelError(
                "Some likely models separate the responses, so their coefficients have no finite "
                "estimate. Give every coefficient a Normal prior, and leave evidence out."
            )
        has_searched = average.finished
        if is_approximate:
            average = correct_average(space, average, n_draws, name == "mcmc", *work)

        marginals = summaries.marginals(space, back, average.sums)
        errors = summaries.monte_carlo_errors(space, back, average)
        if errors is not None:
            marginals, errors = average_copies(problem, marginals, errors)
        best = best_models(
            problem, conjugacy, space, back, average, run.rng, with_draws=bool(n_draws)
        )
        groups = {
            "selection": selection_dataset(regression, marginals, errors),
            "models": models_dataset(regression, best),
        }
        if max_size is not None:
            limited = summaries.limited_prior(problem, space, back)
            groups["selection"]["prior_inclusion"] = "coefficient", limited
        effects = summaries.draw_effects(problem, conjugacy, space, back, average, run.rng)
        attrs: dict[str, Any] = {
            "method": method,
            "search": name,
            "evidence": evidence or ("Laplace, corrected" if is_approximate else "exact"),
            "n_models": average.n_models,
            "mass_found": average.mass_found,
            "iterations": average.rounds,
            "converged": int(average.finished),
        }
        if errors is not None:
            attrs["largest_pip_mcse"] = float(errors.inclusion.max())
        result = package_regression(run, regression, effects, groups, attrs)

    if has_searched and not average.finished:
        message = "Laplace's approximation is too far off here to be corrected. Use fit_mfvb."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif not average.finished:
        advice = "Compare fits from several seeds."
        if evidence and problem.n_columns >= problem.n_rows:
            advice = "A criterion favours models with nearly as many columns as rows: set max_size."
        message = (
            f"fit_bas stopped after {average.rounds} rounds, with unstable estimates. {advice}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result


def _check_keywords(
    method: str, n_models: Any, evidence: Any, max_size: Any, start: Any, update_every: Any
) -> None:
    named = start if isinstance(start, str) else None
    for name, value, choices in (
        ("method", method or "", Method),
        ("evidence", evidence, Criterion),
        ("start", named, Start),
    ):
        if value is not None and value not in get_args(choices):
            raise ValueError(f"{name} must be one of {quoted(get_args(choices))}, not {value!r}.")
    counts = {
        "n_models": (n_models, 1),
        "max_size": (max_size, 0),
        "update_every": (update_every, 1),
    }
    for name, (value, least) in counts.items():
        if value is not None:
            whole_number(name, value, least=least)
    if method == "enumerate" and n_models is not None:
        raise ValueError('method="enumerate" visits every model, so leave n_models out.')
    if method in ("auto", "enumerate") and not (start is None and update_every is None):
        raise ValueError('start and update_every are for method="bas" and "hybrid" only.')


def _start(
    start: Any, regression: Regression, space: ModelSpace, back: BackTransform
) -> str | Floats | None:
    """Numbers are given for the model's indicators, and the search wants them for its groups."""
    if start is None or isinstance(start, str):
        return start
    probabilities, count = np.asarray(start, float), len(regression.priors.probability)
    if (
        probabilities.shape not in ((), (count,))
        or not ((probabilities > 0) & (probabilities < 1)).all()
    ):
        raise ValueError(f"start needs one probability or {count}, strictly between 0 and 1.")
    first_columns = back.order[space.starts[:-1] - space.n_base]
    return np.broadcast_to(probabilities, count)[
        regression.problem.groups.indicators[first_columns]
    ]
