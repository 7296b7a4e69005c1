"""The result is a drop-in for pm.sample's."""

from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pymc_sparsevb as svb
from pymc_sparsevb.compat import get_group
from tests.cases import SAVED
from tests.problems import FITTERS, X, Y, labelled_model

GROUPS = ["posterior", "selection", "variational", "observed_data", "constant_data"]


@pytest.fixture(params=FITTERS)
def fitter(request):
    return partial(FITTERS[request.param], random_seed=0)


@pytest.fixture
def idata(fitter):
    return fitter(model=labelled_model(), draws=500)


def test_the_layout_is_that_of_pm_sample(idata, mcmc):
    assert type(idata) is type(mcmc)
    assert dict(idata["posterior"].sizes) == {"chain": 4, "draw": 500, "feature": 4, "row": 80}
    for group in ("posterior", "observed_data", "constant_data"):
        ours, theirs = get_group(idata, group), get_group(mcmc, group)
        assert set(ours.variables) == set(theirs.variables)
        for name in ours.variables:
            assert (ours[name].dims, ours[name].dtype.kind) == (
                theirs[name].dims,
                theirs[name].dtype.kind,
            )
            if not {"chain", "draw"} & set(ours[name].dims):
                assert_array_equal(ours[name], theirs[name])


def test_the_default_agrees_with_pm_sample(mcmc):
    idata = svb.fit_mfvb(model=labelled_model(), random_seed=0)
    ours, theirs = svb.effects(idata), svb.effects(mcmc, model=labelled_model())
    assert list(ours.index) == list(theirs.index) == [*X.columns, "alpha"]
    assert list(ours) == list(theirs) == ["pip", "mean", "sd", "lower", "upper", "mean_if_included"]
    assert_allclose(ours, theirs, atol=0.06)
    # The slab as a whole, masked-out draws included.
    for statistic in ("mean", "std"):
        both = [
            getattr(fit["posterior"]["z"], statistic)(("chain", "draw")) for fit in (idata, mcmc)
        ]
        assert_allclose(*both, atol=0.12)


def test_effects_summarise_the_draws(idata):
    draws = idata["posterior"]["effect"].values.reshape(-1, 4)
    table = svb.effects(idata, level=0.8).iloc[:4]
    assert_allclose(table[["lower", "upper"]].T, np.quantile(draws, [0.1, 0.9], axis=0), atol=1e-12)
    assert_allclose(table["mean"], draws.mean(axis=0), atol=0.02)
    assert_allclose(table["sd"], draws.std(axis=0), atol=0.02)
    assert_allclose(table["mean"], table["pip"] * table["mean_if_included"])


@pytest.mark.parametrize("keywords", [{"draws": 0}, {"var_names": ["p"]}])
def test_effects_need_no_draws(fitter, idata, keywords):
    bare = fitter(model=labelled_model(), **keywords)
    posterior = get_group(bare, "posterior")
    assert posterior is None if "draws" in keywords else list(posterior) == ["p"]
    assert_allclose(svb.effects(bare), svb.effects(idata), atol=0.05)


def test_effects_of_a_selection_from_the_result(idata):
    assert_allclose(svb.effects(idata.sel(feature=["dose"])), svb.effects(idata), atol=0.08)
    for part in (idata.sel(chain=[0]), idata.sel(draw=slice(100, None))):
        table, draws = svb.effects(part), part["posterior"]["effect"].values
        assert_allclose(table["pip"], svb.effects(idata)["pip"], atol=0.08)
        bounds = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
        assert_allclose(table[["lower", "upper"]][:4].T, bounds, atol=1e-12)
    assert svb.effects(idata.sel(chain=0)).equals(svb.effects(idata.sel(chain=[0])))


def test_effects_of_a_foreign_result_need_its_model(mcmc):
    with pytest.raises(ValueError, match="pass model=model"):
        svb.effects(mcmc)
    with pm.Model() as other:
        pm.Bernoulli("y", pm.math.invprobit(pm.Normal("z")), observed=Y)
    with pytest.raises(ValueError, match="doesn't hold 'z'"):
        svb.effects(mcmc, model=other)
    with pytest.raises(ValueError, match="not a DataFrame"):
        svb.effects(X)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ([10, 20, 30, 40], [10, 20, 30, 40]),
        (["alpha", "b", "c", "d"], ["alpha", "b", "c", "d"]),
        (
            pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
            ["('a', 1)", "('a', 2)", "('b', 1)", "('b', 2)"],
        ),
    ],
)
def test_labels_survive_a_file(features, expected, tmp_path):
    svb.fit_mfvb(model=labelled_model(features), draws=5).to_netcdf(tmp_path / "fit.nc")
    index = svb.effects(az.from_netcdf(tmp_path / "fit.nc")).index
    assert list(index[:4]) == expected
    assert index.is_unique


def test_what_the_data_do_not_reach_is_drawn_from_its_prior():
    with labelled_model() as model:
        pm.Bernoulli("coin", [0.1, 0.8])
        pm.Normal("spare", 3, 0.1)
    posterior = svb.fit_mfvb(model=model, draws=2000, random_seed=0)["posterior"]
    assert_allclose(posterior["coin"].mean(("chain", "draw")), [0.1, 0.8], atol=0.02)
    assert stats.kstest(posterior["spare"].values.ravel(), stats.norm(3, 0.1).cdf).pvalue > 0.001
    masked_out = posterior["z"].values[posterior["gamma"].values == 0]
    assert stats.kstest(masked_out, "norm").pvalue > 0.001


def test_deterministics_are_those_of_pymc():
    with labelled_model() as model:
        gamma, z, p = model["gamma"], model["z"], model["p"]
        for name, value in {
            "size": gamma.sum(),
            "any": pt.any(gamma[2:]),
            "flags": pt.eq(gamma, 0),
            "constant": 2 * model["rho"],
            "odds": pt.exp(z) / (1 + z.max()),
            "outer": pt.outer(z, gamma * z),
            "running": pt.cumsum(z)[::-1],
            "spread": p.std(),
            "best": pt.argmax(p),
            "picked": z[gamma.sum() % 4],
            "softmax": pm.math.softmax(z),
            "by_term": model["X"] * model["effect"],
            "solved": pt.linalg.solve(pt.diag(1 + z**2), z),
            "same": z,
            "median": pt.median(p),
            "if_included": pt.switch(gamma, z, np.nan),
        }.items():
            pm.Deterministic(name, value)
    ours = get_group(svb.fit_mfvb(model=model, draws=20, chains=2, random_seed=0), "posterior")
    theirs = pm.compute_deterministics(
        ours, model=model, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    for name in theirs:
        assert (ours[name].dims, ours[name].dtype) == (theirs[name].dims, theirs[name].dtype)
        assert_allclose(ours[name], theirs[name], rtol=1e-6, atol=1e-7, err_msg=name)


def test_a_deterministic_of_the_response_uses_its_data():
    with labelled_model() as model:
        pm.Deterministic("residual", model["y"] - model["p"])
    posterior = svb.fit_mfvb(model=model, draws=5)["posterior"]
    assert_allclose(posterior["residual"], Y - posterior["p"].values)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # R-hat of an indicator that is always 1
def test_arviz_and_pymc_accept_it(idata):
    model = labelled_model()
    summary = az.summary(idata, var_names=["alpha", "z"])
    assert (summary["r_hat"].astype(float) < 1.02).all()

    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    likelihood = stats.bernoulli.logpmf(Y, idata["posterior"]["p"].values)
    assert_allclose(idata["log_likelihood"]["y"], likelihood, atol=1e-5)
    loo = az.loo(idata)
    in_sample = np.log(np.exp(likelihood).mean(axis=(0, 1))).sum()
    assert in_sample - 6 < (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) < in_sample

    new = np.array([[2.0, 0, 0, 0], [-2, 0, 0, 0], [0, 1, 1, 1]])
    pm.set_data({"X": new}, model=model)
    predicted = pm.sample_posterior_predictive(
        idata, model=model, predictions=True, random_seed=0, progressbar=False
    )["predictions"]["y"]
    eta = (
        idata["posterior"]["alpha"].values[..., None] + idata["posterior"]["effect"].values @ new.T
    )
    expected = stats.norm.cdf(eta).mean(axis=(0, 1))
    assert_allclose(predicted.mean(("chain", "draw")), expected, atol=0.04)


def test_a_file_holds_it_whole(idata, tmp_path):
    idata.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    assert loaded.attrs == idata.attrs
    for group in (group for group in GROUPS if group in idata):
        assert get_group(loaded, group).identical(get_group(idata, group))
    pd.testing.assert_frame_equal(svb.effects(loaded), svb.effects(idata))


@pytest.mark.parametrize("writer", ["pymc5", "pymc6"])
def test_results_saved_in_format_1_still_open(writer):
    loaded = az.from_netcdf(SAVED / f"format1_{writer}.nc")
    assert loaded.attrs["format_version"] == 1
    assert all(group in loaded for group in GROUPS)
    expected = pd.read_csv(SAVED / f"format1_{writer}.csv", index_col="coefficient")
    pd.testing.assert_frame_equal(svb.effects(loaded), expected, check_index_type=False)


def test_a_later_format_is_refused(idata):
    idata["selection"].attrs["format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        svb.effects(idata)
