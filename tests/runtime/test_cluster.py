"""The same calls under joblib's Dask backend, on two local worker processes."""

import joblib
import numpy as np
import pymc as pm
import pytest
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose

import pymc_sparsevb as svb
from tests.problems import make_model, random_problem


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=2, **options) as client:
        yield client


def chains():
    model = make_model(**random_problem(0, 60, 6))
    return svb.sample_gibbs(300, tune=50, model=model, random_seed=0)["posterior"]["beta"]


def folds():
    model = make_model(**random_problem(0, 60, 6))
    return svb.cross_validate(model=model, random_seed=0)["deviance"]


def simulations(family):
    with pm.Model():
        y = np.random.default_rng(0).gumbel(size=20)
        family("y", pm.Flat("location"), pm.HalfFlat("scale"), observed=y)
        idata = svb.fit_im(random_seed=0, simulations=2000, draws=0)
    point = {"location": [0.3, 0.6], "scale": 1.0}
    return [svb.contour(idata, point, exact=exact) for exact in (False, True)]


@pytest.mark.parametrize(
    "call",
    [chains, folds, lambda: simulations(pm.Normal), lambda: simulations(pm.Gumbel)],
    ids=["chains", "folds", "tuned simulations", "general simulations"],
)
@pytest.mark.numerics
@pytest.mark.long
def test_a_cluster_gives_the_same_numbers(client, call):
    here = call()
    with get_task_stream(client) as tasks, joblib.parallel_config(backend="dask"):
        there = call()
    assert tasks.data
    assert_allclose(there, here, 1e-7)


def test_pm_sample_still_forks_around_a_fit():
    model = make_model(**random_problem(0, 60, 3))
    options = {"chains": 2, "cores": 2, "model": model, "random_seed": 0}
    before = svb.fit_mfvb(**options)
    mcmc = pm.sample(500, tune=200, quiet=True, **options)
    assert_allclose(svb.fit_mfvb(**options)["posterior"]["beta"], before["posterior"]["beta"])
    assert_allclose(svb.effects(mcmc, model=model)["pip"], svb.effects(before)["pip"], atol=0.15)
