"""Compiled likelihoods against PyMC's own, closed forms against those, and refusals."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import ordered
from scipy import stats

import pymc_sparsevb as svb
from pymc_sparsevb.possibilistic.likelihoods.problem import differences
from pymc_sparsevb.possibilistic.settings import Settings
from pymc_sparsevb.reading.parametric.read import read_parametric
from tests.possibilistic.cases import fit

RNG = np.random.default_rng(0)
X, Y, GROUP = RNG.normal(size=(12, 2)), RNG.normal(size=12), np.arange(12) % 3
PAIRS = RNG.normal(size=(12, 2))


def predictor():
    return pm.Flat("a") + X @ pm.Flat("b", shape=2)


def covariance():
    rho, sd = pm.Uniform("rho", -1, 1), pm.HalfFlat("sd")
    return pt.stack([[sd**2, rho * sd], [rho * sd, 1]])


def cholesky():
    return pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Exponential.dist(1, shape=2))[0]


TUNED = {
    "poisson": lambda: pm.Poisson("y", pt.exp(predictor()) * (1 + GROUP), observed=GROUP),
    "rate": lambda: pm.Poisson("y", pm.HalfFlat("rate"), observed=GROUP),
    "bounded": lambda: pm.Poisson("y", pt.exp(pm.Uniform("b", -5, 9) * Y), observed=GROUP),
    "logistic": lambda: pm.Binomial("y", 2 + GROUP, 1 / (1 + pt.exp(-predictor())), observed=GROUP),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(predictor()), observed=Y > 0),
    "probit counts": lambda: pm.Binomial("y", 3, svb.invprobit(predictor()), observed=GROUP),
    "gaussian": lambda: pm.Normal(
        "y", predictor(), tau=pm.HalfFlat("tau") * (1 + GROUP), observed=Y
    ),
    "bivariate": lambda: pm.MvNormal("y", pm.Flat("mu", shape=2), covariance(), observed=PAIRS),
    "cholesky": lambda: pm.MvNormal("y", np.zeros(2), chol=cholesky(), observed=PAIRS),
}
GENERAL = {
    "clipped": lambda: pm.Bernoulli("y", pt.clip(pt.sigmoid(predictor()), 1e-4, 1), observed=Y > 0),
    "squared": lambda: pm.Normal("y", pm.Flat("b") ** 2 * Y, observed=Y),
    "groups": lambda: pm.StudentT(
        "y", 4, mu=pm.Flat("m", shape=3)[GROUP], sigma=pm.HalfFlat("s"), observed=Y
    ),
    "softmax": lambda: pm.Categorical("y", logit_p=X @ pm.Flat("b", shape=(2, 3)), observed=GROUP),
    "ordered": lambda: pm.OrderedLogistic(
        "y", pm.Flat("b") * Y, pm.Normal("c", [-1, 1], transform=ordered), observed=GROUP
    ),
    "mixture": lambda: pm.NormalMixture(
        "y", pm.Dirichlet("w", [1, 1]), pm.Flat("m", shape=2), 1, observed=Y
    ),
    "inflated": lambda: pm.ZeroInflatedPoisson(
        "y", pm.Beta("psi", 1, 1), pm.HalfFlat("m"), observed=GROUP
    ),
    "truncated": lambda: pm.Truncated(
        "y", pm.Gamma.dist(pm.HalfFlat("k"), 1), upper=3, observed=np.abs(Y)
    ),
    "censored": lambda: pm.Censored(
        "y", pm.Normal.dist(pm.Flat("m")), lower=0, upper=None, observed=np.maximum(Y, 0)
    ),
    "vector mean": lambda: pm.MvNormal("y", X * pm.Flat("b"), covariance(), observed=PAIRS),
    "series": lambda: pm.AR(
        "y", pm.Uniform("r", -1, 1, shape=2), init_dist=pm.Normal.dist(shape=2), observed=Y
    ),
    "chain": lambda: pm.Normal(
        "y", pm.Normal("x", pm.Flat("m"), observed=Y) * pm.Flat("b"), observed=X[:, 0]
    ),
}


def read(build, **keywords):
    with pm.Model() as model:
        build()
    problem = read_parametric(model, Settings(), **keywords).problem
    points = problem.start + np.random.default_rng(1).normal(0, 0.3, (3, problem.dimension))
    return model, problem, points


def expand(problem, points):
    data = problem.likelihood.summarise(problem.likelihood.observed)
    return problem.objective(data)(points, np.zeros(len(points), int))


@pytest.mark.parametrize("name", TUNED | GENERAL)
def test_values_slopes_and_draws(name):
    model, problem, points = read((TUNED | GENERAL)[name])
    assert (type(problem.likelihood).__name__ == "GraphLikelihood") == (name in GENERAL)
    values, gradients = expand(problem, points)
    function = model.compile_fn(
        model.observedlogp, inputs=model.value_vars, mode="FAST_COMPILE", point_fn=False
    )
    space = read_parametric(model, Settings()).space
    expected = [function(*(a[..., 0] for a in space.structure.split(p[None]))) for p in points]
    assert np.diff(values) == pytest.approx(np.diff(expected), abs=1e-5)
    numeric = differences(lambda p: expand(problem, p)[0], points, 1e-5 * np.eye(points.shape[1]))
    assert gradients == pytest.approx(numeric / 1e-5, abs=1e-4)

    # Only data from the likelihood's own distribution give scores with mean zero.
    data = problem.likelihood.summarise(
        problem.likelihood.draw(points[:1], 4000, np.random.default_rng(0))
    )
    scores = problem.objective(data)(np.tile(points[0], (4000, 1)), np.arange(4000))[1]
    assert (np.abs(scores.mean(axis=0)) <= 4 * scores.std(axis=0) / np.sqrt(4000) + 1e-9).all()


@pytest.mark.parametrize("name", TUNED)
def test_closed_forms_match_the_general_route(name):
    (_, tuned, points), (_, general, _) = read(TUNED[name]), read(TUNED[name], closed_forms=False)
    assert expand(tuned, points)[1] == pytest.approx(expand(general, points)[1], rel=1e-5, abs=1e-5)
    ratios = []
    for problem in (tuned, general):
        samples = problem.likelihood.draw(points[:1], 5000, np.random.default_rng(len(ratios)))
        data = problem.likelihood.summarise(samples)
        values = [problem.value(np.tile(point, (5000, 1)), data) for point in points[:2]]
        ratios.append((values[1] - values[0]).round(4))
    assert stats.ks_2samp(*ratios).pvalue > 0.001


def interval(build, **keywords):
    with pm.Model(coords={"side": ["left", "right"], "row": range(12)}) as model:
        build()
    idata = fit(model, **keywords)
    return idata, svb.confidence_interval(idata, simultaneous=True)[
        ["estimate", "lower", "upper"]
    ].to_numpy()


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_responses_are_left_out_and_then_imputed():
    holes = np.where(GROUP == 0, np.nan, Y)
    idata, found = interval(lambda: pm.Normal("y", pm.Flat("m"), 1, observed=holes), draws=500)
    assert found[0] == pytest.approx(
        np.nanmean(holes) + np.array([0, -1.645, 1.645]) / 8**0.5, abs=0.02
    )
    assert (idata["posterior"]["y"][0, 0][GROUP > 0] == Y[GROUP > 0]).all()
    assert idata["posterior"]["y_unobserved"].var() == pytest.approx(1 + 1 / 8, rel=0.1)

    pairs = np.where(np.c_[GROUP == 0, GROUP == 1], np.nan, PAIRS)
    _, found = interval(lambda: pm.MvNormal("y", pm.Flat("m", shape=2), np.eye(2), observed=pairs))
    expected = np.nanmean(pairs, axis=0)[:, None] + np.array([0, -2.146, 2.146]) / 8**0.5
    assert found == pytest.approx(expected, abs=0.025)


def test_pymc_dims():
    import pymc.dims as pmd

    def build():
        observed = pmd.as_xtensor(PAIRS, dims=("row", "side"))
        pmd.Normal("y", pmd.Normal("m", dims="side"), 1, observed=observed, dims=("row", "side"))

    expected = PAIRS.mean(axis=0)[:, None] + np.array([0, -2.146, 2.146]) / 12**0.5
    assert interval(build)[1] == pytest.approx(expected, abs=0.02)


def test_bambi():
    bambi = pytest.importorskip("bambi")
    formula = bambi.Model("y ~ x", pd.DataFrame({"x": X[:, 0], "y": Y}))
    formula.build()
    table, slope = (
        svb.confidence_interval(fit(formula.backend.model), "x"),
        stats.linregress(X[:, 0], Y),
    )
    expected = stats.t.interval(0.9, 10, slope.slope, slope.stderr)
    assert list(table.loc["x", ["lower", "upper"]]) == pytest.approx(
        expected, abs=0.02 * np.ptp(expected)
    )


def only_logp():
    pm.CustomDist("y", pm.Flat("m"), logp=lambda value, m: -((value - m) ** 2), observed=Y)


REFUSED = {
    "random effect": (
        lambda: pm.Normal("y", pm.Normal("u", pm.Flat("m"), shape=12), observed=Y),
        "'u' depends on 'm'",
    ),
    "discrete": (lambda: pm.Normal("y", pm.Poisson("k", 2), observed=Y), "'k' is discrete"),
    "potential": (
        lambda: (pm.Normal("y", m := pm.Flat("m"), observed=Y), pm.Potential("p", -m)),
        "Potential",
    ),
    "unobserved": (lambda: pm.Flat("m"), "no observed"),
    "no parameter": (lambda: pm.Normal("y", observed=Y), "no parameter"),
    "unused": (
        lambda: (pm.Flat("spare"), pm.Normal("y", pm.Flat("m"), observed=Y)),
        "identify 'spare'",
    ),
    "sum": (
        lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b"), pm.HalfFlat("s"), observed=Y),
        "identify 'a', 'b':",
    ),
    "product": (
        lambda: pm.Gumbel("y", pm.Normal("a", 1) * pm.HalfFlat("b"), 1, observed=Y + 3),
        "identify 'a', 'b':",
    ),
    "exact fit": (
        lambda: pm.Normal("y", pm.Flat("m"), pm.HalfFlat("s"), observed=[2.0]),
        "no upper bound as 's'",
    ),
    "no sampler": (only_logp, "can't simulate"),
    "stray draw": (
        lambda: pm.Normal("y", pm.Flat("m") + pm.Normal.dist(), observed=Y),
        "itself random",
    ),
    "impossible": (lambda: pm.Gamma("y", pm.HalfFlat("k"), 1, observed=Y), "impossible"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    build, message = REFUSED[name]
    with pm.Model() as model:
        build()
    with pytest.raises(ValueError, match=message):
        fit(model)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "stiched"}, "must be one of"),
        ({"alpha": 0.05}, "would ignore 'alpha'"),
        ({"method": "mass", "alpha": 5}, "between 0 and 1"),
        ({"method": "mass", "family": "dirichlet"}, "simplex"),
        ({"method": "boundary", "family": "dirichlet"}, "no axes"),
        ({"interest": "c"}, "no variable"),
        ({"interest": "b[2]"}, "no entry"),
        ({"penalty": "prior"}, "every prior is flat"),
        ({"censoring": "random"}, "pm.Censored"),
        ({"resample": "smoothed"}, "without covariates"),
        ({"simulations": 0.5}, "whole number"),
    ],
)
def test_bad_keywords(keywords, message):
    with pm.Model() as model:
        pm.Normal("y", predictor(), observed=Y)
    with pytest.raises(ValueError, match=message):
        fit(model, **keywords)
