"""What the sampler and the published iteration ask of a model, beyond its being readable."""

import numpy as np

from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.selection.problem.propriety import check_proper


def check_for_method(regression: Regression, method: str) -> None:
    """Raise `UnsupportedModelError` if the method can't fit this regression as declared."""
    problem = regression.problem
    if (zellner := regression.priors.zellner) is not None:
        raise UnsupportedModelError(
            f"{zellner.variable.name!r} has a GPrior, whose coefficients aren't independent. "
            "Use fit_bas, or give it a pm.Normal prior."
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
