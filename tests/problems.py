"""Small problems, as arrays and as models."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import pymc_sparsevb as svb
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.selection.linear.sites import make_sites
from pymc_sparsevb.selection.mcmc.mode_proposals import plan_mode_jumps
from pymc_sparsevb.selection.modes.search import PosteriorMode
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem

FITTERS = {
    "calibrated": svb.fit_mfvb,
    "mean-field": partial(svb.fit_mfvb, "mean-field"),
    "paper": partial(svb.fit_mfvb, "paper"),
    "gibbs": partial(svb.sample_gibbs, tune=200),
}


def make_problem(X, y, rho, sd, mean=0.0, offset=0.0):
    rho, mean, variance = (np.full(X.shape[1], a, float) for a in (rho, mean, np.square(sd)))
    offset = np.full(len(X), offset, float)
    return Problem(
        np.array(X.T, float, order="C"),
        offset,
        Probit(1.0 * y, np.ones(len(y))),
        ModelPrior.of(rho),
        mean,
        variance,
    )


def make_model(X, y, rho, sd, mean=0.0, offset=0.0):
    with pm.Model() as model:
        gamma = pm.Bernoulli("gamma", rho, shape=X.shape[1])
        beta = pm.Normal("beta", mean, sd, shape=X.shape[1])
        pm.Bernoulli("y", svb.invprobit(offset + X @ (gamma * beta)), observed=y)
    return model


def respond(predictor, rng):
    return (predictor + rng.standard_normal(len(predictor)) > 0).astype(int)


def random_problem(seed, n_rows, n_columns):
    """Keywords with a bit of everything: correlation, slab means, an offset, forced columns."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) + 0.6 * rng.standard_normal((n_rows, 1))
    rho = rng.uniform(0.2, 0.7, n_columns)
    rho[[1, -1]] = 1, 0
    return {
        "X": X,
        "y": respond(X[:, 0] - 0.5 * X[:, 1], rng),
        "rho": rho,
        "sd": rng.uniform(0.1, 1, n_columns),
        "mean": rng.normal(0, 0.2, n_columns),
        "offset": rng.normal(0, 0.3, n_rows),
    }


rng = np.random.default_rng(0)
X = pd.DataFrame(rng.standard_normal((80, 4)), columns=["dose", "$a[1]$", "年齢", "[bold]"])
Y = respond(0.4 + X.to_numpy() @ [1, 0.3, 0, 0], rng)


def labelled_model(features=X.columns):
    with pm.Model(coords={"feature": features}) as model:
        design = pm.Data("X", X, dims=("row", "feature"))
        gamma = pm.Bernoulli("gamma", pm.Data("rho", 0.4), dims="feature")
        z = pm.Normal("z", 0, 1, dims="feature")
        effect = pm.Deterministic("effect", gamma * (0.2 + 0.5 * z), dims="feature")
        eta = pm.Normal("alpha", 0, 2) + design @ effect
        p = pm.Deterministic("p", pm.math.invprobit(eta), dims="row")
        pm.Bernoulli("y", p, observed=Y, shape=design.shape[0], dims="row")
    return model


def arbitrary_mode_jumps(problem, models, rng):
    """Between these models, with sites and scales that have nothing to do with the data."""
    n, count = problem.n_rows, len(problem.scales)
    modes, sites = [], []
    for members in models:
        position = Position.of(problem, np.array(members, int), 0.0, rng.normal(0, 0.2, count))
        own = make_sites(problem, rng.normal(size=n), rng.normal(0, 0.3, n), rng.uniform(0, 0.6, n))
        modes.append(PosteriorMode(position, rng.uniform(0.3, 0.5, count), 0, 0, None, None, False))
        sites.append(own)
    weights = rng.dirichlet(np.ones(len(models)))
    return plan_mode_jumps(
        problem,
        modes,
        sites,
        weights,
        np.ones(problem.n_columns),
        np.zeros(problem.n_columns, bool),
    )
