"""Small problems, as arrays and as models."""

import numpy as np
import pymc as pm

import pymc_sparsevb as svb
from pymc_sparsevb.selection.probit import Probit
from pymc_sparsevb.selection.problem import Problem


def make_problem(X, y, rho, sd, mean=0.0, offset=0.0):
    per_column = (np.full(X.shape[1], a, float) for a in (rho, mean, np.square(sd)))
    offset = np.full(len(X), offset, float)
    return Problem(np.array(X.T, float, order="C"), offset, Probit(2.0 * y - 1), *per_column)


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


def ignore_progress(*_):
    pass
