"""Whole warm calls of fit_bas on one thread, beside R's BMS."""

import argparse
import json
import resource
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import pymc_sparsevb as svb
from benchmarks.peers import print_table, run_peer, timed
from examples.averaging import growth, linear_model

REFERENCE = (
    Path(__file__).parents[1] / "tests/reference/averaging/datafls_g-prior_uniform_mcmc.json"
)


def simulated(p):
    rng = np.random.default_rng(p)
    X = rng.normal(size=(100, p)) + rng.normal(size=(100, 1))
    return SimpleNamespace(
        X=X, y=X[:, :5] @ [1, -1, 0.5, 0.3, 0.2] + rng.normal(size=100), rho=[0.5], sd=[1]
    )


def fit(model, method, repeats=7):
    """The median time, and every run's inclusion probabilities."""
    options = {"model": model, "cores": 1, "progressbar": False}
    runs = [timed(svb.fit_bas, method, random_seed=seed, **options) for seed in range(repeats + 1)][
        1:
    ]
    return np.median([s for s, _ in runs]), np.array([i["selection"]["pip"][:-1] for _, i in runs])


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(path, rscript):
    imported, large, case, rows = megabytes(), simulated(25), simulated(20), []
    seconds = fit(linear_model(pd.DataFrame(large.X), large.y, 100), "enumerate", repeats=1)[0]
    rows.append(("2^25 models", seconds, f"{megabytes() - imported:.0f} MiB above the import"))
    for g in ("hyper-g", 100):
        seconds, pips = fit(linear_model(pd.DataFrame(case.X), case.y, g), "enumerate")
        rows.append((f"2^20 models, g = {g}", seconds, ""))
    if rscript:
        theirs, answer = run_peer(rscript, "run_bms.R", case)
        gap = np.abs(answer - pips[0]).max()
        rows.append(
            (
                "The same by BMS",
                theirs,
                f"{theirs / seconds:.0f} times ours; they differ by {gap:.0e}",
            )
        )
    if path:
        seconds, pips = fit(linear_model(*growth(path), 1681), "auto", repeats=20)
        errors = np.abs(pips - list(json.loads(REFERENCE.read_text())["pip"].values())).max(axis=1)
        rows.append(
            (
                "Growth, p = 41",
                seconds,
                f"largest error {np.median(errors):.3f}, at worst {errors.max():.3f}",
            )
        )
    print_table(
        ["Problem", "Seconds", "Also"], [(name, f"{s:.3g}", note) for name, s, note in rows]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="the growth data")
    parser.add_argument("--rscript", help="an Rscript that has BMS")
    main(**vars(parser.parse_args()))
