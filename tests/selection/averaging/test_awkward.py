"""Inputs on which other packages go wrong, against enumeration."""

import numpy as np
import pymc as pm
import pytest

import pymc_sparsevb as svb
from tests.selection.averaging.brute import average, data, fit, g_prior, pips

pytestmark = pytest.mark.numerics

X, Y = data()
AWKWARD = {
    "small units": (X * [1e-6, 1, 1, 1], Y),
    "large units": (X * [1e8, 1e-9, 1, 1], Y * 1e-7),
    "shift": (X + np.array([1e8, 0, 0, 0]), Y),
    "shifted response": (X, Y + 1e8),
    "twins": (np.c_[X, X[:, 0]], Y),
    "constant": (np.c_[X, np.full(40, 3.3), np.zeros(40)], Y),
    "more columns than rows": data(6, 9),
    "low rank": (np.c_[np.ones(4), np.eye(4), 1 - np.eye(4)], Y[:4]),
    "one column": (X[:, :1], Y),
    "few rows": data(8, 6),
}


@pytest.mark.parametrize("g", [40, "hyper-g"])
@pytest.mark.parametrize("name", AWKWARD)
def test_against_enumeration(name, g):
    X, y = AWKWARD[name]
    expected = average(X.shape[1], g_prior(X, y, g))[0]
    for options in ({}, {"method": "bas"}, {"method": "hybrid"}):
        idata, model = fit(X, y, g, **options)
        assert pips(idata) == pytest.approx(expected, abs=1e-5)
    one_row = svb.predict(idata, {"X": X[:1]}, model=model)
    assert one_row["lower"] <= one_row["mean"] <= one_row["upper"]
    assert abs(one_row["mean"] - y[0]) < 2 * y.std()
    assert np.isfinite(svb.effects(idata)[["mean", "lower", "upper"]]).all(axis=None)


def test_twins_share_their_probability():
    assert pips(fit(*AWKWARD["twins"], 40)[0])[[0, 4]] == pytest.approx(0.5)


def test_a_perfect_fit():
    y = 1 + 3 * X[:, 1]
    assert pips(fit(X, y, 40)[0]) == pytest.approx(average(4, g_prior(X, y, 40))[0], abs=1e-8)
    for g, evidence in (("hyper-g", None), ("zellner-siow", None), (1, "bic"), (1, "eb-local")):
        idata = fit(X, y, g, evidence=evidence)[0]
        assert pips(idata) == pytest.approx([0, 1, 0, 0], abs=1e-12)
        assert svb.effects(idata)["mean"].to_numpy() == pytest.approx([0, 3, 0, 0, 1], abs=1e-6)
        assert svb.top_models(idata)["log_bayes_factor"][0] == np.inf


def test_forced_columns_and_a_largest_size():
    X, y = data(30, 7)
    inclusion = np.array([0.2, 1, 0.2, 0.7, 0, 0.2, 0.2])
    for method in ("enumerate", "bas"):
        idata = fit(X, y, 30, inclusion, method=method, max_size=3)[0]
        assert pips(idata) == pytest.approx(
            average(7, g_prior(X, y, 30), inclusion, 3)[0], abs=1e-9
        )
        best = svb.top_models(idata, 100)
        assert len(best) == 16
        assert all(1 in row and len(row) <= 3 for row in best["variables"])
        assert best.loc[best["variables"] == (1,), "log_bayes_factor"].item() == 0
    with pytest.raises(ValueError, match="forced"):
        fit(X, y, 30, inclusion, max_size=0)


def test_a_small_largest_size_among_many_columns():
    X, y = data(50, 60)
    idata, log_evidence = fit(X, y, 50, max_size=2)[0], g_prior(X, y, 50)
    assert (idata.attrs["search"], idata.attrs["n_models"]) == ("enumerate", 1 + 60 + 60 * 59 // 2)
    best = svb.top_models(idata, 3)
    expected = [log_evidence(np.isin(np.arange(60), row)) for row in best["variables"]]
    assert best["log_bayes_factor"].to_numpy() == pytest.approx(expected)


def test_unequal_weights():
    weights = np.linspace(0.2, 3, 40)
    with pm.Model():
        eta = pm.Flat("alpha") + X @ (
            pm.Bernoulli("gamma", 0.5, shape=4) * pm.Flat("beta", shape=4)
        )
        pm.Normal("y", eta, pm.HalfNormal("sigma") / np.sqrt(weights), observed=Y)
        idata = svb.fit_bas(evidence="aic")

    def aic(flags):
        design = np.c_[np.ones(40), X[:, flags]] * np.sqrt(weights)[:, None]
        return -20 * np.log(np.linalg.lstsq(design, Y * np.sqrt(weights))[1][0]) - flags.sum()

    assert pips(idata) == pytest.approx(average(4, aic)[0], abs=1e-9)


def test_separation_needs_a_prior():
    with pm.Model():
        eta = pm.Normal("alpha") + X @ (
            pm.Bernoulli("gamma", 0.5, shape=4) * pm.Normal("beta", 0, 3, shape=4)
        )
        pm.Bernoulli("y", logit_p=eta, observed=X[:, 0] > 0)
        assert pips(svb.fit_bas())[0] > 0.999
        with pytest.raises(svb.UnsupportedModelError, match="separate"):
            svb.fit_bas(evidence="bic")


def test_a_fit_that_is_perfect_by_chance_gets_only_its_own_evidence():
    X, y = data(14, 23)
    everything, smaller = (
        pips(fit(X, y, "hyper-g", 0.1, method="enumerate", max_size=k)[0]) for k in (None, 11)
    )
    assert everything == pytest.approx(smaller, abs=0.01)


def test_very_little_noise_is_not_a_perfect_fit():
    y = X[:, 0] + 7e-7 * Y

    def bic(flags):
        design = np.c_[np.ones(40), X[:, flags]]
        return -20 * np.log(np.linalg.lstsq(design, y)[1][0]) - flags.sum() * np.log(40) / 2

    assert pips(fit(X, y, 1, evidence="bic")[0]) == pytest.approx(average(4, bic)[0], abs=0.03)


def test_no_column_can_enter():
    assert svb.effects(fit(X, Y, "hyper-g", 0.0)[0])["mean"].to_numpy() == pytest.approx(
        [0, 0, 0, 0, Y.mean()]
    )
