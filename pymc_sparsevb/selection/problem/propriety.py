"""Refuse a problem whose posterior is improper."""

import numpy as np
from scipy.linalg import lstsq

from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.separation import separating_direction
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import FLAT_TAIL, Scale

DEPENDENT = 1e-12  # a singular value of columns of length 1
# A fit is exact if it leaves less than this share of the response's spread, or of its size.
EXACT_FIT, ROUNDING = 1e-7, 1e-14


class ImproperError(UnsupportedModelError):
    """The posterior may not integrate to 1."""


def check_proper(problem: Problem, labels: list) -> None:
    """Raise `UnsupportedModelError` if the posterior is improper. `labels` names the columns."""
    flat = np.isinf(problem.slab_variance) & (problem.model_prior.inclusion > 0)
    names = quoted(labels[j] for j in np.flatnonzero(flat[: len(labels)]))
    if (flat & problem.groups.selectable).any():
        raise ImproperError(
            f"Of {names}, some have both an indicator and a flat prior, which makes the posterior "
            'improper. Give them a pm.Normal prior, or use fit_bas(evidence="bic").'
        )
    columns = problem.columns[flat] / np.sqrt(problem.squared_norms[flat, None] + 1e-300)
    if flat.any() and np.linalg.matrix_rank(columns, DEPENDENT) < len(columns):
        raise ImproperError(
            f"The flat terms {names} are linearly dependent, so the posterior is improper. Drop a "
            "redundant one, or give them pm.Normal priors."
        )
    if flat.any() and separating_direction(columns.T, problem.likelihood) is not None:
        raise ImproperError(
            f"The flat terms {names} separate the responses, so the posterior is improper. Give "
            "them pm.Normal priors."
        )
    for scale in problem.scales:
        if scale.noise_power:
            _check_noise(problem, scale, int(flat.sum()))
        elif scale.is_parameter and not scale.is_proper:
            raise ImproperError(
                f"{scale.name!r} has an improper prior, which a parameter of the "
                f"{problem.likelihood.name} response can't have here. Give it a proper one, such "
                "as pm.HalfNormal, or pm.Normal for a cutpoint or a log."
            )
        elif not scale.is_proper:
            raise ImproperError(
                f"The scale {scale.name!r} has an improper prior, and so an improper posterior: "
                "the data say nothing of it when no column is included. Give it a proper prior, "
                "such as pm.HalfNormal or pm.InverseGamma."
            )


def _check_noise(problem: Problem, scale: Scale, n_flat: int) -> None:
    towards_zero, towards_infinity = scale.tail_slopes[:: 1 if scale.noise_power > 0 else -1]
    advice = f"Give {scale.name!r} a proper prior, such as pm.HalfNormal or pm.InverseGamma."
    if towards_infinity + (problem.n_rows - n_flat) * abs(scale.noise_power) <= FLAT_TAIL:
        raise ImproperError(f"The rows are too few for a proper posterior. {advice}")
    # An effect whose prior shrinks with the noise can't fit the data as the noise vanishes.
    free = np.flatnonzero(
        (scale.slab_powers * scale.noise_power <= 0) & (problem.model_prior.inclusion > 0)
    )
    if towards_zero > FLAT_TAIL:
        return
    target = problem.likelihood.y - problem.offset
    design = (problem.columns[free] / np.sqrt(problem.squared_norms[free, None] + 1e-300)).T
    if len(free) > problem.n_rows:
        design = design @ design.T
    left = (
        target - design @ lstsq(design, target, lapack_driver="gelsy")[0] if len(free) else target
    )
    if np.linalg.norm(left) <= max(
        EXACT_FIT * np.linalg.norm(target - target.mean()), ROUNDING * np.linalg.norm(target)
    ):
        raise ImproperError(
            "The columns can fit the response exactly, as any can whose rank is the number of "
            "rows. With no prior mass held back from zero noise, the posterior is improper. "
            + advice
        )
