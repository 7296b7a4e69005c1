"""Estimates that are infinite, on a bound, or on a circle."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sparsevb as svb
from tests.possibilistic.cases import fit, two_means

pytestmark = pytest.mark.filterwarnings("ignore::pymc_sparsevb.ConvergenceWarning")


@pytest.mark.parametrize("seed", range(5))
def test_students_t_on_normal_data_stops_short_of_rounding_errors(seed):
    y = np.random.default_rng(seed).normal(5, 2, 40)
    with pm.Model() as model:
        pm.StudentT(
            "y", pm.Gamma("nu", 2, 0.1), mu=pm.Flat("mu"), sigma=pm.HalfFlat("sigma"), observed=y
        )
    nu, mu, sigma = fit(model, simulations=100)["possibility"]["estimate"].to_numpy()
    best = stats.t.logpdf(y, *stats.t.fit(y)).sum()
    assert stats.t.logpdf(y, min(nu, 1e6), mu, sigma).sum() > best - 1e-3


def test_a_group_of_zero_counts():
    with pm.Model() as model:
        mean = pm.math.exp(pm.Flat("a") + pm.Flat("b") * np.repeat([0, 1], 5))
        pm.Poisson("y", mean, observed=[0, 0, 0, 0, 0, 2, 1, 0, 3, 2])
    table = svb.confidence_interval(fit(model))
    assert list(table["estimate"]) == [-np.inf, np.inf]
    assert [table.loc["a", "lower"], table.loc["b", "upper"]] == [-np.inf, np.inf]


def test_empty_cells():
    with pm.Model() as model:
        pm.Multinomial("y", 12, pm.Dirichlet("p", np.ones(4)), observed=[7, 0, 5, 0])
    idata, points = fit(model), {"p": [[0.5, 0.02, 0.43, 0.05], [0.35, 0.1, 0.5, 0.05]]}
    assert idata["possibility"]["estimate"].to_numpy() == pytest.approx(
        [7 / 12, 0, 5 / 12, 0], abs=1e-4
    )
    assert svb.contour(idata, points) == pytest.approx(
        svb.contour(idata, points, exact=True), abs=0.03
    )


def test_a_bound_that_is_reached_along_a_curve_is_refused():
    with pm.Model() as model:
        c = pm.HalfNormal(
            "c", 5, shape=2, transform=pm.distributions.transforms.ordered, initval=[1, 2]
        )
        pm.Normal("y", c, 0.5, observed=[-0.1, 2.0])
    with pytest.raises(svb.UnsupportedModelError, match="on a bound"):
        fit(model)


def test_an_arc_through_pi():
    with pm.Model() as model:
        pm.VonMises(
            "y", pm.VonMises("mu", 3, 0.1), 5.0, observed=[3.0, -3.0, 2.8, -3.1, 3.1, -2.9, 2.9]
        )
    estimate, lower, upper = svb.confidence_interval(fit(model)).iloc[0, :3]
    assert [estimate - lower, upper - estimate] == pytest.approx([0.3, 0.3], abs=0.03)


def test_a_level_at_a_kink():
    found = svb.possibility(fit(two_means()), {lambda p: abs(p["a"] - p["b"]): 0})
    assert found == pytest.approx(np.exp(-(1.5**2) / 4), abs=0.015)


def test_constant_entries_get_a_row():
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Deterministic("means", pm.math.stack([1.0, pm.Flat("m")])), observed=[0.5, 2.0]
        )
    table = svb.confidence_interval(fit(model), "means")
    assert table[["lower", "upper"]].to_numpy().ravel() == pytest.approx(
        [1, 1, 0.355, 3.645], abs=0.05
    )
