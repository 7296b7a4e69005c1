"""Units, origins, parametrisations and the order of the rows change no answer."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import pymc_sparsevb as svb

pytestmark = pytest.mark.numerics

# Each has a way to draw the response from the predictor, and a way to declare it.
FAMILIES = {
    "Normal": (
        lambda rng, eta: rng.normal(eta),
        lambda eta, y: pm.Normal("y", eta, pm.HalfFlat("sigma"), observed=y),
    ),
    "logistic errors": (
        lambda rng, eta: rng.logistic(eta),
        lambda eta, y: pm.Logistic("y", eta, pm.HalfFlat("s"), observed=y),
    ),
    "Poisson": (
        lambda rng, eta: rng.poisson(np.exp(1 + eta)),
        lambda eta, y: pm.Poisson("y", pm.math.exp(eta), observed=y),
    ),
    "probit": (
        lambda rng, eta: rng.binomial(5, ndtr(eta)),
        lambda eta, y: pm.Binomial("y", 5, svb.invprobit(eta), observed=y),
    ),
    "exponential": (
        lambda rng, eta: rng.exponential(np.exp(-eta)),
        lambda eta, y: pm.Exponential("y", pm.math.exp(eta), observed=y),
    ),
}


def row(name):
    idata = svb.fit_im(interest=name, draws=0, random_seed=0)
    return svb.confidence_interval(idata).iloc[0, :4].to_numpy(float)


def assert_same(found, expected, factor=1.0):
    width = expected[2] - expected[1]
    assert_allclose(found[:3] * factor, expected[:3], atol=0.025 * width)
    assert found[3] == pytest.approx(expected[3], abs=0.02)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES)))
def test_units_origins_and_order(seed, family):
    rng, (draw, declare) = np.random.default_rng(seed), FAMILIES[family]
    x = rng.normal(size=14)
    y, order = draw(rng, 0.3 * x), rng.permutation(14)
    with pm.Model():
        declare(pm.Flat("a") + pm.Flat("b") * x, y)
        expected = row("b")
    for origin in (2020, -3e4):
        unit, of_y = 10.0 ** rng.integers(-4, 5, 2)
        of_y, shift = (of_y, 500) if family in ("Normal", "logistic errors") else (1, 0)
        with pm.Model():
            eta = pm.Flat("a") + pm.Flat("b") * unit * (x[order] + origin)
            declare(eta, of_y * (y[order] + shift))
            assert_same(row("b"), expected, unit / of_y)


def test_a_quadratic_in_calendar_years():
    t, found = np.arange(-10.0, 10), []
    y = np.random.default_rng(0).poisson(np.exp(2 - 0.005 * t**2))
    for x in (t, t + 2010):
        with pm.Model():
            pm.Poisson(
                "y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * x + pm.Flat("c") * x**2), observed=y
            )
            found.append(row("c"))
    assert_same(*found)


POSITIVE = {
    "itself": lambda name: pm.HalfFlat(name),
    "its log": lambda name: pm.Deterministic(name, pm.math.exp(pm.Flat(f"log_{name}"))),
    "its reciprocal": lambda name: pm.Deterministic(name, 1 / pm.HalfFlat(f"inverse_{name}")),
}


@pytest.mark.parametrize("seed", range(2))
def test_parametrisations(seed):
    rng, found = np.random.default_rng(seed), []
    y = rng.gamma(rng.uniform(0.5, 4), 10.0 ** rng.integers(-3, 4), 10)
    for positive in POSITIVE.values():
        with pm.Model():
            pm.Gamma("y", positive("shape"), positive("rate"), observed=y)
            found.append(row("shape"))
    for other in found[1:]:
        assert_same(other, found[0])
