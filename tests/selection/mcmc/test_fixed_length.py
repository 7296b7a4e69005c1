"""sample_gibbs is exact, mixes, and says when it hasn't."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import pymc_sparsevb as svb
from pymc_sparsevb.compat import get_group
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.mcmc import fixed_length
from pymc_sparsevb.selection.modes.search import find_modes
from pymc_sparsevb.selection.problem.posterior import Position
from tests.cases import CASES, disagreements, load_case, summarise_draws
from tests.exact import enumerate_posterior
from tests.problems import make_model, random_problem, respond
from tests.runtime.test_running import interrupt_during
from tests.selection.mcmc.test_until_precise import AWKWARD, assert_matches

pytestmark = pytest.mark.numerics


def test_a_tiny_problem_matches_enumeration():
    problem = random_problem(3, 25, 7)
    idata = svb.sample_gibbs(10_000, model=make_model(**problem), random_seed=0)
    assert_matches(idata, enumerate_posterior(**problem), tolerance=0.005)


def rare_outcome(rng):
    X = np.column_stack([np.ones(600), rng.standard_normal((600, 2))])
    y = respond(X @ [-3, 0.5, 0], rng)
    return {"X": X, "y": y, "rho": [1, 0.5, 0.5], "sd": [5, 1, 1]}


@pytest.mark.parametrize("make", [*AWKWARD, rare_outcome])
@pytest.mark.long
def test_it_mixes_where_data_augmentation_does_not(make):
    problem = make(np.random.default_rng(0))
    idata = svb.sample_gibbs(model=make_model(**problem), random_seed=0)
    assert_matches(idata, enumerate_posterior(**problem), tolerance=0.04)
    assert idata["selection"]["ess"].min() > 400


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long
def test_agrees_with_the_references(name):
    draws = 4000 if name == "wide_separable" else 1000
    idata = svb.sample_gibbs(draws, model=load_case(name).model(), random_seed=1, progressbar=False)
    table = svb.effects(idata)
    assert not disagreements(name, table["pip"], table["mean"], table["sd"])
    gamma, beta = (idata["posterior"][variable].values for variable in ("gamma", "beta"))
    assert not disagreements(name, *summarise_draws(gamma, gamma * beta))


@pytest.mark.long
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
    def freeze(rule, run):
        for each in run.ensembles:
            each.tuning.schedule.hazards[:] = each.tuning.mode_jumps.rates[:] = 0
        return run, rule

    monkeypatch.setattr(fixed_length.FixedLength, "warm_up", freeze)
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
    problem, log_scales = prepare(read_regression(model).problem)
    modes = find_modes(problem, Position.empty(problem, log_scales), rng)
    starts = [fixed_length.dispersed_start(problem, modes, k, rng).log_scales for k in range(50)]
    assert np.std(starts) > 20 / np.sqrt(2 * len(X))  # that many posterior sds
