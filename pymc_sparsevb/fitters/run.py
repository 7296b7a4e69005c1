"""What all fitters share: the keywords of pm.sample, threads, progress and the result's stamp."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_sparsevb.arrays import Array
from pymc_sparsevb.compat import Result, make_result
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.results.groups import (
    FORMAT_VERSION,
    data_groups,
    draw_totals,
    model_dataset,
    sample_stats,
)
from pymc_sparsevb.results.posterior import draw_sizes, posterior_arrays
from pymc_sparsevb.runtime.arguments import Seed, as_integer, whole_number
from pymc_sparsevb.runtime.progress import Report, progress_bar
from pymc_sparsevb.runtime.workers import Workers, open_workers
from pymc_sparsevb.selection.problem.posterior import Draws
from pymc_sparsevb.version import __version__

MOST_DRAW_BYTES = 2 * 2**30  # beyond this a result is more likely a mistake than a wish
DEFAULT_CHAINS = MOST_DEFAULT_CORES = 4  # as in pm.sample


@dataclass(frozen=True)
class Call:
    """One call of a fitter."""

    model: pm.Model
    chains: int
    draws: int
    names: list[str]
    seed: int
    rng: np.random.Generator
    workers: Workers
    report: Report
    started: float


@contextmanager
def start_run(
    model: pm.Model | None,
    draws: int,
    chains: int | None,
    random_seed: Seed,
    progressbar: bool,
    var_names: Sequence[str] | None,
    cores: int | None,
) -> Iterator[Call]:
    """Check the keywords, then hold the threads and the progress bar while the fitter works."""
    started = time.perf_counter()
    model = pm.modelcontext(model)
    draws = whole_number("draws", draws, least=0)
    chains = whole_number("chains", DEFAULT_CHAINS if chains is None else chains, least=1)
    names = _stored_names(model, var_names)
    seed = as_integer(random_seed)
    # Most of a large result is prior draws, and SFC64 makes them fastest.
    rng = np.random.Generator(np.random.SFC64(seed))
    with start_workers(cores, progressbar) as (threads, report):
        yield Call(model, chains, draws, names, seed, rng, threads, report, started)


@contextmanager
def start_workers(cores: int | None, progressbar: bool) -> Iterator[tuple[Workers, Report]]:
    cores = whole_number(
        "cores", min(os.cpu_count() or 1, MOST_DEFAULT_CORES) if cores is None else cores, least=1
    )
    with open_workers(cores) as threads, progress_bar(bool(progressbar)) as report:
        yield threads, report


def check_draws(run: Call, sizes: Mapping[str, int]) -> None:
    """Refuse, before any work, a call whose draws would not fit in memory.

    `sizes` has the number of entries in one draw of each stored variable.
    """
    each = 8 * run.chains * sum(sizes.values())
    if each * run.draws > MOST_DRAW_BYTES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise ValueError(
            f"{run.chains * run.draws:,} draws would take {each * run.draws / 2**30:.1f} GiB, and "
            f"the limit is {MOST_DRAW_BYTES / 2**30:g} GiB. Pass draws={MOST_DRAW_BYTES // each} "
            "or fewer (draws=0 still gives the summaries), or leave the largest variables, "
            f"{quoted(largest)}, out of var_names=."
        )


def check_regression_draws(run: Call, regression: Regression) -> None:
    if run.draws:
        check_draws(run, draw_sizes(regression, run.names))


def package_regression(
    run: Call,
    regression: Regression,
    effects: Draws,
    groups: Mapping[str, xr.Dataset],
    attrs: Mapping[str, Any],
) -> Result:
    """The result of a selection method, with its draws as those of the user's own variables."""
    arrays, shape = {}, (run.chains, run.draws)
    if run.draws:
        graph = regression.graph
        hidden = [name for name, each in graph.auxiliary.items() if each.source in run.names]
        names = run.names + hidden
        arrays = posterior_arrays(regression, effects, names, shape, run.rng, run.workers.map)
        # The summaries come from more than the draws, and hold only while those are unchanged.
        totals = draw_totals({k: x for k, x in arrays.items() if k in graph.free | graph.declared})
        groups["selection"].attrs.update(draw_totals=json.dumps(totals), n_draws=prod(shape))
        if hidden:
            draws = {name: arrays.pop(name) for name in hidden}
            groups = {**groups, "auxiliary": model_dataset(run.model, draws, ("chain", "draw"))}
        if len(effects.log_densities) or not attrs["converged"]:
            stats = sample_stats(regression, effects, shape, converged=bool(attrs["converged"]))
            groups = {"sample_stats": stats, **groups}
    return package(run, arrays, regression.observations, groups, attrs)


def package(
    run: Call,
    draws: Mapping[str, Array],
    observations: Mapping[str, Array],
    groups: Mapping[str, xr.Dataset],
    attrs: Mapping[str, Any],
) -> Result:
    """The result: the posterior, the fitter's own groups and the data, all with the same attrs."""
    groups = {**groups, **data_groups(run.model, observations)}
    if run.draws:
        groups = {"posterior": model_dataset(run.model, draws, ("chain", "draw")), **groups}
    attrs = {
        "created_at": datetime.now(UTC).isoformat(),
        "inference_library": "pymc_sparsevb",
        "inference_library_version": __version__,
        "format_version": FORMAT_VERSION,
        "random_seed": run.seed,
        "sampling_time": time.perf_counter() - run.started,
        **attrs,
    }
    for group in groups.values():
        group.attrs.update(attrs)
    return make_result(groups, attrs)


def _stored_names(model: pm.Model, var_names: Sequence[str] | None) -> list[str]:
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    if var_names is None:
        return names
    wanted = [var_names] if isinstance(var_names, str) else list(var_names)
    if unknown := [name for name in wanted if name not in names]:
        raise ValueError(
            f"var_names has {quoted(unknown)}, but the model's free variables and "
            f"Deterministics are {quoted(names, limit=20)}."
        )
    return [name for name in names if name in wanted]
