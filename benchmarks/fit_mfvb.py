"""Whole warm calls of fit_mfvb on one thread, beside its peers, with accuracy next to time."""

import os
import subprocess
import sys
import tempfile

import numpy as np

import pymc_sparsevb as svb
from benchmarks.peers import parse_arguments, print_table, run_peer, run_pymc, timed
from tests.cases import CASES, DATA, errors, load_case, load_reference, summarise_draws

SEEDS = range(1, 8)

# Prints how much longer the first call takes than the second, and the peak memory in MiB.
FRESH_PROCESS = """
import resource, sys
import pymc_sparsevb as svb
from benchmarks.peers import timed
from tests.cases import load_case
model = load_case(sys.argv[1]).model()
seconds = [timed(svb.fit_mfvb, model=model, cores=1, progressbar=False)[0] for _ in range(2)]
print(seconds[0] - seconds[1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def summarise_table(table):
    return table["pip"], table["mean"], table["sd"]


def run_ours(name, method):
    """The median time and the worst errors over the seeds."""
    model, times, found = load_case(name).model(), [], []
    for seed in SEEDS:
        options = {"model": model, "random_seed": seed, "cores": 1, "progressbar": False}
        seconds, idata = timed(svb.fit_mfvb, method, **options)
        times.append(seconds)
        found.append(errors(name, *summarise_table(svb.effects(idata))))
        del idata
    worst = {key: max(one[key] for one in found) for key in found[0]}
    return np.median(times), worst | {"sd_low": min(one["sd_low"] for one in found)}


def error_cells(found):
    if "mean" not in found:
        return [f"{found['pip']:.2f}", "", ""]
    sds = f"{found['sd_low']:.2f} to {found['sd_high']:.2f}"
    return [f"{max(found['pip'], 0):.2f}", f"{found['mean']:.2f}", sds]


def beside_peers(name, arguments):
    case, reference = load_case(name), load_reference(name)
    runs = {method: run_ours(name, method) for method in ("calibrated", "mean-field", "paper")}
    if arguments.sparsevb:
        seconds, pip = run_peer(arguments.sparsevb, "run_sparsevb.py", case)
        runs["sparsevb"] = seconds, {"pip": abs(pip - reference["pip"]).max()}
    if arguments.boom:
        seconds, draws = run_peer(arguments.boom, "run_boom.R", case)
        runs["BoomSpikeSlab"] = seconds, errors(name, *summarise_draws(draws != 0, draws))
    if arguments.pymc and name == "tall":
        seconds, idata = run_pymc(model := case.model())
        runs["pm.sample"] = seconds, errors(name, *summarise_table(svb.effects(idata, model=model)))
    for method, (seconds, found) in runs.items():
        ratios = (f"{seconds / runs[ours][0]:.1f}" for ours in ("calibrated", "mean-field"))
        yield [name, method, f"{seconds:.3f}", *ratios, *error_cells(found)]


def fresh_process(name, cache):
    command = [sys.executable, "-c", FRESH_PROCESS, name]
    output = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return map(float, output.split())


def main():
    arguments = parse_arguments(__doc__)
    # These come first, because a child process starts with its parent's peak memory.
    with tempfile.TemporaryDirectory() as cache:
        compiling, _ = fresh_process("tall", cache)
        loading, _ = fresh_process("tall", cache)
        _, memory = fresh_process("alzheimer_sparse", cache)
    print(f"The first call adds {compiling:.1f} s, and {loading:.2f} s in later processes.")
    print(f"A process that fits alzheimer_sparse peaks at {memory:.0f} MiB.\n")

    accuracy = ["pip error", "mean error", "sd ratio"]
    svb.fit_mfvb(model=load_case("weak").model(), progressbar=False)
    names = [name for name in CASES if "lsvt" not in name or (DATA / "lsvt.csv").exists()]
    runs = {name: run_ours(name, "calibrated") for name in names}
    rows = [
        [name, "{} x {}".format(*load_case(name).X.shape), f"{seconds:.2f}", *error_cells(found)]
        for name, (seconds, found) in runs.items()
    ]
    print_table(["case", "size", "seconds", *accuracy], rows)
    rows = [row for name in ("tall", "wide") for row in beside_peers(name, arguments)]
    print_table(["case", "fitter", "seconds", "/ default", "/ mean-field", *accuracy], rows)


if __name__ == "__main__":
    main()
