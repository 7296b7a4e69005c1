"""What the sampler and the published iteration ask of a model, beyond its being readable."""

import numpy as np
import pymc as pm

from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.families.normal import Normal
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.reading.blocks.find import has_block
from pymc_sparsevb.reading.regression.read import Regression, read_regression
from pymc_sparsevb.selection.problem.propriety import ImproperError, check_proper
from pymc_sparsevb.selection.variational.noise import noise_powers

STEP_ADVICE = "This model can be sampled by pm.sample(step=svb.SpikeSlabStep())."


def read_for_method(model: pm.Model, method: str) -> Regression:
    """The regression, or a refusal that says if `SpikeSlabStep` takes the model."""
    try:
        regression = read_regression(model)
        check_for_method(regression, method)
    except ImproperError:
        raise  # no sampler can help
    except UnsupportedModelError as error:
        if has_block(model):
            error.args = (f"{error} {STEP_ADVICE}",)
        raise
    return regression


def check_for_method(regression: Regression, method: str) -> None:
    """Raise `UnsupportedModelError` if the method can't fit this regression as declared."""
    problem = regression.problem
    if (zellner := regression.priors.zellner) is not None:
        raise UnsupportedModelError(
            f"{zellner.variable.name!r} has a GPrior, whose coefficients aren't independent. "
            "Use fit_bas, or give it a pm.Normal prior."
        )
    if method in ("mean-field", "paper"):
        check_closed_form(regression, f'method="{method}"', has_factors=method == "mean-field")
        if problem.model_prior.parentage is not None:
            raise UnsupportedModelError(
                f'method="{method}" takes the indicators to be independent, which heredity rules '
                "out. Use fit_mfvb's default method, sample_gibbs or fit_bas."
            )
    if method != "paper":
        check_proper(problem, regression.labels)
        return
    masked = problem.groups.indicators[problem.groups.indicators >= 0]
    departures = {
        f"a response of the {problem.likelihood.name} family": not isinstance(
            problem.likelihood, Probit
        ),
        "several trials in a row": (problem.likelihood.weights != 1).any(),
        "hyperparameters": regression.scales or regression.rates,
        "a two-Normal mixture": len(problem.groups.spiked),
        "groups": len(np.unique(masked)) < len(masked),
        "a flat prior": np.isinf(problem.slab_variance).any(),
    }
    if found := [name for name, is_there in departures.items() if is_there]:
        raise UnsupportedModelError(
            f'method="{method}" is for a binary probit response, with one indicator for each '
            f"Normal coefficient and known hyperparameters. This model has {found[0]}, so use the "
            "default method."
        )


def check_closed_form(regression: Regression, fitter: str, *, has_factors: bool = False) -> None:
    """Refuse, by name, what this fitter has no formula for.

    With `has_factors`, it has one for a heavy-tailed slab, and for a noise with several scales.
    """
    problem, priors = regression.problem, regression.priors
    heavy = [each.name for each in priors.slabs if np.isfinite(priors.tails[each.entries]).any()]
    family = None if has_factors and noise_powers(problem) is not None else problem.likelihood
    if isinstance(family, Normal) and not family.sides.any():
        names = quoted(dict.fromkeys(s.name for s in regression.scales))
        cause = f"a noise that isn't one scale times known weights, as with {names} here"
    elif isinstance(family, FormulaFamily):
        is_censored = family.may_be_censored and family.sides.any()
        cause = f"a response of the {'censored ' if is_censored else ''}{family.name} family"
    elif others := ([] if has_factors else heavy) + [each.name for each in priors.shaped]:
        cause = f"the prior of {quoted(others)}, which isn't Normal"
    else:
        return
    raise UnsupportedModelError(
        f"{fitter} has no closed form for {cause}. Use fit_mfvb's default method, or sample_gibbs."
    )
