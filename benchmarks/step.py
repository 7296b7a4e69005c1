"""`SpikeSlabStep` beside PyMC's own steps, by effective draws per second of whole calls."""

import argparse

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

import pymc_sparsevb as svb
from benchmarks.peers import print_table, timed

N, GROUPS, TRUE_EFFECTS = 500, 25, np.array([0.6, -0.5, 0.4, 0.3])
K = len(TRUE_EFFECTS)


def effects(shape):
    gamma = pm.Bernoulli("gamma", pm.Beta("rho", 1, 50), shape=shape)
    return gamma * pm.Normal("beta", 0, pm.HalfNormal("tau", 1), shape=shape)


def zero_inflated(X, rng):
    group = np.arange(N) % GROUPS
    mean = np.exp(1 + X[:, :K] @ TRUE_EFFECTS + rng.normal(0, 0.5, GROUPS)[group])
    y = rng.negative_binomial(4, 4 / (4 + mean)) * (rng.random(N) < 0.75)
    own = pm.Normal("u", 0, pm.HalfNormal("sd", 1), shape=GROUPS)[group]
    mean = pt.exp(pm.Normal("a", 0, 3) + own + X @ effects(X.shape[1]))
    psi, alpha = pm.Beta("psi", 2, 2), pm.Gamma("alpha", 2, 0.5)
    pm.ZeroInflatedNegativeBinomial("y", psi, mu=mean, alpha=alpha, observed=y)


def three_classes(X, rng):
    logits = np.c_[np.zeros(N), 3 * X[:, :K] @ np.c_[TRUE_EFFECTS, TRUE_EFFECTS[::-1]]]
    y = (logits + rng.gumbel(size=(N, 3))).argmax(axis=1)
    logits = pm.Normal("a", 0, 3, shape=2) + X @ effects((X.shape[1], 2))
    pm.Categorical("y", logit_p=pt.concatenate([pt.zeros((N, 1)), logits], axis=1), observed=y)


def trend(X, rng):
    y = rng.normal(0, 0.15, N).cumsum() + X[:, :K] @ TRUE_EFFECTS + rng.normal(0, 0.7, N)
    drift, start = pm.HalfNormal("drift", 0.3), pm.Normal.dist(0, 5)
    level = pm.GaussianRandomWalk("level", 0, drift, init_dist=start, shape=N)
    pm.Normal("y", level + X @ effects(X.shape[1]), pm.HalfNormal("sigma", 2), observed=y)


MODELS = {"zero-inflated": zero_inflated, "three classes": three_classes, "trend": trend}


def build(name, n_columns):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        MODELS[name](rng.normal(size=(N, n_columns)), rng)
    return model


def least_ess(idata):
    """Over the true effects and every scalar variable; and which of those it is."""
    posterior = idata["posterior"]
    draws = {name: each for name, each in posterior.data_vars.items() if each.ndim == 2}
    true = (posterior["gamma"].values[:, :, :K] * posterior["beta"].values[:, :, :K]).copy()
    draws["effects"] = ("chain", "draw", "effect"), true.reshape(*true.shape[:2], -1)
    sizes = az.ess(xr.Dataset(draws))
    return min((float(sizes[name].min()), name) for name in sizes.data_vars)


def sample(model, with_step, draws):
    step = svb.SpikeSlabStep(model=model) if with_step else None
    options = {"chains": 1, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(draws, tune=draws, step=step, model=model, **options)


def main(arguments):
    rows = []
    for n_columns in arguments.columns:
        for name in arguments.models:
            model, row, rates = build(name, n_columns), [name, n_columns], []
            for with_step in (True, False):
                seconds, idata = timed(sample, model, with_step, arguments.draws)
                size, slowest = least_ess(idata)
                row += [f"{seconds:.0f}", f"{size:.0f} ({slowest})"]
                rates.append(size / seconds)
            rows.append([*row, f"{rates[0] / rates[1]:.0f}"])
    header = ["seconds", "least ESS", "plain seconds", "plain least ESS", "ours / plain"]
    print_table(["model", "columns", *header], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, nargs="+", default=[300], help="2000 takes hours")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--draws", type=int, default=1000, help="and as many for tuning")
    main(parser.parse_args())
