"""Where Laplace's approximation is far off, fit_bas still gives the exact posterior."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, log_expit

import pymc_sparsevb as svb
from pymc_sparsevb.selection.averaging import correction

pytestmark = pytest.mark.numerics

RNG = np.random.default_rng(0)
EXPOSED = 1.0 * (np.arange(200) < 12)
COUNTS = (RNG.random(200) < 0.06) * (1 - EXPOSED)
DOSE = np.sort(RNG.normal(size=20))
CASES = {
    "a rare event": ("Poisson", EXPOSED, COUNTS),
    "separation": ("logit", DOSE, 1.0 * (DOSE > 0.2)),
    "weak separation": ("logit", DOSE[8:13], 1.0 * (np.arange(5) > 2)),
}


def model_of(family, x, y, noise_columns=0):
    X = np.c_[x, np.random.default_rng(1).normal(size=(len(x), noise_columns))]
    with pm.Model() as model:
        chances = np.r_[0.5, np.full(noise_columns, 0.3)]
        effects = pm.Bernoulli("gamma", chances) * pm.Normal("beta", 0, 10, shape=len(chances))
        eta = pm.Normal("alpha", 0, 10) + X @ effects
        if family == "Poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


@pytest.mark.parametrize("name", CASES)
def test_one_column_against_quadrature(name):
    family, x, y = CASES[name]
    grid = np.linspace(-45, 45, 901)
    alpha, beta = np.meshgrid(grid, grid, indexing="ij")
    logs = sum(
        (y[x == v].sum() * (alpha + beta * v) - (x == v).sum() * np.exp(alpha + beta * v))
        if family == "Poisson"
        else log_expit((2 * y[x == v].item() - 1) * (alpha + beta * v))
        for v in np.unique(x)
    )
    prior = stats.norm(0, 10).pdf(grid) * 0.1
    with_it, without = np.exp(logs) * np.outer(prior, prior), np.exp(logs[:, 450]) * prior
    total, mean = with_it.sum() + without.sum(), np.average(beta, weights=with_it)
    sd = np.sqrt(np.average((beta - mean) ** 2, weights=with_it))
    link = np.exp if family == "Poisson" else expit
    first_row = ((with_it * link(alpha + beta * x[0])).sum() + without @ link(grid)) / total

    model = model_of(family, x, y)
    idata = svb.fit_bas(model=model, random_seed=0)
    selection, posterior = idata["selection"].isel(coefficient=0), idata["posterior"]
    assert selection["pip"] == pytest.approx(with_it.sum() / total, abs=0.012)
    factors = svb.top_models(idata)["log_bayes_factor"]
    assert factors.sum() == pytest.approx(np.log(with_it.sum() / without.sum()), abs=0.06)
    draws = posterior["beta"].to_numpy()[posterior["gamma"].to_numpy() == 1]
    assert_allclose([selection["mean_if_included"], draws.mean()], mean, atol=0.1 * sd)
    assert_allclose([selection["sd_if_included"], draws.std()], sd, rtol=0.08)
    predicted = svb.predict(idata, model=model)["mean"][0]
    assert predicted == pytest.approx(first_row, rel=0.15, abs=1e-3)


@pytest.mark.long
def test_chains_among_many_models_are_corrected():
    """The default sampler shares no code with the correction."""
    model = model_of("logit", EXPOSED, COUNTS, noise_columns=20)
    idata = svb.fit_bas(model=model, random_seed=0)
    assert idata.attrs["search"] == "mcmc"
    found, exact = svb.effects(idata), svb.effects(svb.fit_mfvb(model=model, random_seed=0))
    assert_allclose(found["pip"], exact["pip"], atol=0.035)
    for name in ("mean", "sd"):
        assert found[name].iloc[0] == pytest.approx(exact[name].iloc[0], rel=0.15)


def test_a_correction_that_is_not_precise_says_so(monkeypatch):
    monkeypatch.setattr(correction, "LEAST_SIZE", 10**6)
    with pytest.warns(svb.ConvergenceWarning, match="too far off"):
        idata = svb.fit_bas(model=model_of(*CASES["separation"]), random_seed=0)
    assert not idata.attrs["converged"]
