"""Geweke's test of the joint distribution: moving everything, then redrawing y from it, must leave
the prior invariant. The tunings here are arbitrary, since no tuning may change the target.
"""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pymc_sparsevb.families.registry import FAMILIES
from pymc_sparsevb.selection.linear.sites import make_sites, sites_at
from pymc_sparsevb.selection.mcmc import adaptation
from pymc_sparsevb.selection.mcmc.chain import Tuning, step
from pymc_sparsevb.selection.mcmc.flip_proposals import make_schedule
from pymc_sparsevb.selection.mcmc.rao_blackwell import plan_scored_flips
from pymc_sparsevb.selection.modes.search import find_modes
from pymc_sparsevb.selection.problem.beta_binomial import BetaBinomial
from pymc_sparsevb.selection.problem.model_prior import ModelPrior
from pymc_sparsevb.selection.problem.posterior import Position
from pymc_sparsevb.selection.problem.regression import Problem
from pymc_sparsevb.selection.problem.scales import Scale
from tests.problems import arbitrary_mode_jumps, make_problem, random_problem

pytestmark = pytest.mark.numerics

# Columns 0 to 2 are a group, 5 and 6 have the spikes 8 and 9, and 7 is always in.
INDICATORS, SPIKED = np.array([0, 0, 0, 1, 2, 3, 4, -1, 3, 4]), np.array([5, 6])
INCLUSION = np.array([0.4] * 4 + [0.7, 0.4, 0.4, 1, 0.6, 0.6])
POWERS = np.array([[1, 1, 1, 0.5, 1, 1, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0, 0, 1, 0, 0]], float)
GRID, SPREAD = np.linspace(-6, 6, 1201), 0.4


def problem_with_everything(family, rng):
    """Groups, spikes, scales and a shared inclusion probability."""
    columns, density = rng.normal(0, 0.35, (8, 4)), stats.norm.logpdf(GRID, 0, SPREAD)
    has_weights = any(len(roles) > 1 for roles in family.distributions.values())
    shared = BetaBinomial(~np.isin(np.arange(10), [4, 7]), 4, 2.0, 3.0, 0.0, 1.0)
    return Problem(
        np.vstack([columns, columns[SPIKED]]),
        np.full(4, 0.2),
        family(np.zeros(4), np.array([1.0, 2, 3, 1]) if has_weights else np.ones(4)),
        ModelPrior.of(INCLUSION, INDICATORS, SPIKED, shared),
        rng.normal(0, 0.3, 10),
        np.array([1.0] * 8 + [0.1] * 2),
        tuple(
            Scale("u", GRID, density, (False, False), *each)
            for each in zip(POWERS, [0.0, float(family.has_noise)], strict=True)
        ),
    )


def arbitrary_tuning(problem, uncollapsed, pairs, modes, guesses, rng):
    n, p = problem.n_rows, problem.n_columns
    sites = make_sites(problem, rng.normal(size=n), rng.normal(0, 0.3, n), rng.uniform(0, 0.6, n))
    pair_odds = dict(zip(pairs, np.array([[0, -1, 1, -0.5], [-1, 0, -2, 0]]), strict=True))
    schedule = make_schedule(
        problem, rng.random((1, p)), rng.uniform(1, 2, p), pair_odds, uncollapsed, [0.7, 0.5]
    )
    scored = plan_scored_flips(problem, guesses, uncollapsed, np.zeros(p, int), 1)
    scored = scored._replace(usual_periods=scored.usual_periods * 4)
    return Tuning([sites], np.ones(1), schedule, arbitrary_mode_jumps(problem, modes, rng), scored)


def joint_chain(problem, tuning, position, size, rng):
    for _ in range(size):
        family = problem.at(position.log_scales).likelihood
        y = family.simulate(position.predictor(problem)[:, None], 1, rng)[:, 0]
        given = problem.changed(likelihood=replace(problem.likelihood, y=y))
        if family.is_quadratic:
            tuning = replace(tuning, sites=[sites_at(given, 0 * y)])
        batch = step(given, tuning, position, rng, iterations=3, clock=rng.integers(4))
        position = batch.end
        yield position.included, position.effects, position.log_scales, batch.inclusion


def assert_zero_means(checks, spread=(0.6, 1.45)):
    batches = np.hstack(checks).reshape(80, len(checks[0]) // 80, -1).mean(axis=1)
    scores = batches.mean(axis=0) / stats.sem(batches)
    assert abs(scores).max() < 4
    assert spread[0] < np.sqrt((scores**2).mean()) < spread[1]


@pytest.mark.parametrize(
    "uncollapsed",
    [pytest.param([], marks=pytest.mark.long), [1, 4, 6, 8, 9]],
    ids=["collapsed", "uncollapsed"],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_joint_distribution(family, uncollapsed):
    rng = np.random.default_rng(0)
    problem, flags = problem_with_everything(family, rng), np.isin(np.arange(10), uncollapsed)
    # Modes that differ in a group, a single column, a mixture, and in their scales alone.
    modes = [[7, 8, 9], [7, 8, 9], [3, 7, 8, 9], [0, 1, 2, 3, 5, 7, 9]][: 3 if uncollapsed else 4]
    guesses = np.array([0.01, 0, 0, 0.99, 0.01, 0.99, 0.01, 1, 0, 0])
    tuning = arbitrary_tuning(problem, flags, [(0, 3), (3, 5)], modes, guesses, rng)
    states = joint_chain(
        problem, tuning, Position.of(problem, [7, 8, 9], 0.1, np.zeros(2)), 20_000, rng
    )
    included, effects, log_scales, estimates = map(np.array, zip(*states, strict=True))

    assert (included[:, :3] == included[:, :1]).all()
    assert (included[:, SPIKED] != included[:, 8:]).all()
    assert not effects[~included].any()
    sds = np.sqrt(problem.slab_variance) * np.exp(log_scales @ POWERS)
    standard = included * (effects - problem.slab_mean) / sds
    checks = [(included - INCLUSION)[:, :7], standard, standard**2 - included]
    checks += [(estimates - INCLUSION)[:, [0, 3, 4, 5, 6]], log_scales, log_scales**2 - SPREAD**2]
    # Two indicators that share their probability are both 1 with probability 1/5.
    assert_zero_means([*checks, included[:, [0, 3]] * included[:, [5, 6]] - 0.2])


@pytest.mark.parametrize(
    "n_uncollapsed", [3, *(pytest.param(n, marks=pytest.mark.long) for n in (0, 13))]
)
def test_the_joint_distribution_of_many_single_columns(n_uncollapsed):
    rng, p = np.random.default_rng(0), 16
    spec = random_problem(0, 5, p) | {"rho": np.linspace(0.3, 0.95, p)}
    problem, flags = make_problem(**spec), np.arange(p) >= p - n_uncollapsed
    modes = [[0], [1, 2], [0, 1, 2]]
    tuning = arbitrary_tuning(problem, flags, [(0, 1), (1, 2)], modes, spec["rho"], rng)
    states = joint_chain(problem, tuning, Position.empty(problem, np.empty(0)), 30_000, rng)
    included, effects, _, _ = map(np.array, zip(*states, strict=True))

    standard, centred = included * (effects - spec["mean"]) / spec["sd"], included - spec["rho"]
    products = [each * np.roll(each, 1, axis=1) for each in (standard, centred)]
    assert_zero_means([centred, standard, standard**2 - included, *products], spread=(0.7, 1.3))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_and_an_adaptation_change_no_argument(family):
    rng = np.random.default_rng(0)
    problem = problem_with_everything(family, rng)
    y = problem.likelihood.simulate(np.zeros((4, 1)), 1, rng)[:, 0]
    problem = replace(problem, likelihood=replace(problem.likelihood, y=y))
    start = Position.empty(problem, np.zeros(2))
    learnt = adaptation.init(problem, find_modes(problem, start, rng), [start], rng)
    tuning = adaptation.plan(problem, learnt)

    def advance():
        batch = step(problem, tuning, start, np.random.default_rng(1), iterations=50, n_draws=5)
        wiser = adaptation.adapt(problem, learnt, [batch], [batch.end], np.full(10, 3.0))
        wiser = adaptation.with_scored_flips(problem, adaptation.rescan(problem, wiser, [start]), 8)
        return batch.end.effects, adaptation.plan(problem, wiser).schedule.hazards

    before = pickle.dumps((learnt, tuning, start))
    for first, second in zip(advance(), advance(), strict=True):
        assert np.array_equal(first, second)
    assert pickle.dumps((learnt, tuning, start)) == before
