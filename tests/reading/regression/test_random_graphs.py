"""Predictions and Deterministics of seeded random graphs, against PyTensor's own values."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode

import pymc_sparsevb as svb
from pymc_sparsevb.graph import batch_rules

P = 5


def pytensor_function(inputs, outputs):
    return pytensor.function(inputs, outputs, mode=Mode("py", None), on_unused_input="ignore")


def fit(model, **keywords):
    return svb.fit_mfvb("mean-field", model=model, draws=10, chains=2, random_seed=0, **keywords)


def draws_of(idata, name):
    values = idata["posterior"][name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def pick(rng, choices, count):
    return [choices[k] for k in rng.integers(len(choices), size=count)]


# Each takes the rows and the matrix whose statistics it uses. In a model those are the same.
ROW_STEPS = [
    lambda D, S: D - S.mean(0),
    lambda D, S: D / (S.std(0) + 0.1),
    lambda D, S: (D - S.min(0)) / (S.max(0) - S.min(0) + 1),
    lambda D, S: D / pt.sqrt(S.shape[0]),
    lambda D, S: 10 * D / S.shape[0],
    lambda D, S: D - S[0],
    lambda D, S: D - pt.sort(S, axis=0)[S.shape[0] // 2],
    lambda D, S: D @ pt.linalg.eigh(S.T @ S + np.diag(np.arange(P)))[1],
    lambda D, S: D / pt.sqrt((S**2).sum()),
    lambda D, S: D / pt.linalg.svd(S, full_matrices=False)[1][0],
    lambda D, S: D - D.mean(1, keepdims=True) / 2,
    lambda D, S: pt.tanh(D),
    lambda D, S: pt.concatenate([pt.ones((D.shape[0], 1)), D[:, 1:]], axis=1),
    lambda D, S: D.reshape((D.shape[0] * P,)).reshape((-1, P))[:, ::-1],
    lambda D, S: pt.switch(S.mean(0) + 0.01 < D, D, 0.5 * D),
]
PRODUCTS = [
    lambda D, S, e: D @ e,
    lambda D, S, e: D @ (e / (S.std(0) + 0.1)),
    lambda D, S, e: (D * e).sum(1),
    lambda D, S, e: pt.einsum("ij,j->i", D, e),
    lambda D, S, e: e @ D.T - S.mean(0) @ e,
    lambda D, S, e: D @ e - (S @ e).mean(),
]


@pytest.mark.parametrize("seed", range(60))
def test_a_prediction_is_the_graph_with_the_fitted_statistics(seed):
    rng = np.random.default_rng(seed)
    n = [P, 12, 80][seed % 3]
    X, new = rng.normal(3, 2, (n, P)), rng.normal(size=(rng.choice([1, P, n]), P))
    steps, (product,) = pick(rng, ROW_STEPS, 3), pick(rng, PRODUCTS, 1)

    def predictor(rows, fitted, effects):
        for step in steps:
            rows, fitted = step(rows, fitted), step(fitted, fitted)
        return product(rows, fitted, effects)

    with pm.Model() as model:
        design = pm.Data("X", X)
        effects = pm.Bernoulli("gamma", 0.8, shape=P) * pm.Normal("beta", shape=P)
        pm.Bernoulli("y", logit_p=predictor(design, design, effects), observed=rng.random(n) < 0.5)
    idata, given = fit(model), pt.vector(shape=(P,))
    mean = pt.sigmoid(predictor(pytensor.shared(new), pytensor.shared(X), given))
    points = draws_of(idata, "gamma") * draws_of(idata, "beta")
    expected = np.mean(list(map(pytensor_function([given], mean), points)), axis=0)
    assert_allclose(svb.predict(idata, {"X": new}, model=model)["mean"], expected, 1e-7)
    pm.set_data({"X": new}, model=model)
    assert_allclose(svb.predict(idata, model=model)["mean"], expected, 1e-7)


COSTS = np.array([1.0, 2, 30, 40, 5])
# Each takes a vector and the indicators, and gives a vector.
VECTOR_STEPS = [
    lambda v, g: v * g,
    lambda v, g: abs(v) + COSTS,
    lambda v, g: pt.cumsum(v),
    lambda v, g: pt.sort(v),
    lambda v, g: v[pt.argsort(g + v)],
    lambda v, g: pt.set_subtensor(v[g > 0], 0.0),
    lambda v, g: pt.inc_subtensor(v[g], 1.0),
    lambda v, g: v - v[g > 0].sum(),
    lambda v, g: v / (1 + v[v > 0].size),
    lambda v, g: pt.switch(g, v, -COSTS),
    lambda v, g: pt.special.softmax(v, axis=0),
    lambda v, g: pt.outer(v, g).sum(0) + pt.roll(v, 2),
    lambda v, g: v + pt.as_tensor(COSTS)[g],
    lambda v, g: v * ((g + 3) // 2) + g % 2,
]
ENDINGS = [
    lambda v, g: v,
    lambda v, g: v[g > 0].sum(),
    lambda v, g: v[g.nonzero()].shape[0],
    lambda v, g: v[: g.sum()].sum(),
    lambda v, g: pt.arange(g.sum()).sum() + v.max(),
    lambda v, g: pt.unique(g).size + pt.argmax(v),
    lambda v, g: pt.repeat(v, g + 1).mean(),
    lambda v, g: pt.any(v > 1) & pt.all(g >= 0),
    lambda v, g: pt.as_tensor(COSTS)[g > 0].sum(),
    lambda v, g: pt.ones(g.sum()).sum(),
]


def model_with_deterministic(formula, rng):
    with pm.Model() as model:
        gamma, tau = pm.Bernoulli("gamma", 0.5, shape=P), pm.HalfNormal("tau")
        beta = pm.Normal("z", shape=P) * tau
        pm.Deterministic("d", formula(beta, gamma))
        pm.Normal("y", rng.normal(size=(6, P)) @ (gamma * beta), 3, observed=rng.normal(size=6))
    return model


def assert_deterministic_is_pytensors(formula, idata):
    beta, gamma = pt.vector(shape=(P,)), pt.vector(shape=(P,), dtype="int64")
    slabs = draws_of(idata, "z") * draws_of(idata, "tau")[:, None]
    function = pytensor_function([beta, gamma], formula(beta, gamma))
    expected = list(map(function, slabs, draws_of(idata, "gamma")))
    assert_allclose(draws_of(idata, "d"), expected, 1e-9, 1e-12)


@pytest.mark.parametrize("seed", range(60))
def test_a_deterministic_has_the_value_of_its_graph(seed):
    rng = np.random.default_rng(seed)
    steps = [*pick(rng, VECTOR_STEPS, seed % 4), ENDINGS[seed % len(ENDINGS)]]

    def formula(vector, gamma):
        for step in steps:
            vector = step(vector, gamma)
        return vector

    assert_deterministic_is_pytensors(formula, fit(model_with_deterministic(formula, rng)))


def test_a_wrong_batching_rule_is_caught(monkeypatch):
    def formula(beta, gamma):
        return pt.cumsum(beta)

    monkeypatch.setitem(batch_rules.RULES, "CumOp", lambda node, inputs: lambda array: array)
    model = model_with_deterministic(formula, np.random.default_rng(0))
    assert_deterministic_is_pytensors(formula, fit(model))


def test_a_deterministic_whose_own_shape_varies_is_refused():
    model = model_with_deterministic(lambda v, g: v[g > 0], np.random.default_rng(0))
    with pytest.raises(ValueError, match="'d' has another shape in some draws"):
        fit(model)
    assert "d" not in fit(model, var_names=["gamma"])["posterior"]


def test_fit_im_stores_a_deterministic_with_a_mask():
    rng = np.random.default_rng(0)
    with pm.Model():
        means = pm.Flat("means", shape=3)
        pm.Deterministic("d", pt.as_tensor(COSTS[:3])[means > 0].sum() + means[means > 0].size)
        pm.Normal("y", means[np.arange(12) % 3], 1, observed=rng.normal(size=12))
        idata = svb.fit_im(draws=20, random_seed=0)
    assert_allclose(draws_of(idata, "d"), (draws_of(idata, "means") > 0) @ (COSTS[:3] + 1))
