"""Posteriors with two peaks in one effect, and others that once held the chains apart."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import pymc_sparsevb as svb

pytestmark = pytest.mark.numerics
QUIETLY = {"random_seed": 0, "progressbar": False}


@pytest.mark.parametrize("fitter", [svb.fit_mfvb, svb.sample_gibbs])
def test_a_narrow_student_slab_is_weighed_at_both_peaks(fitter):
    z = np.array([6, 7.5, 8, 9, 12, 30])
    grid = np.union1d(np.linspace(-40, 40, 8001), np.linspace(-0.5, 0.5, 2001))
    density = stats.t(5, scale=0.01).pdf(grid) * stats.norm.pdf(z[:, None] - grid)
    total = np.trapezoid(density, grid) + stats.norm.pdf(z)
    with pm.Model():
        effects = pm.Bernoulli("gamma", 0.5, shape=6) * pm.StudentT("beta", 5, sigma=0.01, shape=6)
        pm.Normal("y", np.eye(6) @ effects, 1, observed=z)
        table = svb.effects(fitter(**QUIETLY))
    assert_allclose(table["pip"], np.trapezoid(density, grid) / total, atol=0.05)
    assert_allclose(table["mean"], np.trapezoid(density * grid, grid) / total, atol=0.6)


@pytest.mark.parametrize("n_groups", [1, 12, 80])
def test_a_student_response_fits_either_cluster_of_rows(n_groups):
    """A few intercepts are ordinary columns, and many are sparse random effects."""
    y, group = np.array([-2.1, -1.9, 2.4, 2.6]), np.arange(n_groups).repeat(4)
    grid = np.linspace(-5, 5, 2001)
    logs = stats.t(3, scale=0.2).logpdf(y[:, None] - grid).sum(axis=0) - grid**2 / 8
    with pm.Model():
        mean = pm.Normal("a", 0, 0.001) + pm.Normal("u", 0, 2, shape=n_groups)[group]
        pm.StudentT("y", 3, mu=mean, sigma=0.2, observed=np.tile(y, n_groups))
        draws = svb.fit_mfvb(**QUIETLY).posterior["u"]
    assert_allclose((draws > 0).mean(("chain", "draw")), softmax(logs)[grid > 0].sum(), atol=0.15)


def test_cutpoints_and_large_effects_grow_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    latent = X @ [3, -3, 0, 0] + rng.logistic(size=500)
    with pm.Model():
        cutpoints = pm.Normal("c", 0, 5, shape=6, transform=pm.distributions.transforms.ordered)
        effects = pm.Bernoulli("gamma", 0.4, shape=4) * pm.Normal("beta", shape=4)
        grades = np.digitize(latent, latent.std() * np.linspace(-1.6, 1.6, 6))
        pm.OrderedLogistic("y", X @ effects, cutpoints, observed=grades, compute_p=False)
        assert svb.fit_mfvb(**QUIETLY).attrs["iterations"] < 20_000
