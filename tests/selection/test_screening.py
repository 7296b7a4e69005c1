"""Large, compact and sparse designs, and the limits on size."""

import tracemalloc

import numpy as np
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats
from scipy.special import expit, logit, softmax

import pymc_sparsevb as svb
from pymc_sparsevb import columns
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.results import posterior
from tests.cases import disagreements, load_case
from tests.random_models.generator import random_case
from tests.random_models.truth import truth


def build(X, y, family="probit", product=pt.dot, rho=None, slab=lambda: 1.0):
    with pm.Model() as model:
        p = X.shape[1]
        gamma = pm.Bernoulli("gamma", rho() if rho else 4 / p, shape=p)
        effects = gamma * pm.Normal("beta", 0, slab(), shape=p)
        eta = pm.Deterministic("eta", pm.Normal("alpha", 0, 2) + product(X, effects))
        if family == "Gaussian":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 2), observed=y)
        else:
            link = svb.invprobit if family == "probit" else pm.math.sigmoid
            pm.Bernoulli("y", link(eta), observed=y > 0)
    return model


def genotypes(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, (n, p), np.int8)
    X[:, -1] = X[:, 0]
    return X, X[:, :4] @ [1.0, -1.0, 0.6, 0.33] + rng.normal(size=n)


@pytest.mark.parametrize("name", ["wide", "correlated"])
@pytest.mark.numerics
def test_screening_agrees_with_the_references(name, monkeypatch):
    monkeypatch.setattr(columns, "LARGE_DESIGN", 1000)
    idata = svb.fit_mfvb(model=load_case(name).model(), draws=0, random_seed=0)
    assert "shortlist" in idata.attrs["corrections"]
    table = svb.effects(idata)
    assert not disagreements(name, table["pip"], table["mean"], table["sd"])


@pytest.mark.parametrize("seed", [2, 21, 33, 40, 94])
@pytest.mark.numerics
def test_screening_agrees_with_enumeration(seed, monkeypatch):
    monkeypatch.setattr(columns, "LARGE_DESIGN", 1000)
    case = random_case(seed)
    selection = svb.fit_mfvb(model=case.model(), draws=0, random_seed=0)["selection"]
    assert (selection["sampling_share"] < 1).sum() > 50
    exact, found = truth(case).pip, selection["pip"].values[case.first_columns]
    assert_allclose(found, exact, atol=0.04)
    assert found[case.crowd].sum() == pytest.approx(exact[case.crowd].sum(), rel=0.15, abs=0.02)


def orthogonal_posterior(X, y, rho, tau, sigma):
    """The log weight of each value of the hyperparameters, and each column's probability there."""
    norms, scores = (X**2).sum(axis=0), y @ X
    variance, noise = tau[:, None] ** 2, sigma[:, None] ** 2
    gains = scores**2 * variance / (noise * (noise + norms * variance))
    log_odds = logit(rho[:, None]) + (gains - np.log1p(norms * variance / noise)) / 2
    of_empty = len(norms) * np.log1p(-rho) - len(y) * np.log(sigma) - y @ y / (2 * sigma**2)
    return of_empty + np.logaddexp(0, log_odds).sum(axis=1), expit(log_odds)


@pytest.mark.parametrize("unknown", [None, "rho", "tau"], ids=["faint", "shared", "slab"])
@pytest.mark.numerics
def test_many_faint_columns_add_up_as_in_closed_form(unknown, monkeypatch):
    """Orthogonal columns are independent given the hyperparameters, which a grid covers."""
    X, rng = linalg.hadamard(1024)[:, 1:].astype(float), np.random.default_rng(0)
    y = X[:, :8] @ np.geomspace(0.06, 0.4, 8) + rng.normal(size=1024)
    priors = {"rho": stats.beta(1, 50), "tau": stats.halfnorm(0, 0.3)}
    axes = {"rho": [0.02], "tau": [0.2], "sigma": np.linspace(0.85, 1.15, 31)}
    axes |= {unknown: np.linspace(0.001, 0.1 if unknown == "rho" else 0.7, 100)} if unknown else {}
    grid = dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values())), strict=True))
    logs, inclusion = orthogonal_posterior(X, y, **grid)
    logs += stats.halfnorm.logpdf(grid["sigma"], 0, 2)
    weights = softmax(logs + (priors[unknown].logpdf(grid[unknown]) if unknown else 0))

    monkeypatch.setattr(columns, "LARGE_DESIGN", 1000)
    rho = (lambda: pm.Beta("rho", 1, 50)) if unknown == "rho" else lambda: 0.02
    slab = (lambda: pm.HalfNormal("tau", 0.3)) if unknown == "tau" else lambda: 0.2
    model, names = (
        build(X, y, "Gaussian", rho=rho, slab=slab),
        ["sigma", *[unknown] * bool(unknown)],
    )
    idata = svb.fit_mfvb(model=model, var_names=names, random_seed=0)
    assert (idata["selection"]["sampling_share"] < 1).sum() > 500
    exact, found = weights @ inclusion, idata["selection"]["pip"].values[:-1]
    assert_allclose(found, exact, atol=0.04)
    assert found[8:].sum() == pytest.approx(exact[8:].sum(), rel=0.1)
    for name in names:
        mean, draws = weights @ grid[name], idata["posterior"][name].values
        sd = np.sqrt(weights @ (grid[name] - mean) ** 2)
        assert draws.mean() == pytest.approx(mean, abs=0.2 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.2)


@pytest.mark.parametrize("rho", [None, lambda: pm.Beta("rho", 1, 500)])
def test_screening_keeps_the_mean_field_optimum(rho, monkeypatch):
    X, y = genotypes(300, 1000)
    model = build(X[:, :-1], y, rho=rho)
    whole = svb.fit_mfvb("mean-field", model=model, draws=0)["variational"]
    monkeypatch.setattr(columns, "LARGE_DESIGN", 1000)
    idata = svb.fit_mfvb("mean-field", model=model, draws=50, random_seed=0)
    assert_allclose(idata["variational"]["inclusion"], whole["inclusion"], atol=0.01)
    assert idata["variational"]["elbo"][-1] == pytest.approx(whole["elbo"][-1].item(), abs=0.05)
    assert_allclose(
        idata["posterior"]["gamma"].mean(["chain", "draw"]), whole["inclusion"][:-1], atol=0.15
    )


def test_compact_genotypes_are_never_widened():
    X, y = genotypes(1000, 30_000)
    model = build(X, y)
    svb.fit_mfvb(model=build(X[:50, :9], y[:50]), draws=0)
    tracemalloc.start()
    idata = svb.fit_mfvb(model=model, draws=5, random_seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.size
    assert (idata["selection"]["pip"][1:3] > 0.99).all()


SPARSE_PRODUCTS = {
    "dot": lambda X, e: ps.dot(ps.as_sparse_variable(X), e),
    "columns": lambda X, e: ps.dot(ps.as_sparse_variable(X.tocsc()), e),
    "structured": lambda X, e: ps.structured_dot(X, e[:, None])[:, 0],
    "transposed": lambda X, e: ps.dot(e, ps.as_sparse_variable(X).T),
    "data": lambda X, e: ps.dot(pm.Data("X", X), e),
    "operator": lambda X, e: pm.Data("X", X) @ e,
    "rows": lambda X, e: ps.dot(ps.as_sparse_variable(X[::-1]), 2 * e)[::-1] * np.full(60, 0.5),
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("spelling", SPARSE_PRODUCTS)
def test_a_sparse_design_is_read_as_its_dense_twin(spelling, large, monkeypatch):
    X, y = genotypes(60, 12)
    X[:, 5] = 0
    dense = build(X, y)
    expected = read_regression(dense).problem
    if large:
        monkeypatch.setattr(columns, "LARGE_DESIGN", 100)
    model = build(sparse.csr_matrix(1.0 * X), y, product=SPARSE_PRODUCTS[spelling])
    problem = read_regression(model).problem
    assert_allclose(
        problem.columns[:] * problem.slab_variance[:, None] ** 0.5,
        expected.columns * expected.slab_variance[:, None] ** 0.5,
    )
    idata = svb.fit_mfvb(model=model, draws=20, random_seed=0)
    draws = idata["posterior"]
    effects = (draws["gamma"].values * draws["beta"].values) @ X.T
    assert_allclose(draws["eta"], draws["alpha"].values[..., None] + effects, atol=1e-10)
    predicted = svb.predict(idata, model=dense)["mean"].values
    assert_allclose(svb.predict(idata, model=model)["mean"], predicted)
    if spelling == "data":
        for rows in (sparse.csr_matrix(X[:3]), X[:3]):
            assert_allclose(svb.predict(idata, {"X": rows}, model=model)["mean"], predicted[:3])


def test_sparse_integers_do_not_overflow():
    (X, y), weights = genotypes(60, 12), np.full(60, 90, np.int8)
    model = build(sparse.csr_matrix(2 * X), y, product=lambda X, e: ps.dot(X, e) * weights)
    assert_allclose(read_regression(model).problem.columns[:12], 180.0 * X.T)


def test_a_pair_that_matters_only_together_is_shortlisted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 8200))
    X[:, 5000] = 0.995 * X[:, 0] + 0.1 * X[:, 5000]
    model = build(X, 5 * (X[:, 0] - X[:, 5000]) + rng.normal(size=500), "Gaussian", slab=lambda: 3)
    idata = svb.fit_mfvb(model=model, draws=0, random_seed=0)
    assert (idata["selection"]["pip"][[0, 5000]] > 0.9).all()


def test_rare_variants_with_large_poisson_effects():
    rng = np.random.default_rng(0)
    X = rng.binomial(1, 0.003, (500, 8200)).astype(np.int8)
    y = rng.poisson(np.exp(X[:, :20] @ np.full(20, 2.5)))
    with pm.Model():
        effects = pm.Bernoulli("gamma", 0.001, shape=8200) * pm.Normal("beta", shape=8200)
        eta = pm.Deterministic("eta", pm.Flat("alpha") + pt.dot(X, effects))
        pm.Deterministic("spread", eta.var())
        pm.Poisson("y", pt.exp(eta), observed=y)
        draws = svb.fit_mfvb("mean-field", draws=20, random_seed=0)["posterior"]
    assert_allclose(draws["spread"], draws["eta"].var("eta_dim_0"))
    assert np.median(draws["eta"].values[..., y > 8]) == pytest.approx(2.5, abs=0.3)


def test_nan_in_a_large_design_is_named(monkeypatch):
    monkeypatch.setattr(columns, "LARGE_DESIGN", 100)
    X, y = genotypes(60, 12)
    X = X.astype(np.float32)
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match=r"'beta\[3\]' of the design is nan in row 7"):
        svb.fit_mfvb(model=build(X, y))


def test_a_dense_copy_past_the_limit_is_refused():
    X = sparse.csr_matrix(sparse.eye(30_000, 20_000))
    model = build(X, np.ones(30_000), product=SPARSE_PRODUCTS["dot"])
    with pytest.raises(ValueError, match=r"4\.5 GiB.*fit_mfvb"):
        svb.sample_gibbs(0, model=model)


@pytest.mark.parametrize("fitter", [svb.fit_mfvb, svb.sample_gibbs, svb.fit_bas, svb.fit_im])
def test_too_many_draws_are_refused_before_the_fit(fitter):
    X, y = genotypes(5000, 5)
    with pm.Model() as plain:
        pm.Normal("y", pm.Deterministic("eta", pm.Flat("b") * X[:, 0]), observed=y)
    with pytest.raises(ValueError, match=r"GiB.*draws=\d+.*'eta'.*var_names="):
        fitter(model=plain if fitter is svb.fit_im else build(X, y), draws=20_000)


def test_draws_made_in_pieces(monkeypatch):
    model = build(*genotypes(100, 10), family="Gaussian")
    options = {"model": model, "random_seed": 0, "draws": 30, "var_names": ["eta", "sigma"]}
    whole = svb.fit_mfvb(**options)["posterior"]
    monkeypatch.setattr(posterior, "ENTRIES_AT_ONCE", 500)
    pieces = svb.fit_mfvb(**options)["posterior"]
    for name in options["var_names"]:
        assert_allclose(pieces[name], whole[name], atol=1e-12)
