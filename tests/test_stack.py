"""What leans most on other packages' versions. CI also runs it on the oldest that we allow."""

import io

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import threadpool_info

import pymc_sparsevb as svb
from pymc_sparsevb.runtime import progress

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = 2 * X[:, 0] + RNG.normal(size=60)


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"column": list("abcd")}) as model:
        gamma = pm.Bernoulli("gamma", 0.1, dims="column")
        slabs = pm.math.concatenate([pm.Normal("b", 0, 2, shape=1), pm.Normal("c", 0, 2, shape=3)])
        pm.Deterministic("joined", pm.math.concatenate([abs(slabs), gamma]))
        pm.Normal("y", pm.Data("X", X) @ (gamma * slabs), pm.HalfNormal("sigma"), observed=Y)
    return model


def test_a_fit_and_what_reads_it(model):
    idata = svb.fit_mfvb(model=model, random_seed=np.random.RandomState(0))
    assert_allclose(svb.effects(idata)["pip"], [1, 0, 0, 0], atol=0.1)
    assert_allclose(svb.predict(idata, {"X": np.eye(4)}, model=model)["mean"][0], 2, atol=0.3)
    assert len(svb.top_models(idata)["variables"][0]) == 1
    assert svb.compare({"one": idata, "same": idata}).disagreements.empty
    assert svb.plot_inclusion(idata).has_data()


def test_fit_im():
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=Y[:16])
        ends = svb.confidence_interval(svb.fit_im(random_seed=0))[["lower", "upper"]]
    assert_allclose(ends.iloc[0] - Y[:16].mean(), [-1.645 / 4, 1.645 / 4], atol=0.02)


def test_numpys_blas_is_found():
    assert any(library["user_api"] == "blas" for library in threadpool_info())


def test_a_progress_bar_inside_the_users_own(model, monkeypatch):
    console = Console(file=io.StringIO(), force_terminal=True)
    monkeypatch.setattr("rich._console", console)
    monkeypatch.setattr(progress, "PATIENCE", 0.0)
    with Progress(console=console):
        assert svb.fit_mfvb("mean-field", model=model).attrs["converged"]
