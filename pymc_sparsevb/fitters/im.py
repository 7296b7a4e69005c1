"""Prior-free possibilistic inference."""

import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pymc as pm

from pymc_sparsevb.compat import Result
from pymc_sparsevb.errors import ConvergenceWarning
from pymc_sparsevb.fitters.questions.inference import Inference, Subject
from pymc_sparsevb.fitters.questions.storage import possibility_dataset, remember
from pymc_sparsevb.fitters.run import check_draws, package, start_run
from pymc_sparsevb.possibilistic.contours.simulation import Simulator
from pymc_sparsevb.possibilistic.optimise.climb import find_maximum
from pymc_sparsevb.possibilistic.settings import Settings
from pymc_sparsevb.possibilistic.solve import draw_parameters, solve
from pymc_sparsevb.reading.parametric.read import read_parametric
from pymc_sparsevb.runtime.arguments import Seed, whole_number

LEAST_SIMULATIONS = 10  # fewer have no tail to speak of


def fit_im(
    method: Literal["stitched", "mass", "boundary"] = "stitched",
    *,
    interest: str | None = None,
    alpha: float = 0.1,
    simulations: int | None = None,
    penalty: Literal["prior"] | None = None,
    resample: Literal["model", "bootstrap", "smoothed"] = "model",
    censoring: Literal["fixed", "random"] | None = None,
    scale: Literal["unconstrained", "declared"] = "unconstrained",
    family: Literal["gaussian", "dirichlet"] = "gaussian",
    stopping: Literal["root", "published"] = "root",
    model: pm.Model | None = None,
    draws: int = 500,
    chains: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    var_names: Sequence[str] | None = None,
    cores: int | None = None,
) -> Result:
    """Infer without a prior, with error rates that hold in small samples.

    The result describes the possibility contour of Cella and Martin's inferential model,

        contour(theta) = P_theta{T(X, theta) >= T(data, theta)},

    where T is the deviance. A prior contributes only its support.

    Parameters
    ----------
    method
        ``"stitched"`` approximates the whole contour. ``"mass"`` and ``"boundary"`` are the paper's
        Algorithms 1 and 2, which tune a Gaussian to it at the one level ``alpha``.
    interest
        A variable, an entry such as ``"beta[1]"``, or a Deterministic, for its profile contour.
    simulations
        The simulated data sets that each value of the contour should be worth. By default from
        5,000 to 25,000, according to their cost, and 200 with ``stopping="published"``.
    penalty
        ``"prior"`` adds the declared log prior to the log-likelihood. A Laplace one is the lasso.
    resample
        ``"bootstrap"`` treats the likelihood as a mere loss, and resamples the rows.
        ``"smoothed"`` also adds kernel noise to them, which covers a quantile better.
    censoring
        Whether the limits of ``pm.Censored`` are ``"fixed"`` as declared, or ``"random"`` and drawn
        from their Kaplan-Meier estimate. By default they are random if known only where they bit.
    alpha, scale, family, stopping
        For ``"mass"`` and ``"boundary"``: the level; where the Gaussian lives; a Dirichlet in its
        place; and whether to solve for the root or run the published Robbins-Monro iteration.
    model, draws, chains, random_seed, progressbar, var_names, cores
        As in ``fit_mfvb``.

    Returns
    -------
    InferenceData or DataTree
        With the group ``possibility``, for ``contour``, ``confidence_interval``, ``possibility``,
        ``necessity``, ``upper_expectation`` and ``plot_contour``. Its ``posterior`` holds draws
        from the inner probabilistic approximation, which is no Bayesian posterior.
    """
    if simulations is not None:
        simulations = whole_number("simulations", simulations, least=LEAST_SIMULATIONS)
    settings = Settings(
        method, interest, alpha, simulations, penalty, resample, censoring, scale, family, stopping
    )

    with (
        start_run(model, draws, chains, random_seed, progressbar, var_names, cores) as run,
        np.errstate(all="ignore"),
    ):
        parametric = read_parametric(run.model, settings)
        space = parametric.space
        if run.draws:
            start, rng = space.structure.start[None], np.random.default_rng(0)
            check_draws(run, {name: space.values(name, start, rng).size for name in run.names})
        subject = Subject(space, None if interest is None else space.select(interest))
        chart = subject.family_chart(settings)
        statistic = subject.statistic(find_maximum(parametric.problem, run.rng))
        solution = solve(
            statistic, chart, settings, Simulator(run.rng, run.workers.scatter, run.report)
        )
        inference = Inference(subject, settings, solution.contour, run.seed)

        arrays = {}
        if run.draws:
            points = draw_parameters(solution.contour, run.chains * run.draws, run.rng)
            for name in run.names:
                values = space.values(name, points, run.rng)
                arrays[name] = values.reshape(run.chains, run.draws, *values.shape[1:])
        attrs = {
            "method": method,
            "draws_from": "the inner probabilistic approximation, not a posterior",
            "ignored_priors": "; ".join(parametric.ignored_priors),
            "censoring": "random" if parametric.random_censoring else "fixed",
            "largest_contour_mcse": 0.5 / np.sqrt(solution.effective_size),
            "converged": int(solution.converged),
        }
        observations = {each.name: each.observations for each in space.structure.responses}
        result = package(
            run, arrays, observations, {"possibility": possibility_dataset(inference)}, attrs
        )
        remember(result, run.model, inference)

    if not solution.converged:
        cause = "The deviance's distribution changes too fast to interpolate"
        warnings.warn(
            f"{'fit_im was interrupted' if solution.interrupted else cause}, so the contour has "
            f"errors of about {attrs['largest_contour_mcse']:.2g}. Raise simulations, or check "
            "the points that matter with contour(..., exact=True).",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result
