"""The study's truth against slower and plainer methods."""

from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, ndtr, softmax

from tests.random_models.case import ScalePrior
from tests.random_models.generator import random_case
from tests.random_models.plans import FAMILIES, random_plan
from tests.random_models.truth import truth

pytestmark = pytest.mark.numerics


def by_prior_sampling(case, draws, rng):
    """Inclusion probabilities and their errors, from prior draws weighted by the likelihood."""

    def draw(scale):
        if isinstance(scale, ScalePrior):
            return scale.distribution().rvs((draws, 1), random_state=rng)
        return scale

    rho = rng.beta(*case.rho, (draws, 1)) if isinstance(case.rho, tuple) else case.rho
    gamma = rng.random((draws, len(case.crowd))) < rho
    sigma, tau = draw(case.sigma), draw(case.tau)
    sd = case.slab * tau * (sigma if case.is_tied else 1)
    effects = rng.normal(0, sd * np.where(gamma[:, case.groups], 1, case.spike))
    eta = case.offset + rng.normal(0, case.intercept_sd, (draws, 1)) + effects @ case.X.T
    if case.family == "Gaussian":
        logs = stats.norm.logpdf(case.y, eta, sigma)
    elif case.family == "Poisson":
        logs = stats.poisson.logpmf(case.y, np.exp(np.minimum(eta, 50)))
    else:
        link = ndtr if case.family == "probit" else expit
        logs = stats.binom.logpmf(case.y, case.trials, link(eta))
    weights = softmax(logs.sum(1))
    pip = weights @ gamma
    return pip, np.sqrt(weights**2 @ (gamma - pip) ** 2)


def cases_with(family, label, without):
    """The family's cases of the kind or with the feature `label`, and no feature in `without`."""
    for seed in count():
        plan = random_plan(np.random.default_rng(seed))
        labels = {plan.kind, *plan.features}
        if plan.family == family and label in labels and labels.isdisjoint(without):
            yield random_case(seed)


def first_rows(case, rows):
    kept = {name: getattr(case, name)[:rows] for name in ("X", "y", "trials", "offset")}
    return replace(case, **kept)


@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_cases_agree_with_sampling_from_the_prior(family):
    for case in islice(cases_with(family, "few rows", ["raw columns", "raw response"]), 2):
        case = replace(first_rows(case, 10), intercept_sd=2.0)
        exact = truth(case)
        pip, error = by_prior_sampling(case, 400_000, np.random.default_rng(0))
        assert (np.abs(pip - exact.pip) < 4 * np.hypot(error, exact.error)).all(), case.description


@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_crowd_agrees_with_its_enumeration(family):
    case = next(case for case in cases_with(family, "crowd", ["groups"]) if len(case.core) <= 7)
    kept = np.r_[case.core, np.flatnonzero(case.crowd)[:4]]
    columns = {"X": case.X[:, kept], "slab": case.slab[kept], "groups": np.arange(len(kept))}
    case = replace(case, **columns, crowd=case.crowd[kept], hidden=(), rho=(1.0, 2.0))
    sampled, listed = truth(case), truth(replace(case, crowd=np.zeros(len(kept), bool)))
    limit = 4 * np.hypot(sampled.error, listed.error) + 1e-6
    assert (np.abs(sampled.pip - listed.pip) < limit).all(), case.description
