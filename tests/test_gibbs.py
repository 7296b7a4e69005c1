"""sample_gibbs is exact, mixes, and says when it hasn't."""

from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sparsevb as svb
from pymc_sparsevb.compat import get_group
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.linear.sweep import make_sites
from pymc_sparsevb.selection.mcmc import fixed_length, flip_proposals
from pymc_sparsevb.selection.mcmc.chain import advance
from pymc_sparsevb.selection.mcmc.rao_blackwell import plan_survey
from pymc_sparsevb.selection.modes.search import find_modes
from pymc_sparsevb.selection.problem.posterior import Position
from tests.cases import CASES, disagreements, load_case, summarise_draws
from tests.exact import enumerate_posterior
from tests.problems import arbitrary_crossings, make_model, make_problem, random_problem, respond
from tests.test_calibrated import AWKWARD, assert_matches
from tests.test_running import interrupt_during

pytestmark = pytest.mark.numerics


@pytest.mark.parametrize("n_loose", [0, 3, 13])
def test_geweke_joint_distribution(n_loose):
    """Moving the effects, then redrawing y from them, must leave the prior invariant."""
    rng, size, p = np.random.default_rng(0), 30_000, 16
    spec = random_problem(0, 5, p) | {"rho": np.linspace(0.3, 0.95, p)}
    problem, loose = make_problem(**spec), np.arange(p) >= p - n_loose
    # Sites that have nothing to do with the data, and jumps at arbitrary rates.
    sites = make_sites(problem, rng.normal(size=5), rng.normal(0, 0.3, 5), rng.uniform(0, 0.6, 5))
    jumps = {(0, 1): np.array([0, -1, 1, -0.5]), (1, 2): np.array([-1, 0, -2, 0.0])}
    effort = rng.uniform(1, 2, p)
    schedule = flip_proposals.make_schedule(
        problem, rng.random((1, p)), effort, jumps, loose, np.array([0.7, 0.5])
    )

    crossings = arbitrary_crossings(problem, [[0], [1, 2], [0, 1, 2]], rng)
    survey = plan_survey(problem, spec["rho"], loose, np.arange(p), 4)
    position, options = (
        Position(np.zeros(p, bool), np.zeros(p), np.empty(0)),
        {"stop": np.zeros(1, bool)},
    )
    included, effects = np.empty((2, size, p))
    for step in range(size):
        y = respond(problem.offset + position.effects @ problem.columns, rng)
        given = replace(problem, likelihood=Probit(1.0 * y, np.ones(5)))
        position = advance(
            given,
            sites,
            schedule,
            crossings,
            survey,
            position,
            rng,
            iterations=2,
            n_records=0,
            **options,
        ).end
        included[step], effects[step] = position.included, position.effects

    standard = included * (effects - spec["mean"]) / spec["sd"]
    centred = included - spec["rho"]
    # Each has mean zero under the prior.
    checks = [centred, standard, standard**2 - included, standard * np.roll(standard, 1, axis=1)]
    checks.append(centred * np.roll(centred, 1, axis=1))
    batches = np.hstack(checks).reshape(100, -1, len(checks) * p).mean(axis=1)
    scores = batches.mean(axis=0) / stats.sem(batches)
    assert abs(scores).max() < 4
    assert 0.7 < np.sqrt((scores**2).mean()) < 1.3


def test_a_tiny_problem_matches_enumeration():
    problem = random_problem(3, 25, 7)
    idata = svb.sample_gibbs(10_000, model=make_model(**problem), random_seed=0)
    assert_matches(idata, enumerate_posterior(**problem), tolerance=0.005)


def rare_outcome(rng):
    X = np.column_stack([np.ones(600), rng.standard_normal((600, 2))])
    y = respond(X @ [-3, 0.5, 0], rng)
    return {"X": X, "y": y, "rho": [1, 0.5, 0.5], "sd": [5, 1, 1]}


@pytest.mark.parametrize("make", [*AWKWARD, rare_outcome])
def test_it_mixes_where_data_augmentation_does_not(make):
    problem = make(np.random.default_rng(0))
    idata = svb.sample_gibbs(model=make_model(**problem), random_seed=0)
    assert_matches(idata, enumerate_posterior(**problem), tolerance=0.04)
    assert idata["selection"]["ess"].min() > 400


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_references(name):
    draws = 4000 if name == "wide_separable" else 1000
    idata = svb.sample_gibbs(draws, model=load_case(name).model(), random_seed=1, progressbar=False)
    table = svb.effects(idata)
    assert not disagreements(name, table["pip"], table["mean"], table["sd"])
    gamma, beta = (idata["posterior"][variable].values for variable in ("gamma", "beta"))
    assert not disagreements(name, *summarise_draws(gamma, gamma * beta))


def test_the_probabilities_beat_the_draws_frequencies():
    problem = random_problem(4, 40, 7) | {"rho": 0.01}
    truth, model, errors = enumerate_posterior(**problem)[0], make_model(**problem), []
    for seed in range(5):
        idata = svb.sample_gibbs(tune=200, model=model, random_seed=seed)
        frequencies = idata["posterior"]["gamma"].mean(("chain", "draw")).values
        errors.append(np.array([idata["selection"]["pip"].values, frequencies]) / truth - 1)
    smoothed, counted = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
    assert smoothed < counted / 2


def test_diagnostics_are_arviz_on_the_effects():
    model = make_model(**random_problem(0, 60, 6))
    idata = svb.sample_gibbs(model=model, random_seed=0)
    posterior, selection = get_group(idata, "posterior"), idata["selection"]
    effect = (posterior["beta"][..., 0] * posterior["gamma"][..., 0]).to_dataset(name="effect")
    assert selection["ess"][0] == pytest.approx(float(az.ess(effect, method="mean")["effect"]))
    assert selection["r_hat"][0] == pytest.approx(float(az.rhat(effect, method="split")["effect"]))
    # One indicator is always 1 and one always 0, and neither raised an alarm.
    assert idata.attrs["converged"] == 1


def test_chains_start_apart_and_stuck_ones_are_reported(monkeypatch):
    monkeypatch.setattr(fixed_length, "_tune", lambda teams, *_: [freeze(team) for team in teams])

    def freeze(team):
        team.look()
        team.plan()
        team.schedule.hazards[:] = team.crossings.rates[:] = 0

    model = make_model(**random_problem(0, 60, 12))
    with pytest.warns(svb.ConvergenceWarning, match=r"'beta\[\d+\]'.*R-hat up to"):
        idata = svb.sample_gibbs(200, model=model, random_seed=0)
    assert len(np.unique(idata["posterior"]["gamma"][:, 0], axis=0)) == 4
    assert not idata.attrs["converged"]


def test_a_seed_repeats_it_on_any_number_of_cores():
    options = {"tune": 100, "model": make_model(**random_problem(0, 60, 12)), "random_seed": 5}
    one, three = (svb.sample_gibbs(203, cores=cores, **options) for cores in (1, 3))
    assert one["posterior"]["beta"].shape == (4, 203, 12)
    for group in ("posterior", "selection"):
        assert get_group(one, group).equals(get_group(three, group))


@pytest.mark.parametrize(("draws", "tune", "chains"), [(1, 0, 1), (3, 1, 2), (9, 7, 5)])
def test_very_short_runs_warn(draws, tune, chains):
    model = make_model(**random_problem(0, 30, 5))
    with pytest.warns(svb.ConvergenceWarning, match=f"only {draws * chains} draws"):
        idata = svb.sample_gibbs(draws, tune=tune, chains=chains, model=model, random_seed=0)
    assert idata["posterior"]["gamma"].shape == (chains, draws, 5)
    assert np.isfinite(svb.effects(idata).to_numpy()).all()


def test_ctrl_c_keeps_the_finished_draws(monkeypatch):
    interrupt_during("Sampling", monkeypatch)
    with pytest.warns(svb.ConvergenceWarning, match="interrupted"):
        idata = svb.sample_gibbs(tune=50, model=make_model(**random_problem(0, 30, 5)))
    assert idata["posterior"]["gamma"].shape == (4, 125, 5)
    assert (idata["posterior"]["gamma"][..., 1] == 1).all()


def test_the_scales_start_apart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    with pm.Model() as model:
        effects = pm.Bernoulli("gamma", 0.5, shape=3) * pm.Normal("beta", shape=3)
        pm.Normal("y", X @ effects, pm.HalfNormal("sigma"), observed=rng.normal(X[:, 0]))
    problem, coordinates = prepare(read_regression(model).problem)
    modes = find_modes(problem, Position.empty(problem, coordinates), rng)
    starts = [fixed_length.dispersed_start(problem, modes, k, rng).coordinates for k in range(50)]
    assert np.std(starts) > 20 / np.sqrt(2 * len(X))  # that many posterior sds
