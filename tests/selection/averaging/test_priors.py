"""Each kind of prior against its marginal likelihood, written out; GPrior against pm.sample."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pymc_sparsevb as svb
from examples.averaging import linear_model
from tests.selection.averaging.brute import all_models, average, data, fit, g_prior, pips

X, Y = data(25, 5)
X, N, ONES = X + np.array([0, 1, 2, 0, 0.5]), 25, np.ones((25, 1))
CENTRED = X - X.mean(axis=0)


def check(idata, covariance, mean=0.0, shape=3.0, scale=2.0, known=None):
    """`covariance` gives that of the intercept and the included effects, over sigma^2."""
    mean = np.broadcast_to(mean, 6)

    def parts(flags):
        design, centre = np.c_[ONES, X[:, flags]], mean[np.r_[True, flags]]
        return design, centre, np.eye(N) + design @ covariance(flags) @ design.T

    def log_evidence(flags):
        design, centre, total = parts(flags)
        if known:
            return stats.multivariate_normal(design @ centre, known * total).logpdf(Y)
        return stats.multivariate_t(design @ centre, total * scale / shape, 2 * shape).logpdf(Y)

    expected, weights = average(5, log_evidence)
    moments = np.zeros((2, 6))
    for flags, weight in zip(all_models(5), weights, strict=True):
        design, centre, total = parts(flags)
        prior, gap = covariance(flags), Y - design @ centre
        gain = prior @ design.T @ np.linalg.inv(total)
        noise = known or (2 * scale + gap @ np.linalg.solve(total, gap)) / (2 * shape + N - 2)
        first = centre + gain @ gap
        moments[:, np.r_[True, flags]] += weight * np.array(
            [first, first**2 + noise * np.diag(prior - gain @ design @ prior)]
        )
    first, second = np.roll(moments, -1, axis=1)
    table = svb.effects(idata)
    assert pips(idata) == pytest.approx(expected, abs=1e-7)
    assert table["mean"].to_numpy() == pytest.approx(first, abs=1e-7)
    assert table["sd"].to_numpy() == pytest.approx(np.sqrt(second - first**2), rel=1e-6)
    assert float(idata["posterior"]["alpha"].std()) == pytest.approx(table["sd"].iloc[-1], rel=0.08)


NOISES = {
    "variance": lambda: pm.math.sqrt(pm.InverseGamma("variance", 3, 2)),
    "precision": lambda: pm.Gamma("precision", 3, 2) ** -0.5,
}


@pytest.mark.parametrize("method", ["enumerate", "bas"])
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("centred", [True, False])
def test_an_independent_slab_scaled_by_sigma(noise, centred, method):
    sds, means = np.array([5, 1, 2, 0.5, 1, 1]), np.array([1, 0.5, 0, 0, -0.2, 0])
    with pm.Model():
        sigma, gamma = NOISES[noise](), pm.Bernoulli("gamma", 0.5, shape=5)
        if centred:
            beta = pm.Normal("beta", means[1:], sds[1:] * sigma)
        else:
            beta = means[1:] + sds[1:] * sigma * pm.Normal("z", shape=5)
        effects = pm.Deterministic("effects", gamma * beta)
        pm.Normal("y", pm.Normal("alpha", 1, 5 * sigma) + X @ effects, sigma, observed=Y)
        idata = svb.fit_bas(method, random_seed=0)
        predicted = svb.predict(idata)
    check(idata, lambda flags: np.diag(sds[np.r_[True, flags]] ** 2.0), means)
    effects = idata["posterior"]["effects"].to_numpy().reshape(-1, 5)
    means = idata["posterior"]["alpha"].to_numpy().reshape(-1, 1) + effects @ X.T
    assert predicted["upper"].to_numpy() == pytest.approx(np.quantile(means, 0.975, axis=0))
    assert effects.mean(axis=0) == pytest.approx(svb.effects(idata)["mean"].iloc[:5], abs=0.03)


def test_a_g_prior_beside_a_proper_intercept():
    def covariance(flags):
        result = np.eye(1 + flags.sum()) * 4
        result[1:, 1:] = N * np.linalg.inv(CENTRED[:, flags].T @ CENTRED[:, flags])
        return result

    with pm.Model():
        sigma, gamma = NOISES["variance"](), pm.Bernoulli("gamma", 0.5, shape=5)
        beta = svb.GPrior("beta", X, gamma, sigma, g=N)
        pm.Normal("y", pm.Normal("alpha", 0, 2 * sigma) + X @ (gamma * beta), sigma, observed=Y)
        check(svb.fit_bas(random_seed=0), covariance)


def test_known_noise():
    with pm.Model():
        effects = pm.Bernoulli("gamma", 0.5, shape=5) * pm.Normal("beta", 0, 3, shape=5)
        pm.Normal("y", pm.Normal("alpha", 0, 3) + X @ effects, 1.5, observed=Y)
        check(svb.fit_bas(random_seed=0), lambda flags: 4 * np.eye(1 + flags.sum()), known=2.25)


@pytest.mark.parametrize("slab", ["normal", "g-prior"])
@pytest.mark.parametrize("family", ["logit", "probit", "Poisson"])
@pytest.mark.numerics
def test_binary_and_count_responses(family, slab):
    y = np.round(np.exp(Y / 3)) if family == "Poisson" else 1.0 * (Y > 0.5)
    with pm.Model():
        gamma = pm.Bernoulli("gamma", 0.5, shape=5)
        beta = (
            pm.Normal("beta", 0.2, 1, shape=5)
            if slab == "normal"
            else svb.GPrior("beta", X, gamma, 1, 30)
        )
        eta = pm.Normal("alpha", 0.5, 2) + X @ (gamma * beta)
        if family == "Poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        else:
            pm.Bernoulli(
                "y", (pm.math.sigmoid if family == "logit" else svb.invprobit)(eta), observed=y
            )
        idata = svb.fit_bas(random_seed=0)
    link = stats.logistic if family == "logit" else stats.norm

    def rows(eta):
        return y * eta - np.exp(eta) if family == "Poisson" else link.logcdf((2 * y - 1) * eta)

    def log_evidence(flags):
        design, precision = np.c_[ONES, X[:, flags]], np.diag(np.r_[0.25, np.ones(flags.sum())])
        centre = np.r_[0.5, np.full(flags.sum(), 0.2 * (slab == "normal"))]
        if slab == "g-prior":
            precision[1:, 1:] = CENTRED[:, flags].T @ CENTRED[:, flags] / 30
        best = optimize.minimize(
            lambda b: (b - centre) @ precision @ (b - centre) / 2 - rows(design @ b).sum(),
            centre,
            tol=1e-9,
        )
        eta = design @ best.x
        curvature = (2 * rows(eta) - rows(eta + 1e-3) - rows(eta - 1e-3)) / 1e-6
        hessian = design.T * curvature @ design + precision
        proposal = stats.multivariate_t(best.x, np.linalg.inv(hessian), df=5, seed=0)
        draws = proposal.rvs(40_000).reshape(-1, len(centre))
        prior = stats.multivariate_normal(centre, np.linalg.inv(precision))
        logs = prior.logpdf(draws) + rows(draws @ design.T).sum(axis=1) - proposal.logpdf(draws)
        return special.logsumexp(logs)

    assert pips(idata) == pytest.approx(average(5, log_evidence)[0], abs=0.006)


@pytest.mark.parametrize("method", ["enumerate", "bas"])
def test_groups_enter_together(method):
    group = np.array([2, 0, 2, 1, 1])
    with pm.Model():
        gamma, sigma = pm.Bernoulli("gamma", 0.3, shape=3)[group], pm.math.exp(pm.Flat("log_sigma"))
        mean = pm.Flat("alpha") + X @ (gamma * svb.GPrior("beta", X, gamma, sigma, "hyper-g"))
        pm.Normal("y", mean, sigma, observed=Y)
        idata = svb.fit_bas(method, random_seed=0)
    expected = average(3, lambda flags: g_prior(X, Y, "hyper-g")(flags[group]), 0.3)[0]
    assert pips(idata) == pytest.approx(expected[group], abs=1e-6)
    assert idata["posterior"]["gamma"].mean(("chain", "draw")).to_numpy() == pytest.approx(
        expected, abs=0.04
    )


def test_each_inclusion_prior_is_fitted_as_declared():
    def build(rho):
        with pm.Model():
            gamma, sigma = pm.Bernoulli("gamma", rho(), shape=5), pm.math.exp(pm.Flat("log_sigma"))
            mean = pm.Flat("alpha") + X @ (gamma * svb.GPrior("beta", X, gamma, sigma, N))
            pm.Normal("y", mean, sigma, observed=Y)
            return svb.fit_bas(random_seed=0, draws=2000)

    separate = build(lambda: pm.Beta("rho", 1, 3, shape=5))
    expected = average(5, g_prior(X, Y, N), 0.25)[0]
    assert pips(separate) == pytest.approx(expected)
    assert separate["posterior"]["rho"].mean(("chain", "draw")).values == pytest.approx(
        (1 + expected) / 5, abs=0.01
    )

    shared, grid = build(lambda: pm.Uniform("rho", 0.1, 0.6)), np.linspace(0.1, 0.6, 2001)
    sizes = all_models(5).sum(axis=1)[:, None]
    joint = average(5, g_prior(X, Y, N))[1][:, None] * grid**sizes * (1 - grid) ** (5 - sizes)
    assert pips(shared) == pytest.approx(joint.sum(axis=1) @ all_models(5) / joint.sum(), abs=2e-4)
    assert float(shared["posterior"]["rho"].mean()) == pytest.approx(
        joint.sum(axis=0) @ grid / joint.sum(), abs=0.006
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.long
def test_pm_sample_runs_the_same_model_and_predicts():
    """Its default start has the twins both in, which has probability zero."""
    design = pd.DataFrame(np.c_[CENTRED[:, [0, 4, 1]], CENTRED[:, 1]])
    with linear_model(design, Y, "hyper-g") as model:
        exact = svb.fit_bas(random_seed=0, draws=2000)
        mcmc = pm.sample(
            4000,
            tune=500,
            chains=2,
            cores=1,
            random_seed=0,
            quiet=True,
            compute_convergence_checks=False,
        )
        assert svb.compare({"bas": exact, "pymc": mcmc}).disagreements.empty
        assert svb.effects(mcmc)["pip"].to_numpy() == pytest.approx(
            svb.effects(exact)["pip"], abs=0.05
        )
        for name in ("sigma", "beta_g"):
            ours, theirs = (
                np.quantile(i["posterior"][name], [0.25, 0.5, 0.75]) for i in (exact, mcmc)
            )
            assert ours == pytest.approx(theirs, abs=0.2 * np.ptp(theirs))

        new = 3 * design.head(3)
        expected = svb.predict(exact, {"X": new})["mean"].to_numpy()
        pm.set_data({"X": new})
        drawn = pm.sample_posterior_predictive(
            exact, predictions=True, random_seed=0, progressbar=False
        )
    assert drawn["predictions"]["y"].mean(("chain", "draw")).to_numpy() == pytest.approx(
        expected, abs=0.1
    )
    pm.set_data({"X": 2 * design}, model=model)
    with pytest.raises(svb.UnsupportedModelError, match="another X"):
        svb.fit_bas(model=model)


def test_a_g_prior_draws_from_itself():
    with pm.Model():
        beta = svb.GPrior("beta", X, np.array([1, 1, 0, 1, 0]), 2.0, g=9)
    covariance, inside = np.cov(pm.draw(beta, 8000, random_seed=0).T), np.ix_([0, 1, 3], [0, 1, 3])
    assert covariance[inside] == pytest.approx(
        36 * np.linalg.inv((CENTRED.T @ CENTRED)[inside]), abs=0.1
    )


def variant(
    sigma=lambda: pm.math.exp(pm.Flat("s")),
    alpha=lambda s: pm.Flat("a"),
    beta=None,
    mask=lambda g: g,
):
    with pm.Model() as model:
        gamma, noise = pm.Bernoulli("gamma", 0.5, shape=5), sigma()
        slab = svb.GPrior("b", X, gamma, noise, N) if beta is None else beta(gamma, noise)
        pm.Normal("y", alpha(noise) + X @ (mask(gamma) * slab), noise, observed=Y)
    return model


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ({"sigma": lambda: pm.HalfNormal("s")}, "under the prior of 's'"),
        ({"alpha": lambda s: pm.Normal("a", 0, 10)}, "multiple of the noise"),
        ({"alpha": lambda s: pm.Flat("a") + pm.Flat("twin")}, "linearly dependent"),
        ({"beta": lambda g, s: pm.Flat("b", shape=5)}, "flat prior"),
        (
            {"beta": lambda g, s: pm.Normal("b", 0, s * pm.HalfNormal("t"), shape=5)},
            "unknown scale 't'",
        ),
        ({"beta": lambda g, s: svb.GPrior("b", X[::-1] ** 2, g, s, N)}, "another X"),
        (
            {"beta": lambda g, s: svb.GPrior("b", X, g, s, "hyper-g"), "alpha": lambda s: 0},
            "flat intercept",
        ),
        ({"mask": lambda g: g[::-1]}, "same gamma"),
        ({"mask": lambda g: 1}, "same gamma"),
    ],
)
def test_refusals(pieces, message):
    with pytest.raises(svb.UnsupportedModelError, match=message):
        svb.fit_bas(model=variant(**pieces))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "BAS"}, "method must be"),
        ({"evidence": "dic"}, "evidence must be"),
        ({"method": "enumerate", "n_models": 5}, "leave n_models out"),
        ({"start": "uniform"}, "only"),
        ({"method": "bas", "start": [0.5, 1.0]}, "strictly between"),
        ({"max_size": -1}, "whole number"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(X, Y, N, **keywords)


def test_bic_is_the_same_however_trials_are_grouped():
    dose, trials, deaths = np.arange(4.0), np.array([20, 25, 18, 22]), np.array([7, 11, 9, 14])
    single = np.concatenate([np.arange(n) < k for n, k in zip(trials, deaths, strict=True)])
    found = []
    for x, n, observed in [(dose, trials, deaths), (dose.repeat(trials), 1, single * 1)]:
        with pm.Model():
            slope = pm.Bernoulli("gamma", 0.5) * pm.Flat("beta")
            pm.Binomial("y", n, logit_p=pm.Flat("alpha") + x * slope, observed=observed)
            found.append(svb.effects(svb.fit_bas(evidence="bic", draws=0))["pip"].iloc[0])
    assert 0.1 < found[0] == pytest.approx(found[1], abs=1e-6)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("max_size", [1, 2, 3, 5])
def test_the_prior_inclusion_allows_for_a_largest_size(max_size, shared):
    chances = np.array([0.2, 0.7, 1.0, 0.5, 0.5])
    with pm.Model():
        own = pm.Bernoulli("own", chances[:3])
        others = pm.Bernoulli("others", pm.Beta("rho", 2, 2) if shared else 0.5, shape=2)
        effects = pm.math.concatenate([own, others]) * pm.Normal("beta", shape=5)
        pm.Normal("y", X @ effects, 1, observed=Y)
        found = svb.fit_bas(max_size=max_size, draws=0)["selection"]["prior_inclusion"]
    models = np.array(all_models(5), bool)
    weights = np.where(models, chances, 1 - chances).prod(axis=1) * (models.sum(axis=1) <= max_size)
    weights *= np.where(models[:, 3] == models[:, 4], 1.2, 0.8) if shared else 1
    assert found.to_numpy() == pytest.approx(weights @ models / weights.sum())
