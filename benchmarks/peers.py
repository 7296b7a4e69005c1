"""Time a call of ours or of a peer, on one thread. The peers run in environments of their own."""

import argparse
import gc
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm

SCRIPTS = Path(__file__).parent / "scripts"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sparsevb", metavar="PYTHON", help="a Python that has sparsevb")
    parser.add_argument("--boom", metavar="RSCRIPT", help="an Rscript that has BoomSpikeSlab")
    parser.add_argument("--pymc", action="store_true", help="also run pm.sample, for some minutes")
    return parser.parse_args()


def timed(function, *arguments, **keywords):
    gc.collect()
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result


def run_peer(interpreter, script, case):
    """The seconds that the peer's own fitting call took, and its answer."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for field in ("X", "y", "rho", "sd"):
            np.savetxt(folder / f"{field}.txt", getattr(case, field))
        subprocess.run(
            [interpreter, SCRIPTS / script, folder], env=os.environ | ONE_THREAD, check=True
        )
        return float(np.loadtxt(folder / "seconds.txt")), np.loadtxt(folder / "answer.txt")


def run_pymc(model, chains=4, draws=1000):
    """Default chains, one after another, with PyTensor's cache already filled."""
    options = {"model": model, "cores": 1, "blas_cores": 1, "random_seed": 1, "quiet": True}
    pm.sample(2, tune=2, chains=1, compute_convergence_checks=False, **options)
    options |= {"tune": draws, "chains": chains, "compute_convergence_checks": False}
    return timed(pm.sample, draws, **options)


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
