"""The sweep operator, against plain algebra."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pymc_sparsevb.selection.linear.sites import make_sites
from pymc_sparsevb.selection.linear.sweep import scan
from tests.problems import make_problem, random_problem

pytestmark = pytest.mark.numerics


@pytest.mark.parametrize("members", [[], [0, 2, 5]])
def test_flip_odds_are_ratios_of_gaussian_evidences(members):
    rng = np.random.default_rng(0)
    spec = random_problem(0, 15, 6) | {"rho": rng.uniform(0.1, 0.9, 6)}
    problem, response, weights = make_problem(**spec), rng.normal(size=15), rng.uniform(0.1, 2, 15)
    sites = make_sites(problem, response, np.zeros(15), weights)
    here = scan(problem, sites, np.array(members, int), problem.offset)

    def log_posterior(flips):
        included = np.isin(range(6), members) ^ np.isin(range(6), flips)
        X, mean, sd = spec["X"][:, included], spec["mean"][included], spec["sd"][included]
        covariance = np.diag(1 / weights) + (X * sd**2) @ X.T
        evidence = stats.multivariate_normal.logpdf(response, spec["offset"] + X @ mean, covariance)
        return evidence + stats.bernoulli.logpmf(included, spec["rho"]).sum()

    start = log_posterior([])
    assert_allclose(here.flip_log_odds, [log_posterior([j]) - start for j in range(6)])
    for pair in combinations(range(6), 2):
        first, second = sorted(pair, key=lambda j: j not in members)
        if first in members:
            cross = here.member_rows()[members.index(first), second]
        else:
            (cross,) = here.outside_entries([first], [second])
        assert_allclose(here.pair_log_odds(first, second, cross), log_posterior(pair) - start)
