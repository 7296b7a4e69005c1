"""Whole warm calls of fit_im on one thread, beside pm.sample, a naive grid and batched NumPy.

python -m benchmarks.fit_im FOLDER, with the folder of examples/possibilistic.py.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from threadpoolctl import threadpool_limits

import pymc_sparsevb as svb
from benchmarks.peers import print_table, run_pymc, timed
from examples import possibilistic as paper
from pymc_sparsevb.fitters.questions.storage import recall

GRID = 50


def fit(model, **keywords):
    """The median of five calls, after one that warms up."""
    options = {"model": model, "cores": 1, "progressbar": False, **keywords}
    runs = [timed(svb.fit_im, random_seed=seed, **options) for seed in range(6)][1:]
    return np.median([seconds for seconds, _ in runs]), runs[0][1]


def against_the_grid(model):
    """The naive contour gets the simulations at each point that make it as precise as the fit."""
    seconds, idata = fit(model)
    table = svb.confidence_interval(idata, level=0.99, simultaneous=True)
    grid = np.meshgrid(*np.linspace(table["lower"], table["upper"], GRID, axis=1))
    values = dict(zip(table.index, grid, strict=True))
    seconds += timed(svb.contour, idata, values)[0]
    count = int(0.25 / idata.attrs["largest_contour_mcse"] ** 2)
    # Every 25th point stands for the grid.
    some = np.column_stack([axis.ravel()[7::25] for axis in grid])
    statistic, rng = recall(idata, None).contour.statistic, np.random.default_rng(0)
    naive = sum(timed(statistic.simulate, point[None], count, rng, 1e-3)[0] for point in some)
    return seconds, 25 * naive


def batched_numpy(X, beta, count, rng):
    counts = rng.poisson(np.exp(X @ beta), (count, len(X)))
    products = (X[:, :, None] * X[:, None, :]).reshape(len(X), -1)
    betas, step = np.tile(beta, (count, 1)), np.inf
    while np.abs(step).max() > 1e-3:
        means = np.exp(betas @ X.T)
        information = (means @ products).reshape(count, len(beta), -1)
        step = np.linalg.solve(information, ((counts - means) @ X)[..., None])[..., 0]
        betas += step


def against_numpy(crabs, idata, count=2000):
    statistic, rng = recall(idata, None).contour.statistic, np.random.default_rng(0)
    X = np.c_[np.ones(len(crabs)), crabs[["weight", "width"]]]
    ours = [
        timed(statistic.simulate, statistic.centre[None], count, rng, 1e-3)[0] for _ in range(9)
    ]
    theirs = [timed(batched_numpy, X, statistic.centre, count, rng)[0] for _ in range(9)]
    return np.median(ours) / count, np.median(theirs) / count


def other_models(folder, rng):
    x, X = rng.normal(size=100), pd.DataFrame(rng.normal(size=(1000, 19)))
    with pm.Model() as robust:
        mean = pm.Flat("a") + pm.Flat("b") * x
        pm.StudentT("y", 4, mu=mean, sigma=pm.HalfFlat("s"), observed=x + rng.standard_t(4, 100))
    with pm.Model() as counts:
        mean = pm.math.exp(pm.Flat("a") + pm.Flat("b") * x)
        y = rng.negative_binomial(2, 0.3, 100)
        pm.NegativeBinomial("y", mu=mean, alpha=pm.HalfFlat("alpha"), observed=y)
    atrazine = paper.load("atrazine", folder)
    yield "Student t regression, n = 100", robust, {}
    yield "Negative binomial regression, n = 100", counts, {}
    yield (
        "Poisson, 20 coefficients, n = 1000",
        paper.poisson_model(X, rng.poisson(np.exp(X[0] / 2))),
        {},
    )
    yield (
        "Gamma mean",
        paper.gamma_model(paper.load("mouse_survival", folder)["time"]),
        {"interest": "mean"},
    )
    yield "Quantile", paper.quantile_model(rng.gamma(4, 1, 100)), {"resample": "bootstrap"}
    yield "Atrazine", paper.censored_model(atrazine["concentration"], atrazine["censored"]), {}
    for n in (50, 500):
        model = paper.means_model(paper.sparse_means(n) + rng.normal(size=n))
        for method in ("stitched", "boundary"):
            yield f"Lasso, n = {n}, {method}", model, {"penalty": "prior", "method": method}


def main(folder):
    rng, crabs, rows = np.random.default_rng(0), paper.load("crabs", folder), []
    models = {
        "Correlation, n = 50": paper.correlation_model(paper.correlated_pairs(50, rng)),
        "Crabs": paper.poisson_model(crabs[["weight", "width"]], crabs["satellites"]),
    }
    for name, model in models.items():
        seconds, idata = fit(model)
        rows.append((name, "pm.sample", seconds, run_pymc(model)[0]))
    rows.append(("One refit of the crabs", "batched NumPy", *against_numpy(crabs, idata)))
    logistic = paper.logistic_model(paper.load("chloracetic", folder))
    rows.append((f"Mice, on a {GRID} x {GRID} grid", "naive grid", *against_the_grid(logistic)))
    print_table(
        ["Problem", "Against", "Ours (s)", "Theirs (s)", "Ratio"],
        [(name, peer, f"{a:.2g}", f"{b:.2g}", f"{b / a:.0f}") for name, peer, a, b in rows],
    )
    print_table(
        ["Problem", "Seconds"],
        [
            (name, f"{fit(model, **keywords)[0]:.2f}")
            for name, model, keywords in other_models(folder, rng)
        ],
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
