"""Nuisance parameters, penalties, the bootstrap and censoring."""

import warnings
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sparsevb as svb
from examples import possibilistic as paper
from pymc_sparsevb.fitters.questions.storage import recall
from pymc_sparsevb.possibilistic.contours.simulation import Simulator, exact_contour
from tests.possibilistic.cases import REFERENCE, fit, line, read, reference_points, two_means

pytestmark = pytest.mark.numerics

METHODS = ["stitched", "mass", "boundary"]


def assert_interval(idata, expected, name=None):
    ends = svb.confidence_interval(idata, name)[["lower", "upper"]].iloc[0].to_numpy()
    assert ends == pytest.approx(expected, abs=0.02 * np.ptp(expected))


def test_the_gamma_mean():
    model = paper.gamma_model(read("mouse_survival")["time"])
    idata, (theta, expected) = fit(model, interest="mean"), reference_points("gamma_mean")
    assert_interval(idata, [99.5, 130.1])
    assert_interval(fit(model), [99.5, 130.1], "mean")
    for exact in (False, True):
        assert svb.contour(idata, {"mean": theta}, exact) == pytest.approx(expected, abs=0.02)
    for method, key in (("mass", "algorithm1"), ("boundary", "algorithm2")):
        xi = fit(model, method, interest="mean", scale="declared")["possibility"]["xi"]
        assert np.ravel(xi) == pytest.approx(REFERENCE["roots"]["gamma_mean"][key], rel=0.04)


@pytest.mark.parametrize("method", METHODS)
def test_students_t(method):
    model, x, y = line()
    slope = stats.linregress(x, y)
    idata = fit(model, method, interest="b", draws=1000)
    expected = stats.t.interval(0.9, 5, slope.slope, slope.stderr)
    assert_interval(idata, expected)
    assert_interval(fit(model, method), expected, "b")
    draws = idata["posterior"]
    assert np.quantile(draws["b"], [0.05, 0.95]) == pytest.approx(
        expected, abs=0.05 * np.ptp(expected)
    )
    assert draws["a"].std() > 0.2
    assert svb.possibility(idata, {"b": (expected[1], None)}) == pytest.approx(0.1, abs=0.01)
    assert svb.necessity(idata, {"b": expected}) == pytest.approx(0.9, abs=0.01)
    with pytest.raises(ValueError, match="profile for 'b'"):
        svb.contour(idata, {"a": 0})

    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
    assert_interval(fit(model, method), stats.t.interval(0.9, 6, y.mean(), stats.sem(y)), "mu")


def test_a_vector_of_interest_gives_the_f_test():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(9, 2)), rng.normal(size=9)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + X @ pm.Flat("b", shape=2), pm.HalfFlat("s"), observed=y)
    residual = np.linalg.lstsq(np.c_[np.ones(9), X], y)[1][0]
    expected = stats.f.sf((9 * y.var() - residual) / 2 / (residual / 6), 2, 6)
    idata = fit(model, interest="b", draws=50)
    assert svb.possibility(idata, {"b": 0}) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("denominator", [0.2, 0.6])
def test_a_ratio_gives_fiellers_set(denominator):
    ratios = np.array([-50, -10, -3, 0, 1, 2, 5, 50.0])
    idata = fit(two_means((1.2, denominator), 0.2), interest="ratio")
    expected = stats.chi2.sf((1.2 - ratios * denominator) ** 2 / 0.04 / (1 + ratios**2), 1)
    assert svb.contour(idata, {"ratio": ratios}) == pytest.approx(expected, abs=0.015)
    assert np.isinf(svb.confidence_interval(idata).loc["ratio", "lower"]) == (denominator == 0.2)


def test_the_supremum_over_nuisance_values():
    """With three observations in one sample, the gap's contour depends on the variances' ratio."""
    first, second = np.array([0.1, 1.4, 0.6]), np.random.default_rng(0).normal(2, 2, 30)
    with pm.Model() as model:
        mean = pm.Flat("mean")
        pm.Normal("first", mean, pm.HalfFlat("s1"), observed=first)
        pm.Normal("second", mean + pm.Flat("gap"), pm.HalfFlat("s2"), observed=second)
    idata, gaps = fit(model, interest="gap"), np.array([[-0.5], [0.3], [1.8], [2.5]])
    plug_in = replace(recall(idata, None).contour.statistic, shift=None)
    excess = svb.contour(idata, {"gap": gaps[:, 0]})
    excess -= exact_contour(plug_in, gaps, 20_000, Simulator(np.random.default_rng(0)))
    assert excess.min() > -0.012
    assert 0.012 < excess.max() < 0.1


def test_a_profile_under_quasi_separation():
    """An independent brute force gives 0.29, 0.59 and 0.57 at the best nuisance values."""
    rng, group = np.random.default_rng(1), np.arange(40) < 6
    x = rng.normal(size=40)
    y = (rng.random(40) < 1 / (1 + np.exp(-x))) | group
    with pm.Model() as model:
        pm.Bernoulli(
            "y", logit_p=pm.Flat("a") + pm.Flat("b") * x + pm.Flat("c") * group, observed=y
        )
    with warnings.catch_warnings(action="ignore", category=svb.ConvergenceWarning):
        idata = fit(model, interest="c")
    assert (svb.contour(idata, {"c": [3, 5, 12]}) > np.array([0.29, 0.59, 0.57]) - 0.07).all()
    row = svb.confidence_interval(idata).loc["c"]
    assert 1 < row["lower"] < 2.5
    assert row["upper"] == np.inf


def test_a_degenerate_bootstrap_is_refused():
    with pytest.raises(svb.UnsupportedModelError, match="same estimate"):
        fit(paper.quantile_model(np.repeat([1.0, 2.0, 3.0], [2, 40, 8])), resample="bootstrap")


def test_the_lasso_on_many_means():
    rng, strength = np.random.default_rng(0), np.sqrt(np.log(50))
    x = paper.sparse_means(50) + rng.normal(size=50)

    def shrink(x):
        return np.sign(x) * np.maximum(np.abs(x) - strength, 0)

    def deviance(x, theta):
        losses = [
            ((x - t) ** 2 / 2 + strength * np.abs(t)).sum(axis=-1) for t in (theta, shrink(x))
        ]
        return losses[0] - losses[1]

    def brute(theta):
        return np.mean(deviance(theta + rng.normal(size=(20_000, 50)), theta) >= deviance(x, theta))

    idata = fit(paper.means_model(x), penalty="prior", draws=2)
    assert idata["possibility"]["estimate"].to_numpy() == pytest.approx(shrink(x), abs=1e-8)
    points = [
        *(paper.sparse_means(50) * k for k in (0.8, 1, 1.1)),
        *idata["posterior"]["theta"][0].values,
    ]
    expected = [brute(point) for point in points]
    assert svb.contour(idata, {"theta": points}) == pytest.approx(expected, abs=0.025)
    xi = fit(paper.means_model(x), "boundary", penalty="prior")["possibility"]["xi"].to_numpy()
    assert len(xi) == 50
    for coordinate in (0, 7, 20):
        step = xi[coordinate] * stats.chi2.ppf(0.9, 50) ** 0.5 * np.eye(50)[coordinate]
        assert max(brute(shrink(x) + step), brute(shrink(x) - step)) == pytest.approx(
            0.1, abs=0.015
        )


def test_a_smooth_penalty():
    """With N(0, 1) as the penalty, T = (y - 2 theta)^2 / 2."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta"), 1, observed=1.0)
    theta = np.array([-1.0, 0.0, 1.0, 1.5])
    expected = stats.ncx2.sf((1 - 2 * theta) ** 2, 1, theta**2 + 1e-12)
    assert svb.contour(fit(model, penalty="prior"), {"theta": theta}) == pytest.approx(
        expected, abs=0.02
    )
    assert fit(model).attrs["ignored_priors"] == "theta ~ Normal"


@pytest.mark.parametrize("resample", ["bootstrap", "smoothed"])
def test_a_quantile(resample):
    rng = np.random.default_rng(0)
    x = rng.gamma(4, 1, 101)

    def excess(x, theta):
        best = np.sort(x)[..., 25:26]
        return sum(
            sign * ((x - t) * (0.25 - (x < t))).sum(axis=-1) for sign, t in ((1, theta), (-1, best))
        )

    samples = rng.choice(x, (10_000, 101))
    if resample == "smoothed":
        samples += rng.normal(0, 0.9 * min(x.std(), stats.iqr(x) / 1.34) * 101**-0.2, samples.shape)
    null = excess(samples, np.quantile(samples, 0.25) if resample == "smoothed" else np.sort(x)[25])
    points = np.sort(x)[25] + np.array([-0.4, -0.2, 0.15, 0.35])
    expected = [np.mean(null >= excess(x, point)) for point in points]
    idata = fit(paper.quantile_model(x), resample=resample)
    assert svb.contour(idata, {"quantile": points}) == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("method", METHODS)
def test_the_bootstrap_allows_for_overdispersion(method):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(300), rng.normal(size=300)]
    y = rng.poisson(np.exp(1 + 0.3 * X[:, 1]) * rng.gamma(1.5, 1 / 1.5, 300))
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(X @ pm.Flat("b", shape=2)), observed=y)
    table = svb.confidence_interval(fit(model, method, resample="bootstrap", simulations=3000))
    means = np.exp(X @ table["estimate"].to_numpy())
    bread = np.linalg.inv(X.T * means @ X)
    errors = np.sqrt(np.diag(bread @ (X.T * (y - means) ** 2 @ X) @ bread))
    assert (table["upper"] - table["lower"]).to_numpy() == pytest.approx(3.29 * errors, rel=0.08)


def test_atrazine():
    data = read("atrazine")
    idata = fit(paper.censored_model(data["concentration"], data["censored"]), draws=3)
    assert idata["possibility"]["estimate"].to_numpy() == pytest.approx([-4.206, 2.139], abs=5e-4)
    points = {name: idata["posterior"][name].to_numpy() for name in ("log_mean", "log_variance")}
    assert svb.contour(idata, points) == pytest.approx(
        svb.contour(idata, points, exact=True), abs=0.03
    )


@pytest.mark.parametrize("spelling", ["known", "infinite", "large", "shadow"])
def test_censored_exponential_times(spelling):
    rng = np.random.default_rng(0)
    times, limits = rng.exponential(1, 14), rng.uniform(0.3, 2, 14)
    z, bit = np.minimum(times, limits), times > limits
    unseen = {"known": limits, "infinite": np.inf, "large": 1e6, "shadow": z + 1}[spelling]
    with pm.Model() as model:
        dist = pm.Exponential.dist(pm.HalfFlat("rate"))
        pm.Censored("z", dist, lower=None, upper=np.where(bit, limits, unseen), observed=z)
    idata = fit(model)
    assert idata.attrs["censoring"] == ("fixed" if spelling == "known" else "random")

    if spelling != "known":
        order = np.argsort(z)
        survival = np.cumprod(1 - bit[order] / np.arange(14, 0, -1))
        chances = -np.diff(np.r_[1, survival, 0])
        limits = rng.choice(np.r_[z[order], np.inf], (40_000, 14), p=chances)

    def deviance(z, bit, rate):
        events, exposure = (~bit).sum(axis=-1), rate * z.sum(axis=-1)
        return events * np.log(np.maximum(events, 1e-300) / exposure) - events + exposure

    rates, expected = (~bit).sum() / z.sum() * np.array([0.5, 0.75, 1.3, 1.8]), []
    for rate in rates:
        new = rng.exponential(1 / rate, (40_000, 14))
        expected.append(
            np.mean(deviance(np.minimum(new, limits), new > limits, rate) >= deviance(z, bit, rate))
        )
    assert svb.contour(idata, {"rate": rates}) == pytest.approx(expected, abs=0.03)


def test_censoring_can_be_overridden():
    z, censored = np.array([0.5, 0.5, 0.9, 2.0, 1.4, 0.7, 3.1]), np.arange(7) < 2
    model = paper.censored_model(z, censored)
    assert fit(model, simulations=200).attrs["censoring"] == "random"
    assert fit(model, censoring="fixed", simulations=200).attrs["censoring"] == "fixed"


def test_a_ratio_has_the_interval_of_its_log():
    rng, treated = np.random.default_rng(0), np.arange(20) < 10
    with pm.Model() as model:
        effect = pm.Flat("effect")
        pm.Deterministic("ratio", pm.math.exp(effect))
        pm.Normal("y", pm.Flat("a") + effect * treated, 1, observed=rng.normal(treated))
    idata = fit(model)
    ratio, log = (svb.confidence_interval(idata, name).iloc[0, :3] for name in ("ratio", "effect"))
    assert np.log(ratio.to_numpy(float)) == pytest.approx(log.to_numpy(float), abs=0.05)
