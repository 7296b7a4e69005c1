"""Laplace and Student t slabs, as Normals with a random variance.

    effect = mean + sqrt(variance * local) * a standard Normal

`local` is Exponential with mean pi for a Laplace slab, and c / Gamma(nu / 2) for a Student t.
These scales give the mixture the density of its Normal, with local = 1, at the mean. So that Normal
is right for the many columns whose effects are small, and can stand in for the slab.

A column's tail is one number: its nu, which is infinite for a Normal, or LAPLACE.
"""

import math

import numpy as np
from scipy.special import gammaln, logsumexp, poch

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import macro

LAPLACE = 0.0
FAR_SCORE = 3.0  # in standard errors; a nearer estimate gives a Student t slab no second peak
LARGEST_LOCAL = 1e30  # with a tiny nu, a draw could overflow
# Quadrature nodes in log(local). They reach an effect that is a million times its prior's scale.
NODES = np.arange(-8.0, 29.0)[:, None]
NEARLY_NORMAL = 30.0  # a nu beyond which `local` varies too little for those nodes to resolve


def gamma_scales(tails: Floats) -> Floats:
    """c, for each Student t."""
    return poch(_degrees(tails) / 2, 0.5) ** 2


def stand_in_sds(tails: Floats) -> Floats:
    """The stand-in's sd, where PyMC's scale parameter is 1."""
    of_student = np.sqrt(_degrees(tails) / (2 * gamma_scales(tails)))
    return np.select([tails == LAPLACE, np.isinf(tails)], [np.sqrt(2 / np.pi), 1.0], of_student)


def log_kernel(tails: Floats, squares: Floats) -> Floats:
    """The log density less that at the mean, given the squared score under the stand-in."""
    of_student = -(_degrees(tails) + 1) / 2 * np.log1p(squares / (2 * gamma_scales(tails)))
    choices = [-np.sqrt(2 * squares / np.pi), -squares / 2]
    return np.select([tails == LAPLACE, np.isinf(tails)], choices, of_student)


def harmonic_locals(tails: Floats, squares: Floats) -> Floats:
    """1 / E(1 / local), given the squared score under the stand-in."""
    of_student = (2 * gamma_scales(tails) + squares) / (_degrees(tails) + 1)
    choices = [np.sqrt(np.pi * squares / 2), np.ones(len(tails))]
    return np.select([tails == LAPLACE, np.isinf(tails)], choices, of_student)


def draw_locals(tails: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` rows of draws from the prior, for columns of which none is Normal."""
    gammas = rng.standard_gamma(np.where(tails == LAPLACE, 1.0, tails / 2), (count, len(tails)))
    return np.where(
        tails == LAPLACE, np.pi * gammas, gamma_scales(tails) / (gammas + 1 / LARGEST_LOCAL)
    )


def match_locals(tails: Floats, information: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """A `local` that suits each effect's likelihood, and what it leaves out of the log evidence.

    In units of the stand-in's sd, and from its mean, the log-likelihood of an effect z is
    gap * z - information * z^2 / 2. The match is the likeliest node, or 1 if that is more.
    """
    distinct, which = np.unique(tails, return_inverse=True)
    rates = gamma_scales(distinct) * np.exp(-NODES)
    half = _degrees(distinct) / 2
    of_student = half * np.log(rates) - rates - gammaln(half)
    of_laplace = NODES - np.log(np.pi) - np.exp(NODES) / np.pi
    log_prior = np.where(distinct == LAPLACE, of_laplace, of_student)
    log_prior = np.where(distinct > NEARLY_NORMAL, np.where(NODES == 0, 0.0, -np.inf), log_prior)
    log_prior -= logsumexp(log_prior, axis=0)

    spreads = 1 + np.exp(NODES) * information
    evidence = (gaps**2 * np.exp(NODES) / spreads - np.log(spreads)) / 2
    joint = log_prior[:, which] + evidence
    best = np.maximum(joint.argmax(axis=0), np.abs(NODES).argmin())
    peak = joint.max(axis=0)
    total = peak + np.log(np.exp(joint - peak).sum(axis=0))
    return np.exp(NODES[best, 0]), total - evidence[best, np.arange(len(best))]


@macro
def draw_local(
    tail: float, gamma_scale: float, is_included: bool, score: float, rng: np.random.Generator
) -> float:
    """Given an included effect's score under the stand-in, and otherwise from the prior."""
    if tail != LAPLACE:
        gamma = rng.standard_gamma((tail + is_included) / 2)
        return (gamma_scale + is_included * score * score / 2) / (gamma + 1 / LARGEST_LOCAL)
    if not is_included:
        return math.pi * rng.standard_exponential() + 1 / LARGEST_LOCAL
    # 1 / local is inverse Gaussian. These are the two roots of Michael, Schucany and Haas (1976).
    middle, half = abs(score) * math.sqrt(math.pi / 2), math.pi * rng.standard_normal() ** 2 / 4
    root = middle + half + math.sqrt(half * (half + 2 * middle))
    return root if rng.random() * (root + middle) < root else middle * middle / root


def _degrees(tails: Floats) -> Floats:
    """nu, with a harmless value where the slab is no Student t."""
    return np.where((tails == LAPLACE) | np.isinf(tails), 1.0, tails)
