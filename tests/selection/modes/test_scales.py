"""Effects far out in their prior, which give the scales two modes."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_sparsevb as svb

pytestmark = pytest.mark.numerics

SIGMAS = np.geomspace(0.1, 3000, 1500)


def exact(X, y, slab, log_prior):
    """Inclusion probabilities and the noise's quartiles, over all models and a grid."""
    models, heights = np.array(list(product([0, 1], repeat=X.shape[1]))), []
    for flags in models:
        spectrum, basis = np.linalg.eigh(100 + slab**2 * (X * flags) @ X.T)
        variances = spectrum + SIGMAS[:, None] ** 2
        heights.append(-(np.log(variances) + (y @ basis) ** 2 / variances).sum(axis=1) / 2)
    weights = softmax(np.array(heights) + log_prior + np.log(SIGMAS))
    quartiles = np.interp([0.25, 0.5, 0.75], weights.sum(axis=0).cumsum(), SIGMAS)
    return weights.sum(axis=1) @ models, quartiles


@pytest.mark.parametrize("fitter", [svb.fit_mfvb, svb.sample_gibbs])
@pytest.mark.parametrize(
    ("n", "slope", "mean", "slab", "flat"),
    [(50, 200, 0, 10, False), (50, 0, 300, 1, False), (200, 0, 500, 1, False), (50, 0, 0, 1, True)],
    ids=["large effect", "all noise", "both modes", "flat noise"],
)
def test_against_enumeration(fitter, n, slope, mean, slab, flat):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    y = mean + X @ [1 + slope, 0.35, 0, 0] + rng.normal(size=n)
    with pm.Model():
        effects = pm.Bernoulli("gamma", 0.5, shape=4) * pm.Normal("beta", 0, slab, shape=4)
        sigma = pm.HalfFlat("sigma") if flat else pm.HalfCauchy("sigma", 5)
        pm.Normal("y", pm.Normal("alpha", 0, 10) + X @ effects, sigma, observed=y)
        idata = fitter(random_seed=0, draws=2000)
    pips, quartiles = exact(X, y, slab, 0 if flat else stats.halfcauchy(scale=5).logpdf(SIGMAS))
    assert svb.effects(idata)["pip"].to_numpy()[:4] == pytest.approx(pips, abs=0.04)
    found = np.quantile(idata["posterior"]["sigma"], [0.25, 0.5, 0.75])
    assert found == pytest.approx(quartiles, abs=0.2 * np.ptp(quartiles))
