"""The default method gives the exact posterior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pymc_sparsevb as svb
from pymc_sparsevb.selection.mcmc import adaptation
from tests.cases import CASES, disagreements, load_case, summarise_draws
from tests.exact import enumerate_posterior
from tests.problems import make_model, random_problem, respond

pytestmark = pytest.mark.numerics


def fit(problem, **keywords):
    return svb.fit_mfvb(model=make_model(**problem), **{"random_seed": 0, **keywords})


def assert_matches(idata, truth, tolerance):
    """Inclusion probabilities to `tolerance`; means and sds to three times that, in sds."""
    table, (pip, mean, sd) = svb.effects(idata), truth
    assert_allclose(table["pip"], pip, atol=tolerance)
    likely = pip > 0.2
    assert_allclose(((table["mean"] - mean) / sd)[likely], 0, atol=3 * tolerance)
    assert_allclose((table["sd"] / sd)[likely], 1, atol=3 * tolerance)


@pytest.mark.parametrize("seed", [1, *(pytest.param(k, marks=pytest.mark.long) for k in (2, 3))])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_references(name, seed):
    idata = svb.fit_mfvb(model=load_case(name).model(), random_seed=seed, progressbar=False)
    table = svb.effects(idata)
    assert not disagreements(name, table["pip"], table["mean"], table["sd"])
    gamma, beta = (idata["posterior"][variable].values for variable in ("gamma", "beta"))
    # Even 2,000 independent draws would miss one of 300 even odds by 0.04 in one fit of ten.
    assert not disagreements(name, *summarise_draws(gamma, gamma * beta), pip_limit=0.05)


def twins(rng):
    X = rng.standard_normal((100, 4))
    X[:, 1], X[:, 2] = X[:, 0], -X[:, 0]
    return {"X": X, "y": respond(1.5 * X[:, 0], rng), "rho": 0.001, "sd": 1}


def only_the_difference_matters(rng):
    X = rng.standard_normal((150, 4))
    X[:, 3] = X[:, 1] + 0.1 * rng.standard_normal(150)
    return {"X": X, "y": respond(6 * (X[:, 3] - X[:, 1]), rng), "rho": 0.002, "sd": 5}


def only_three_together_matter(rng):
    X = rng.standard_normal((200, 5))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.2 * rng.standard_normal(200)
    return {"X": X, "y": respond(4 * (X[:, 2] - X[:, 0] - X[:, 1]), rng), "rho": 0.01, "sd": 4}


def two_pairs_span_the_signal(rng):
    X = rng.standard_normal((300, 4))
    X[:, 3] = X[:, 0] + X[:, 1] - X[:, 2]
    return {"X": X, "y": respond(X[:, 0] + X[:, 1], rng), "rho": 0.001, "sd": 1}


def separated(rng):
    X = rng.standard_normal((40, 4))
    return {"X": X, "y": (X[:, 0] + 0.3 * X[:, 1] > 0).astype(int), "rho": 0.3, "sd": 8}


def one_class(rng):
    X = np.column_stack([np.ones(25), rng.standard_normal((25, 2))])
    return {"X": X, "y": np.ones(25, int), "rho": [1, 0.5, 0.5], "sd": [5, 1, 1]}


def one_sided_columns(rng):
    """The likelihood is steep where each effect is zero, and flat over most of its wide prior."""
    X = (rng.random((12, 4)) < 0.2).astype(float)
    return {"X": X, "y": np.zeros(12, int), "rho": 0.1, "sd": 30}


def an_outlier_with_leverage(rng):
    X = rng.standard_normal((150, 3))
    y = respond(-0.3 * X[:, 0] - 0.3 * X[:, 1], rng)
    X[0, 0], y[0] = 400, 0
    return {"X": X, "y": y, "rho": 0.02, "sd": 1}


def one_row(rng):
    return {"X": np.array([[1.0, -2.0, 0.0]]), "y": np.array([1]), "rho": 0.4, "sd": 1, "mean": 1}


def one_column(rng):
    X = rng.standard_normal((60, 1))
    return {"X": X, "y": respond(0.3 * X[:, 0], rng), "rho": 0.5, "sd": 1}


def nothing_to_select(rng):
    X = rng.standard_normal((30, 3))
    return {"X": X, "y": respond(X[:, 0], rng), "rho": [1, 0, 1], "sd": 2}


AWKWARD = [
    twins,
    only_the_difference_matters,
    only_three_together_matter,
    two_pairs_span_the_signal,
    separated,
    one_class,
    one_sided_columns,
    an_outlier_with_leverage,
    one_row,
    one_column,
    nothing_to_select,
]


@pytest.mark.parametrize("make", AWKWARD)
def test_awkward_posteriors_match_enumeration(make):
    problem = make(np.random.default_rng(0))
    assert_matches(fit(problem), enumerate_posterior(**problem), tolerance=0.05)


@pytest.mark.parametrize("uncollapsed", [[], [0, 3], range(6)], ids=["none", "some", "all"])
def test_a_long_run_is_exact_whichever_columns_are_uncollapsed(uncollapsed, monkeypatch):
    monkeypatch.setattr(
        adaptation, "find_uncollapsed", lambda *_: np.isin(np.arange(6), uncollapsed)
    )
    problem = random_problem(0, 20, 6)
    assert_matches(fit(problem, draws=25_000), enumerate_posterior(**problem), tolerance=0.007)


def test_many_uncollapsed_columns_move_together_exactly(monkeypatch):
    monkeypatch.setattr(adaptation, "find_uncollapsed", lambda *_: np.arange(11) > 1)
    problem = random_problem(1, 12, 11) | {"rho": [0.5, 1, 0.5, 0.6, *[1] * 7]}
    assert_matches(fit(problem, draws=25_000), enumerate_posterior(**problem), tolerance=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_order_units_and_coding_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(seed, 80, 30)
    rows, columns, units = rng.permutation(80), rng.permutation(30), 10.0 ** rng.integers(-9, 9, 30)
    changed = {
        "X": -problem["X"][rows][:, columns] * units,
        "y": 1 - problem["y"][rows],
        "rho": problem["rho"][columns],
        "sd": problem["sd"][columns] / units,
        "mean": problem["mean"][columns] / units,
        "offset": -problem["offset"][rows],
    }
    table = svb.effects(fit(problem, draws=4000)).iloc[columns]
    truth = (
        table["pip"].to_numpy(),
        table["mean"].to_numpy() / units,
        table["sd"].to_numpy() / units,
    )
    assert_matches(fit(changed, draws=4000), truth, tolerance=0.04)


@pytest.mark.parametrize("seed", range(2, 8))
@pytest.mark.parametrize(
    ("shape", "shift"), [((300, 10), 100), ((200, 300), 100), ((200, 300), 1e6)]
)
def test_uncentred_columns_that_the_intercept_cannot_offset(shape, shift, seed):
    rng = np.random.default_rng(1)
    X = rng.standard_normal(shape)
    y = respond(1.5 * (X[:, 0] - X[:, 1]), rng)
    rho, sd = np.r_[np.full(shape[1], 2 / shape[1]), 1], np.r_[np.ones(shape[1]), 2]
    problem = {"X": np.column_stack([X + shift, np.ones(len(X))]), "y": y, "rho": rho, "sd": sd}
    assert (fit(problem, random_seed=seed, draws=0)["selection"]["pip"][:2] > 0.99).all()


def test_the_stated_error_is_the_scatter_over_seeds():
    model = load_case("weak").model()
    fits = [svb.fit_mfvb(model=model, draws=0, random_seed=seed)["selection"] for seed in range(20)]
    pips, stated = (np.array([fit[name] for fit in fits]) for name in ("pip", "pip_mcse"))
    doubtful = abs(pips.mean(axis=0) - 0.5) < 0.4
    assert 0.7 < pips.std(axis=0)[doubtful].mean() / stated[:, doubtful].mean() < 1.3
