"""Random effects at a size that needs their sparse structure."""

import tracemalloc
from itertools import product

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import pymc_sparsevb as svb
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.selection.linear.working_model import split_random_effects

EACH = 4  # rows of a subject


def simulate(n_subjects):
    """One column varies only between the subjects, and one is a calendar year."""
    rng, subject = np.random.default_rng(0), np.arange(n_subjects).repeat(EACH)
    years = 2000.0 + np.arange(len(subject)) % EACH
    X = np.c_[rng.normal(size=n_subjects)[subject], years, rng.normal(size=len(subject))]
    y = X @ [0.13, 0.08, 0] + rng.normal(size=n_subjects)[subject] + rng.normal(size=len(X))
    with pm.Model() as model:
        effects = pm.Bernoulli("gamma", 0.5, shape=3) * pm.Normal("beta", 0, 0.3, shape=3)
        own = pm.Normal("u", pm.Normal("mu", 0, 1000), pm.HalfNormal("tau", 2), shape=n_subjects)
        mean = own[pm.Data("subject", subject)] + pm.Data("X", X) @ effects
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)
    return model, X, y


def exact_inclusion(X, y):
    """Every model on a grid of both scales. Subjects' means and deviations are independent."""
    table = np.c_[X, np.ones(len(y)), y].reshape(-1, EACH, 5)
    means, within = table.mean(axis=1), (table - table.mean(axis=1, keepdims=True)).reshape(-1, 5)
    tau, sigma = (each.ravel() for each in np.meshgrid(*[np.linspace(0.7, 1.4, 50)] * 2))
    between = tau**2 + sigma**2 / EACH
    grams = within.T @ within / sigma[:, None, None] ** 2 + means.T @ means / between[:, None, None]
    models, logs = np.array(list(product([0, 1], repeat=3))), []
    for flags in models:
        sds = np.append(0.3 * flags, 1000)
        precision, scores = sds[:, None] * grams[:, :4, :4] * sds + np.eye(4), sds * grams[:, :4, 4]
        fit = np.vecdot(scores, np.linalg.solve(precision, scores[..., None])[..., 0])
        logs.append(fit - grams[:, 4, 4] - np.linalg.slogdet(precision)[1])
    rest = len(means) * (np.log(between) + 2 * (EACH - 1) * np.log(sigma)) + (tau**2 + sigma**2) / 4
    posterior = softmax((np.array(logs) - rest) / 2)
    return posterior.sum(axis=1) @ models, posterior.sum(axis=0) @ np.c_[tau, sigma]


@pytest.fixture(scope="module")
def fitted():
    model, X, y = simulate(300)
    return model, X, y, svb.fit_mfvb(model=model, random_seed=0)


@pytest.mark.numerics
def test_it_agrees_with_quadrature(fitted):
    _, X, y, idata = fitted
    pip, scales = exact_inclusion(X, y)
    assert "random effects" in idata.attrs["corrections"]
    assert_allclose(svb.effects(idata)["pip"][:3], pip, atol=0.03)
    assert_allclose([idata.posterior[name].mean() for name in ("tau", "sigma")], scales, atol=0.012)


@pytest.mark.numerics
def test_a_new_group_gets_the_priors_spread(fitted):
    model, X, _, idata = fitted
    found = svb.predict(idata, {"X": X[[0] * 4], "subject": [0, 300, 999, 300]}, model=model)
    draws = idata.posterior
    centres = draws["mu"].values + (draws["gamma"].values * draws["beta"].values) @ X[0]
    assert_allclose(found["mean"][1:], centres.mean(), atol=0.02)
    width = found["upper"] - found["lower"]
    assert_allclose(width[1:], 2 * 1.96 * draws["tau"].mean(), rtol=0.08)
    assert width[0] < 0.6 * width[1]
    assert width[1] == width[3] != width[2]


@pytest.mark.parametrize(
    ("shape", "look_up"),
    [
        ((2, 6), lambda u, g: u[:, g].sum(axis=0)),
        ((2, 6), lambda u, g: u[0, g] + u[..., g][1]),
        ((6, 2), lambda u, g: u[g, 0] + u[g, 1]),
        ((6, 6), lambda u, g: u[g, g] + u[0, g]),
    ],
)
def test_groups_may_lie_along_any_axis(shape, look_up):
    group = np.arange(60) % 6
    with pm.Model():
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 3), shape=shape)
        pm.Normal("y", look_up(u, pm.Data("group", group)), 0.5, observed=2.0 * group - 5)
        idata = svb.fit_mfvb("mean-field", random_seed=0, progressbar=False)
        found = svb.predict(idata, {"group": [4, 3, 6]})
    assert_allclose(found["mean"], [3, 1, 0], atol=0.1)
    width = found["upper"] - found["lower"]
    assert width[2] > 2 * width[0]


def test_a_new_group_of_a_zero_sum_is_refused_for_that():
    with pm.Model():
        u = pm.ZeroSumNormal("u", shape=3)[pm.Data("index", [0, 1, 2, 0])]
        pm.Normal("y", u, observed=[0.0, 1, 2, 3])
        with pytest.raises(ValueError, match=r"index 3.*independent and have one prior"):
            svb.predict(svb.fit_mfvb("mean-field"), {"index": [3]})


def test_an_index_beyond_fixed_effects_is_an_error():
    with pm.Model():
        levels = pm.Normal("level", shape=3)[pm.Data("index", [0, 1, 2, 0])]
        pm.Normal("y", levels, observed=[0.0, 1, 2, 3])
        with pytest.raises(ValueError, match="beyond the last entry of 'level'"):
            svb.predict(svb.fit_mfvb("mean-field"), {"index": [3]})


def test_many_subjects_are_read_without_a_dense_design():
    model = simulate(10_000)[0]
    tracemalloc.start()
    split = split_random_effects(read_regression(model).problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert split.matrix.shape == (10_000, 40_000)
    assert peak < 100e6  # a dense one takes 3.2 GB
