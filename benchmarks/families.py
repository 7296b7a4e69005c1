"""Logit and Gaussian fits of the sizes of `tall` and `wide`, on one thread, beside their peers."""

import argparse
from dataclasses import replace

import numpy as np
import pymc as pm

import pymc_sparsevb as svb
from benchmarks.peers import print_table, run_peer, timed
from pymc_sparsevb.simulate import sparse_probit
from tests.cases import load_case

PEERS = {"sparsevb": "run_sparsevb.py", "susie": "run_susie.R", "millipede": "run_millipede.py"}


def build(name, family):
    case, rng = load_case(name), np.random.default_rng(1)
    eta = case.X.to_numpy() @ sparse_probit(*case.X.shape, 0).effects
    y = (
        eta + rng.normal(size=len(eta))
        if family == "Gaussian"
        else 1 * (eta > rng.logistic(size=len(eta)))
    )
    with pm.Model() as model:
        effects = pm.Bernoulli("gamma", case.rho) * pm.Normal("beta", 0, case.sd)
        eta = pm.Data("X", case.X) @ effects
        if family == "Gaussian":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 2), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return replace(case, y=y), model


def main(interpreters):
    rows = []
    for family in ("logit", "Gaussian"):
        for name in ("tall", "wide"):
            case, model = build(name, family)
            options = {"model": model, "cores": 1, "progressbar": False}
            truth = svb.sample_gibbs(5000, var_names=["gamma"], random_seed=0, **options)[
                "selection"
            ]["pip"].values
            runs = [timed(svb.fit_mfvb, random_seed=seed, **options) for seed in range(8)][1:]
            ours = np.median([seconds for seconds, _ in runs])
            results = {"fit_mfvb": (ours, np.array([i["selection"]["pip"] for _, i in runs]))}
            for peer, script in PEERS.items():
                if interpreters[peer] and (peer != "susie" or family == "Gaussian"):
                    results[peer] = run_peer(interpreters[peer], script, case)
            rows += [
                [
                    family,
                    name,
                    peer,
                    f"{seconds:.3f}",
                    f"{seconds / ours:.1f}",
                    f"{np.abs(pip - truth).max():.2f}",
                ]
                for peer, (seconds, pip) in results.items()
            ]
    print_table(["family", "size", "fitter", "seconds", "/ ours", "pip error"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for peer in PEERS:
        parser.add_argument(f"--{peer}", help=f"a Python or Rscript that has {peer}")
    main(vars(parser.parse_args()))
