"""A likelihood with several high maxima, where symmetry gives the answer."""

import numpy as np
import pymc as pm
import pytest

import pymc_sparsevb as svb
from tests.possibilistic.cases import fit


def ends(idata, **keywords):
    return svb.confidence_interval(idata, "t[0]", **keywords)[["lower", "upper"]].to_numpy()[0]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("square", [6, 200])
def test_a_parameter_whose_sign_is_open(square, size):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("t", shape=size) ** 2, 1, observed=np.full((4, size), square))
    idata, reach = fit(model, simulations=4000), np.sqrt(square + 1.645 / 2)
    assert ends(idata) == pytest.approx([-reach, reach], abs=0.05 / reach)
    assert ends(idata, simultaneous=True).sum() == pytest.approx(0, abs=0.05 / reach)
    for side in ((0, None), (None, 0)):
        assert svb.possibility(idata, {"t[0]": side}) > 0.99


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("gap", [6, 200])
@pytest.mark.numerics
def test_two_clusters_of_heavy_tailed_data(gap, size):
    y = np.array([-0.1, 0.1, gap - 0.1, gap + 0.1])
    with pm.Model() as model:
        pm.Cauchy("y", pm.Flat("t", shape=size), 0.3, observed=np.c_[y, y % 1][:, :size])
    idata = fit(model, simulations=1000)
    lower, upper = ends(idata)
    assert -1 < lower < -0.1 < gap + 0.1 < upper < gap + 1
    assert svb.contour(idata, {"t[0]": [0, gap / 2, gap]}) == pytest.approx([1, 0, 1], abs=0.25)
