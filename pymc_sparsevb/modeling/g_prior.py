"""Zellner's g-prior, as a PyMC variable."""

from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import is_random

CLASS_NAME = "GPrior"
HYPERPRIORS = ("hyper-g", "hyper-g/n", "zellner-siow")
# Standardised columns are dependent if their correlation matrix has an eigenvalue below this.
DEPENDENT = 1e-11
# For each missing dimension. It is finite so that a sampler can start at such a model, and leave.
DEPENDENCE_PENALTY = 1e5
CONSTANT = 1e-14  # what centring leaves of a constant column, as a share of its length


def GPrior(name: str, X: Any, gamma: Any, sigma: Any, g: Any, dims: Any = None) -> Variable:
    """Coefficients with Zellner's prior, for use as ``gamma * beta``.

        beta[gamma] ~ N(0, g sigma^2 (Xc' Xc)^-1),    Xc = the included columns of X, centred

    An excluded entry is N(0, g sigma^2 / |its centred column|^2), so that ``pm.sample`` runs the
    same model. A model whose columns are linearly dependent has probability zero.

    Parameters
    ----------
    name, dims
        As for any PyMC variable.
    X
        The design that multiplies the coefficients. The prior keeps its present values, so it is
        unchanged by ``pm.set_data``.
    gamma
        The indicators, one for each column. A group's is repeated: ``gamma[group]``.
    sigma
        The standard deviation of the noise, or 1 for a response that has none.
    g
        A number, which the prior keeps as it does X, or ``"hyper-g"``, ``"hyper-g/n"`` or
        ``"zellner-siow"``. Those add a variable named like ``beta_g``, with density proportional
        to (1 + g)^(-3/2), to (1 + g/n)^(-3/2), or inverse gamma(1/2, n/2).
    """
    design = _constant(X, "X")
    if design.ndim != 2 or not np.isfinite(design).all():
        place = np.argwhere(~np.isfinite(design))[:1].tolist()
        raise ValueError(
            f"GPrior needs X as a finite matrix, but it has shape {design.shape}"
            + (f" and isn't finite at {place[0]}. Drop or impute that." if place else ".")
        )
    rows, columns = design.shape
    gamma, sigma = pt.as_tensor(gamma), pt.as_tensor(sigma)
    if gamma.type.shape not in [(), (1,), (None,), (columns,)] or sigma.ndim:
        raise ValueError(
            f"GPrior needs a scalar sigma, and one gamma for each of {columns} columns."
        )
    unit, lengths = standardise(design)
    return pm.CustomDist(
        name,
        unit.T @ unit,
        lengths,
        pt.broadcast_to(gamma, (columns,)),
        sigma * pt.sqrt(_read_g(name, g, rows)),
        dist=_draw,
        logp=_log_density,
        support_point=lambda rv, size, correlations, lengths, *_: pt.zeros_like(lengths),
        signature="(p,p),(p),(p),()->(p)",
        class_name=CLASS_NAME,
        dims=dims,
    )


def standardise(design: Floats) -> tuple[Floats, Floats]:
    """The centred columns at length 1, and their lengths. A constant one is zeros of "length" 1."""
    centred = design - design.mean(axis=0)
    centred -= centred.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    varies = lengths > CONSTANT * np.linalg.norm(design, axis=0)
    lengths = np.where(varies, lengths, 1.0)
    return centred * varies / lengths, lengths


def _constant(value: Any, name: str) -> Floats:
    if isinstance(value, Variable):
        if is_random([value]):
            raise ValueError(f"GPrior needs {name} as data, but it depends on a random variable.")
        (value,) = evaluate([value], {})
    return np.array(value, float)


def _read_g(name: str, g: Any, rows: int) -> Any:
    if isinstance(g, Variable) and is_random([g]):
        return g
    if isinstance(g, str) and g == "zellner-siow":
        return pm.InverseGamma(f"{name}_g", 0.5, rows / 2)
    if isinstance(g, str) and g in HYPERPRIORS:
        scale = float(rows if g == "hyper-g/n" else 1)
        return pm.CustomDist(
            f"{name}_g",
            scale,
            dist=lambda scale, size: scale * pt.expm1(pm.Exponential.dist(0.5, size=size)),
            logp=lambda g, scale: (
                pt.switch(g > 0, -1.5 * pt.log1p(g / scale), -np.inf) - pt.log(2 * scale)
            ),
            support_point=lambda rv, size, scale: pt.full_like(rv, rows),
            class_name="HyperG",
            default_transform=pm.distributions.transforms.log,
        )
    if (
        isinstance(g, Real | Variable | np.ndarray)
        and np.ndim(g := _constant(g, "g")) == 0
        and 0 < g < np.inf
    ):
        return float(g)
    raise ValueError(f"g must be a positive number or one of {quoted(HYPERPRIORS)}, not {g!r}.")


def _precision(correlations: Variable, gamma: Variable) -> Variable:
    """The prior precision of the standardised coefficients, over scale^2."""
    included = pt.neq(gamma, 0).astype(correlations.dtype)
    return correlations * pt.outer(included, included) + pt.diag(1 - included)


def _log_density(
    value: Variable, correlations: Variable, lengths: Variable, gamma: Variable, scale: Variable
) -> Variable:
    precision, standard = _precision(correlations, gamma), value * lengths / scale
    spectrum = pt.linalg.eigh(precision)[0]
    volume = pt.switch(
        spectrum > DEPENDENT, pt.log(pt.abs(spectrum) + 1e-300) / 2, -DEPENDENCE_PENALTY
    )
    constant = pt.sum(volume + pt.log(lengths / scale) - np.log(2 * np.pi) / 2)
    return constant - ((standard @ precision) * standard).sum(axis=-1) / 2


def _draw(
    correlations: Variable, lengths: Variable, gamma: Variable, scale: Variable, size: Any
) -> Variable:
    spectrum, basis = pt.linalg.eigh(_precision(correlations, gamma))
    noise = pm.Normal.dist(shape=lengths.shape) * pt.switch(
        spectrum > DEPENDENT, pt.abs(spectrum) ** -0.5, 0
    )
    return scale * (basis @ noise) / lengths
