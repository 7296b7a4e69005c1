"""A model that can't be fitted as declared is refused, with its cause."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.math import invprobit

import pymc_sparsevb as svb
from tests.reading.regression.test_spellings import N, P, X, Y, build, logcdf


def linked(link):
    return {"response": lambda eta: pm.Bernoulli("y", link(eta), observed=Y)}


def observing(data, **options):
    return {"response": lambda eta: pm.Bernoulli("y", invprobit(eta), observed=data(), **options)}


def beside(extra):
    return {"response": lambda eta: (pm.Bernoulli("y", invprobit(eta), observed=Y), extra(eta))}


def predicting(predictor):
    return {"predictor": predictor}


ORDERED = pm.distributions.transforms.ordered
CORRELATED = np.eye(P) + 0.1
NOT_PROBIT = "not the probit.*'second'"

REFUSED = {
    "tanh near a probit": (
        linked(lambda e: (1 + pt.tanh(np.sqrt(2 / np.pi) * (e + 0.044715 * e**3))) / 2),
        NOT_PROBIT,
    ),
    "cloglog": (linked(lambda e: 1 - pt.exp(-pt.exp(e))), NOT_PROBIT),
    "identity link": (linked(lambda e: 0.5 + e / 100), "no probit or logit link"),
    "constant": (linked(lambda e: 0.5), "depends on no coefficient"),
    "probit as a logit": (linked(lambda e: pm.math.sigmoid(logcdf(e))), NOT_PROBIT),
    "clipped probability": (linked(lambda e: pt.clip(invprobit(e), 1e-6, 1 - 1e-6)), NOT_PROBIT),
    "tiny floor": (linked(lambda e: pt.maximum(invprobit(e), 1e-13)), NOT_PROBIT),
    "tiny ceiling": (linked(lambda e: pt.minimum(invprobit(e), 1 - 1e-13)), NOT_PROBIT),
    "clipped predictor": (linked(lambda e: invprobit(pt.clip(e, -7, 7))), NOT_PROBIT),
    "one row clipped": (
        linked(lambda e: invprobit(pt.minimum(e, np.r_[5, np.full(N - 1, np.inf)]))),
        NOT_PROBIT,
    ),
    "lapse rate": (linked(lambda e: 1e-9 + (1 - 2e-9) * invprobit(e)), NOT_PROBIT),
    "stray draw": (linked(lambda e: invprobit(e + pm.Normal.dist())), "no variable of the model"),
    "positive effects": (predicting(lambda g, b: X @ (g * abs(b))), "Abs of 'second'"),
    "clipped effects": (predicting(lambda g, b: X @ (g * b.clip(-99, 99))), "Clip of 'second'"),
    "product of slabs": (predicting(lambda g, b: X @ (g * b * pm.Normal("c"))), NOT_PROBIT),
    "no heredity": (predicting(lambda g, b: X @ (g * g[::-1] * b)), "is no heredity"),
    "normalised mask": (predicting(lambda g, b: X @ (g * b) / (1 + g.sum())), "'first'"),
    "inverted mask": (predicting(lambda g, b: X @ ((1 - g) * b)), "effect only when its indicator"),
    "shared slab": (predicting(lambda g, b: X @ (g * b[0])), "several indicators"),
    "fixed effect": (predicting(lambda g, b: X @ g + b[0]), "'first' switches a fixed term"),
    "only indicators": (predicting(lambda g, b: X @ g), "no coefficient"),
    "size in the predictor": (predicting(lambda g, b: X @ (g * b) + g.sum()), "fixed term"),
    "mixed slabs": (predicting(lambda g, b: X @ (g * (CORRELATED @ b))), "several indicators"),
    "truncated": ({"slab": lambda: pm.TruncatedNormal("b", lower=0, shape=P)}, "'b' has a Trunc"),
    "zero sum": ({"slab": lambda: pm.ZeroSumNormal("b", shape=P)}, "several indicators"),
    "correlated": ({"slab": lambda: pm.MvNormal("b", cov=CORRELATED)}, "correlations"),
    "hierarchy": (
        {"slab": lambda: pm.Normal("b", pm.Normal("m"), shape=P)},
        "unknown mean of a masked slab",
    ),
    "ordered": ({"slab": lambda: pm.Normal("b", shape=P, transform=ORDERED)}, "transform Ordered"),
    "counts as mask": ({"indicator": lambda: pm.Binomial("g", 2, 0.5, shape=P)}, "no indicator"),
    "potential": (beside(lambda e: pm.Potential("tilt", e.sum())), "Potential 'tilt'"),
    "two responses": (beside(lambda e: pm.Normal("z", e, observed=Y)), "'y', 'z'"),
    "no response": ({"response": lambda e: None}, "no observed variable"),
    "total size": (observing(lambda: Y, total_size=100), "total_size"),
    "minibatch": (observing(lambda: pm.Minibatch(Y * 1.0, batch_size=N)), "minibatches"),
    "minibatch of X": (
        predicting(lambda g, b: pm.Minibatch(X, batch_size=N) @ (g * b)),
        "minibatches",
    ),
    "signs": (observing(lambda: 2 * Y - 1), "must be 0 or 1, but hold -1, 1"),
    "one and two": (observing(lambda: Y + 1), "hold 1, 2"),
    "fractions": (observing(lambda: pm.Data("data", 0.7 * Y)), "hold 0, 0.7"),
}


@pytest.mark.filterwarnings("ignore:Data in y contains missing", "ignore:invalid value")
@pytest.mark.parametrize(("pieces", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(pieces, message):
    model = build(**pieces)
    with pytest.raises(svb.UnsupportedModelError, match=message):
        svb.fit_mfvb(model=model)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_entries_are_located(bad):
    frame = pd.DataFrame(X.copy(), columns=list("abcd"))
    frame.loc[5, "b"] = bad
    with pm.Model(coords={"feature": frame.columns}):
        effect = pm.Bernoulli("gamma", 0.5, shape=P) * pm.Normal("beta", dims="feature")
        pm.Bernoulli("y", svb.invprobit(pt.dot(frame.to_numpy(), effect)), observed=Y)
        with pytest.raises(ValueError, match=f"Column 'b' of the design is {bad} in row 5"):
            svb.fit_mfvb()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"X": X[:5]}, r"shape \(5,\), but its data have shape \(12,\)"),
        ({"X": X[:1]}, r"shape \(1,\), but its data"),
        ({"X": X[:, :3]}, "one column for each coefficient"),
        ({"X": X[:, :1]}, "one column for each coefficient"),
        ({"rho": 1.5}, "'gamma' must be between 0 and 1, but it is 1.5"),
        ({"sd": 0.0}, "'beta' must be positive"),
        ({"offset": np.nan}, "offset is nan"),
    ],
)
def test_bad_data(data, message):
    with pm.Model():
        gamma = pm.Bernoulli("gamma", pm.Data("rho", 0.5), shape=P)
        beta = pm.Normal("beta", 0, pm.Data("sd", 1.0), shape=P)
        eta = pm.Data("X", X) @ (gamma * beta) + pm.Data("offset", 0.0)
        pm.Bernoulli("y", invprobit(eta), observed=Y)
        pm.set_data(data)
        with pytest.raises(ValueError, match=message):
            svb.fit_mfvb()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "meanfield"}, "'calibrated', 'mean-field', 'paper'"),
        ({"diagonal": True}, 'is for method="paper"'),
        ({"method": "mean-field", "diagonal": True}, 'is for method="paper"'),
        ({"draws": -1}, "draws must be"),
        ({"draws": 2.5}, "draws must be"),
        ({"chains": 0}, "chains must be"),
        ({"cores": 0}, "cores must be"),
        ({"random_seed": "one"}, "random_seed must be"),
        ({"var_names": ["frist"]}, "'frist'.*'first', 'second'"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(ValueError, match=message):
        svb.fit_mfvb(model=build(), **keywords)
