"""Every registered family agrees with itself, and with the PyMC distributions that it declares."""

import numba
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pymc_sparsevb.families.registry import FAMILIES
from pymc_sparsevb.families.tables import read_row
from pymc_sparsevb.graph.evaluate import evaluate

DECLARED = [(family, name) for family in FAMILIES for name in family.distributions]
OTHER = np.array([1.0, 2, 5, 3, 1, 4])  # values of a distribution's other parameter
PREDICTOR = np.array([-2.0, -0.7, 0.0, 0.4, 1.1, 2.5])


@numba.njit
def read_one(rows, row, predictor):
    return read_row(rows, row, predictor)


def example(family, name, rng):
    """The family with some data of its own, and the arguments of its distribution by role."""
    roles = family.distributions[name]
    weights = family.weights_from(OTHER, "y") if len(roles) > 1 else np.ones(6)
    y = family(np.zeros(6), weights).simulate(PREDICTOR[:, None], 1, rng)[:, 0]
    return family(y, weights), [family.mean(PREDICTOR) if r == "mean" else OTHER for r in roles]


@pytest.mark.parametrize(("family", "name"), DECLARED)
def test_the_log_likelihood_is_pymcs(family, name):
    data, arguments = example(family, name, np.random.default_rng(0))
    data.check_data("y")
    (expected,) = evaluate([pm.logp(getattr(pm, name).rv_op(*arguments), data.y)], {})
    assert_allclose(data.derivatives(PREDICTOR)[0] + data.constants, expected, atol=1e-7)
    assert_allclose(family.link(family.mean(PREDICTOR)), PREDICTOR, atol=1e-9)


@pytest.mark.parametrize(("family", "name"), DECLARED)
def test_the_derivatives_and_the_table(family, name):
    data, step = example(family, name, np.random.default_rng(0))[0], 1e-5
    value, slope, curvature = data.derivatives(PREDICTOR)
    below, above = data.derivatives(PREDICTOR - step), data.derivatives(PREDICTOR + step)
    assert_allclose(slope, (above[0] - below[0]) / (2 * step), atol=1e-7)
    assert_allclose(curvature, (below[1] - above[1]) / (2 * step), atol=1e-7)
    assert (curvature >= 0).all()

    def tabulated(predictor):
        return np.array([read_one(data.rows, i, predictor[i]) for i in range(6)]).T

    here, shifted = tabulated(PREDICTOR), tabulated(PREDICTOR + 1)
    assert_allclose(shifted[0] - here[0], data.derivatives(PREDICTOR + 1)[0] - value, atol=1e-6)
    assert_allclose(here[1:], [slope, curvature], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("family", "name"), DECLARED)
def test_simulated_scores_have_mean_zero_and_the_information_as_their_variance(family, name):
    rng = np.random.default_rng(0)
    data = example(family, name, rng)[0]
    samples = family(data.simulate(PREDICTOR[:, None], 100_000, rng), data.weights[:, None])
    _, slopes, curvatures = samples.derivatives(np.tile(PREDICTOR[:, None], 100_000))
    assert (np.abs(slopes.mean(axis=1)) < 4 * stats.sem(slopes, axis=1)).all()
    assert_allclose(slopes.var(axis=1), curvatures.mean(axis=1), rtol=0.1)
