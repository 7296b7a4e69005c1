"""Hyperparameters keep the priors that were declared, however narrow or confined."""

from itertools import product

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from numpy.testing import assert_allclose
from pymc.distributions.transforms import Interval, ordered
from scipy import stats

import pymc_sparsevb as svb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3))
Y = X @ [1.0, 0.5, 0.0] + RNG.normal(size=30)
MODELS = np.array(list(product([0, 1], repeat=3)))


def fit(sigma=lambda: 1.0, rho=lambda: 0.5, method="calibrated"):
    with pm.Model():
        effects = pm.Bernoulli("gamma", rho(), shape=3) * pm.Normal("beta", shape=3)
        pm.Normal("y", X @ effects, sigma(), observed=Y)
        return svb.fit_mfvb(method, draws=1000, random_seed=0)


def likelihoods(sigma):
    """Of each model."""
    covariances = [(X * model) @ X.T + sigma**2 * np.eye(len(Y)) for model in MODELS]
    return np.array([stats.multivariate_normal.pdf(Y, cov=each) for each in covariances])


def assert_follows(draws, grid, weights):
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert abs(draws.mean() - mean) < 0.15 * sd
    assert draws.std() == pytest.approx(sd, rel=0.1)


NARROW = {
    "gamma": (lambda: pm.Gamma("s", mu=2, sigma=0.002), stats.gamma(1e6, scale=2e-6)),
    "off the support point": (
        lambda: pm.TruncatedNormal("s", 1.37, 1e-4, lower=0),
        stats.norm(1.37, 1e-4),
    ),
    "cusp": (
        lambda: pm.Laplace("s", 1.1, 1e-3, transform=Interval(0, None)),
        stats.laplace(1.1, 1e-3),
    ),
    "heavy tails": (
        lambda: pm.StudentT("s", 6, mu=1.1, sigma=0.01, transform=Interval(0, None)),
        stats.t(6, 1.1, 0.01),
    ),
}


@pytest.mark.parametrize("method", ["calibrated", "mean-field"])
@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_prior_keeps_its_spread(name, method):
    declare, prior = NARROW[name]
    grid = prior.ppf(np.linspace(0.002, 0.998, 250))
    weights = [likelihoods(sigma).sum() for sigma in grid]
    assert_follows(fit(declare, method=method)["posterior"]["s"].values, grid, weights)


def test_a_narrow_prior_on_a_log_scale():
    draws = fit(lambda: pm.math.exp(pm.Normal("s", 0.2, 1e-3)))["posterior"]["s"].values
    assert draws.std() == pytest.approx(1e-3, rel=0.1)


@pytest.mark.numerics
def test_a_floor_under_a_slabs_scale():
    with pm.Model():
        beta = pm.Normal("beta", 0, 0.5 + pm.HalfNormal("t"), shape=3)
        pm.Normal("y", X @ (pm.Bernoulli("gamma", 0.5, shape=3) * beta), 1, observed=Y)
        idata = svb.fit_mfvb(draws=1000, random_seed=0)
    grid = np.arange(0.01, 5, 0.02)
    covariances = [[(0.5 + t) ** 2 * (X * m) @ X.T + np.eye(len(Y)) for m in MODELS] for t in grid]
    weights = [sum(stats.multivariate_normal.pdf(Y, cov=c) for c in row) for row in covariances]
    assert_follows(idata.posterior["t"].values, grid, weights * stats.norm.pdf(grid))


def test_a_needle_with_heavy_tails_is_refused():
    with pytest.raises(svb.UnsupportedModelError, match="narrow peak and heavy tails"):
        fit(lambda: pm.Cauchy("s", 1, 1e-5, transform=Interval(0, None)))


@pytest.mark.parametrize(("low", "high"), [(3, 5), (None, 0.8), (1.5, None)])
def test_a_transform_confines_a_scale(low, high):
    idata = fit(lambda: pm.HalfNormal("s", 2, default_transform=Interval(low, high)))
    grid = np.linspace(low or 0.4, high or 4, 300)
    weights = [likelihoods(sigma).sum() for sigma in grid] * stats.halfnorm(scale=2).pdf(grid)
    assert_follows(idata["posterior"]["s"].values, grid, weights)


@pytest.mark.parametrize(("low", "high"), [(0, 0.05), (0.7, 0.9)])
def test_a_transform_confines_an_inclusion_probability(low, high):
    idata = fit(rho=lambda: pm.Beta("rho", 2, 3, default_transform=Interval(low, high)))
    grid, sizes = np.linspace(low, high, 300)[:, None], MODELS.sum(axis=1)
    joint = stats.beta(2, 3).pdf(grid) * grid**sizes * (1 - grid) ** (3 - sizes) * likelihoods(1.0)
    assert_follows(idata["posterior"]["rho"].values, grid[:, 0], joint.sum(axis=1))
    assert_allclose(idata["selection"]["pip"], joint.sum(axis=0) @ MODELS / joint.sum(), atol=0.03)


def test_a_transform_confines_a_scale_with_dims():
    with pm.Model(coords={"column": range(3), "row": range(30)}):
        confined = pmd.transforms.IntervalTransform(3.0, 5.0)
        sigma = pmd.HalfNormal("s", 2, default_transform=confined)
        effects = pm.Bernoulli("gamma", 0.5, shape=3) * pm.Normal("beta", shape=3)
        pm.Normal("y", X @ effects, sigma.values, observed=Y)
        draws = svb.fit_mfvb(random_seed=0)["posterior"]["s"]
    assert 3 <= draws.min() < draws.max() <= 5


def test_a_transform_that_ties_entries_together_is_refused():
    with pytest.raises(svb.UnsupportedModelError, match="'rho' has the transform 'Ordered'"):
        fit(rho=lambda: pm.Beta("rho", 1, 1, shape=3, transform=ordered))
