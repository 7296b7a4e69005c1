"""log Phi, far into both tails."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_ndtr

from pymc_sparsevb.families.probit import Probit, log_cdf


def test_log_cdf_and_its_derivatives():
    margin, step = np.r_[-1e6, -300, np.linspace(-40, 40, 801)], 1e-4
    value, slope, curvature = log_cdf(margin)
    assert_allclose(value, log_ndtr(margin), rtol=1e-12, atol=1e-80)
    below, above = log_cdf(margin - step), log_cdf(margin + step)
    assert_allclose(slope, (above[0] - below[0]) / (2 * step), rtol=1e-5, atol=1e-12)
    assert_allclose(curvature, (below[1] - above[1]) / (2 * step), rtol=1e-5, atol=1e-12)


def test_the_spline_is_log_cdf():
    spline = Probit.spline()
    margin = np.random.default_rng(0).uniform(-128, 50, 20_000)
    position = (margin - spline.start) * spline.density
    cell = np.minimum(position.astype(int), len(spline.cells) - 1)
    values = np.vecdot(spline.cells[cell], (position - cell)[:, None] ** np.arange(4))
    assert_allclose(values, log_ndtr(margin), rtol=1e-8, atol=1e-9)
