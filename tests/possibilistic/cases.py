"""Models with known contours. The references are from brute force, independent of this package."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_sparsevb as svb
from examples import possibilistic as paper
from tests.cases import DATA

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/possibilistic.json").read_text())


def fit(model, *arguments, **keywords):
    keywords = {"random_seed": 0, "progressbar": False, "draws": 0} | keywords
    return svb.fit_im(*arguments, model=model, **keywords)


def read(name):
    if not (DATA / f"{name}.csv").exists():
        pytest.skip(f"no package ships these data: put {name}.csv in $PYMC_SPARSEVB_DATA")
    return pd.read_csv(DATA / f"{name}.csv")


def binomial(successes=6, trials=15):
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Uniform("p"), observed=successes)
    return model


def multinomial(counts=(8, 10, 7)):
    with pm.Model() as model:
        pm.Multinomial("y", sum(counts), pm.Dirichlet("p", np.ones(3)), observed=counts)
    return model


def correlation(name):
    """Any pairs with the reference's second moments have its likelihood."""
    n, moments = REFERENCE[name]["n"], REFERENCE[name]["second_moments"]
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(n, 2)))[0]
    return paper.correlation_model(np.sqrt(n) * basis @ np.linalg.cholesky(moments).T)


def crabs():
    data = read("crabs")
    return paper.poisson_model(data[["weight", "width"]], data["satellites"])


def line(n=7, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    y = 1 + x + rng.normal(size=n)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * pm.Data("x", x), pm.HalfFlat("s"), observed=y)
    return model, x, y


def two_means(y=(1.0, -0.5), sigma=1.0):
    """Its contour is exp(-|theta - y|^2 / (2 sigma^2))."""
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Deterministic("ratio", a / b)
        pm.Normal("y", pm.math.stack([a, b]), sigma, observed=y)
    return model


# For each reference: its model, and the values that a list of its points stands for.
CASES = {
    "binomial": (binomial, lambda theta: {"p": theta}),
    "multinomial": (multinomial, lambda theta: {"p": theta}),
    "bvn_n10": (lambda: correlation("bvn_n10"), lambda theta: {"rho": theta}),
    "bvn_n50": (lambda: correlation("bvn_n50"), lambda theta: {"rho": theta}),
    "logistic": (
        lambda: paper.logistic_model(read("chloracetic")),
        lambda theta: {"intercept": theta[:, 0], "slope": theta[:, 1]},
    ),
    "poisson": (crabs, lambda theta: {"intercept": theta[:, 0], "beta": theta[:, 1:]}),
}


def reference_points(name):
    points = REFERENCE[name]["points"]
    return np.array([p["theta"] for p in points]), np.array([p["contour"] for p in points])
