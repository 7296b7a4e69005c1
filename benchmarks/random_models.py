"""Fit seeded random models, and compare their inclusion probabilities with the truth.

The exit status is 1 if a fit raises, if one is off by more than 0.08 without a warning, if 2% of
the fits warn, or if 2% of the errors in a band of probability exceed three stated errors.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np

from tests.random_models.generator import random_case
from tests.random_models.plans import KINDS
from tests.random_models.study import (
    BANDS,
    FITTERS,
    LARGEST_ERROR,
    bands,
    cached_truth,
    fit_case,
    judge,
)
from tests.random_models.wider import wider_case

FIT_HEADER = [
    "Fits",
    "Warned",
    "Worst error without a warning",
    f"Off by over {LARGEST_ERROR} without a warning",
    "Median seconds",
    "Worst seconds",
]
BAND_HEADER = [
    "True probability",
    "Indicators",
    "Beyond three stated errors",
    "Root-mean-square error",
    "Median stated error",
    "Median error of the truth",
]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="the number of models")
    parser.add_argument("--wider", action="store_true", help="the other responses and priors")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep the truths here")
    parser.add_argument("--fitter", choices=FITTERS, default="mfvb")
    parser.add_argument("--details", type=Path, metavar="FILE.csv", help="write a row for each fit")
    parser.add_argument("--truth-only", action="store_true", help="fill the cache and fit nothing")
    arguments = parser.parse_args()
    if arguments.count < 1 or arguments.first < 0:
        parser.error("--count must be positive, and --first can't be negative")
    if arguments.truth_only and not arguments.cache:
        parser.error("--truth-only needs --cache")
    return arguments


def fit_row(name, outcomes):
    quiet = [o.worst_error for o in outcomes if not (o.warned or o.failure)]
    seconds = [o.seconds for o in outcomes]
    return [
        name,
        len(outcomes),
        f"{np.mean([o.warned for o in outcomes]):.1%}",
        f"{np.max(quiet):.3f}" if quiet else "",
        sum(o.is_silently_wrong for o in outcomes),
        f"{np.median(seconds):.2f}",
        f"{max(seconds):.1f}",
    ]


def band_row(band):
    errors = band.root_mean_square, band.median_stated, band.median_truth_error
    share = f"{band.share_beyond:.1%}"
    return [f"{band.low} to {band.high}", band.count, share, *(f"{e:.5f}" for e in errors)]


def print_tables(outcomes):
    from benchmarks.peers import print_table

    features = sorted({feature for o in outcomes for feature in o.features})
    families = sorted({o.family for o in outcomes}, key=str.lower)
    tables = {
        "Design": {kind: [o for o in outcomes if o.kind == kind] for kind in KINDS}
        | {"missed by forward selection": [o for o in outcomes if o.truth.is_hidden]}
        | {"all": outcomes},
        "Family": {family: [o for o in outcomes if o.family == family] for family in families},
        "Feature": {name: [o for o in outcomes if name in o.features] for name in features},
    }
    for title, parts in tables.items():
        rows = [fit_row(name, part) for name, part in parts.items() if part]
        print_table([title, *FIT_HEADER], rows)
    print_table(BAND_HEADER, [band_row(band) for band in bands(outcomes)])


def record(outcome, path, is_first):
    """Add the fit's row at once, so that a long study can be followed, or cut short."""
    beyond = outcome.beyond_three_errors & outcome.within(BANDS[0][0], BANDS[-1][1])
    row = {
        "seed": outcome.seed,
        "description": outcome.description,
        "warned": int(outcome.warned),
        "seconds": f"{outcome.seconds:.3f}",
        "iterations": outcome.iterations,
        "worst_error": f"{outcome.worst_error:.5f}",
        "beyond_three_errors": beyond.sum(),
        "failure": outcome.failure,
    }
    with path.open("w" if is_first else "a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, row)
        if is_first:
            writer.writeheader()
        writer.writerow(row)


def main():
    arguments = parse_arguments()
    seeds = range(arguments.first, arguments.first + arguments.count)
    cases = map(wider_case if arguments.wider else random_case, seeds)
    if arguments.truth_only:
        for case in cases:
            cached_truth(case, arguments.cache)
        return 0
    outcomes = []
    for case in cases:
        outcomes.append(fit_case(case, arguments.fitter, arguments.cache))
        if arguments.details:
            record(outcomes[-1], arguments.details, is_first=len(outcomes) == 1)
    print_tables(outcomes)
    faults = judge(outcomes)
    for fault in faults:
        print("-", fault)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
