"""Every spelling of a model reads as the problem that it declares."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.math import dot, invprobit
from scipy.special import logit

import pymc_sparsevb as svb
from pymc_sparsevb.reading.regression.read import read_regression

N, P = 12, 4
rng = np.random.default_rng(0)
X, Z = rng.standard_normal((N, P)), rng.standard_normal((N, 2))
X[:, 2] = 0.0  # a column of zeros must keep its place
X[3] = 0.0
Y = rng.integers(2, size=N)
OFFSET = rng.standard_normal(N)
RHO, MEAN, SD = np.array([0.2, 1, 0.7, 0]), np.array([0.5, 0, -1, 2]), np.array([1, 2, 0.5, 3])
SCALES = np.array([2.0, -1.0, 0.5, 4.0])
GROUP = np.arange(N) % P


def logcdf(eta):
    return pm.logcdf(pm.Normal.dist(0, 1), eta)


def build(predictor=None, response=None, slab=None, indicator=None):
    with pm.Model() as model:
        gamma = indicator() if indicator else pm.Bernoulli("first", RHO)
        beta = slab() if slab else pm.Normal("second", MEAN, SD)
        eta = predictor(gamma, beta) if predictor else dot(X, gamma * beta)
        response(eta) if response else pm.Bernoulli("y", invprobit(eta), observed=Y)
    return model


def assert_reads(model, design=X, rho=RHO, mean=MEAN, sd=SD, offset=0.0, y=Y):
    problem = read_regression(model).problem
    assert_allclose(problem.columns.T, design, atol=1e-12)
    assert_allclose(problem.model_prior.inclusion, rho, atol=1e-12)
    assert_allclose(problem.slab_mean, mean, rtol=1e-7, atol=1e-12)
    assert_allclose(np.sqrt(problem.slab_variance), np.abs(sd), rtol=1e-7)
    assert_allclose(problem.offset, offset, atol=1e-7)
    assert_allclose(problem.likelihood.y, y)


def cases(table):
    return pytest.mark.parametrize("spelling", table.values(), ids=table)


LINKS = {
    "invprobit": lambda eta: {"p": invprobit(eta)},
    "ours": lambda eta: {"p": svb.invprobit(eta)},
    "erf": lambda eta: {"p": 0.5 + 0.5 * pt.erf(eta / np.sqrt(2))},
    "erf, bracketed": lambda eta: {"p": (1 + pt.erf(eta * 2**-0.5)) / 2},
    "erfc": lambda eta: {"p": pt.erfc(-eta / pt.sqrt(2)) / 2},
    "one minus erfc": lambda eta: {"p": 1 - pt.erfc(eta / np.sqrt(2)) / 2},
    "logcdf": lambda eta: {"p": pt.exp(logcdf(eta))},
    "latent above zero": lambda eta: {"p": 1 - pt.exp(pm.logcdf(pm.Normal.dist(eta, 1), 0))},
    "complement": lambda eta: {"p": 1 - invprobit(-eta)},
    "logit of probit": lambda eta: {"logit_p": pm.math.logit(invprobit(eta))},
    "difference of logs": lambda eta: {"logit_p": logcdf(eta) - logcdf(-eta)},
    "two branches": lambda eta: {"p": pt.where(eta > 0, 1 - invprobit(-eta), invprobit(eta))},
    "harmless clip": lambda eta: {"p": pt.clip(invprobit(eta), 0, 1)},
    "deterministic": lambda eta: {"p": pm.Deterministic("p", invprobit(eta))},
    "reshaped after": lambda eta: {"p": invprobit(eta[:, None]).flatten()},
    "indexed after": lambda eta: {"p": invprobit(eta[::-1])[::-1]},
}


@cases(LINKS)
def test_links(spelling):
    assert_reads(build(response=lambda eta: pm.Bernoulli("y", **spelling(eta), observed=Y)))


RESPONSES = {
    "binomial": lambda p: pm.Binomial("y", n=1, p=p, observed=Y),
    "binomial, vector of ones": lambda p: pm.Binomial("y", n=np.ones(N, int), p=p, observed=Y),
    "bool": lambda p: pm.Bernoulli("y", p, observed=Y == 1),
    "float": lambda p: pm.Bernoulli("y", p, observed=Y.astype(float)),
    "series": lambda p: pm.Bernoulli("y", p, observed=pd.Series(Y, index=range(N, 0, -1))),
    "data": lambda p: pm.Bernoulli("y", p, observed=pm.Data("y_data", Y * 1.0), shape=p.shape),
    "column": lambda p: pm.Bernoulli("y", p[:, None], observed=Y[:, None]),
    "matrix": lambda p: pm.Bernoulli("y", p.reshape((3, 4)), observed=Y.reshape(3, 4)),
}


@cases(RESPONSES)
def test_responses(spelling):
    assert_reads(build(response=lambda eta: spelling(invprobit(eta))))


PREDICTORS = {
    "matmul": lambda g, b: X @ (b * g),
    "row vector": lambda g, b: (g * b) @ X.T,
    "transposed data": lambda g, b: pt.dot(g * b, pm.Data("X", X.T)),
    "double transpose": lambda g, b: pm.Data("X", X.T).T @ (g * b),
    "data frame": lambda g, b: pm.Data("X", pd.DataFrame(X)) @ (g * b),
    "broadcast and sum": lambda g, b: (X * g * b).sum(axis=1),
    "sum over the first axis": lambda g, b: ((g * b)[:, None] * X.T).sum(axis=0),
    "mean times p": lambda g, b: (X * (g * b)).mean(axis=-1) * P,
    "einsum": lambda g, b: pt.einsum("ij,j->i", X, g * b),
    "einsum of three": lambda g, b: pt.einsum("ij,j,j->i", X, g, b),
    "tensordot": lambda g, b: pt.tensordot(X, g * b, axes=1),
    "masked design": lambda g, b: (X * g) @ b,
    "scaled design": lambda g, b: dot(X * b[None, :], g),
    "diag": lambda g, b: X @ pt.diag(g) @ b,
    "diag, inside": lambda g, b: X @ (pt.diag(b) @ g),
    "identity times mask": lambda g, b: X @ (np.eye(P) * g) @ b,
    "switch": lambda g, b: X @ pt.switch(g, b, 0),
    "where equal": lambda g, b: X @ pt.where(pt.eq(g, 0), 0.0, b),
    "where greater": lambda g, b: X @ pm.math.where(g > 0.5, b, pt.zeros_like(b)),
    "switch on the design": lambda g, b: pt.switch(g, X, 0) @ b,
    "switch to zero times": lambda g, b: X @ pt.switch(g, b, 0 * b),
    "cast": lambda g, b: X @ (g.astype("float64") * b),
    "bool cast": lambda g, b: X @ (g.astype("bool") * b),
    "squared mask": lambda g, b: (X * g) @ (g**2 * b),
    "cancelling": lambda g, b: X @ (b - (1 - g) * b),
    "two halves": lambda g, b: X @ (g * b) / 2 + X @ (g * b) / 2,
    "python sum": lambda g, b: sum(g[j] * b[j] * X[:, j] for j in range(P)),
    "python sum, backwards": lambda g, b: sum(X[:, j] * (g * b)[j] for j in reversed(range(P))),
    "stacked scalars": lambda g, b: X @ pt.stack([g[j] * b[j] for j in range(P)]),
    "stacked columns": lambda g, b: pt.stack([X[:, j] * g[j] * b[j] for j in range(P)]).sum(0),
    "column vector": lambda g, b: (X @ (g * b)[:, None]).squeeze(),
    "reshaped": lambda g, b: dot(X, (g * b).reshape((-1, 1))).ravel(),
    "blocks of columns": lambda g, b: X[:, :1] @ (g * b)[:1] + X[:, 1:] @ (g[1:] * b[1:]),
    "blocks of rows": lambda g, b: pt.concatenate([X[:5] @ (g * b), X[5:] @ (g * b)]),
    "joined effects": lambda g, b: X @ (pt.concatenate([g[:2], g[2:]]) * b),
    "assigned": lambda g, b: X @ pt.zeros(P)[:].set(g * b),
    "permuted": lambda g, b: X[:, [2, 0, 3, 1]] @ (g * b)[[2, 0, 3, 1]],
    "selected rows": lambda g, b: (np.vstack([X, X]) @ (g * b))[np.arange(N)],
    "deterministics": lambda g, b: pm.Deterministic("eta", X @ pm.Deterministic("theta", g * b)),
}


@cases(PREDICTORS)
def test_predictors(spelling):
    assert_reads(build(spelling))


@pytest.mark.parametrize(
    ("predictor", "factor"),
    [
        (lambda g, b: 2 * dot(X, g * b), 2),
        (lambda g, b: -dot(X, g * b) / 1.7, -1 / 1.7),
        (lambda g, b: -pm.Data("X", X) @ (g * b), -1),
        (lambda g, b: (pm.Data("X", X) / SCALES) @ (g * b), 1 / SCALES),
        (lambda g, b: X @ (g * b * SCALES), SCALES),
        (lambda g, b: (SCALES * pm.Data("X", X) * g * b).sum(axis=1), SCALES),
        (lambda g, b: pt.einsum("ij,j->i", 3 * pm.Data("X", X), g * b), 3),
        (lambda g, b: sum(SCALES[j] * g[j] * b[j] * X[:, j] for j in range(P)), SCALES),
        (lambda g, b: X @ pt.switch(g, 1e-9 * b, 0), 1e-9),
        (lambda g, b: pm.Data("X", X) @ pt.diag(SCALES) @ (g * b), SCALES),
    ],
)
def test_constant_factors_are_part_of_the_effect(predictor, factor):
    assert_reads(build(predictor), mean=factor * MEAN, sd=factor * SD)


@pytest.mark.parametrize(
    ("link", "factor", "offset"),
    [
        (lambda eta: 0.5 + 0.5 * pt.erf(eta), np.sqrt(2), 0),
        (lambda eta: 1 - invprobit(eta), -1, 0),
        (lambda eta: pt.exp(pm.logcdf(pm.Normal.dist(0.6, 2), eta)), 0.5, -0.3),
        (lambda eta: svb.invprobit(eta + OFFSET), 1, OFFSET),
        (lambda eta: svb.invprobit(50 * eta - 70), 50, -70),
    ],
)
def test_factors_and_offsets_inside_the_link(link, factor, offset):
    model = build(response=lambda eta: pm.Bernoulli("y", link(eta), observed=Y))
    assert_reads(model, mean=factor * MEAN, sd=factor * SD, offset=offset)


SLABS = {
    "tau": lambda: pm.Normal("b", MEAN, tau=SD**-2.0),
    "non-centred": lambda: MEAN + SD * pm.Normal("z", shape=P),
    "non-centred, shifted": lambda: pm.Deterministic("b", pm.Normal("z", 1, SD) + (MEAN - 1)),
    "cholesky factor": lambda: MEAN + np.diag(SD) @ pm.Normal("z", shape=P),
    "mvnormal": lambda: pm.MvNormal("b", MEAN, np.diag(SD**2)),
    "mvnormal, tau": lambda: pm.MvNormal("b", MEAN, tau=np.diag(SD**-2.0)),
    "mvnormal, chol": lambda: pm.MvNormal("b", MEAN, chol=np.diag(SD)),
    "data": lambda: pm.Normal("b", pm.Data("m", MEAN), pt.sqrt(pm.Data("v", SD**2))),
    "scalars": lambda: pt.stack([pm.Normal(f"b{j}", MEAN[j], SD[j]) for j in range(P)]),
    "column": lambda: pm.Normal("b", MEAN[:, None], SD[:, None])[:, 0],
}


@cases(SLABS)
def test_slabs(spelling):
    assert_reads(build(slab=spelling))


INDICATORS = {
    "logit_p": lambda: pm.Bernoulli("g", logit_p=logit(RHO)),
    "binomial": lambda: pm.Binomial("g", 1, RHO),
    "data": lambda: pm.Bernoulli("g", pm.Data("rho", RHO)),
    "scalars": lambda: pt.stack([pm.Bernoulli(f"g{j}", RHO[j]) for j in range(P)]),
}


@cases(INDICATORS)
def test_indicators(spelling):
    assert_reads(build(indicator=spelling))


def test_terms_outside_the_mask_follow_it():
    with pm.Model() as model:
        alpha = pm.Normal("alpha", 1, 5)
        delta = 0.5 + 3 * pm.Normal("delta", shape=2)
        effect = pm.Bernoulli("gamma", RHO) * pm.Normal("beta", MEAN, SD)
        eta = alpha + 0.25 + Z @ delta + X @ effect - OFFSET
        pm.Bernoulli("y", invprobit(eta), observed=Y)
    design = np.column_stack([X, np.ones(N), Z])
    mean, sd = [*MEAN, 1, 0.5, 0.5], [*SD, 5, 3, 3]
    assert_reads(model, design, [*RHO, 1, 1, 1], mean, sd, offset=0.25 - OFFSET)


def test_a_forced_column_keeps_its_place_however_it_is_forced():
    def indicator():
        free = pm.Bernoulli("g", np.delete(RHO, 1))
        return pt.concatenate([free[:1], [1], free[1:]])

    assert_reads(build(indicator=indicator))


def test_coefficients_picked_by_row():
    design = np.eye(P)[GROUP] * OFFSET[:, None]
    assert_reads(build(lambda g, b: (g * b)[GROUP] * OFFSET), design)


def test_coefficients_picked_by_row_keep_their_scale():
    model = build(lambda g, b: (g * (1 + SCALES * b))[GROUP] * OFFSET)
    assert_reads(model, np.eye(P)[GROUP] * OFFSET[:, None], mean=1 + SCALES * MEAN, sd=SCALES * SD)


def test_centring_through_the_intercept():
    means = np.array([50.0, -20, 0, 1])
    assert_reads(build(lambda g, b: -pt.dot(means, g * b) + (X + means) @ (g * b)))


def test_data_prepared_inside_the_model():
    def predictor(g, b):
        data = pm.Data("X", X)
        return (data - pt.median(data, axis=0)) @ (g * b)

    assert_reads(build(predictor), X - np.median(X, axis=0))


def test_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        model = build(response=lambda eta: pm.Bernoulli("y", pt.exp(logcdf(eta)), observed=Y))
        assert_allclose(read_regression(model).problem.slab_variance, SD**2, rtol=1e-5)


def test_a_centred_predictor():
    def predictor(g, b):
        return X @ (g * b) - (X @ (g * b)).mean()

    assert_reads(build(predictor), X - X.mean(axis=0))


def test_repeated_responses_share_a_predictor():
    y = np.vstack([Y, 1 - Y])
    model = build(response=lambda eta: pm.Bernoulli("y", invprobit(eta), observed=y))
    assert_reads(model, np.vstack([X, X]), y=y.ravel())


@pytest.mark.parametrize(
    "predictor", [lambda g, b: 2 * (X[:1] @ (g * b)), lambda g, b: (2 * g * b * X[:1]).sum(1)]
)
def test_one_row(predictor):
    model = build(predictor, lambda eta: pm.Bernoulli("y", invprobit(eta), observed=Y[:1]))
    assert_reads(model, X[:1], mean=2 * MEAN, sd=2 * SD, y=Y[:1])


def test_data_are_read_at_their_current_value():
    with pm.Model() as model:
        design, rho = pm.Data("X", np.ones((3, 2))), pm.Data("rho", 0.5)
        gamma = pm.Bernoulli("gamma", rho, shape=design.shape[1])
        beta = pm.Normal("beta", 0, pt.sqrt(25 / (rho * design.shape[1])), shape=gamma.shape)
        observed = pm.Data("y_data", np.zeros(3))
        pm.Bernoulli("y", invprobit(design @ (gamma * beta)), observed=observed)
        pm.set_data({"X": X, "rho": 0.25, "y_data": Y})
    assert_reads(model, rho=0.25, mean=0, sd=5)


def test_observe_and_do():
    with pm.Model() as model:
        gamma = pm.Bernoulli("gamma", pm.Beta("rho", 1, 1), shape=P)
        beta = pm.Normal("beta", 0, pm.HalfNormal("scale"), shape=P)
        pm.Bernoulli("y", invprobit(X @ (gamma * beta)))
    fixed = pm.observe(pm.do(model, {"rho": 0.3, "scale": 2.0}), {"y": Y})
    assert_reads(fixed, rho=0.3, mean=0, sd=2)

    mask = np.array([1, 0, 0, 1])
    assert_allclose(
        read_regression(pm.do(fixed, {"gamma": mask})).problem.model_prior.inclusion, mask
    )


def test_named_dims():
    with pm.Model(coords={"feature": list("abcd"), "row": range(N), "one": [0]}) as model:
        design = pmd.Data("X", X.T, dims=("feature", "row"))
        sd = pmd.as_xtensor(SD, dims=("feature",))
        beta = pmd.Normal("beta", 0, sd, dims=("feature", "one")).isel(one=0)
        if hasattr(pmd, "Bernoulli"):
            gamma = pmd.Bernoulli("gamma", 0.3, dims="feature")
            eta = pmd.Deterministic("eta", design.dot(gamma * beta))
            observed = pmd.as_xtensor(Y, dims=("row",))
            pmd.Bernoulli("y", svb.invprobit(eta), observed=observed)
        else:
            gamma = pmd.as_xtensor(pm.Bernoulli("gamma", 0.3, dims="feature"), dims=("feature",))
            eta = pmd.Deterministic("eta", (design * gamma * beta).sum("feature"))
            pm.Bernoulli("y", invprobit(eta.values), observed=Y, dims="row")
    assert_reads(model, rho=0.3, mean=0)

    idata = svb.fit_mfvb(model=model, draws=5, random_seed=0)
    posterior = idata["posterior"]
    assert posterior["beta"].dims == ("chain", "draw", "feature", "one")
    effects = posterior["gamma"].values * posterior["beta"].values[..., 0]
    assert_allclose(posterior["eta"], effects @ X.T, atol=1e-12)
    assert list(svb.effects(idata).index) == list("abcd")


def test_reading_invokes_no_compiler(monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("something was compiled")

    models = [build(PREDICTORS["einsum"], slab=SLABS["mvnormal, tau"]), build(PREDICTORS["diag"])]
    monkeypatch.setattr(pytensor.link.c.basic.CLinker, "make_thunk", refuse)
    monkeypatch.setattr(pytensor.link.basic.PerformLinker, "make_all", refuse)
    monkeypatch.setattr(pytensor.link.basic.LocalLinker, "make_thunk", refuse)
    for model in models:
        assert_reads(model)
