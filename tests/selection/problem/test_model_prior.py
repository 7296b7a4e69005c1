"""The prior on models, against its definition."""

from itertools import product

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad_vec
from scipy.sparse import csr_array

from pymc_sparsevb.selection.averaging.group_prior import GroupPrior, log_priors
from pymc_sparsevb.selection.problem.beta_binomial import BetaBinomial
from pymc_sparsevb.selection.problem.model_prior import ModelPrior

# Columns 0 and 1 are a group, 5 is always in, and 2 and 3 share their probability with that group.
INDICATORS, INCLUSION = np.array([0, 0, 1, 2, 3, -1]), np.array([0.4, 0.4, 0.4, 0.4, 0.9, 1.0])
SHARED = BetaBinomial(np.arange(6) < 4, 3, 2.0, 3.0, 0.1, 0.7)
PRIOR = ModelPrior.of(INCLUSION, INDICATORS, shared=SHARED)
GAMMAS = np.array(list(product([False, True], repeat=4)))
MODELS = np.column_stack([GAMMAS[:, INDICATORS[:-1]], np.ones(16, bool)])


def exact_log_priors():
    def given(rho):
        return np.prod(stats.bernoulli.pmf(GAMMAS, [rho, rho, rho, 0.9]), axis=1)

    masses = quad_vec(lambda rho: given(rho) * stats.beta.pdf(rho, 2, 3), 0.1, 0.7)[0]
    return np.log(masses / masses.sum())


def test_every_form_of_the_prior_gives_the_same_probabilities():
    exact = exact_log_priors()
    assert_allclose(PRIOR.log_prior(csr_array(1.0 * MODELS)), exact)
    members = list(map(np.flatnonzero, MODELS))
    in_parts = [PRIOR.independent_term(each) + PRIOR.coupling_term(each) for each in members]
    by_group = log_priors(GroupPrior.of(PRIOR, np.array([0, 2, 3, 4]), 4), GAMMAS)
    assert np.ptp(in_parts - exact) < 1e-9 > np.ptp(by_group - exact)


def test_conditional_odds_are_those_of_one_flip():
    exact = exact_log_priors().reshape(2, 2, 2, 2)
    for gamma, model in zip(GAMMAS.astype(int), MODELS, strict=True):
        expected = [np.diff(exact[(*gamma[:k], slice(2), *gamma[k + 1 :])])[0] for k in range(4)]
        assert_allclose(PRIOR.given_others(model).log_odds[[0, 2, 3, 4]], expected)
