"""Predictions for new rows."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import pymc_sparsevb as svb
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
