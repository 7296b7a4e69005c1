"""Fasano and Rebaudo's simulation study, with their method, our default and exact MCMC.

Their method chooses rho by their cross-validation and predicts by their plug-in. The other two
are given rho = 0.05, untuned, and average their predictions over the posterior. The sampler runs
as theirs did: one chain, 10,000 sweeps after 1,000.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from joblib import Parallel, delayed

import pymc_sparsevb as svb
from pymc_sparsevb.simulate import sparse_probit

SCENARIOS = [(1000, 200), (500, 1000)]
PAPER_GRID = np.arange(1, 11) / 20


def paper_model(X, y):
    """The paper's prior: the slab's variance is 25 / (rho p)."""
    with pm.Model() as model:
        rho = pm.Data("rho", 0.05)
        gamma = pm.Bernoulli("gamma", rho, shape=X.shape[1])
        beta = pm.Normal("beta", 0, pm.math.sqrt(25 / (rho * X.shape[1])), shape=X.shape[1])
        pm.Bernoulli("y", svb.invprobit(pm.Data("X", X) @ (gamma * beta)), observed=y)
    return model


def replicate(size, seed):
    """One row of scores for each method, and the inclusion probabilities behind them."""
    data = sparse_probit(*size, seed)
    options = {"random_seed": seed, "progressbar": False, "cores": 1}
    with paper_model(data.X, data.y):
        fits = {
            "default": svb.fit_mfvb(**options),
            "sample_gibbs": svb.sample_gibbs(10_000, chains=1, **options),
        }
        rho = svb.cross_validate({"rho": PAPER_GRID}, method="paper", **options)["rho"][0]
        pm.set_data({"rho": rho})
        fits = {"paper": svb.fit_mfvb("paper", **options), **fits}
        predictions = {
            method: svb.predict(fit, {"X": data.X_test}, plug_in=method == "paper")["mean"].values
            for method, fit in fits.items()
        }

    active, rows = data.effects != 0, []
    for method, fit in fits.items():
        pip, p = fit["selection"]["pip"].values, predictions[method]
        # 1 - p rounds to zero for a sure prediction, and one such miss would be infinitely bad.
        likelihood = np.maximum(np.where(data.y_test, p, 1 - p), 1e-16)
        rows.append(
            {
                "scenario": "n = {}, p = {}".format(*size),
                "method": method,
                "true positive %": 100 * np.mean(pip[active] > 0.5),
                "true negative %": 100 * np.mean(pip[~active] <= 0.5),
                "test deviance": -2 * np.log(likelihood).sum(),
                "seconds": fit.attrs["sampling_time"],
                "rho": rho if method == "paper" else 0.05,
                "pip": pip,
                "effects": data.effects,
                "ess": fit["selection"]["ess"].values[active] if "ess" in fit["selection"] else [],
            }
        )
    return rows


def plot(results):
    """Inclusion probability against true effect, and the sampler's effective sample sizes."""
    scenarios = results.groupby("scenario", sort=False)
    figure, axes = plt.subplots(
        len(scenarios), 4, figsize=(12, 3 * len(scenarios)), layout="constrained", squeeze=False
    )
    jitter = np.random.default_rng(0)
    for (scenario, rows), panels in zip(scenarios, axes, strict=True):
        for (method, runs), ax in zip(rows.groupby("method", sort=False), panels, strict=False):
            effects, pip = np.concatenate(list(runs["effects"])), np.concatenate(list(runs["pip"]))
            ax.plot(effects + jitter.uniform(-0.07, 0.07, len(pip)), pip, ".", alpha=0.3, ms=3)
            ax.set(title=method, xlabel="True effect", ylim=(-0.03, 1.03))
        panels[0].set_ylabel(f"{scenario}\nInclusion probability")
        ess = np.concatenate(list(rows["ess"]))
        panels[3].hist(ess[np.isfinite(ess)], bins=30)
        panels[3].set(title="sample_gibbs", xlabel="Effective draws of true effects")
    return figure


def main(replicates=50, figure=None, scenarios=SCENARIOS, jobs=-1):
    tasks = (delayed(replicate)(size, seed) for size in scenarios for seed in range(replicates))
    results = pd.DataFrame([row for rows in Parallel(jobs)(tasks) for row in rows])
    scores = results.drop(columns=["pip", "effects", "ess"])
    groups = scores.groupby(["scenario", "method"], sort=False)
    print(f"Mean (sd) over {replicates} replicates")
    means, sds = (table.map("{:.2f}".format) for table in (groups.mean(), groups.std()))
    print((means + " (" + sds + ")").to_string())
    for scenario, rows in results.groupby("scenario", sort=False):
        low, median = np.nanquantile(np.concatenate(list(rows["ess"])), [0, 0.5])
        print(f"{scenario}: effective draws of a true effect, least {low:.0f}, median {median:.0f}")
    if figure:
        plot(results).savefig(figure, dpi=90)
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=50)
    parser.add_argument("--figure", type=Path, help="where to save the plot")
    main(**vars(parser.parse_args()))
