"""Every model of a tiny linear problem, by plain matrix algebra."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import integrate
from scipy.special import softmax

import pymc_sparsevb as svb
from examples.averaging import linear_model


def all_models(p):
    return np.array(list(product([False, True], repeat=p)))


def average(p, log_evidence, inclusion=0.5, most=np.inf):
    """`log_evidence` takes a model's flags. Returns the inclusion probabilities and weights."""
    models = all_models(p)
    priors = np.where(models, inclusion, 1 - np.asarray(inclusion)).prod(axis=1)
    allowed = (priors > 0) & (models.sum(axis=1) <= most)
    logs = np.full(len(models), -np.inf)
    logs[allowed] = np.log(priors[allowed]) + [log_evidence(m) for m in models[allowed]]
    return softmax(logs) @ models, softmax(logs)


def g_prior(X, y, g):
    X, y = (X - X.mean(axis=0)) * (np.ptp(X, axis=0) > 0), y - y.mean()
    X, n = X / np.where(X.any(axis=0), np.linalg.norm(X, axis=0), 1), len(y)

    def log_evidence(flags):
        k = flags.sum()
        if k and np.linalg.matrix_rank(X[:, flags], 1e-7) < k:
            return -np.inf
        left = y - X[:, flags] @ np.linalg.lstsq(X[:, flags], y)[0]

        def given(g):
            return (n - 1 - k) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(
                g * (left @ left) / (y @ y)
            )

        if g != "hyper-g":
            return given(g)
        return np.log(
            integrate.quad(
                lambda t: np.exp(given(np.exp(t)) + t) / 2 / (1 + np.exp(t)) ** 1.5,
                -40,
                80,
                limit=300,
            )[0]
        )

    return log_evidence


def data(n=40, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, 2 * X[:, 0] + 0.4 * X[:, -1] + rng.normal(size=n)


def fit(X, y, g, inclusion=0.5, **keywords):
    model = linear_model(pd.DataFrame(X), y, g, inclusion)
    return svb.fit_bas(model=model, **{"random_seed": 0, "draws": 100} | keywords), model


def pips(idata):
    selection = idata["selection"]
    return selection["pip"].to_numpy()[selection["indicator_variable"].to_numpy() != ""]
