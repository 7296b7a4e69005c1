"""A result that was cut, joined or given other draws answers from what it now holds."""

import gc
import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pymc_sparsevb as svb
from pymc_sparsevb.compat import PYMC_5, get_group, make_result

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(50, 4)), RNG.normal(size=50)


def model_of(column):
    with pm.Model(coords={"c": list("abcd")}) as model:
        effects = pm.Bernoulli("gamma", 0.2, dims="c") * pm.Normal("beta", 0, 2, dims="c")
        pm.Normal("y", pm.Data("X", X) @ effects, 1, observed=2 * X[:, column] + NOISE)
    return model


@pytest.fixture(scope="module", params=[svb.fit_mfvb, svb.fit_bas])
def fits(request):
    return [request.param(model=model_of(column), random_seed=0) for column in (0, 3)]


def with_groups(idata, **groups):
    names = idata.groups() if PYMC_5 else idata.children
    return make_result({name: get_group(idata, name) for name in names} | groups, idata.attrs)


def edited_posteriors(first, second):
    one, other = get_group(first, "posterior"), get_group(second, "posterior")
    return {
        "replaced": other,
        "assigned": one.assign(gamma=other["gamma"], beta=other["beta"]),
        "joined": xr.concat([one, other.assign_coords(chain=other["chain"] + 4)], "chain"),
        "thinned": one.isel(draw=slice(None, None, 50)),
    }


@pytest.mark.parametrize("edit", ["replaced", "assigned", "joined", "thinned"])
def test_other_draws_give_every_number(fits, edit):
    posterior = edited_posteriors(*fits)[edit]
    idata, gamma = with_groups(fits[0], posterior=posterior), posterior["gamma"].to_numpy()
    means = (gamma * posterior["beta"].to_numpy()).mean(axis=(0, 1))
    assert_allclose(svb.effects(idata)["pip"], gamma.mean(axis=(0, 1)))
    assert_allclose(svb.effects(idata)["mean"], means)
    assert_allclose(svb.predict(idata, model=model_of(0))["mean"], X @ means)
    counts = np.unique(gamma.reshape(-1, 4), axis=0, return_counts=True)[1]
    assert svb.top_models(idata)["probability"][0] == counts.max() / counts.sum()
    assert svb.compare({"a": idata, "b": fits[1]}).summary["method"]["a"] == "edited draws"
    with pytest.raises(ValueError, match="with its own draws"):
        svb.predict(idata, model=model_of(0), using="best")


def test_reordering_changes_no_answer(fits):
    idata, model = fits[0], model_of(0)
    reordered = idata.isel(coefficient=[2, 0, 3, 1], c=[3, 2, 1, 0], chain=[1, 0, 2, 3])
    pd.testing.assert_frame_equal(svb.effects(reordered).sort_index(), svb.effects(idata))
    pd.testing.assert_frame_equal(svb.top_models(reordered), svb.top_models(idata))
    xr.testing.assert_allclose(svb.predict(reordered, model=model), svb.predict(idata, model=model))


def test_some_coefficients_give_their_own_rows_and_nothing_else(fits):
    some = fits[0].sel(coefficient=["b", "d"])
    pd.testing.assert_frame_equal(svb.effects(some), svb.effects(fits[0]).loc[["b", "d"]])
    for ask in (svb.predict, svb.top_models):
        with pytest.raises(ValueError, match="needs every coefficient"):
            ask(some, model=model_of(0))


def test_fit_im_answers_after_its_draws_are_cut():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=NOISE)
    whole = svb.fit_im(model=model, random_seed=0)
    expected, cut = svb.confidence_interval(whole), whole.sel(draw=slice(10))
    del whole
    gc.collect()
    pd.testing.assert_frame_equal(svb.confidence_interval(cut), expected)


@pytest.mark.skipif(not PYMC_5, reason="these are ArviZ 0's functions")
def test_the_manuals_lines_for_arviz_0(fits):
    idata = fits[0]
    joined = az.concat(*(az.InferenceData(posterior=fit.posterior) for fit in fits), dim="chain")
    assert_allclose(svb.effects(joined, model=model_of(0))["pip"][["a", "d"]], 0.5, atol=0.1)
    assert len(idata.to_dataframe(groups="posterior")) == 2000
    text = json.dumps({name: idata[name].to_dict() for name in idata.groups()})
    loaded = az.InferenceData(**{k: xr.Dataset.from_dict(v) for k, v in json.loads(text).items()})
    pd.testing.assert_frame_equal(svb.effects(loaded), svb.effects(idata))
