"""sample_gibbs beside other samplers, and cross_validate beside the same fits one by one."""

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

import pymc_sparsevb as svb
from benchmarks.peers import parse_arguments, print_table, run_peer, run_pymc, timed
from examples.simulation_study import PAPER_GRID, paper_model
from tests.cases import load_case

TRUE_EFFECTS = slice(4)


def least_ess(effects):
    """The smallest bulk effective sample size of the true effects in a (chain, draw, p) array."""
    draws = xr.Dataset({"effect": (("chain", "draw", "column"), effects[..., TRUE_EFFECTS])})
    return float(az.ess(draws)["effect"].min())


def effects_of(idata):
    return idata["posterior"]["gamma"].values * idata["posterior"]["beta"].values


def samplers(arguments):
    case, options = load_case("tall"), {"cores": 1, "progressbar": False, "random_seed": 1}
    svb.sample_gibbs(model=load_case("weak").model(), **options)
    seconds, idata = timed(svb.sample_gibbs, model=case.model(), **options)
    runs = {"sample_gibbs": (seconds, least_ess(effects_of(idata)))}
    if arguments.boom:
        seconds, draws = run_peer(arguments.boom, "run_boom.R", case)
        runs["BoomSpikeSlab"] = seconds, least_ess(draws[None])
    if arguments.pymc:
        seconds, idata = run_pymc(case.model())
        runs["pm.sample"] = seconds, least_ess(effects_of(idata))
    rates = {name: ess / seconds for name, (seconds, ess) in runs.items()}
    rows = [
        [
            name,
            f"{seconds:.2f}",
            f"{ess:.0f}",
            f"{rates[name]:.1f}",
            f"{rates['sample_gibbs'] / rates[name]:.0f}",
        ]
        for name, (seconds, ess) in runs.items()
    ]
    print_table(["sampler", "seconds", "least ESS", "per second", "ours / theirs"], rows)

    seconds, _ = timed(
        svb.sample_gibbs, 10_000, chains=1, model=load_case("wide").model(), **options
    )
    print(f"One chain of 11,000 sweeps on wide takes {seconds:.1f} s.\n")


def one_by_one(models, **options):
    for model in models:
        for rho in PAPER_GRID:
            pm.set_data({"rho": rho}, model=model)
            svb.fit_mfvb(model=model, **options)


def cross_validation():
    case, rows = load_case("tall"), []
    X, y, folds = case.X.to_numpy(), case.y, np.arange(len(case.y)) % 5
    whole = paper_model(X, y)
    models = [paper_model(X[folds != fold], y[folds != fold]) for fold in range(5)]
    svb.cross_validate(model=whole, progressbar=False)
    for method in ("calibrated", "mean-field", "paper"):
        for cores in (1, 2):
            options = {"method": method, "cores": cores, "progressbar": False, "random_seed": 1}
            together, _ = timed(svb.cross_validate, {"rho": PAPER_GRID}, model=whole, **options)
            apart, _ = timed(one_by_one, models, **options)
            rows.append(
                [method, cores, f"{together:.2f}", f"{apart:.2f}", f"{together / apart:.2f}"]
            )
    print_table(["method", "cores", "cross_validate", "one by one", "ratio"], rows)


if __name__ == "__main__":
    samplers(parse_arguments(__doc__))
    cross_validation()
