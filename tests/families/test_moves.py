"""Geweke's test for each family, with groups, spikes, scales and a shared inclusion probability."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pymc_sparsevb.families.gaussian import Gaussian
from pymc_sparsevb.families.logit import Logit
from pymc_sparsevb.families.poisson import Poisson
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.selection.linear.sweep import make_sites
from pymc_sparsevb.selection.mcmc import flip_proposals
from pymc_sparsevb.selection.mcmc.chain import advance
from pymc_sparsevb.selection.mcmc.rao_blackwell import plan_survey
from pymc_sparsevb.selection.problem.model_prior import BetaBinomial
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale
from tests.problems import arbitrary_crossings

# Columns 0 to 2 are a group, 5 and 6 have the spikes 8 and 9, and 7 is always in.
INDICATORS, SPIKED = np.array([0, 0, 0, 1, 2, 3, 4, -1, 3, 4]), np.array([5, 6])
GRID, SPREAD = np.linspace(-6, 6, 1201), 0.4


@pytest.mark.parametrize("loose", [[], [1, 4, 6, 8, 9]], ids=["members", "loose"])
@pytest.mark.parametrize("family", [Probit, Logit, Gaussian, Poisson])
@pytest.mark.numerics
def test_the_joint_distribution(family, loose):
    """Moving everything, then redrawing y, must leave the prior invariant."""
    rng, size, rows = np.random.default_rng(0), 20_000, 4
    columns = rng.normal(0, 0.35, (8, rows))
    weights = np.array([1.0, 2, 3, 1]) if family is not Poisson else np.ones(rows)
    powers = np.array([[1, 1, 1, 0.5, 1, 1, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0, 0, 1, 0, 0]], float)
    noise = [0.0, float(family is Gaussian)]
    density = stats.norm.logpdf(GRID, 0, SPREAD)
    problem = Problem(
        np.vstack([columns, columns[SPIKED]]),
        np.full(rows, 0.2),
        family(np.zeros(rows), weights),
        np.array([0.4] * 4 + [0.7, 0.4, 0.4, 1, 0.6, 0.6]),
        rng.normal(0, 0.3, 10),
        np.array([1.0] * 8 + [0.1] * 2),
        INDICATORS,
        SPIKED,
        tuple(
            Scale("u", GRID, density, (False, False), *each)
            for each in zip(powers, noise, strict=True)
        ),
        BetaBinomial(~np.isin(np.arange(10), [4, 7]), 4, 2.0, 3.0, 0.0, 1.0),
    )
    sites = make_sites(
        problem, rng.normal(size=rows), rng.normal(0, 0.3, rows), rng.uniform(0, 0.6, rows)
    )
    jumps = {(0, 3): np.array([0, -1, 1, -0.5]), (3, 5): np.array([-1, 0, -2, 0.0])}
    is_loose, steps = np.isin(np.arange(10), loose), np.array([0.7, 0.5])
    schedule = flip_proposals.make_schedule(
        problem, rng.random((1, 10)), rng.uniform(1, 2, 10), jumps, is_loose, steps
    )

    # Modes that differ in a group, a single column, a mixture, and in their scales alone.
    models = [[7, 8, 9], [7, 8, 9], [3, 7, 8, 9], [0, 1, 2, 3, 5, 7, 9]][: 3 if loose else 4]
    crossings = arbitrary_crossings(problem, models, rng)
    guesses = np.array([0.01, 0, 0, 0.99, 0.01, 0.99, 0.01, 1, 0, 0])
    survey = plan_survey(problem, guesses, is_loose, np.zeros(10, int), 1)
    survey = survey._replace(usual_periods=survey.usual_periods * 4)

    position, states, surveyed = Position.of(problem, [7, 8, 9], 0.1, np.zeros(2)), [], []
    for _ in range(size):
        mean = family.mean(problem.offset + position.effects @ problem.columns)
        if family is Gaussian:
            y = rng.normal(mean, np.exp(position.coordinates[1]) / np.sqrt(weights))
        else:
            y = rng.poisson(mean) if family is Poisson else rng.binomial(weights.astype(int), mean)
        given = replace(problem, likelihood=family(1.0 * y, weights))
        if family is Gaussian:
            sites = make_sites(given, 0 * y, weights * y, weights)
        survey = survey._replace(phases=rng.integers(4, size=len(survey.leads)))
        options = {"iterations": 3, "n_records": 0, "stop": np.zeros(1, bool)}
        stretch = advance(given, sites, schedule, crossings, survey, position, rng, **options)
        position = stretch.end
        surveyed.append(stretch.inclusion - problem.prior_inclusion)
        states.append(np.concatenate([position.included, position.effects, position.coordinates]))

    included, effects, coordinates = np.split(np.array(states), [10, 20], axis=1)
    assert (included[:, :3] == included[:, :1]).all()
    assert (included[:, SPIKED] + included[:, 8:] == 1).all()
    assert not effects[included == 0].any()
    sds = np.sqrt(problem.slab_variance) * np.exp(coordinates @ powers)
    standard = included * (effects - problem.slab_mean) / sds
    # Each has mean zero under the prior. Two pooled indicators are both 1 with probability 1/5.
    checks = [(included - problem.prior_inclusion)[:, :7], standard, standard**2 - included]
    checks += [
        np.array(surveyed)[:, [0, 3, 4, 5, 6]],
        coordinates,
        coordinates**2 - SPREAD**2,
        included[:, [0, 3]] * included[:, [5, 6]] - 0.2,
    ]
    batches = np.hstack(checks).reshape(80, size // 80, -1).mean(axis=1)
    scores = batches.mean(axis=0) / stats.sem(batches)
    assert abs(scores).max() < 4
    assert 0.6 < np.sqrt((scores**2).mean()) < 1.45
