"""Every registered family agrees with itself, and with the PyMC distributions that it declares."""

import numba
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import pymc_sparsevb as svb
from pymc_sparsevb.families.registry import FAMILIES
from pymc_sparsevb.families.tables import read_row
from pymc_sparsevb.graph.evaluate import evaluate

DECLARED = [(family, name) for family in FAMILIES for name in family.distributions]
OTHER = np.array([1.0, 2, 5, 3, 1, 4])  # values of a distribution's other parameter
PREDICTOR = np.array([-2.0, -0.7, 0.0, 0.4, 1.1, 2.5])
# Each family's inverse link, as a user would write it in a model.
GRAPHS = {
    "Gaussian": lambda t: t,
    "probit": svb.invprobit,
    "logit": pm.math.sigmoid,
    "Poisson": pm.math.exp,
}


@numba.njit
def read_one(rows, row, predictor):
    return read_row(rows, row, predictor)


def example(family, name, rng):
    """The family with some data of its own, and the arguments of its distribution by role."""
    roles = family.distributions[name]
    weights = family.weights_from(OTHER, "y") if len(roles) > 1 else np.ones(6)
    y = family(np.zeros(6), weights).simulate(PREDICTOR[:, None], 1, rng)[:, 0]
    return family(y, weights), [
        family.inverse_link(PREDICTOR) if r == "linked" else OTHER for r in roles
    ]


@pytest.mark.parametrize(("family", "name"), DECLARED)
def test_the_log_likelihood_is_pymcs(family, name):
    data, arguments = example(family, name, np.random.default_rng(0))
    data.check_data("y")
    (expected,) = evaluate([pm.logp(getattr(pm, name).rv_op(*arguments), data.y)], {})
    assert_allclose(data.derivatives(PREDICTOR)[0] + data.constants, expected, atol=1e-7)
    assert_allclose(family.link(family.inverse_link(PREDICTOR)), PREDICTOR, atol=1e-9)


@pytest.mark.parametrize(("family", "name"), DECLARED)
def test_the_derivatives_and_the_table(family, name):
    data, step = example(family, name, np.random.default_rng(0))[0], 1e-5
    value, slope, curvature = data.derivatives(PREDICTOR)
    below, above = data.derivatives(PREDICTOR - step), data.derivatives(PREDICTOR + step)
    assert_allclose(slope, (above[0] - below[0]) / (2 * step), atol=1e-7)
    assert_allclose(curvature, (below[1] - above[1]) / (2 * step), atol=1e-7)
    assert (curvature >= 0).all()

    table = np.array([read_one(data.rows, i, PREDICTOR[i]) for i in range(6)]).T
    assert_allclose(table[0], value, atol=1e-6)
    assert_allclose(table[1:], [slope, curvature], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("family", "name"), DECLARED)
def test_simulated_scores_have_mean_zero_and_the_information_as_their_variance(family, name):
    rng = np.random.default_rng(0)
    data = example(family, name, rng)[0]
    samples = family(data.simulate(PREDICTOR[:, None], 100_000, rng), data.weights[:, None])
    _, slopes, curvatures = samples.derivatives(np.tile(PREDICTOR[:, None], 100_000))
    assert (np.abs(slopes.mean(axis=1)) < 4 * stats.sem(slopes, axis=1)).all()
    assert_allclose(slopes.var(axis=1), curvatures.mean(axis=1), rtol=0.1)


@pytest.mark.parametrize(("family", "name"), DECLARED)
@pytest.mark.numerics
def test_a_fit_agrees_with_quadrature(family, name):
    rng, x, grid = np.random.default_rng(0), np.linspace(-1, 1, 30), np.linspace(-6, 6, 2001)
    y = family(np.zeros(30), np.ones(30)).simulate(0.7 * x[:, None], 1, rng)[:, 0]
    assert family.is_discrete == (y % 1 == 0).all()
    with pm.Model():
        predictor = x * pm.Bernoulli("gamma", 0.5) * pm.Normal("beta")
        mean = GRAPHS[family.name](predictor)
        arguments = [mean if role == "linked" else 1 for role in family.distributions[name]]
        pm.modelcontext(None).register_rv(getattr(pm, name).rv_op(*arguments), "y", observed=y)
        fits = svb.fit_mfvb(random_seed=0), svb.fit_bas(random_seed=0)

    logs = family(y[:, None], np.ones((30, 1))).derivatives(np.outer(x, grid))[0].sum(axis=0)
    odds = np.exp(logs - logs[1000]) @ softmax(-(grid**2) / 2)
    for idata in fits:
        assert svb.effects(idata)["pip"].item() == pytest.approx(odds / (1 + odds), abs=0.03)
