"""The hybrid paper's two experiments: adaptive sampling, the hybrid and the default, at p = 15.

Every method is measured against the enumeration of the same simulated data.
"""

import argparse

import numpy as np
import pandas as pd
import pymc as pm

import pymc_sparsevb as svb
from examples.averaging import linear_model


def first_experiment(rng):
    X = rng.normal(size=(100, 15))
    X[:, 8] = 0.99 * X[:, 1] + np.sqrt(1 - 0.99**2) * X[:, 8]
    slopes = np.zeros(15)
    slopes[[0, 1, 2, 3, 8]] = -0.48, 8.72, -1.76, -1.87, 4.00
    return linear_model(pd.DataFrame(X), 2 + X @ slopes + rng.normal(size=100), g=100), 500


def second_experiment(rng):
    """The paper's prior on the noise is lost in our copy, so its scale of 1 is our own choice."""
    X = rng.normal(size=(50, 15))
    X[:, 10:] += (X[:, :5] @ [0.3, 0.5, 0.7, 0.9, 1.1])[:, None]
    y = 4 + X[:, [0, 4, 6, 10, 12]] @ [2, -1, 1.5, 1, 0.5] + rng.normal(0, 2.5, 50)
    with pm.Model() as model:
        gamma = pm.Bernoulli("gamma", 0.5, shape=15)
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 7 / 2, 1))
        effects = gamma * svb.GPrior("beta", X, gamma, sigma, g=50)
        pm.Normal("y", pm.Normal("alpha", 0, 50 * sigma) + X @ effects, sigma, observed=y)
    return model, 200


def one_repeat(experiment, seed):
    model, every = experiment(np.random.default_rng(seed))
    options = {"model": model, "random_seed": seed, "cores": 1, "progressbar": False, "draws": 0}
    exact = svb.fit_bas("enumerate", **options)
    fitted = svb.predict(exact, model=model, plug_in=True)["mean"]
    searches = [(method, count) for count in (2000, 3000) for method in ("bas", "hybrid")]
    for method, count in [*searches, ("auto", None)]:
        idata = svb.fit_bas(method, count, update_every=every if count else None, **options)
        gaps = svb.predict(idata, model=model, plug_in=True)["mean"] - fitted
        yield {
            "experiment": experiment.__name__.split("_")[0],
            "draws": count or 2**15,
            "method": method,
            "mass found": float(np.exp(idata["models"]["log_mass"] - exact["models"]["log_mass"])),
            "pip error": float(np.abs(idata["selection"]["pip"] - exact["selection"]["pip"]).max()),
            "prediction error": float(np.sqrt((gaps**2).mean())),
            "ms": 1000 * idata.attrs["sampling_time"],
        }


def main(repeats=100):
    rows = [
        row
        for e in (first_experiment, second_experiment)
        for s in range(repeats)
        for row in one_repeat(e, s)
    ]
    groups = pd.DataFrame(rows).groupby(["experiment", "draws", "method"])
    table = groups.mean().assign(ms=groups["ms"].median())
    print(table.round(5).to_string())
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    main(**vars(parser.parse_args()))
