"""A saved result with the optional entries of the stored format opens whole."""

import arviz as az
import numpy as np

import pymc_sparsevb as svb
from tests.cases import SAVED


def test_its_effects_are_those_of_its_model():
    """It is of (tau + 0.01)[[0, 1, 1]] * switch(gamma, beta, spike), with centred intercepts."""
    idata = az.from_netcdf(SAVED / "format1_auxiliary.nc")
    draws = {name: x.values.reshape(40, -1) for name, x in idata["posterior"].data_vars.items()}
    slabs = np.where(draws["gamma"], draws["beta"], draws["spike"])
    effects = np.c_[
        (draws["tau"] + 0.01)[:, [0, 1, 1]] * slabs, draws["m"], draws["a"] - draws["m"]
    ]
    table = svb.effects(idata, level=0.5)
    assert table.index[-1] == "a_deviation[2]"
    np.testing.assert_allclose(
        table[["lower", "upper"]].T, np.quantile(effects, [0.25, 0.75], axis=0)
    )
