"""Decide which closed form, or which approximation, gives a problem's evidence."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale

OTHERWISE = 'pass evidence="bic", or use fit_mfvb.'
# The noise's tabulated prior is compared with an inverse gamma within this range of its log sd,
# where the table keeps enough digits, and must agree with it this closely.
FITTED_RANGE, TOLERANCE = 6, 1e-5
NO_SCALE = 1e-12  # a fitted scale this small is rounding, and the prior is Jeffreys's or its like


@dataclass(frozen=True)
class GPriorRows:
    """The columns under a g-prior, and the rows whose Gram matrix is their prior precision."""

    members: Flags
    rows: Floats  # one row of this for each member


@dataclass(frozen=True)
class Conjugacy:
    """The noise's variance, over its reference value, is inverse gamma(shape, scale) a priori."""

    noise: Scale | None
    shape: float = 0.0
    scale: float = 0.0
    mixture: Scale | None = None  # the scale that is g


def read_conjugacy(
    problem: Problem, zellner: GPriorRows | None, criterion: str | None
) -> Conjugacy:
    """Raises `UnsupportedModelError` if the priors give the evidence no closed form."""
    if len(problem.groups.spiked):
        raise UnsupportedModelError(
            "fit_bas needs an excluded effect to be zero, and this model has a two-Normal mixture. "
            "Write gamma * beta, or use fit_mfvb."
        )
    noises = [scale for scale in problem.scales if scale.noise_power]
    others = [
        scale for scale in problem.scales if not scale.noise_power and scale.slab_powers.any()
    ]
    noise = noises[0] if noises else None
    if len(noises) > 1:
        raise UnsupportedModelError(
            f"The noise depends on {quoted(s.name for s in noises)}. Use one."
        )
    if criterion == "eb-local" and noise is None:
        raise UnsupportedModelError(
            'evidence="eb-local" is for a Normal response with unknown sigma. Use evidence="bic".'
        )
    if criterion:
        return Conjugacy(noise)

    proper = np.isfinite(problem.slab_variance)
    if (~proper & problem.groups.selectable).any():
        raise UnsupportedModelError(
            "A coefficient that can be left out has a flat prior, which makes the Bayes factors "
            'arbitrary. Give it svb.GPrior or pm.Normal, or pass evidence="bic".'
        )
    is_g = (
        noise
        and zellner
        and len(others) == 1
        and np.array_equal(others[0].slab_powers != 0, zellner.members)
    )
    if others and not is_g:
        raise UnsupportedModelError(
            "The evidence has no closed form with the unknown scale "
            f"{quoted(s.name for s in others)}. Make it a number, use svb.GPrior with a Normal "
            f"response and unknown sigma, {OTHERWISE}"
        )
    if noise is None:
        return Conjugacy(None)
    if (noise.slab_powers[proper] != noise.noise_power).any():
        raise UnsupportedModelError(
            "The evidence has a closed form only if every Normal prior's sigma is a multiple of "
            f"the noise's, from {noise.name!r}. Use pm.Flat for the intercept and svb.GPrior or "
            f"pm.Normal(0, c * sigma) for the rest, {OTHERWISE}"
        )
    return Conjugacy(noise, *_inverse_gamma(noise), mixture=others[0] if others else None)


def _inverse_gamma(noise: Scale) -> tuple[float, float]:
    """The shape and the scale of the noise's prior, which must be an inverse gamma.

    With v the log of the variance, the log density must be -shape v - scale exp(-v).
    """
    near = np.abs(noise.grid * noise.noise_power) < FITTED_RANGE
    v, density = 2 * noise.noise_power * noise.grid[near], noise.log_density[near]
    terms = np.column_stack([-v, -np.exp(-v), np.ones(len(v))]) / (1 + np.exp(-v))[:, None]
    target = density / (1 + np.exp(-v))
    shape, scale, _ = fitted = np.linalg.lstsq(terms, target)[0]
    if any(noise.bounded) or not np.allclose(terms @ fitted, target, atol=TOLERANCE):
        raise UnsupportedModelError(
            f"The evidence has no closed form under the prior of {noise.name!r}. Write sigma as "
            'pm.math.exp(pm.Flat("log_sigma")), give its square a pm.InverseGamma, ' + OTHERWISE
        )
    return float(shape.round(9)), float(scale) if scale > NO_SCALE else 0.0
