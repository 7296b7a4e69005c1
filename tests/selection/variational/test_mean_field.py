"""The published iteration, the better optimum, and their bound."""

from collections import deque
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import pymc_sparsevb as svb
from examples import alzheimer
from pymc_sparsevb.runtime.progress import silent
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.variational import covariance
from pymc_sparsevb.selection.variational.cavi import published_steps
from pymc_sparsevb.selection.variational.optimise import mean_field_steps
from pymc_sparsevb.selection.variational.state import draw_effects
from tests.cases import CASES, load_case, lsvt, paper_prior
from tests.problems import make_problem, random_problem

pytestmark = pytest.mark.numerics


def selected(idata):
    variational = idata["variational"]
    effects = (variational["inclusion"] * variational["mean"]).to_series()
    return effects[variational["inclusion"].values > 0.5].to_dict()


def test_the_published_lsvt_table():
    idata = svb.fit_mfvb("paper", model=paper_prior(*lsvt(), rho=0.45).model(), draws=0)
    published = {
        "Intercept": -0.743,
        "IMF->NSR_SEO": 0.693,
        "Shimmer->Ampl_abs0th_perturb": -0.599,
        "MFCC_0th coef": -0.576,
        "MFCC_1st coef": 0.501,
        "HNR->HNR_dB_Praat_std": -0.415,
        "MFCC_12th coef": 0.311,
        "MFCC_7th coef": 0.285,
    }
    assert selected(idata) == pytest.approx(published, abs=0.002)


def test_the_published_alzheimer_table():
    model = paper_prior(*alzheimer.load(), rho=0.1).model()
    found = selected(svb.fit_mfvb("paper", diagonal=True, model=model, draws=0, progressbar=False))
    published = {
        "tau": 0.600,
        "Ab_42": -0.424,
        "VEGF": -0.400,
        "GRO_alpha": 0.340,
        "Pancreatic_polypeptide": 0.325,
    }
    assert found.pop("Intercept") < 0
    assert found == pytest.approx(published, abs=0.01)


def plain_sweeps(X, y, rho, sd, mean, offset, diagonal):
    """The paper's three steps as it writes them, with full matrices."""
    G, signs, w = X.T @ X, 2 * y - 1, rho.copy()

    def latent(m):
        return m + signs * stats.norm.pdf(m) / stats.norm.cdf(signs * m)

    z = latent(offset + X @ (w * mean))
    while True:
        Sigma = np.linalg.inv(np.diag(sd**-2) + G * (np.outer(w, w) + np.diag(w * (1 - w))))
        mu = Sigma @ (w * (X.T @ (z - offset)) + mean / sd**2)
        second = G * (np.outer(mu, mu) + (np.diag(Sigma.diagonal()) if diagonal else Sigma))
        for j in range(len(w)):
            others = second[j] @ w - second[j, j] * w[j]
            w[j] = expit(logit(rho[j]) - second[j, j] / 2 + mu[j] * X[:, j] @ (z - offset) - others)
        z = latent(offset + X @ (w * mu))
        yield w, mu, Sigma


SHAPES = pytest.mark.parametrize("shape", [(30, 8), (6, 14)], ids=["direct", "woodbury"])


@SHAPES
@pytest.mark.parametrize("diagonal", [False, True])
def test_sweeps_are_the_published_formulas(shape, diagonal, monkeypatch):
    monkeypatch.setattr(covariance, "BLOCK", 4)
    problem = random_problem(0, *shape)
    ours = published_steps(make_problem(**problem), diagonal=diagonal)
    plain = plain_sweeps(**problem, diagonal=diagonal)
    for step, (w, mu, Sigma) in islice(zip(ours, plain, strict=False), 8):
        assert_allclose(step.approximation.inclusion, w, atol=1e-8)
        assert_allclose(step.approximation.mean, mu, atol=1e-8)
        assert_allclose(step.approximation.variance, Sigma.diagonal(), atol=1e-8)


def full_covariance(q):
    indices, matrix = q.active.indices, np.diag(q.variance)
    matrix[np.ix_(indices, indices)] = [q.covariance.multiply(e) for e in np.eye(len(indices))]
    return matrix


def steps_of(method, problem):
    if method == "paper":
        return published_steps(problem)
    return mean_field_steps(problem, Position.empty(problem, np.empty(0)), silent)


@pytest.mark.parametrize("shape", [(8, 4), (4, 7)], ids=["direct", "woodbury"])
@pytest.mark.parametrize("method", ["paper", "mean-field"])
def test_the_bound_is_its_monte_carlo_estimate(method, shape):
    problem = random_problem(1, *shape)
    X, y, rho, sd, mean, offset = problem.values()
    q = deque(steps_of(method, make_problem(**problem)), maxlen=1)[0].approximation

    rng, size = np.random.default_rng(0), 200_000
    q_beta = stats.multivariate_normal(q.mean, full_covariance(q))
    centre = offset + X @ (q.inclusion * q.mean)
    low, high = np.where(y, -centre, -np.inf), np.where(y, np.inf, -centre)
    q_z = stats.truncnorm(low, high, loc=centre)
    beta, z = q_beta.rvs(size, rng), q_z.rvs((size, len(y)), rng)
    gamma = rng.random(beta.shape) < q.inclusion
    log_ratio = (
        (stats.norm.logpdf(z, offset + (gamma * beta) @ X.T) - q_z.logpdf(z)).sum(axis=1)
        + stats.norm.logpdf(beta, mean, sd).sum(axis=1)
        - q_beta.logpdf(beta)
        + (stats.bernoulli.logpmf(gamma, rho) - stats.bernoulli.logpmf(gamma, q.inclusion)).sum(1)
    )
    assert q.bound == pytest.approx(log_ratio.mean(), abs=4 * stats.sem(log_ratio))
    assert stats.sem(log_ratio) < 0.01
    assert_allclose(q.row_spreads, ((gamma * beta) @ X.T).var(axis=0), rtol=0.1, atol=1e-3)


@SHAPES
def test_draws_come_from_the_approximation(shape):
    problem = make_problem(**random_problem(2, *shape))
    (optimum,), size = deque(published_steps(problem), maxlen=1), 100_000
    q, draws = optimum.approximation, draw_effects(optimum, problem, size, np.random.default_rng(0))
    effects = np.zeros((size, problem.n_columns))
    effects[draws.draw, draws.column] = draws.effect
    both_in = np.outer(q.inclusion, q.inclusion) + np.diag(q.inclusion * (1 - q.inclusion))
    second_moment = both_in * (full_covariance(q) + np.outer(q.mean, q.mean))
    assert_allclose((effects != 0).mean(axis=0), q.inclusion, atol=0.006)
    assert_allclose(effects.T @ effects / size, second_moment, atol=0.006)


def assert_better_and_rising(ours, published):
    assert np.diff(ours).min() > -1e-9
    assert ours[-1] >= published[-1] - 1e-9


@pytest.mark.parametrize("name", CASES)
def test_the_bound_beats_the_published_one_on_the_references(name):
    model = load_case(name).model()
    fits = (
        svb.fit_mfvb(m, model=model, draws=0, progressbar=False) for m in ("mean-field", "paper")
    )
    assert_better_and_rising(*(fit["variational"]["elbo"].values for fit in fits))


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_beats_the_published_one_on_random_problems(seed):
    shape = np.random.default_rng(seed).integers(3, 60, size=2)
    problem = make_problem(**random_problem(seed, *shape))
    ours, published = (deque(steps_of(m, problem), 1)[0].bounds for m in ("mean-field", "paper"))
    # Where both find one optimum, either may stop a hair nearer to it.
    assert_better_and_rising(ours, published - 1e-5)


def test_the_search_finds_what_the_published_iteration_loses():
    model = load_case("wide").model()
    assert len(selected(svb.fit_mfvb("paper", model=model, draws=0))) == 1
    assert list(selected(svb.fit_mfvb("mean-field", model=model, draws=0))) == [
        f"x{j}" for j in range(20)
    ]
