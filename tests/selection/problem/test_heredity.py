"""Heredity against an enumeration of the model's own indicators, with Gaussian evidence."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.special import betaln, softmax

import pymc_sparsevb as svb
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.selection.averaging import search

N, (FIRST, SECOND) = 80, np.triu_indices(4, 1)
RNG = np.random.default_rng(0)
MAINS = RNG.normal(size=(N, 4))
X = np.c_[MAINS, MAINS[:, FIRST] * MAINS[:, SECOND]]
# The last interaction matters, and neither of its parents does.
Y = 0.5 * X[:, 0] + 0.65 * X[:, -1] + RNG.normal(size=N)
SWITCHES = {
    "strong": lambda a, b, delta: a * delta * b,
    "weak": lambda a, b, delta: (a + b - a * b) * delta,
    "forced": lambda a, b, delta: a * b,
}


def build(kind, shares):
    with pm.Model() as model:
        flags = pm.Bernoulli("gamma", pm.Beta("rho", 1, 6) if shares else 0.15, shape=10)
        mask = pt.concatenate([flags[:4], SWITCHES[kind](flags[FIRST], flags[SECOND], flags[4:])])
        pm.Normal("y", X @ (mask * pm.Normal("beta", shape=10)), 1, observed=Y)
    return model


def enumerate_declared(kind, shares):
    """Each column's prior and posterior probability, and each indicator's posterior one."""
    flags = np.array(list(product([0, 1], repeat=10)))
    masks = np.c_[flags[:, :4], SWITCHES[kind](flags[:, FIRST], flags[:, SECOND], flags[:, 4:])]
    size = flags.sum(axis=1)
    logs = betaln(1 + size, 16 - size) if shares else size * np.log(0.15 / 0.85)
    precisions = masks[:, :, None] * (X.T @ X) * masks[:, None] + np.eye(10)
    scores = masks * (Y @ X)
    fits = np.vecdot(scores, np.linalg.solve(precisions, scores[..., None])[..., 0])
    posterior = softmax(logs + (fits - np.linalg.slogdet(precisions)[1]) / 2)
    return softmax(logs) @ masks, posterior @ masks, posterior @ flags


EVERY = pytest.mark.parametrize(("kind", "shares"), list(product(SWITCHES, [False, True])))


@EVERY
def test_the_marginal_prior(kind, shares):
    found = read_regression(build(kind, shares)).problem.model_prior.inclusion
    assert_allclose(found, enumerate_declared(kind, shares)[0], atol=1e-3)


@EVERY
@pytest.mark.numerics
def test_the_sampler(kind, shares):
    _, pip, declared = enumerate_declared(kind, shares)
    idata = svb.fit_mfvb(model=build(kind, shares), random_seed=0, draws=1000)
    assert_allclose(svb.effects(idata)["pip"], pip, atol=0.04)
    assert_allclose(idata.posterior["gamma"].mean(("chain", "draw")), declared, atol=0.05)


@EVERY
@pytest.mark.numerics
@pytest.mark.long
def test_model_averaging(kind, shares, monkeypatch):
    pip, model = enumerate_declared(kind, shares)[1], build(kind, shares)
    assert_allclose(svb.effects(svb.fit_bas(model=model, draws=0))["pip"], pip, atol=1e-8)
    monkeypatch.setattr(search, "BRIEF", 1e4)
    walked = svb.fit_bas(model=model, random_seed=0)
    assert walked.attrs["search"] == "mcmc"
    assert_allclose(svb.effects(walked)["pip"], pip, atol=0.02)


def test_what_takes_the_indicators_as_independent_refuses():
    with pytest.raises(svb.UnsupportedModelError, match="heredity rules out"):
        svb.fit_mfvb("mean-field", model=build("strong", False))
    with pytest.raises(svb.UnsupportedModelError, match='Use method="auto"'):
        svb.fit_bas("bas", model=build("strong", False))
