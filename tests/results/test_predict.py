"""Predictions for new rows."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import pymc_sparsevb as svb
from pymc_sparsevb.compat import get_group, make_result
from tests.problems import X, Y, labelled_model, make_model

NEW = pd.DataFrame(np.random.default_rng(1).normal(size=(7, 4)), list("abcdefg"), X.columns)


@pytest.fixture(scope="module")
def model():
    return labelled_model()


@pytest.fixture(scope="module")
def idata(model):
    return svb.fit_mfvb(model=model, random_seed=0)


def by_hand(idata, rows, level=0.95):
    posterior = idata["posterior"]
    p = ndtr(posterior["alpha"].values[..., None] + posterior["effect"].values @ np.transpose(rows))
    tails = np.quantile(p, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
    return [p.mean(axis=(0, 1)), *tails]


def test_it_averages_over_our_draws_and_pymcs(model, idata, mcmc):
    for result in (idata, mcmc):
        predicted = svb.predict(result, {"X": NEW}, model=model, level=0.8)
        assert list(predicted) == ["mean", "lower", "upper"]
        assert_allclose(predicted.to_array(), by_hand(result, NEW.values, 0.8), atol=1e-7)
    assert list(predicted["row"].values) == list(NEW.index)
    assert (model["X"].get_value() == X.values).all()


def test_the_default_is_the_fitted_rows(model, idata):
    with model:
        assert_allclose(svb.predict(idata)["mean"], idata["posterior"]["p"].mean(("chain", "draw")))


@pytest.mark.parametrize(
    "row", [NEW.iloc[:1], NEW.iloc[0][::-1], NEW.values[0], NEW.values[:1].tolist()]
)
def test_one_row(model, idata, row):
    predicted = svb.predict(idata, {"X": row}, model=model)
    assert_allclose(predicted.to_array(), by_hand(idata, NEW.values[:1]))


def test_many_rows_go_in_chunks(model, idata):
    rows = np.random.default_rng(0).integers(-2, 3, (9000, 4))
    assert_allclose(svb.predict(idata, {"X": rows}, model=model).to_array(), by_hand(idata, rows))


def test_columns_are_matched_by_name_even_if_the_design_has_no_dims():
    with pm.Model(coords={"other": list("wxyz"), "feature": X.columns}):
        effect = pm.Bernoulli("gamma", 0.5, dims="feature") * pm.Normal("beta", dims="feature")
        pm.Bernoulli("y", svb.invprobit(pm.Data("X", X) @ effect), observed=Y)
        idata = svb.fit_mfvb(draws=20)
        expected = svb.predict(idata, {"X": NEW.values})["mean"].values
        shuffled = NEW.iloc[:, ::-1].assign(note="unused")
        assert_allclose(svb.predict(idata, {"X": shuffled})["mean"], expected)
        assert_allclose(svb.predict(idata, {"X": pd.DataFrame(NEW.values)})["mean"], expected)
        with pytest.raises(ValueError, match="lacks the columns 'dose'"):
            svb.predict(idata, {"X": NEW.drop(columns="dose")})


def test_the_plug_in_needs_no_draws(model):
    bare = svb.fit_mfvb("paper", model=model, draws=0)
    means = (bare["variational"]["inclusion"] * bare["variational"]["mean"]).values
    predicted = svb.predict(bare, {"X": NEW}, model=model, plug_in=True)
    assert list(predicted) == ["mean"]
    assert_allclose(predicted["mean"], ndtr(NEW.values @ means[:4] + means[4]))
    with pytest.raises(ValueError, match="needs draws"):
        svb.predict(bare, {"X": NEW}, model=model)


def fit_and_effects():
    idata = svb.fit_mfvb("mean-field", draws=20, random_seed=0)
    gamma, beta = (idata["posterior"][name].values for name in ("gamma", "beta"))
    return idata, (gamma * beta).reshape(80, -1)


def masked(**options):
    return pm.Bernoulli("gamma", 0.9, **options) * pm.Normal("beta", **options)


@pytest.mark.parametrize("rows", [NEW.values, NEW.values[:1]])
def test_standardising_in_the_graph_keeps_the_fitted_scale(rows):
    with pm.Model():
        design = pm.Data("X", X)
        scaled = (design - design.mean(axis=0)) / design.std(axis=0)
        pm.Bernoulli("y", svb.invprobit(scaled @ masked(shape=4)), observed=Y)
        idata, effects = fit_and_effects()
        predicted = svb.predict(idata, {"X": rows})["mean"]
    scaled = (rows - X.values.mean(axis=0)) / X.values.std(axis=0)
    assert_allclose(predicted, ndtr(effects @ scaled.T).mean(axis=0))


def test_each_input_is_matched_by_its_own_labels():
    with pm.Model(coords={"other": list("wxyz"), "feature": X.columns}):
        others = pm.Data("Z", X**2) @ pm.Normal("delta", dims="other")
        eta = others + masked(dims="feature") @ pm.Data("X", X.T) + pm.Data("offset", np.zeros(80))
        pm.Bernoulli("y", svb.invprobit(eta), observed=Y)
        idata, effects = fit_and_effects()
        both = pd.concat([NEW, (NEW**2).set_axis(list("wxyz"), axis=1)], axis=1).iloc[:, ::-1]
        offset = pd.Series(np.linspace(-2, 2, 7), NEW.index)
        predicted = svb.predict(idata, {"Z": both, "X": both.T, "offset": offset[::-1]})["mean"]
    others = idata["posterior"]["delta"].values.reshape(80, 4) @ NEW.values.T**2
    assert_allclose(predicted, ndtr(others + effects @ NEW.values.T + offset.values).mean(axis=0))


def test_one_column_in_a_nested_model():
    with pm.Model("inner"):
        pm.Bernoulli(
            "y", svb.invprobit(pm.Data("X", X.values[:, :1]) @ masked(shape=1)), observed=Y
        )
        idata = svb.fit_mfvb(draws=20)
        predicted = svb.predict(idata, {"X": NEW["dose"]})["mean"]
    effects = idata["posterior"]["inner::gamma"].values * idata["posterior"]["inner::beta"].values
    assert_allclose(predicted, ndtr(effects * NEW["dose"].values).mean(axis=(0, 1)))


def test_reordered_coords(model, idata, mcmc):
    for result in (idata, mcmc):
        reordered = result.sel(feature=list(X.columns[::-1]))
        assert svb.predict(reordered, model=model).equals(svb.predict(result, model=model))
        assert svb.effects(reordered, model=model).equals(svb.effects(result, model=model))
    with pytest.raises(ValueError, match="another order"):
        svb.predict(idata, model=labelled_model(X.columns[::-1]))


def test_a_foreign_result_after_set_data(mcmc):
    with labelled_model():
        expected = svb.predict(mcmc, {"X": NEW.values}, plug_in=True)
        pm.set_data({"X": NEW.values})
        assert_allclose(svb.predict(mcmc, plug_in=True)["mean"], expected["mean"])


def test_a_reloaded_result(model, idata, tmp_path):
    idata.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    assert svb.predict(loaded, {"X": NEW}, model=model).equals(
        svb.predict(idata, {"X": NEW}, model=model)
    )


@pytest.mark.parametrize("n_rows", [1, 7])
def test_every_array_with_rows_must_be_replaced(n_rows):
    offset = np.linspace(-1, 1, len(X))
    with pm.Model():
        effect = pm.Bernoulli("gamma", 0.5, shape=4) * pm.Normal("beta", shape=4)
        eta = pm.Data("X", X) @ effect + pm.Data("offset", offset)
        pm.Bernoulli("y", svb.invprobit(eta), observed=pm.Data("y_data", Y))
        idata, new = svb.fit_mfvb(draws=20), NEW.values[:n_rows]
        with pytest.raises(ValueError, match="new values for 'offset' too"):
            svb.predict(idata, {"X": new})
        predicted = svb.predict(idata, {"X": new, "offset": offset[:n_rows]})
    effects = idata["posterior"]["gamma"].values * idata["posterior"]["beta"].values
    assert_allclose(predicted["mean"], ndtr(effects @ new.T + offset[:n_rows]).mean(axis=(0, 1)))


def test_a_design_outside_pm_data_gets_the_one_line_change():
    with make_model(X.values, Y, 0.5, 1), pytest.raises(ValueError, match=r'pm.Data\("X", X\)'):
        svb.predict(svb.fit_mfvb(draws=5), {"X": NEW})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": NEW}, "no pm.Data named 'x'. It depends on 'X', 'rho'"),
        ({"rho": 0.1}, "can't change a prediction"),
        ({"X": NEW.values[:, :3]}, "the model's columns"),
        ({"X": NEW.values[:, :1]}, "the model's columns"),
        ({"X": NEW.values[:0]}, "empty"),
        ({"X": NEW.where(NEW < 1)}, r"aren't finite at \[\d, \d\]"),
        ({"X": NEW.assign(dose="high")}, "must be numbers"),
        (NEW, "data must name"),
    ],
)
def test_bad_data(model, idata, data, message):
    with pytest.raises(ValueError, match=message):
        svb.predict(idata, data, model=model)


def test_a_result_of_another_model(idata):
    with pytest.raises(ValueError, match="doesn't hold 'beta'"):
        svb.predict(idata, model=make_model(X.values, Y, 0.5, 1))
    with pytest.raises(ValueError, match="pass model=model"):
        svb.predict(idata)


def fitted_with(predictor):
    with pm.Model() as model:
        eta = predictor(pm.Data("X", X), masked(shape=4))
        pm.Bernoulli("y", svb.invprobit(eta), observed=Y)
    return model, svb.fit_mfvb("mean-field", model=model, draws=20, random_seed=0)


GROUP = np.arange(len(X)) % 4
SAME_GROUP = (GROUP[:, None] == GROUP) / np.bincount(GROUP)[GROUP]


@pytest.mark.parametrize(
    "predictor",
    [
        pytest.param(lambda D, e: pt.cumsum(D, axis=0) @ e, id="running total"),
        pytest.param(
            lambda D, e: pt.roll(D, 1, axis=0)[:, :2] @ e[:2] + D[:, 2:] @ e[2:], id="lag"
        ),
        pytest.param(lambda D, e: D @ e + 0.01 * pt.arange(D.shape[0]), id="position"),
        pytest.param(lambda D, e: pt.linalg.qr(D, mode="economic")[0] @ e, id="QR"),
        pytest.param(lambda D, e: (D - SAME_GROUP @ D) @ e, id="centred within groups"),
    ],
)
def test_a_graph_that_combines_rows_predicts_only_its_own(predictor):
    model, idata = fitted_with(predictor)
    assert svb.predict(idata, model=model)["mean"].size == len(X)
    with pytest.raises(svb.UnsupportedModelError, match="depend on the other new rows"):
        svb.predict(idata, {"X": X.values + 1}, model=model)


def test_statistics_stay_beside_an_array_that_is_not_replaced():
    offset = np.linspace(-1, 1, len(X))
    model, idata = fitted_with(lambda D, e: (D + offset[:, None]) @ (e / D.std(0)))
    effects = (
        idata["posterior"]["gamma"].values * idata["posterior"]["beta"].values
    ) / X.values.std(0)
    expected = ndtr(effects @ (3 * X.values + offset[:, None]).T).mean(axis=(0, 1))
    assert_allclose(svb.predict(idata, {"X": 3 * X.values}, model=model)["mean"], expected)


def test_covariates_of_groups_can_be_replaced():
    with pm.Model():
        design = pm.Data("Z", NEW.values[:4])
        eta = ((design - design.mean()) @ masked(shape=4))[pm.Data("group", GROUP)]
        pm.Bernoulli("y", svb.invprobit(eta), observed=Y)
        idata, effects = fit_and_effects()
        means = ndtr(effects @ (NEW.values - NEW.values[:4].mean()).T).mean(axis=0)
        assert_allclose(svb.predict(idata, {"Z": NEW.values[3:]})["mean"], means[3:][GROUP])
        assert_allclose(svb.predict(idata, {"Z": NEW.values, "group": [6]})["mean"], means[6:])


def test_statistics_that_the_result_has_lost_are_not_recomputed():
    model, idata = fitted_with(lambda D, e: D @ (e / D.std(0)))
    with pytest.raises(ValueError, match="constant_data doesn't hold those data whole"):
        svb.predict(idata.isel(X_dim_0=slice(9)), model=model)
    model, idata = fitted_with(lambda D, e: D @ e)
    assert svb.predict(idata.isel(X_dim_0=slice(9)), model=model).equals(
        svb.predict(idata, model=model)
    )


def test_the_effects_of_a_foreign_result_keep_their_scale_after_set_data():
    model, idata = fitted_with(lambda D, e: D @ (e / D.std(0)))
    foreign = make_result(
        {name: get_group(idata, name) for name in ("posterior", "constant_data")}, {}
    )
    before = svb.effects(foreign, model=model)
    pm.set_data({"X": NEW.values}, model=model)
    pd.testing.assert_frame_equal(svb.effects(foreign, model=model), before)


@pytest.mark.parametrize("table", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_any_data_frame_is_matched_by_name(model, idata, table):
    backwards = table({name: NEW[name].to_numpy() for name in NEW.columns[::-1]})
    expected = svb.predict(idata, {"X": NEW}, model=model)["mean"]
    assert_allclose(svb.predict(idata, {"X": backwards}, model=model)["mean"], expected)
