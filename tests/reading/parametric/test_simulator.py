"""The data sets that fit_im simulates are the model's own, at parameters that the model allows."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.distributions.transforms import Interval, ordered
from scipy import stats

import pymc_sparsevb as svb
from pymc_sparsevb.reading.parametric.from_graph import model_likelihood
from pymc_sparsevb.reading.parametric.structure import read_structure

DATA = np.random.default_rng(0).normal(1, 1, 6)


def simulated(model, values, count=1000):
    """For each value of the one coordinate: rows of entries, and columns of data sets."""
    likelihood = model_likelihood(read_structure(model), [])
    samples = likelihood.draw(np.array(values, float)[:, None], count, np.random.default_rng(0))
    return np.split(samples, len(values), axis=1)


def normal_logp(value, mu):
    return pm.logp(pm.Normal.dist(mu, 1), value)


@pytest.mark.parametrize(
    "random",
    [
        pytest.param(lambda mu, rng, size: rng.normal(mu, 1, size), id="any size"),
        pytest.param(lambda mu, rng, size: mu + rng.normal(size=6), id="one data set"),
        pytest.param(lambda mu, rng, size: rng.normal(np.mean(mu), 1, size), id="one parameter"),
        pytest.param(lambda mu, rng, size: rng.normal(mu.item(), 1, size), id="a number"),
    ],
)
def test_a_users_random_function(random):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Flat("mu"), logp=normal_logp, random=random, observed=DATA)
    for mu, samples in zip((-3, 4), simulated(model, [-3, 4]), strict=True):
        assert stats.kstest(samples.mean(axis=0), stats.norm(mu, 6**-0.5).cdf).pvalue > 0.001


@pytest.mark.parametrize("mu", [1e-5, 0.05, 3.0])
@pytest.mark.parametrize("kind", ["truncated", "hurdle"])
def test_counts_above_zero(kind, mu):
    with pm.Model() as model:
        if kind == "hurdle":
            pm.HurdlePoisson("y", 0.6, pm.HalfFlat("mu"), observed=[0, 1, 2, 1])
        else:
            pm.Truncated("y", pm.Poisson.dist(pm.HalfFlat("mu")), lower=1, observed=[3, 1, 2, 1])
    (samples,), share = simulated(model, [np.log(mu)], 5000), 0.6 if kind == "hurdle" else 1.0
    expected = np.r_[1 - share, share * stats.poisson.pmf(range(1, 8), mu) / -np.expm1(-mu)]
    found = np.bincount(samples.astype(int).ravel(), minlength=8)[:8] / samples.size
    assert_allclose(found, expected, atol=0.012)


@pytest.mark.parametrize(("lower", "upper"), [(9, None), (None, 0.1), (1, 1.2)])
def test_a_truncated_gamma(lower, upper):
    with pm.Model() as model:
        gamma = pm.Gamma.dist(pm.HalfFlat("shape"), 1)
        pm.Truncated("y", gamma, lower, upper, observed=np.full(3, lower or upper) * 1.0)
    low, high = stats.gamma(2).cdf([lower or 0, upper or np.inf])
    shares = (stats.gamma(2).cdf(simulated(model, [np.log(2)])[0]) - low) / (high - low)
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 0.001


def test_a_simulator_that_cannot_be_batched_runs_draw_by_draw(monkeypatch):
    def failing(*arguments):
        raise ValueError

    monkeypatch.setattr("pymc_sparsevb.graph.batch_rules._draw", failing)
    with pm.Model() as model:
        pm.Laplace("y", pm.Flat("mu"), 1, observed=DATA)
    for mu, samples in zip((0, 5), simulated(model, [0, 5], 100), strict=True):
        assert stats.kstest(samples.ravel(), stats.laplace(mu).cdf).pvalue > 0.001


def estimate():
    return svb.fit_im(draws=0, random_seed=0)["possibility"]["estimate"].item()


def test_a_transform_confines_a_parameter_with_dims():
    with pm.Model():
        mu = pmd.Normal("mu", default_transform=pmd.transforms.IntervalTransform(3.0, 5.0))
        pm.Normal("y", mu.values, 1, observed=DATA)
        assert estimate() == pytest.approx(3, abs=1e-3)


def test_a_wider_transform_leaves_the_support_as_it_is():
    with pm.Model():
        mu = pm.Uniform("mu", 2, 9, default_transform=None, transform=Interval(-5, 5), initval=3)
        pm.Normal("y", mu, 1, observed=DATA)
        assert estimate() == pytest.approx(2, abs=1e-3)
    with pm.Model():
        mu = pm.Uniform("mu", 0, 5, shape=2, default_transform=None, transform=ordered)
        pm.Normal("y", mu, 1, observed=[[-3, 6.5]])
        with pytest.raises(svb.UnsupportedModelError, match="values that its distribution rules"):
            svb.fit_im()


SERIES = np.random.default_rng(0).poisson(6, 16)


@pytest.mark.parametrize(
    "lagged",
    [
        lambda: SERIES[1:-1],
        lambda: SERIES[:-2],
        lambda: np.log(SERIES[1:-1] + 1),
        lambda: stats.zscore(SERIES[1:-1]),
        lambda: pm.Data("series", SERIES)[1:-1],
    ],
)
def test_a_lagged_response_is_refused(lagged):
    with pm.Model():
        design = pt.stack([np.ones(14), lagged()], axis=1)
        pm.Poisson("y", pm.math.exp(design @ pm.Flat("b", shape=2)), observed=SERIES[2:])
        with pytest.raises(svb.UnsupportedModelError, match=r"pm\.AR\("):
            svb.fit_im()


def test_the_autoregression_that_the_refusal_shows_is_fitted():
    y = np.random.default_rng(0).normal(size=15).cumsum()
    with pm.Model():
        rho, sigma = [pm.Flat("a"), pm.Flat("b")], pm.HalfFlat("sigma")
        pm.AR(
            "y", rho=rho, sigma=sigma, constant=True, init_dist=pm.Normal.dist(y[0], 1), observed=y
        )
        found = svb.fit_im(draws=0, simulations=200, random_seed=0)["possibility"]["estimate"]
    assert_allclose(found[:2], np.polyfit(y[:-1], y[1:], 1)[::-1], atol=1e-3)


@pytest.mark.parametrize(
    ("prior", "is_recommended"), [(pm.Laplace, False), (pm.Cauchy, False), (pm.Normal, True)]
)
def test_fit_im_is_not_recommended_for_a_shrinking_prior(prior, is_recommended):
    with pm.Model():
        beta = prior("beta", 0, 1, shape=2)
        pm.Wald("y", pm.math.exp(np.c_[np.ones(6), DATA] @ beta), 2, observed=np.exp(DATA))
        with pytest.raises(svb.UnsupportedModelError) as caught:
            svb.fit_mfvb()
    assert ("fit_im" in str(caught.value)) == is_recommended
