"""The contour against brute force and closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import pymc_sparsevb as svb
from tests.possibilistic.cases import (
    CASES,
    REFERENCE,
    binomial,
    fit,
    line,
    multinomial,
    reference_points,
)

pytestmark = pytest.mark.numerics


@pytest.mark.parametrize("name", CASES)
def test_the_references(name):
    build, values = CASES[name]
    model, (theta, expected) = build(), reference_points(name)
    for seed in range(2):
        idata = fit(model, random_seed=seed)
        assert svb.contour(idata, values(theta)) == pytest.approx(expected, abs=0.02)
        for level, interval in REFERENCE[name].get("intervals", {}).items():
            ends = svb.confidence_interval(idata, level=float(level))[["lower", "upper"]].iloc[0]
            assert list(ends) == pytest.approx(
                interval["ends"], abs=0.03 * np.ptp(interval["ends"])
            )
    assert svb.contour(idata, values(theta), exact=True) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", [name for name in CASES if name != "multinomial"])
def test_both_algorithms_reach_their_roots(name):
    model = CASES[name][0]()
    for method, key in (("mass", "algorithm1"), ("boundary", "algorithm2")):
        if key in REFERENCE["roots"][name]:
            xi = fit(model, method, scale="declared")["possibility"]["xi"].to_numpy()
            assert np.ravel(xi) == pytest.approx(np.ravel(REFERENCE["roots"][name][key]), rel=0.04)


def test_the_dirichlet_family():
    idata = fit(multinomial(), "mass", family="dirichlet", draws=500)
    xi = float(idata["possibility"]["xi"])
    assert xi == pytest.approx(REFERENCE["multinomial"]["dirichlet_xi_root"], rel=0.05)
    family, point = stats.dirichlet(xi * np.array([8, 10, 7])), [0.2, 0.5, 0.3]
    expected = np.mean(family.logpdf(family.rvs(20_000, random_state=0).T) <= family.logpdf(point))
    assert svb.contour(idata, {"p": point}) == pytest.approx(expected, abs=0.015)
    assert idata["posterior"]["p"].std(("chain", "draw")).values == pytest.approx(
        np.sqrt(family.var()), rel=0.06
    )


@pytest.mark.parametrize(("method", "expected"), [("mass", 0.91), ("boundary", 1.55)])
def test_the_published_iteration_stops_short_of_the_root(method, expected):
    model = CASES["bvn_n10"][0]()
    runs = [
        fit(model, method, scale="declared", stopping="published", random_seed=s) for s in range(3)
    ]
    assert np.mean([run["possibility"]["xi"] for run in runs]) == pytest.approx(expected, abs=0.08)


def test_a_gaussian_stays_inside_the_support():
    idata = fit(CASES["bvn_n10"][0](), "boundary", scale="declared", draws=200)
    assert np.abs(idata["posterior"]["rho"]).max() < 1
    assert svb.contour(idata, {"rho": 1.05}) == 0
    assert svb.confidence_interval(idata).loc["rho", "upper"] == pytest.approx(1, abs=1e-3)


def test_exponential_with_four_observations():
    y, rates = np.array([0.3, 1.9, 0.7, 4.2]), np.array([0.1, 0.2, 0.4, 0.7, 1.0, 1.5])
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfFlat("rate"), observed=y)
    pivots = stats.gamma(4, scale=1 / 4).ppf((np.arange(20_000) + 0.5) / 20_000)
    ours = rates * y.mean()
    expected = (pivots - np.log(pivots) >= (ours - np.log(ours))[:, None]).mean(axis=1)
    assert svb.contour(fit(model), {"rate": rates}) == pytest.approx(expected, abs=0.015)


def on_a_grid(log_likelihood, draw, y, point, grid, count=4000):
    """The contour with every supremum over a grid, whose members broadcast against the data."""
    samples = np.vstack([y, draw(point, (count, len(y)))])
    best = np.max([log_likelihood(samples, member).sum(axis=1) for member in grid], axis=0)
    deviances = best - log_likelihood(samples, point).sum(axis=1)
    return np.mean(deviances[1:] >= deviances[0] - 1e-9)


def test_cauchy_with_several_peaks():
    y, rng = np.array([-4.0, -3.1, 0.2, 3.0, 3.5]), np.random.default_rng(0)
    with pm.Model() as model:
        pm.Cauchy("y", pm.Flat("centre"), 1, observed=y)
    idata, points = fit(model), [-4.0, -3.0, -1.5, 0.2, 1.5, 3.5]

    def log_likelihood(x, centre):
        return -np.log1p((x - centre) ** 2)

    def draw(centre, shape):
        return centre + rng.standard_cauchy(shape)

    grid = np.linspace(-20, 20, 801)
    expected = [on_a_grid(log_likelihood, draw, y, point, grid, 8000) for point in points]
    assert svb.contour(idata, {"centre": points}) == pytest.approx(expected, abs=0.025)
    # The interval is the hull of the cut, and so takes in the lower peak.
    assert svb.confidence_interval(idata).loc["centre", "lower"] < -3.5


def test_weibull():
    rng = np.random.default_rng(1)
    y = 3 * rng.weibull(2, 8)
    with pm.Model() as model:
        pm.Weibull("y", pm.HalfFlat("shape"), pm.HalfFlat("scale"), observed=y)

    def log_likelihood(x, point):
        shape = point[0]
        scale = point[1] or np.mean(x**shape, axis=1, keepdims=True) ** (1 / shape)
        return np.log(shape / scale) + (shape - 1) * np.log(x / scale) - (x / scale) ** shape

    def draw(point, size):
        return point[1] * rng.weibull(point[0], size)

    grid = [(shape, None) for shape in np.geomspace(0.3, 30, 150)]
    points = np.array([[1.5, 3.0], [2.0, 2.2], [3.5, 3.0], [2.5, 3.8]])
    expected = [on_a_grid(log_likelihood, draw, y, point, grid, 8000) for point in points]
    values = {"shape": points[:, 0], "scale": points[:, 1]}
    assert svb.contour(fit(model), values) == pytest.approx(expected, abs=0.025)


def test_negative_binomial_whose_refits_reach_the_poisson_limit():
    rng = np.random.default_rng(2)
    y = rng.negative_binomial(3, 0.45, 15)
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=pm.HalfFlat("mu"), alpha=pm.HalfFlat("alpha"), observed=y)

    def log_likelihood(x, point):
        mu = point[0] or x.mean(axis=1, keepdims=True)
        return stats.nbinom.logpmf(x, point[1], point[1] / (point[1] + mu))

    def draw(point, size):
        return rng.negative_binomial(point[1], point[1] / (point[1] + point[0]), size)

    grid = [(None, alpha) for alpha in [*np.geomspace(0.2, 200, 45), 1e6]]
    points = np.array([[3.0, 2.0], [4.5, 5.0], [3.5, 30.0], [5.0, 1.5]])
    expected = [on_a_grid(log_likelihood, draw, y, point, grid, 5000) for point in points]
    values = {"mu": points[:, 0], "alpha": points[:, 1]}
    assert svb.contour(fit(model), values) == pytest.approx(expected, abs=0.03)


def test_a_support_that_ends_at_the_parameter():
    y, ends = np.array([0.4, 2.0, 3.1, 1.2, 2.6]), np.array([3.0, 3.2, 3.6, 4.5])
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfFlat("end"), observed=y)
    expected = np.where(ends < 3.1, 0, (3.1 / ends) ** 5)
    assert svb.contour(fit(model), {"end": ends}) == pytest.approx(expected, abs=0.015)


def test_an_estimate_on_its_bound():
    idata, chances = fit(binomial(0), draws=100), np.array([0.0, 0.02, 0.08, 0.12, 0.2])
    counts = np.arange(16)[:, None]
    masses = stats.binom.pmf(counts, 15, chances)
    ratios = masses / stats.binom.pmf(counts, 15, counts / 15)
    expected = (masses * (ratios <= ratios[0] + 1e-12)).sum(axis=0)
    assert svb.contour(idata, {"p": chances}) == pytest.approx(expected, abs=0.01)
    assert list(svb.confidence_interval(idata).loc["p", ["estimate", "lower"]]) == [0, 0]
    with pytest.raises(svb.UnsupportedModelError, match="on its bound"):
        fit(binomial(0), "mass")


def test_separation_against_enumeration():
    x = np.array([-1.5, -0.9, -0.4, -0.1, 0.3, 0.7, 1.1, 1.8])
    outcomes = (np.arange(256)[:, None] >> np.arange(8)) % 2

    def log_likelihood(slope, y):
        return -np.logaddexp(0, -(2 * y - 1) * slope * x).sum(axis=-1)

    best = [
        -optimize.minimize_scalar(
            lambda b, y=y: -log_likelihood(b, y), bounds=(-400, 400), options={"xatol": 1e-9}
        ).fun
        for y in outcomes
    ]
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("slope") * x, observed=x > 0)
    idata, slopes, ours = fit(model), [0.0, 1.0, 2.5, 6.0], (x > 0) @ 2 ** np.arange(8)
    expected = []
    for slope in slopes:
        deviances = np.array(best) - log_likelihood(slope, outcomes)
        expected.append(
            np.exp(log_likelihood(slope, outcomes)) @ (deviances >= deviances[ours] - 1e-7)
        )
    for exact in (False, True):
        assert svb.contour(idata, {"slope": slopes}, exact) == pytest.approx(expected, abs=0.02)
    assert list(svb.confidence_interval(idata).loc["slope", ["estimate", "upper"]]) == [np.inf] * 2


def test_each_cut_holds_its_share_of_the_draws():
    idata = fit(line()[0], draws=500)
    draws = {name: idata["posterior"][name].to_numpy() for name in "abs"}
    assert stats.kstest(svb.contour(idata, draws).ravel(), "uniform").pvalue > 0.01


@pytest.mark.parametrize("unit", [1e-9, 1e8])
@pytest.mark.parametrize("family", [pm.Normal, pm.Gumbel])
def test_units_change_nothing(family, unit):
    rng = np.random.default_rng(0)
    x, y, contours = rng.normal(size=12), rng.normal(size=12), []
    for scale in (1.0, unit):
        with pm.Model() as model:
            mean = pm.Flat("a") + pm.Flat("b") * (x + 100) / scale
            family("y", mean, pm.HalfFlat("s"), observed=y * scale)
        contours.append(svb.contour(fit(model), {"b": np.array([-0.8, 0.0, 0.6]) * scale**2}))
    assert contours[1] == pytest.approx(contours[0], abs=0.025)
