"""Geweke's test for each response with a formula, for the priors that aren't Normal, for heredity
and for random effects: moving everything, then redrawing y, must leave PyMC's own prior invariant.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.families.ordered import Ordered
from pymc_sparsevb.graph.program import compile_program
from pymc_sparsevb.reading.regression.read import read_regression
from pymc_sparsevb.results.posterior import posterior_arrays
from pymc_sparsevb.selection import mixed
from pymc_sparsevb.selection.linear import working_model
from pymc_sparsevb.selection.linear.initial_values import prepare
from pymc_sparsevb.selection.mcmc import adaptation
from pymc_sparsevb.selection.mcmc.chain import step
from pymc_sparsevb.selection.modes.search import find_modes
from pymc_sparsevb.selection.problem.posterior import Draws, Position
from tests.problems import arbitrary_mode_jumps

pytestmark = pytest.mark.numerics

N, STEPS, BATCHES, PRIOR_DRAWS = 4, 4000, 40, 100_000
X = np.random.default_rng(1).normal(0.1, 0.3, (N, 4))
Y, LIMITS = np.array([1, 2, 0, 1]), (np.full(N, 0.4), np.full(N, 2.5))


def positive(name="s", **shape):
    return pm.Gamma(name, 8, 6, **shape)


def predictor(slab, **parameters):
    """Two columns that share a probability, a child with its own indicator, and a follower."""
    rho = pm.Beta("rho", 3, 2)
    gamma, delta = pm.Bernoulli("gamma", rho, shape=2), pm.Bernoulli("delta", rho)
    mask = pt.stack([gamma[0], gamma[1], delta * pt.maximum(*gamma), gamma[0] * gamma[1]])
    return X @ (mask * slab("beta", **parameters, shape=4))


def laplace():
    return predictor(pm.Laplace, mu=0.2, b=positive("tau") / 2) + pm.Uniform("a", -0.5, 0.5)


def student():
    return predictor(pm.StudentT, nu=5, sigma=0.6) + pm.HalfNormal("a", 0.5)


def random_effects():
    return predictor(pm.Normal) + pm.Normal("u", 0.1, positive("tau") / 2, shape=3)[[0, 1, 1, 2]]


def censored(dist):
    pm.Censored("y", dist, *LIMITS, observed=Y + 0.4)


def cutpoints(prior, **parameters):
    return prior("c", **parameters, shape=2, transform=pm.distributions.transforms.ordered)


MODELS = {
    "negative binomial": lambda: pm.NegativeBinomial(
        "y", pt.exp(laplace()), positive(), observed=Y
    ),
    "Student t": lambda: pm.StudentT(
        "y",
        3 * positive("nu"),
        mu=predictor(pm.Cauchy, alpha=0, beta=0.1),
        sigma=positive(),
        observed=Y,
    ),
    "Gamma": lambda: pm.Gamma("y", (k := positive()), k / pt.exp(student()), observed=Y + 1.0),
    "censored Normal": lambda: censored(
        pm.Normal.dist(1 + laplace(), positive(shape=2)[[0, 0, 1, 1]])
    ),
    "censored lognormal": lambda: censored(pm.LogNormal.dist(student(), positive())),
    "censored exponential": lambda: censored(pm.Exponential.dist(pt.exp(laplace()))),
    "censored Weibull": lambda: censored(
        pm.Weibull.dist((k := positive()), pt.exp(predictor(pm.Normal, sigma=0.6) / k))
    ),
    "ordered logit": lambda: pm.OrderedLogistic(
        "y", laplace(), cutpoints(pm.Uniform, lower=-2, upper=2), False, observed=Y
    ),
    "ordered probit": lambda: pm.OrderedProbit(
        "y", predictor(pm.Normal), cutpoints(pm.Normal, sigma=0.7), 1, False, observed=Y
    ),
    "mixed logit": lambda: pm.Bernoulli("y", logit_p=random_effects(), observed=Y > 0),
    "mixed Normal": lambda: pm.Normal("y", random_effects(), positive(), observed=Y),
}


def with_new_data(problem, position, is_censored, rng):
    exact, predictor = problem.exact, position.predictor(problem)
    if len(position.deviations):
        predictor += problem.random_effects.columns.times(position.deviations, N)
    family = exact.likelihood
    y = family.at(position.log_scales).simulate(predictor[:N, None], 1, rng)[:, 0]
    if isinstance(family, FormulaFamily):
        sides = (y >= LIMITS[1]) - 1.0 * (y <= LIMITS[0]) if is_censored else np.zeros(N)
        mapping = (
            family.mapping if isinstance(family, Ordered) else family.mapping.take(family.classes)
        )
        family = family.with_rows(
            np.clip(y, *LIMITS) if is_censored else y, family.weights, sides, mapping
        )
    else:
        family = replace(family, y=y)
    if problem.random_effects is None:
        return problem.changed(likelihood=family)
    random = replace(problem.random_effects, exact=exact.changed(likelihood=family))
    return problem.changed(random_effects=random)


def chain_draws(regression, is_censored, rng):
    if split := working_model.split_random_effects(regression.problem):
        problem, start, _ = mixed.find_working_model(split)
    else:
        problem, log_scales = prepare(regression.problem)
        start = Position.empty(problem, log_scales)
    modes = find_modes(problem, start, rng)[:1]
    position = modes[0].position
    learnt = adaptation.rescan(
        problem, adaptation.init(problem, modes, [position], rng), [position]
    )
    always = np.flatnonzero(problem.model_prior.inclusion == 1).tolist()
    jumps = arbitrary_mode_jumps(problem, [always, [0, 2, *always]], rng)
    jumps = jumps._replace(log_scales=jumps.log_scales + position.log_scales)
    tuning = adaptation.plan(problem, adaptation.with_scored_flips(problem, learnt, 4))
    tuning, parts = replace(tuning, mode_jumps=jumps), []
    for _ in range(STEPS):
        given = with_new_data(problem, position, is_censored, rng)
        batch = step(given, tuning, position, rng, iterations=8, n_draws=1)
        position, draws = batch.end, batch.draws
        column, effect = draws.column, draws.effect
        if split:
            column = np.append(split.kept[column], split.places)
            effect = np.append(
                effect, draws.random_effects + regression.problem.slab_mean[split.places]
            )
        parts.append((np.full(len(column), len(parts)), column, effect, draws.log_scales))
    return Draws(*map(np.concatenate, zip(*parts, strict=True)))


@pytest.mark.parametrize("name", MODELS)
def test_the_joint_distribution(name, monkeypatch):
    monkeypatch.setattr(working_model, "LEAST_RANDOM_EFFECTS", 3)
    monkeypatch.setattr(working_model, "DENSEST", 0.5)
    with pm.Model() as model:
        MODELS[name]()
    regression, rng = read_regression(model), np.random.default_rng(0)
    names, draws = (
        [v.name for v in model.free_RVs],
        chain_draws(regression, "censored" in name, rng),
    )
    ours = posterior_arrays(regression, draws, names, (1, STEPS), rng, map)
    prior = dict(
        zip(names, compile_program({}, model.free_RVs)(rng=rng, size=PRIOR_DRAWS), strict=True)
    )
    prior = {
        k: (np.sort(x, axis=0) if k == "c" else x).reshape(-1, PRIOR_DRAWS).T
        for k, x in prior.items()
    }
    ours = {k: x.reshape(STEPS, -1) for k, x in ours.items()}

    def features(values):
        """Each entry against its quartiles, for all the draws and for those with a full model."""
        tables = [values["gamma"], values["delta"]]
        for k in set(names) - {"gamma", "delta"}:
            tables += [values[k] < q for q in np.quantile(prior[k], [0.25, 0.75], axis=0)]
        table = np.hstack(tables)
        is_full = values["gamma"].all(axis=1, keepdims=True) & (values["delta"] == 1)
        return np.hstack([table, table * is_full]).astype(float)

    batches = features(ours).reshape(BATCHES, STEPS // BATCHES, -1).mean(axis=1)
    expected = features(prior)
    errors = np.hypot(stats.sem(batches), stats.sem(expected))
    scores = (batches.mean(axis=0) - expected.mean(axis=0)) / errors
    assert errors.max() < 0.04
    assert np.abs(scores).max() < 4.5
    assert np.sqrt(np.mean(scores**2)) < 2  # wide, since the scores are strongly correlated
