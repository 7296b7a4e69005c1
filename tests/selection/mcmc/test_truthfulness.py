"""A result's draws, summaries and diagnostics say no more than the chains saw."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from scipy.special import betaln

import pymc_sparsevb as svb
from pymc_sparsevb import columns
from pymc_sparsevb.diagnostics import batch_means_errors, mixing
from pymc_sparsevb.selection.mcmc import convergence, until_precise
from tests.cases import locus
from tests.exact import enumerate_posterior
from tests.problems import make_model, random_problem, respond
from tests.runtime.test_running import interrupt_during
from tests.selection.modes.test_search import exact_pips, gaussian_model

pytestmark = pytest.mark.numerics

CHAINS = {
    "default": svb.fit_mfvb,
    "gibbs": partial(svb.sample_gibbs, tune=200),
    "averaging": partial(svb.fit_bas, n_models=4000),
}


def slowly_mixing_model():
    """The model size and its shared probability drift together, through 60 weak columns."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 60))
    with pm.Model() as model:
        gamma = pm.Bernoulli("gamma", pm.Beta("rho", 1, 3), shape=60)
        mean = X @ (gamma * pm.Normal("beta", 0, 0.1, shape=60))
        pm.Normal("y", mean, 1, observed=rng.normal(0.1 * X[:, :5].sum(axis=1)))
    return model


@pytest.mark.parametrize("name", ["default", "averaging"])
def test_arviz_sees_the_real_effective_sample_size(name):
    """The variance of a mean over seeds is the posterior variance over that size."""
    model = slowly_mixing_model()
    fits = [CHAINS[name](model=model, random_seed=seed, var_names=["rho"]) for seed in range(16)]
    rho = np.array([fit["posterior"]["rho"].values for fit in fits])
    claimed = np.median([az.ess(chains, method="mean") for chains in rho])
    assert claimed < 1200
    assert 0.4 < claimed / (rho.var() / rho.mean(axis=(1, 2)).var(ddof=1)) < 2.5


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize(("chains", "draws"), [(1, 700), (3, 400), (7, 300)])
def test_each_chain_is_in_order(name, chains, draws):
    idata = CHAINS[name](model=slowly_mixing_model(), chains=chains, draws=draws, random_seed=0)
    size = idata["sample_stats"]["model_size"].values
    assert size.shape == (chains, draws)
    assert (size == idata["posterior"]["gamma"].sum("gamma_dim_0")).all()
    assert all(stats.pearsonr(chain[1:], chain[:-1])[0] > 0.15 for chain in size)
    assert not idata["sample_stats"]["diverging"].any()


def test_lp_is_the_log_density_of_what_is_included():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 4)), rng.normal(size=30)
    with pm.Model():
        gamma = pm.Bernoulli("gamma", pm.Beta("rho", 2, 3), shape=4)
        beta = pm.Normal("beta", 0.2, pm.HalfNormal("tau"), shape=4)
        pm.Normal("y", X @ (gamma * beta), pm.Exponential("sigma", 1), observed=y)
        idata = svb.fit_mfvb(random_seed=0)
    g, b, tau, sigma = (idata["posterior"][k].values[0] for k in ("gamma", "beta", "tau", "sigma"))
    exact = stats.norm.logpdf(y, (g * b) @ X.T, sigma[:, None]).sum(axis=1)
    exact += (g * stats.norm.logpdf(b, 0.2, tau[:, None])).sum(axis=1)
    exact += betaln(2 + g.sum(axis=1), 7 - g.sum(axis=1)) + np.log(tau * sigma) - tau**2 / 2 - sigma
    assert np.ptp(idata["sample_stats"]["lp"].values[0] - exact) < 0.01


def test_an_interrupted_fit_does_not_look_healthy(monkeypatch):
    interrupt_during("Correcting", monkeypatch)
    with pytest.warns(svb.ConvergenceWarning, match="interrupted"):
        idata = svb.fit_mfvb(model=make_model(**random_problem(0, 60, 12)), random_seed=0)
    beta = idata["posterior"]["beta"].values[..., 1]
    assert len(np.unique(beta)) > 0.7 * beta.size
    assert beta.shape[1] < 500
    assert idata["sample_stats"]["diverging"].sum() == 4


def test_the_default_warns_on_r_hat_and_the_effective_sample_size(monkeypatch):
    monkeypatch.setattr(convergence, "LEAST_ESS", 10**5)
    monkeypatch.setattr(until_precise, "LONGEST_ROUND", 64)
    with pytest.warns(svb.ConvergenceWarning, match="effective sample sizes down to"):
        idata = svb.fit_mfvb(model=make_model(**random_problem(0, 60, 6)), random_seed=0)
    assert not idata.attrs["converged"]


@pytest.mark.parametrize("rho", [-0.3, 0.0, 0.6, 0.95])
def test_the_diagnostics_are_those_of_arviz(rho):
    draws = signal.lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(3, 801)))
    r_hat, size = mixing(draws[..., None])[:, 0]
    assert r_hat == pytest.approx(az.rhat(draws, method="split"))
    assert size == pytest.approx(az.ess(draws, method="mean"))


def test_batches_that_resemble_their_neighbours_count_for_less():
    noise = np.random.default_rng(0).normal(size=(60, 4, 2000))
    batches = signal.lfilter([1], [1, -0.6], noise, axis=0)[20:]
    stated, real = batch_means_errors(batches).mean(), batches.mean(axis=(0, 1)).std()
    assert stated == pytest.approx(real, rel=0.2)


@pytest.mark.parametrize("name", CHAINS)
def test_identical_columns_get_identical_numbers(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30))
    X[:, 1], X[:, 2], X[:, 4] = X[:, 0], -X[:, 0], X[:, 3]
    idata = CHAINS[name](model=gaussian_model(X, rng.normal(X[:, 0]), 0.05, 1), random_seed=0)
    table = svb.effects(idata)[["pip", "mean", "sd"]].to_numpy()
    assert_allclose(table[[1, 2, 4]] * [[1, 1, 1], [1, -1, 1], [1, 1, 1]], table[[0, 0, 3]])
    assert table[5, 0] != table[6, 0]
    assert (idata["selection"]["pip_mcse"][:-1] > 0).all()


@pytest.mark.long
def test_small_probabilities_are_unbiased_and_their_errors_cover():
    problem = random_problem(4, 40, 7) | {"rho": 0.01, "sd": 3}
    truth, model = enumerate_posterior(**problem)[0], make_model(**problem)
    fits = [svb.fit_mfvb(model=model, draws=0, random_seed=k)["selection"] for k in range(20)]
    pips, stated = (np.array([fit[name] for fit in fits]) for name in ("pip", "pip_mcse"))
    assert truth.min() < 0.002
    assert (abs(pips.mean(axis=0) - truth) < 4 * stats.sem(pips) + 0.005 * truth).all()
    assert (abs(pips - truth) > 3 * stated).mean() < 0.02


def test_a_cluster_of_linked_columns_keeps_its_total():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + 0.15 * rng.normal(size=(200, 12))
    case = {"X": X, "y": rng.normal(0.2 * X[:, 0]), "rho": 0.005, "slab": 1}
    model, total = gaussian_model(**case), exact_pips(**case).sum()
    fits = [svb.fit_mfvb(model=model, draws=0, random_seed=seed) for seed in range(6)]
    assert 0.05 < total < 0.95
    assert np.mean([f["selection"]["pip"][:-1].sum() for f in fits]) == pytest.approx(total, 0.03)


def test_real_linked_variants():
    model, data = locus("locus_n3")
    selection = svb.fit_mfvb(model=model, draws=0, random_seed=0)["selection"]
    pip, stated = (selection[name].values[:-1] for name in ("pip", "pip_mcse"))
    assert_allclose(pip, data["pip"], atol=0.04)
    beyond = abs(pip - data["pip"]) > 3 * np.hypot(stated, data["pip_mcse"])
    assert beyond[data["pip"] > 0.001].mean() < 0.02


def test_a_mixture_adds_up_to_the_size_in_the_draws():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 100))
    with pm.Model():
        scale = pm.math.switch(pm.Bernoulli("gamma", 0.02, shape=100), 1.0, 0.01)
        mean = X @ pm.Normal("beta", 0, scale)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(0.6 * X[:, 0]))
        idata = svb.fit_mfvb(random_seed=0)
    size = idata["sample_stats"]["model_size"].values.mean()
    assert float(idata["selection"]["pip"].sum()) == pytest.approx(size, rel=0.05)


def test_the_means_predict_with_uncentred_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    y, X = respond(X[:, 0], rng), np.c_[X + 2000, np.ones(200)]
    problem = {"X": X, "y": y, "rho": np.r_[np.full(8, 0.3), 1], "sd": np.r_[np.ones(8), 1e4]}
    idata = svb.fit_mfvb(model=make_model(**problem), random_seed=0)
    drawn = (idata["posterior"]["gamma"].values * idata["posterior"]["beta"].values).mean((0, 1))
    assert_allclose(X @ svb.effects(idata)["mean"].to_numpy(), X @ drawn, atol=0.05)


def test_a_screened_fit_promotes_no_stand_in(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1500))
    case = {"X": X, "y": rng.normal(X[:, 0]), "rho": 0.002, "slab": 1}
    monkeypatch.setattr(columns, "LARGE_DESIGN", 1000)
    idata = svb.fit_mfvb(model=gaussian_model(**case), draws=3000, random_seed=0)
    table = svb.top_models(idata, 25)
    pairs = [
        (v[1], p)
        for v, p in zip(table["variables"], table["probability"], strict=True)
        if len(v) == 2
    ]
    assert len(pairs) > 10
    for label, probability in pairs:
        column = int(label[5:-1])
        assert probability < 2.5 * exact_pips(**case, among=[0, column])[column]
