"""The questions, on a model whose contour is exp(-|theta - (1, -0.5)|^2 / 2)."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sparsevb as svb
from tests.possibilistic.cases import binomial, fit, line, multinomial, two_means

pytestmark = pytest.mark.numerics


@pytest.fixture(scope="module", params=["stitched", "mass", "boundary"])
def idata(request):
    return fit(two_means(), request.param)


def near(distance):
    return pytest.approx(np.exp(-np.square(distance) / 2), abs=0.012)


def test_joint_and_marginal_contours(idata):
    assert svb.contour(idata, {"a": 2.0, "b": 0.5}) == near(np.sqrt(2))
    assert svb.contour(idata, {"a": [0.0, 3.0], "b": -0.5}) == near([1, 2])
    assert svb.contour(idata, {"b": [[0.0], [1.5]]}) == near([[0.5], [2]])
    assert svb.contour(idata, {"ratio": [1.0, 0.0]}) == near([1.5 / np.sqrt(2), 1])
    assert svb.contour(idata, {"b": 1.0}, exact=True, simulations=30_000) == near(1.5)


@pytest.mark.parametrize(
    ("hypothesis", "distance"),
    [
        ({"a": 0}, 1),
        ({"a": (0, None)}, 0),
        ({"a": (2.5, None)}, 1.5),
        ({"a": (None, 0), "b": (0.5, 3)}, np.sqrt(2)),
        ({"a": (0, 5), "b": 1}, 1.5),
        ({lambda p: p["a"] - p["b"]: (None, 0)}, 1.5 / np.sqrt(2)),
        ((lambda p: p["a"] ** 2 + p["b"] ** 2, (9, None)), 3 - np.sqrt(1.25)),
        ({"a": (2, None), lambda p: p["a"] - p["b"]: (None, 1.5)}, np.sqrt(2)),
    ],
)
def test_possibility(idata, hypothesis, distance):
    assert svb.possibility(idata, hypothesis) == near(distance)


def test_necessity(idata):
    assert 1 - svb.necessity(idata, {"a": (-1, None), "b": (-2, 2)}) == near(1.5)
    assert svb.necessity(idata, {"a": 1}) == pytest.approx(0, abs=1e-3)
    assert svb.necessity(idata, {"a": (2, None)}) == 0


def test_upper_expectation(idata):
    mean_radius = np.sqrt(np.pi / 2)
    assert svb.upper_expectation(idata, lambda p: p["a"]) == pytest.approx(
        1 + mean_radius, abs=0.03
    )
    distance = svb.upper_expectation(idata, lambda p: np.hypot(p["a"], p["b"]))
    assert distance == pytest.approx(np.sqrt(1.25) + mean_radius, abs=0.03)


def test_intervals(idata):
    for simultaneous, reach in ((False, 1.645), (True, 2.146)):
        table = svb.confidence_interval(idata, simultaneous=simultaneous)
        assert list(table.index) == ["a", "b"]
        assert table["estimate"].to_numpy() == pytest.approx([1, -0.5])
        assert (table["upper"] - table["estimate"]).to_numpy() == pytest.approx(reach, abs=0.05)
        assert (table["estimate"] - table["lower"]).to_numpy() == pytest.approx(reach, abs=0.05)
        zero = stats.chi2.sf([1, 0.25], 1 + simultaneous)
        assert table["possibility_of_zero"].to_numpy() == pytest.approx(zero, abs=0.02)
        assert set(table["kind"]) == {"simultaneous" if simultaneous else "profile"}


def test_a_fit_tuned_to_one_level_refuses_others():
    idata = fit(binomial(), "boundary", alpha=0.05)
    assert svb.confidence_interval(idata, level=0.95).loc["p", "lower"] < 0.2
    with pytest.raises(ValueError, match=r"only level is 0\.95"):
        svb.confidence_interval(idata)


def test_the_support():
    idata = fit(multinomial())
    assert list(svb.contour(idata, {"p": [[0.5, 0.5, 0.5], [-0.1, 0.6, 0.5]]})) == [0, 0]
    assert svb.contour(idata, {"p": [0.333] * 3}) == pytest.approx(0.824, abs=0.02)
    assert svb.necessity(idata, {"p": (0, 1)}) == 1
    assert svb.possibility(idata, {"p[0]": (1.5, None)}) == 0


def test_a_supremum_is_at_least_the_contour_anywhere_inside():
    idata, rng = fit(line()[0]), np.random.default_rng(0)
    points = {
        "a": rng.normal(0.5, 0.5, 3000),
        "b": rng.uniform(2, 2.2, 3000),
        "s": rng.uniform(0.5, 3, 3000),
    }
    highest = svb.contour(idata, points).max()
    assert highest <= svb.possibility(idata, {"b": (2, None)}) < highest + 0.05


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda i: svb.possibility(i, lambda p: p["a"] > 0), "Boolean"),
        (lambda i: svb.possibility(i, {lambda p: p["a"] > 0: (1, 1)}), "Boolean"),
        (lambda i: svb.upper_expectation(i, lambda p: p["a"] > 0), "Boolean"),
        (lambda i: svb.possibility(i, {"c": 0}), "no variable 'c'"),
        (lambda i: svb.possibility(i, {"a": (2, 1)}), "empty"),
        (lambda i: svb.contour(i, {"a": [1, 2], "b": [1, 2, 3]}), "different numbers"),
        (lambda i: svb.contour(i, {"a": np.nan}), "NaN"),
        (lambda i: svb.contour(i, {"a": 0}, simulations=10), "exact=True"),
        (lambda i: svb.contour(i, {"a": 0}, model=two_means((3.0, 3.0))), "other data"),
        (lambda i: svb.contour(i, {"a": 0}, model=binomial()), "other parameters"),
        (lambda i: svb.confidence_interval(i, level=90), "between 0 and 1"),
        (svb.effects, "confidence_interval"),
    ],
)
def test_bad_questions(idata, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(idata)


def test_labels():
    with pm.Model(coords={"term": ["$x$", "größe [cm]"]}) as model:
        pm.Normal("y", pm.Flat("beta", dims="term"), 1, observed=[0.0, 3.0])
    idata = fit(model)
    assert list(svb.confidence_interval(idata).index) == ["beta[$x$]", "beta[größe [cm]]"]
    assert (
        svb.contour(idata, {"beta[größe [cm]]": 2}) == svb.contour(idata, {"beta[1]": 2}) == near(1)
    )
    label = svb.plot_contour(idata).xaxis.label
    assert (label.get_text(), label.get_parse_math()) == ("beta[$x$]", False)


def test_a_ratio_whose_denominator_may_be_zero_has_no_bounds():
    with pm.Model() as model:
        theta = pm.Flat("theta", shape=2)
        pm.Deterministic("ratio", theta[0] / theta[1])
        pm.Normal("y", theta, 1, observed=[1.0, -0.5])
    table = svb.confidence_interval(fit(model, simulations=500), "ratio", simultaneous=True)
    assert table[["lower", "upper"]].to_numpy().tolist() == [[-np.inf, np.inf]]
