"""How often the rows of confidence_interval cover the truth, with default settings.

Data set k of a case has the seed (SEED, the checksum of the case's name, k). The exit status is 1
if a row covers more than three standard errors below its level, or all rows pooled more than two.
A fit that fails counts as a miss.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
import pymc as pm
from joblib import Parallel, delayed

import pymc_sparsevb as svb
from benchmarks.coverage_cases import CASES
from benchmarks.peers import print_table

SEED = 1
LEVELS = (0.9, 0.95)


def one_data_set(name, number, seed):
    """A record for each row and level."""
    declare, kind, keywords = CASES[name]
    rng, started = np.random.default_rng([seed, crc32(name.encode()), number]), time.perf_counter()
    with pm.Model(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", svb.ConvergenceWarning)
        truths, tables, failure = declare(rng), {}, ""
        try:
            idata = svb.fit_im(draws=0, random_seed=rng, progressbar=False, cores=1, **keywords)
            tables = {
                level: svb.confidence_interval(idata, list(truths), level) for level in LEVELS
            }
        except ValueError as error:
            failure = str(error)
    shared = {
        "kind": kind,
        "case": name,
        "number": number,
        "failure": failure,
        "warned": any(each.category is svb.ConvergenceWarning for each in caught),
        "seconds": time.perf_counter() - started,
    }
    records = []
    for row, truth in truths.items():
        for level in LEVELS:
            ends = tables[level].loc[row, ["lower", "upper"]] if tables else [np.nan] * 2
            lower, upper = ends
            found = {"lower": lower, "upper": upper, "covers": lower <= truth <= upper}
            records.append(shared | {"row": row, "level": level} | found)
    return records


def report(records):
    """Print the table, and return whether the coverage holds."""
    lines, holds = [], True
    for (kind, name, row), part in records.groupby(["kind", "case", "row"], sort=False):
        shares = part.groupby("level")["covers"].mean()
        levels = shares.index.to_numpy()
        errors = np.sqrt(levels * (1 - levels) / part["number"].nunique())
        holds &= bool((shares >= levels - 3 * errors).all())
        troubles = (part["failure"].ne("").mean(), part["warned"].mean())
        lines.append([kind, name, f"`{row}`", *(f"{100 * x:.0f}" for x in (*shares, *troubles))])
    print_table(["Kind", "Case", "Row", "Covers at 90%", "At 95%", "Refused", "Warned"], lines)
    for level, part in records.groupby("level"):
        share, error = part["covers"].mean(), np.sqrt(level * (1 - level) / len(part))
        holds &= share >= level - 2 * error
        print(f"Pooled at {level:.0%}: {share:.1%} of {len(part)}, standard error {error:.1%}")
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="data sets for each case")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--only", default="", help="a part of the cases' names")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--details", type=Path, metavar="FILE.csv", help="write every interval")
    arguments = parser.parse_args()
    names = [name for name in CASES if arguments.only in name]
    tasks = (
        delayed(one_data_set)(name, number, arguments.seed)
        for number in range(arguments.count)
        for name in names
    )
    records = []
    for done, some in enumerate(Parallel(arguments.jobs, return_as="generator")(tasks), 1):
        records += some
        if arguments.details and done % len(names) == 0:
            pd.DataFrame(records).to_csv(arguments.details, index=False)
    return int(not report(pd.DataFrame(records)))


if __name__ == "__main__":
    sys.exit(main())
