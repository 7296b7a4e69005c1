"""`SpikeSlabStep` inside `pm.sample`, against PyMC's own steps and the prior."""

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pymc.step_methods.state import equal_dataclass_values
from scipy import stats

import pymc_sparsevb as svb
from pymc_sparsevb.compat import make_result
from tests import variety
from tests.step_models import STEP_MODELS, X, Y, effects

QUIETLY = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False}
OF_FIT_MFVB = ["two variables", "heredity by a probability", "proportional hazards"]


def sample(model, draws, step=None, **options):
    options = {"tune": 500, "chains": 2, "cores": 1} | QUIETLY | options
    return pm.sample(draws, step=step or svb.SpikeSlabStep(model=model), model=model, **options)


@pytest.mark.long
@pytest.mark.parametrize("name", [*STEP_MODELS, *OF_FIT_MFVB])
def test_it_agrees_with_pm_sample(name):
    model, expected = variety.build(name), variety.references()[name]
    assert expected.pop("divergences") == 0
    for variable, found in variety.summarise(model, sample(model, 1500)).items():
        values = np.array(expected[variable])
        tolerance = 0.05 if values.ndim == 1 else 0.2 * (values[-1] - values[0])
        assert (np.abs(found - values) <= tolerance).all(), variable


@pytest.fixture(scope="module")
def small():
    """Its design, its slab's mean and its noise all depend on what NUTS moves."""
    with pm.Model() as model:
        rho, tau, c = pm.Beta("rho", 2, 3), pm.Gamma("tau", 4, 4), pm.Normal("c")
        mean = (X[:4] / 2 + c * np.eye(4, 3)) @ effects(rho, tau, mean=c / 2)
        pm.Logistic("y", mean, pm.Gamma("s", 4, 4), observed=pm.Data("data", Y[:4]))
        return model, svb.SpikeSlabStep()


@pytest.mark.long
def test_the_joint_distribution_with_nuts_beside_it(small):
    """Moving everything, then redrawing y, must leave the prior invariant (Geweke, 2004)."""
    model, ours = cloudpickle.loads(cloudpickle.dumps(small))
    ours.rng = rng = np.random.default_rng(0)
    both = pm.step_methods.CompoundStep(
        [ours, pm.NUTS([model["c"], model["s"]], model=model, rng=1)]
    )
    point, rows = model.initial_point(), []
    for iteration in range(8500):
        if iteration == 500:
            both.stop_tuning()
        point = both.step(point)[0]
        c, s, tau = point["c"], np.exp(point["s_log__"]), np.exp(point["tau_log__"])
        mean = (X[:4] / 2 + c * np.eye(4, 3)) @ (point["gamma"] * point["beta"])
        pm.set_data({"data": rng.logistic(mean, s)}, model=model)
        rho = stats.logistic.cdf(point["rho_logodds__"])
        normals = stats.norm.cdf([c, *(point["beta"] - c / 2) / tau])
        shares = np.r_[
            normals, stats.gamma(4, scale=1 / 4).cdf([s, tau]), stats.beta(2, 3).cdf(rho)
        ]
        gaps = point["gamma"] - rho
        rows.append(np.r_[shares - 1 / 2, (shares - 1 / 2) ** 2 - 1 / 12, gaps, gaps * rho])
    means = np.reshape(rows[500:], (40, 200, -1)).mean(axis=1)
    assert np.abs(stats.ttest_1samp(means, 0).statistic).max() < 4


@pytest.mark.numerics
def test_a_sampling_state_repeats_the_chain(small):
    model, step = small
    point = model.initial_point()

    def run(point):
        for _ in range(10):
            point = step.step(point)[0]
        return point

    step.reset_tuning()
    point = run(point)
    state, before = step.sampling_state, {name: value.copy() for name, value in point.items()}
    first = run(point)
    assert not equal_dataclass_values(state, step.sampling_state)
    step.sampling_state = state
    assert equal_dataclass_values(state, step.sampling_state)
    np.testing.assert_equal(run(point), first)
    np.testing.assert_equal(point, before)
    assert all(first[name] == before[name] for name in ("c", "s_log__"))


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.long)])
def test_processes_give_the_draws_of_a_sequence(context):
    with pm.Model() as model:
        pm.Logistic("y", X @ effects(), observed=Y)
    step = svb.SpikeSlabStep(model=model)
    apart = sample(model, 30, step, tune=30, cores=2, mp_ctx=context, quiet=False)
    in_turn = sample(model, 30, step, tune=30)
    assert_allclose(apart.posterior["beta"], in_turn.posterior["beta"])
    assert not np.allclose(*apart.posterior["beta"])
    assert_array_equal(apart.sample_stats["model_size"], apart.posterior["gamma"].values.sum(-1))


def test_importing_changes_no_default():
    assert svb.SpikeSlabStep not in pm.step_methods.STEP_METHODS


def prior_result(model):
    """Any draws will do to test how a result is read."""
    draws = pm.sample_prior_predictive(50, model=model, random_seed=0)
    groups = {"posterior": draws.prior, "observed_data": draws.observed_data}
    return make_result({k: getattr(x, "dataset", x) for k, x in groups.items()}, {})


def test_a_result_gives_effects_and_predictions(tmp_path):
    names = ["age", "dose", "weight"]
    with pm.Model(coords={"feature": names}) as model:
        gamma, z = pm.Bernoulli("gamma", 0.6, dims="feature"), pm.Normal("z", dims="feature")
        b = pm.Deterministic("b", gamma * (pm.Normal("m", 0, 0.1) + pm.HalfNormal("tau", 0.2) * z))
        mean = pt.exp(pm.Data("X", X) @ b)
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), mean, observed=Y > 0)
        prior_result(model).to_netcdf(tmp_path / "draws.nc")
        idata = az.from_netcdf(tmp_path / "draws.nc")
        draws = {name: each.values[0] for name, each in idata.posterior.data_vars.items()}

        table = svb.effects(idata)
        assert table.index.tolist() == names
        assert_allclose(table["pip"], draws["gamma"].mean(axis=0))
        assert_allclose(table["mean"], draws["b"].mean(axis=0))
        assert_allclose(table["upper"], np.quantile(draws["b"], 0.975, axis=0))
        counts = np.unique(draws["gamma"], axis=0, return_counts=True)[1]
        assert svb.top_models(idata)["probability"][0] == counts.max() / 50
        assert svb.compare({"one": idata, "same": idata}).disagreements.empty
        assert svb.plot_inclusion(idata).has_data()
        new = pd.DataFrame(X[:2], ["u", "v"], names)[names[::-1]]
        expected = draws["psi"] @ np.exp(draws["b"] @ X[:2].T) / 50
        assert_allclose(svb.predict(idata, {"X": new})["mean"], expected)


def test_a_prediction_has_each_class_and_refuses_statistics_of_the_rows():
    with pm.Model() as model:
        design = pm.Data("X", X)
        logits = (design - design.mean(axis=0)) @ effects(shape=(3, 3))
        p = pm.Deterministic("p", pm.math.softmax(logits, axis=1))
        pm.Categorical("y", p, observed=np.arange(len(X)) % 3)
        idata = prior_result(model)
        assert_allclose(svb.predict(idata)["mean"], idata.posterior["p"].values[0].mean(axis=0))
        with pytest.raises(ValueError, match="combines the rows of 'X'"):
            svb.predict(idata, {"X": X[:2]})
