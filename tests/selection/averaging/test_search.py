"""The tree sampler, the Markov chains, and what a result of fit_bas can be asked."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sparsevb as svb
from pymc_sparsevb.selection.averaging.tree import Tree
from tests.cases import SAVED
from tests.selection.averaging.brute import all_models, average, data, fit, g_prior, pips

pytestmark = pytest.mark.numerics


@pytest.mark.parametrize("chances", [[0.5], [0.025], [0.975], [0.025, 0.975, 0.6]])
def test_the_tree_gives_each_model_once(chances):
    rng, tree = np.random.default_rng(0), Tree(np.resize(chances, 15), 15, 2**15)
    first = tree.draw(2**14, rng)
    tree.reweight(rng.choice([0.025, 0.975], 15))
    models = np.vstack([first, tree.draw(2**15, rng)])
    assert (np.sort(models @ 2 ** np.arange(15)) == np.arange(2**15)).all()


def test_the_trees_first_two_draws_have_the_stated_distribution():
    rng, chances = np.random.default_rng(0), np.array([0.2, 0.9, 0.5])
    pairs = np.array([Tree(chances, 3, 2).draw(2, rng) @ [4, 2, 1] for _ in range(20_000)])
    each = np.where(all_models(3), chances, 1 - chances).prod(axis=1)
    assert stats.chisquare(np.bincount(pairs[:, 0], minlength=8), 20_000 * each).pvalue > 0.01
    second = each * ((each / (1 - each)).sum() - each / (1 - each))
    assert stats.chisquare(np.bincount(pairs[:, 1], minlength=8), 20_000 * second).pvalue > 0.01


def correlated(p=18):
    X, y = data(60, p, seed=1)
    X[:, 1:4] = X[:, :1] + 0.3 * X[:, 1:4]
    return X, y


@pytest.mark.parametrize("method", ["bas", "hybrid"])
@pytest.mark.parametrize("start", ["uniform", "p-values", "mcmc", 0.2])
def test_adaptive_sampling_finds_most_of_the_mass(method, start):
    X, y = correlated()
    exact, found = fit(X, y, 3600)[0], fit(X, y, 3600, method=method, n_models=4000, start=start)[0]
    assert found.attrs["n_models"] == 4000
    assert 0.9 < np.exp(found["models"]["log_mass"] - exact["models"]["log_mass"]) < 1
    assert pips(found) == pytest.approx(pips(exact), abs=0.04)


@pytest.mark.parametrize(("g", "inclusion"), [(10, 0.5), ("hyper-g", "beta")])
def test_the_walk_is_consistent_where_most_mass_is_unseen(g, inclusion):
    X, y = correlated(22)
    exact = fit(X, y, g, inclusion, method="enumerate")[0]
    walked = fit(X, y, g, inclusion, n_models=500_000, draws=500)[0]
    assert walked.attrs["search"] == "mcmc"
    ours, truth = walked["selection"], exact["selection"]
    assert (np.abs(ours["pip"] - truth["pip"]) <= 4 * ours["pip_mcse"] + 1e-3).all()
    assert ours["pip_mcse"].max() < 0.02
    assert (ours["mean"] / truth["sd"]).values == pytest.approx(
        (truth["mean"] / truth["sd"]).values, abs=0.04
    )
    assert ours["sd"].values == pytest.approx(truth["sd"].values, rel=0.08)
    share = float(np.exp(walked["models"]["log_mass"] - exact["models"]["log_mass"]))
    assert walked.attrs["mass_found"] == pytest.approx(share, rel=0.1)
    assert walked["posterior"]["gamma"].mean(("chain", "draw")).values == pytest.approx(
        pips(exact), abs=0.07
    )


def test_the_walk_with_a_binary_response():
    X, y = correlated(11)
    with pm.Model():
        effects = pm.Bernoulli("gamma", 0.3, shape=11) * pm.Normal("beta", shape=11)
        pm.Bernoulli("y", logit_p=pm.Flat("alpha") + X @ effects, observed=y > 0)
        exact, walked = svb.fit_bas(), svb.fit_bas(n_models=2000, random_seed=0)
    assert pips(walked) == pytest.approx(pips(exact), abs=0.15)
    assert walked.attrs["search"] == "mcmc"


def test_many_more_columns_than_rows():
    X, y = data(40, 300)
    idata = fit(X, y, 300**2, 0.02)[0]
    assert pips(idata)[0] > 0.99
    assert pips(idata)[1:].max() < 0.5
    assert idata.attrs["mass_found"] > 0.9
    with pytest.raises(ValueError, match="over an hour"):
        fit(X, y, 40, method="enumerate")


def test_blocks_and_cores_change_nothing():
    X, y = correlated()
    one, two = (fit(X, y, 60, cores=cores, draws=2000)[0] for cores in (1, 2))
    assert (one["posterior"]["beta"] == two["posterior"]["beta"]).all()
    assert one["posterior"]["gamma"].mean(("chain", "draw")).values == pytest.approx(
        pips(one), abs=0.02
    )
    assert pips(one) == pytest.approx(
        pips(fit(X, y, 60, method="bas", n_models=2**18)[0]), abs=1e-9
    )


def test_questions_of_a_saved_result(tmp_path):
    X, y = data(30, 5)
    idata, model = fit(X, y, 30, draws=1000)
    idata.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    inclusion, weights = average(5, g_prior(X, y, 30))
    assert svb.top_models(loaded, 4)["probability"].to_numpy() == pytest.approx(
        np.sort(weights)[:-5:-1]
    )
    for using, flags in (("best", all_models(5)[weights.argmax()]), ("median", inclusion >= 0.5)):
        centred = (X - X.mean(axis=0))[:, flags]
        expected = y.mean() + 30 / 31 * centred @ np.linalg.lstsq(centred, y)[0]
        predicted = svb.predict(loaded, model=model, using=using)
        assert predicted["mean"].to_numpy() == pytest.approx(expected)
        assert (predicted["upper"] > expected + 0.1).all()
    assert svb.plot_models(loaded).get_yticklabels()[0].get_text() == "0"
    svb.plot_inclusion(loaded)

    del loaded["models"]
    from_draws = svb.top_models(loaded, 1).iloc[0]
    assert from_draws["probability"] == pytest.approx(weights.max(), abs=0.03)
    assert np.isnan(from_draws["log_bayes_factor"])
    assert "posterior" not in fit(X, y, 30, draws=0)[0]


def test_the_example_of_format_1_still_opens():
    loaded = az.from_netcdf(SAVED / "format1_bas.nc")
    inclusion, weights = average(5, g_prior(*data(30, 5), 30))
    assert svb.effects(loaded)["pip"].iloc[:5].to_numpy() == pytest.approx(inclusion)
    assert svb.top_models(loaded, 1)["probability"].item() == pytest.approx(weights.max())


def test_columns_that_matter_only_jointly_are_found():
    rng = np.random.default_rng(0)
    X, difference = rng.normal(size=(200, 100)), rng.normal(0, 0.1, 200)
    X[:, 4], X[:, 9] = X[:, :4].sum(axis=1) + difference, X[:, 8]
    assert pips(fit(X, 10 * difference + rng.normal(size=200), 200, "beta")[0])[:5].min() > 0.99
