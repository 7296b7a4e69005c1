"""Each response, prior and spelling of variety.py, against PyMC's density and PyMC's sampler."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gamma as gamma_function
from scipy.special import logsumexp, softmax

import pymc_sparsevb as svb
from pymc_sparsevb.compat import get_group, make_result
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.graph.variables import substitute
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.results.posterior import posterior_arrays
from pymc_sparsevb.selection.linear.parameters import first_parameters
from pymc_sparsevb.selection.problem.posterior import Draws
from tests import variety

WITH_AUXILIARIES = [
    "two variables",
    "a mixture with unknown weights",
    "a mixture of two distributions",
    "centred intercepts",
    "random walk with a drift",
    "zero sum",
    "strong heredity",
]


def fit(name, fitter=svb.fit_mfvb, **options):
    model = variety.build(name)
    return model, fitter(model=model, random_seed=0, progressbar=False, **options)


def log_likelihood(model):
    """PyMC's own, for each row, as a function of the free variables."""
    inputs = [variable.type() for variable in model.free_RVs]
    observed = substitute(model.observed_RVs, dict(zip(model.free_RVs, inputs, strict=True)))
    data = map(model.rvs_to_values.get, model.observed_RVs)
    graphs = list(map(pm.logp, observed, data))
    return lambda *values: np.concatenate(evaluate(graphs, dict(zip(inputs, values, strict=True))))


@pytest.mark.parametrize("name", variety.MODELS)
def test_the_likelihood_is_pymcs(name):
    """A point of the problem goes back to the model's variables, and there to PyMC's density."""
    model, rng = variety.build(name), np.random.default_rng(0)
    regression = read_regression(model)
    problem, names = regression.problem, [variable.name for variable in model.free_RVs]
    included = (rng.random(problem.n_columns) < 0.6) | (problem.model_prior.inclusion == 1)
    members = problem.groups.switch_on(problem.model_prior.nearest_allowed(included))
    effects = rng.normal(0, 0.3, len(members))
    log_scales = first_parameters(problem) + rng.normal(0, 0.02, len(problem.scales))
    draws = Draws(0 * members, members, effects, log_scales[None])
    values = posterior_arrays(regression, draws, names, (1, 1), rng, map)

    given = [value[0, 0] for value in values.values()]
    family = problem.at(log_scales).likelihood
    ours = family.derivatives(problem.offset + effects @ problem.columns[members])[0]
    assert_allclose(ours + family.constants, log_likelihood(model)(*given), atol=2e-4)


@pytest.mark.numerics
@pytest.mark.parametrize("name", variety.MODELS)
def test_it_agrees_with_pm_sample(name):
    expected = variety.references()[name]
    assert expected.pop("divergences") == 0
    for variable, found in variety.summarise(*fit(name, draws=1000)).items():
        values = np.array(expected[variable])
        tolerance = 0.05 if values.ndim == 1 else 0.2 * (values[-1] - values[0])
        assert (np.abs(found - values) <= tolerance).all(), variable


@pytest.mark.numerics
@pytest.mark.parametrize(
    "name", ["everything", "ordered probit", "forced interactions", "random intercepts, ordered"]
)
def test_sample_gibbs_agrees_too(name):
    _, idata = fit(name, svb.sample_gibbs, draws=400, tune=200)
    expected = variety.references()[name]["gamma"]
    assert_allclose(idata.posterior["gamma"].mean(("chain", "draw")), expected, atol=0.05)


@pytest.mark.numerics
@pytest.mark.parametrize("name", WITH_AUXILIARIES)
def test_a_result_holds_the_models_variables_and_is_read_without_our_groups(name, tmp_path):
    model, idata = fit(name)
    posterior, table = get_group(idata, "posterior"), svb.effects(idata)
    assert set(posterior.data_vars) == {variable.name for variable in model.free_RVs}
    idata.to_netcdf(tmp_path / "fit.nc")
    assert svb.effects(az.from_netcdf(tmp_path / "fit.nc")).equals(table)

    bare = make_result({"posterior": posterior}, {})  # as another sampler would return it
    columns = ["pip", "mean", "sd", "lower", "upper"]
    assert_allclose(svb.effects(bare, model=model)[columns], table[columns], atol=0.12, rtol=0.1)
    assert svb.top_models(bare, model=model)["variables"][0] in set(
        svb.top_models(idata, 2)["variables"]
    )
    means = [svb.predict(each, model=model)["mean"] for each in (bare, idata)]
    assert_allclose(*means, atol=0.06)
    assert svb.compare({"bare": bare, "ours": idata}, model=model).disagreements.empty


@pytest.mark.numerics
@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("negative binomial by p", lambda eta, v: np.exp(eta) / v["phi"]),
        ("Gamma by its sd", lambda eta, v: np.exp(eta)),
        ("lognormal", lambda eta, v: np.exp(eta + v["s"] ** 2 / 2)),
        (
            "proportional hazards",
            lambda eta, v: np.exp(-eta / v["k"]) * gamma_function(1 + 1 / v["k"]),
        ),
    ],
)
def test_a_prediction_is_the_mean_response(name, mean):
    model, idata = fit(name)
    draws = {k: x.values.reshape(2000, -1) for k, x in idata.posterior.data_vars.items()}
    eta = draws["a"] + draws["gamma"] * draws["beta"] @ np.eye(3)[:2].T
    found = svb.predict(idata, {"X": np.eye(3)[:2]}, model=model)["mean"]
    assert_allclose(found, mean(eta, draws).mean(axis=0), rtol=1e-6)


@pytest.mark.numerics
def test_an_ordered_prediction_has_each_categorys_probability():
    model, idata = fit("ordered logit")
    found = svb.predict(idata, {"X": variety.X[:5]}, model=model)["mean"]
    assert found.dims[-1] == "category"
    assert_allclose(found, idata.posterior["y_probs"].mean(("chain", "draw"))[:5], atol=1e-8)


@pytest.mark.numerics
def test_several_observed_variables_are_predicted_one_after_another():
    model, idata = fit("two observed variables")
    found = svb.predict(idata, model=model)
    assert found["response"].values.tolist() == ["first"] * 40 + ["second"] * 20
    assert set(idata.observed_data.data_vars) == {"first", "second"}
    table = svb.effects(idata)["mean"].to_numpy()
    assert_allclose(found["mean"][40:], table[3] + variety.X[variety.GROUP == 2] @ table[:3])


@pytest.mark.numerics
@pytest.mark.parametrize("name", ["censored Weibull", "ordered probit", "random intercepts"])
def test_cross_validation_is_near_the_deviance_of_the_fitted_rows(name):
    """Held-out rows cost more than fitted ones, by about twice the number of parameters."""
    model, idata = fit(name)
    draws = [idata.posterior[variable.name].values[0, ::5] for variable in model.free_RVs]
    logs = list(map(log_likelihood(model), *draws))
    fitted = -2 * np.log(np.exp(logs).mean(axis=0)).sum()
    held_out = 5 * svb.cross_validate(model=model, random_seed=0, progressbar=False)["deviance"][0]
    assert 0 < held_out - fitted < (130 if "random" in name else 30)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("censored Normal", "censored Normal family"),
        ("negative binomial", "negative binomial family"),
        ("a regression for the noise", "noise that isn't one scale.*'d'"),
        ("Uniform intercept, at its bound", "the prior of 'a'"),
    ],
)
@pytest.mark.parametrize("fitter", [svb.fit_bas, lambda **k: svb.fit_mfvb("mean-field", **k)])
def test_the_closed_form_fitters_refuse_by_name(name, cause, fitter):
    with pytest.raises(svb.UnsupportedModelError, match=f"{cause}.*default method"):
        fit(name, fitter)


@pytest.mark.parametrize("name", ["lognormal", "centred intercepts", "Categorical indicator"])
def test_mean_field_takes_other_spellings(name):
    table = svb.effects(fit(name, method="mean-field")[1])
    assert table["mean"].iloc[0] == pytest.approx(
        variety.references()[name]["beta"][1][0], abs=0.15
    )


@pytest.mark.parametrize(
    "name", ["a noise for each group", "two observed variables", "a floor under the noise"]
)
def test_mean_field_has_a_factor_for_each_noise(name):
    found, expected = variety.summarise(*fit(name, method="mean-field")), variety.references()[name]
    for variable in found.keys() - {"a", "beta", "gamma"}:
        values = np.array(expected[variable])
        assert (np.abs(found[variable] - values) < 0.2 * (values[-1] - values[0])).all()


@pytest.mark.parametrize("slab", [pm.Laplace, pm.Cauchy])
def test_mean_field_finds_an_effect_in_a_slabs_far_tail(slab):
    """A Normal of this width would shrink it to under a half. The truth is by quadrature."""
    y, grid = 3 + variety.Y - variety.Y.mean(), np.linspace(0, 5, 5001)
    with pm.Model() as model:
        effect = pm.Bernoulli("gamma", 0.5, shape=1) * slab("beta", 0, 0.05, shape=1)
        pm.Normal("y", np.ones((len(y), 1)) @ effect, 1, observed=y)
    logs = pm.logp(slab.dist(0, 0.05), grid).eval() + stats.norm.logpdf(y, grid[:, None]).sum(1)
    idata = svb.fit_mfvb("mean-field", model=model, random_seed=0, progressbar=False)
    assert svb.effects(idata)["mean"].item() == pytest.approx(softmax(logs) @ grid, abs=0.02)
    evidence = logsumexp(logs) + np.log(0.5 * grid[1])
    assert evidence - 0.1 < idata["variational"]["elbo"][-1] < evidence
    with pytest.raises(svb.UnsupportedModelError, match=r"the prior of 'beta'.*default method"):
        svb.fit_bas(model=model)
