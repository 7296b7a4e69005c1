"""The derivatives of each family that has a formula, over the whole range of its arguments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pymc_sparsevb.families.negative_binomial import NegativeBinomial
from pymc_sparsevb.families.parameters import ParameterMap
from pymc_sparsevb.families.registry import FORMULA_FAMILIES, ORDERED_FAMILIES
from pymc_sparsevb.families.student import StudentT

Y, CUTPOINTS = np.array([0.0, 1, 2, 3, 2, 1]), [-1.0, -0.9, 2.0]
EVERY = pytest.mark.parametrize("family", FORMULA_FAMILIES + ORDERED_FAMILIES)


def example(family, y=Y, coordinates=(0.7, -0.2)):
    if family in ORDERED_FAMILIES:
        reference = np.c_[np.r_[0, CUTPOINTS], np.r_[CUTPOINTS, 0]]
    else:
        reference = np.tile(coordinates, (len(y), 1))
    sides = np.resize([0.0, 1, -1], len(y)) * family.may_be_censored
    return family.with_rows(
        y + family.takes_logs, np.ones(len(y)), sides, ParameterMap.fixed(reference)
    )


@EVERY
def test_the_derivatives(family):
    data, step, predictor = example(family), 1e-5, np.linspace(-2.5, 5, 9)[:, None] + 0.01 * Y
    (_, slope, curvature), below, above = (
        data.derivatives(predictor + s) for s in (0, -step, step)
    )
    assert_allclose(slope, (above[0] - below[0]) / (2 * step), rtol=1e-5, atol=1e-6)
    if family is not StudentT:
        assert_allclose(curvature, (below[1] - above[1]) / (2 * step), rtol=1e-3, atol=2e-3)


@EVERY
def test_far_predictors_give_finite_values_and_no_negative_curvature(family):
    found = example(family).derivatives(np.array([-1e4, -300, -40, 40, 300, 1e4])[:, None] + Y)
    assert np.isfinite(found).all()
    assert (found[2] >= 0).all()


def test_a_student_ts_weight_has_the_information_as_its_mean():
    y = stats.t(np.exp(0.7), scale=np.exp(-0.2)).ppf((np.arange(20_000) + 0.5) / 20_000)
    _, slopes, weights = example(StudentT, y).derivatives(np.zeros(len(y)))
    assert weights.mean() == pytest.approx(np.mean(slopes**2), rel=1e-3)


@pytest.mark.parametrize("log_parameter", [14.0, 25.0, 55.0])
def test_the_limits_are_poisson_and_normal(log_parameter):
    counts, heavy = (
        example(each, Y, (log_parameter, 0.0)) for each in (NegativeBinomial, StudentT)
    )
    found = counts.derivatives(np.full(6, 0.5 - log_parameter))[0] + counts.constants
    assert_allclose(found, stats.poisson.logpmf(Y, np.exp(0.5)), atol=1e-4)
    assert_allclose(heavy.derivatives(np.zeros(6))[0], stats.norm.logpdf(Y), atol=1e-4)
