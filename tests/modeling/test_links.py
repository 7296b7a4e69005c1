"""svb.invprobit is the probit link, with a finite log-probability and gradient."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_sparsevb as svb
from pymc_sparsevb.compat import PYTENSOR

ETA = np.array([-300, -40, -9, -1, 0, 1e-9, 2, 9, 40, 300])


def test_values():
    assert_allclose(svb.invprobit(ETA).eval(mode="FAST_COMPILE"), stats.norm.cdf(ETA), rtol=1e-12)


@pytest.mark.parametrize("named", [False, True])
def test_log_probability_and_gradient_in_both_tails(named):
    eta, y = np.tile(ETA, 2), np.repeat([0, 1], len(ETA))
    with pm.Model() as model:
        p = svb.invprobit(pm.Flat("eta", shape=len(y)))
        pm.Bernoulli("y", pm.Deterministic("p", p) if named else p, observed=y)
    signs = 2 * y - 1
    expected = stats.norm.logcdf(signs * eta)
    logp = model.compile_logp([model["y"]], sum=False)({"eta": eta})[0]
    assert_allclose(logp, expected, rtol=1e-10, atol=1e-15)
    slope = signs * np.exp(stats.norm.logpdf(eta) - expected)
    assert_allclose(model.compile_dlogp()({"eta": eta}), slope, rtol=1e-8, atol=1e-15)


@pytest.mark.skipif(PYTENSOR >= (3, 4), reason="this PyTensor needs no rewrite of ours")
def test_the_gradient_is_finite_in_a_process_that_unpickled_the_model():
    with pm.Model() as model:
        pm.Bernoulli("y", svb.invprobit(pm.Flat("eta")), observed=0)
    script = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer); "
        "print(model.compile_dlogp(mode='FAST_COMPILE')({'eta': 40.0})[0])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=cloudpickle.dumps(model))
    assert float(output) == pytest.approx(-40.025, abs=1e-3)
