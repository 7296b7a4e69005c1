"""Cross-validation gives what fitting each fold by hand gives."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_sparsevb as svb
from examples.simulation_study import PAPER_GRID, paper_model
from pymc_sparsevb.selection import cross_validation
from pymc_sparsevb.simulate import sparse_probit
from tests.cases import lsvt, with_intercept
from tests.problems import X, Y, labelled_model, make_model

DATA = sparse_probit(150, 200, 0, scale=0.6)


@pytest.mark.parametrize(
    ("method", "draws", "tolerance"),
    [
        ("paper", None, 1e-4),
        ("mean-field", 0, 1e-6),
        ("mean-field", 2000, 0.01),
        ("calibrated", None, 0.04),
    ],
)
@pytest.mark.numerics
def test_it_matches_fits_made_one_by_one(method, draws, tolerance, monkeypatch):
    fold_of = np.arange(150) % 3
    monkeypatch.setattr(
        "pymc_sparsevb.fitters.cross_validation.stratified_folds", lambda *_: fold_of
    )
    model, plug_in = paper_model(DATA.X, DATA.y), method == "paper" or draws == 0
    table = svb.cross_validate(
        {"rho": [0.02, 0.45]}, 3, method=method, draws=draws, model=model, random_seed=0
    )
    assert list(table) == ["rho", "deviance", "deviance_se", "accuracy"]
    assert table["deviance"].is_monotonic_increasing
    assert model["rho"].get_value() == 0.05

    for row in table.itertuples():
        likelihoods = []
        for held_out in (fold_of == fold for fold in range(3)):
            with paper_model(DATA.X[~held_out], DATA.y[~held_out]):
                pm.set_data({"rho": row.rho})
                idata = svb.fit_mfvb(method, draws=2000, random_seed=1)
                p = svb.predict(idata, {"X": DATA.X[held_out]}, plug_in=plug_in)["mean"].values
            likelihoods.append(np.where(DATA.y[held_out], p, 1 - p))
        deviances = -2 * np.log(likelihoods).sum(axis=1)
        assert_allclose(row.deviance, deviances.mean(), rtol=tolerance)
        assert_allclose(
            row.deviance_se, deviances.std(ddof=1) / 3**0.5, atol=tolerance * row.deviance
        )
        assert_allclose(
            row.accuracy, np.heaviside(np.subtract(likelihoods, 0.5), 0.5).mean(), atol=tolerance
        )


def test_the_empty_model_is_a_coin():
    (row,) = svb.cross_validate(model=make_model(X.values, Y, 0.0, 1)).itertuples()
    assert (row.deviance, row.accuracy) == pytest.approx((2 * 16 * np.log(2), 0.5))


@pytest.mark.numerics
def test_the_published_lsvt_scores():
    """The paper's folds are unknown; it reports a deviance of 18.89 and an accuracy of 86.5%."""
    X, y = lsvt()
    model = paper_model(with_intercept(X), y)
    best = svb.cross_validate({"rho": PAPER_GRID}, method="paper", model=model, random_seed=0).iloc[
        0
    ]
    assert best["deviance"] == pytest.approx(18.89, abs=2 * best["deviance_se"])
    assert best["accuracy"] == pytest.approx(0.865, abs=0.06)


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_balanced(seed):
    rng = np.random.default_rng(seed)
    classes, n_folds = rng.random(rng.integers(20, 90)) < 0.2, rng.integers(2, 8)
    folds = cross_validation.stratified_folds(classes, n_folds, rng)
    for rows in (classes, ~classes, slice(None)):
        assert np.ptp(np.bincount(folds[rows], minlength=n_folds)) <= 1


def test_a_point_scores_the_same_in_any_grid_on_any_cores():
    with pm.Model():
        gamma = pm.Bernoulli("gamma", pm.Data("rho", 0.5), shape=4)
        beta = pm.Normal("beta", 0, pm.Data("sd", 1.0), shape=4)
        pm.Bernoulli("y", svb.invprobit(X.values @ (gamma * beta)), observed=Y)
        grid = svb.cross_validate({"rho": [0.1, 0.5], "sd": [0.01, 1]}, random_seed=3, cores=2)
        alone = svb.cross_validate(random_seed=3, cores=1)
    assert list(grid["sd"]) == [1, 1, 0.01, 0.01]
    point = grid.query("rho == 0.5 and sd == 1")[list(alone)].reset_index(drop=True)
    pd.testing.assert_frame_equal(point, alone)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"over": {"ro": [0.1]}}, r"no pm.Data named 'ro'"),
        ({"over": {"rho": []}}, "no values to try for 'rho'"),
        ({"over": {"rho": [0.1, 2]}}, "between 0 and 1"),
        ({"over": {"rho": [[0.1, 0.2]]}}, r"has shape \(\)"),
        ({"over": [0.1, 0.2]}, "must be a dict"),
        ({"folds": 1}, "folds must be"),
        ({"folds": 81}, "only 80 rows"),
        ({"method": "gibbs"}, "method must be"),
        ({"diagonal": True}, "no use for it"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises(ValueError, match=message):
        svb.cross_validate(model=labelled_model(), **keywords)


def test_a_hyperparameter_must_be_replaceable_data():
    with pytest.raises(ValueError, match=r'pm.Data\("rho", rho\)'):
        svb.cross_validate({"rho": [0.1]}, model=make_model(X.values, Y, 0.5, 1))
    with pm.Model():
        pm.Bernoulli(
            "y", svb.invprobit(pm.Normal("a", 0, pm.Data("sd", np.array([1])))), observed=Y
        )
        with pytest.raises(ValueError, match="Declare it with floats"):
            svb.cross_validate({"sd": [[0.5]]})


def repeated_noise(missing=()):
    """Thirty subjects with three identical rows each, whose responses are coin flips."""
    rng, subject = np.random.default_rng(1), np.arange(30).repeat(3)
    y = np.where(np.isin(np.arange(90), missing), np.nan, rng.integers(2, size=30)[subject])
    return make_model(rng.normal(size=(30, 20))[subject], y, 0.5, 2), subject


@pytest.mark.numerics
@pytest.mark.long
def test_related_rows_are_held_out_together():
    model, subject = repeated_noise()
    options = {"model": model, "random_seed": 0}
    assert svb.cross_validate(**options)["accuracy"][0] > 0.8
    assert svb.cross_validate(groups=pd.Series(subject).map(str), **options)["accuracy"][0] < 0.75


@pytest.mark.filterwarnings("ignore")
def test_groups_may_label_the_missing_rows_too():
    model, subject = repeated_noise(missing=[0, 1, 50])
    options = {"model": model, "method": "mean-field", "random_seed": 0}
    observed = svb.cross_validate(groups=np.delete(subject, [0, 1, 50]), **options)
    assert svb.cross_validate(groups=subject, **options).equals(observed)


def test_grouped_folds_are_whole_and_even():
    groups = np.repeat(np.arange(40), np.random.default_rng(0).integers(1, 9, 40))
    folds = cross_validation.grouped_folds(groups, 4, np.random.default_rng(0))
    assert len(set(zip(groups, folds, strict=True))) == 40
    assert np.ptp(np.bincount(folds)) <= 1


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([0, 1], "2 labels, but the data have 90 rows"),
        (np.arange(90) % 3, "only 3 distinct"),
        ([*range(89), None], "no label for row 89"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        svb.cross_validate(groups=groups, model=repeated_noise()[0])
