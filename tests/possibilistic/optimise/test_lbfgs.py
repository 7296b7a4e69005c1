"""The batched optimiser against SciPy's, one problem at a time."""

import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit

from pymc_sparsevb.possibilistic.likelihoods.problem import Penalty
from pymc_sparsevb.possibilistic.optimise.lbfgs import maximise

pytestmark = pytest.mark.numerics


def climb(objective, count, dimension, tolerance, **keywords):
    starts, owners = np.zeros((count, dimension)), np.zeros(count, np.intp)
    return maximise(objective, starts, np.eye(dimension)[None], owners, tolerance, **keywords)


def test_it_finds_the_supremum_under_separation():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(8), rng.normal(size=(8, 2))]
    signs = rng.choice([-1.0, 1.0], (60, 8))

    def objective(points, rows):
        margins = signs[rows] * (points @ X.T)
        return -np.logaddexp(0, -margins).sum(axis=1), signs[rows] * expit(-margins) @ X

    def alone(row):
        def loss(point):
            return [-part[0] for part in objective(point[None], [row])]

        return -optimize.minimize(loss, np.zeros(3), jac=True, tol=1e-12).fun

    expected = np.array([alone(row) for row in range(60)])
    assert (expected > -1e-6).sum() > 5
    assert climb(objective, 60, 3, 1e-8).values == pytest.approx(expected, abs=1e-5)


def test_it_copes_with_kinks():
    rng = np.random.default_rng(0)
    X, y = np.c_[np.ones(40), rng.normal(size=40)], rng.normal(size=(30, 40))

    def objective(points, rows):
        residuals = y[rows] - points @ X.T
        return -np.abs(residuals).sum(axis=1), np.sign(residuals) @ X

    expected = [optimize.linprog(-row, A_eq=X.T, b_eq=[0, 0], bounds=(-1, 1)).fun for row in y]
    assert climb(objective, 30, 2, 1e-6).values == pytest.approx(expected, abs=2e-3)


def test_the_lasso_meets_its_optimality_conditions():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 8)) + rng.normal(size=(20, 1)), rng.normal(size=(50, 20))

    def objective(points, rows):
        residuals = y[rows] - points @ X.T
        return -(residuals**2).sum(axis=1) / 2, residuals @ X

    points = climb(objective, 50, 8, 1e-12, penalty=Penalty(np.full(8, 2.0), np.zeros(8))).points
    slopes = objective(points, np.arange(50))[1]
    assert 0.2 < (points == 0).mean() < 0.9
    assert slopes == pytest.approx(
        np.where(points == 0, slopes.clip(-2, 2), 2 * np.sign(points)), abs=1e-3
    )
