"""Read a model as a possibilistic problem, or refuse it."""

from dataclasses import dataclass

import numpy as np
import pymc as pm

from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import distribution_name
from pymc_sparsevb.possibilistic.likelihoods.problem import Likelihood, ParametricProblem, Penalty
from pymc_sparsevb.possibilistic.settings import Settings
from pymc_sparsevb.reading.parametric.censoring import random_limits
from pymc_sparsevb.reading.parametric.checks import check_data, check_no_lags
from pymc_sparsevb.reading.parametric.closed_forms import closed_form_likelihood
from pymc_sparsevb.reading.parametric.derivatives import GraphMap, simplify
from pymc_sparsevb.reading.parametric.from_graph import model_likelihood
from pymc_sparsevb.reading.parametric.resampling import resampled_likelihood, smoothed_likelihood
from pymc_sparsevb.reading.parametric.space import ParameterSpace
from pymc_sparsevb.reading.parametric.structure import Parameter, Structure, read_structure

ONLY_A_SUPPORT = (pm.Flat, pm.HalfFlat, pm.Uniform)


@dataclass(frozen=True)
class Parametric:
    space: ParameterSpace
    problem: ParametricProblem
    ignored_priors: list[str]
    random_censoring: bool


def read_parametric(model: pm.Model, settings: Settings, closed_forms: bool = True) -> Parametric:
    """Read a model as a likelihood over unconstrained points, or refuse it.

    Without `closed_forms`, even a model that has a closed form takes the general route.
    """
    structure = read_structure(model)
    check_data(structure)
    parameters = structure.parameters
    limits = random_limits(structure, settings.censoring) if settings.resample == "model" else []
    likelihood: Likelihood
    population = None
    if settings.resample == "bootstrap":
        likelihood = resampled_likelihood(structure)
    elif settings.resample == "smoothed":
        likelihood, population = smoothed_likelihood(structure)
    else:
        check_no_lags(structure)
        likelihood = (closed_forms and closed_form_likelihood(structure)) or model_likelihood(
            structure, limits
        )
    informative = [p for p in parameters if not isinstance(p.prior.owner.op, ONLY_A_SUPPORT)]
    if settings.penalty and not informative:
        raise ValueError(
            'penalty="prior" has nothing to use, since every prior is flat. Declare one, such as '
            'pm.Laplace("beta", 0, 0.5) for the lasso.'
        )
    owners = [parameter for parameter in parameters for _ in range(parameter.start.size)]
    problem = ParametricProblem(
        likelihood,
        _penalty(structure, informative if settings.penalty else []),
        structure.start,
        structure.transformed,
        [parameter.name for parameter in owners],
        population,
    )
    ignored = [f"{p.name} ~ {distribution_name(p.prior.owner)}" for p in informative]
    return Parametric(
        ParameterSpace.of(model, structure),
        problem,
        [] if settings.penalty else ignored,
        bool(limits),
    )


def _penalty(structure: Structure, penalised: list[Parameter]) -> Penalty:
    """The log prior as declared, with no Jacobian."""
    weights, centres = np.zeros((2, len(structure.start)))
    terms = []
    for parameter in penalised:
        node = parameter.prior.owner
        if isinstance(node.op, pm.Laplace) and parameter.transform is None:
            centre, scale, _ = np.broadcast_arrays(
                *evaluate(node.op.dist_params(node), {}), parameter.start
            )
            weights[parameter.columns], centres[parameter.columns] = (
                1 / scale.ravel(),
                centre.ravel(),
            )
        else:
            terms.append(pm.logp(parameter.prior, parameter.value).sum())
    return Penalty(weights, centres, GraphMap(structure, simplify([sum(terms)])) if terms else None)
