"""Choose among the ways to search the models, and run one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.averaging import adaptive
from pymc_sparsevb.selection.averaging.enumeration import can_sweep, enumerate_models
from pymc_sparsevb.selection.averaging.mc3 import walk
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import ModelSpace, count_models

# In nanoseconds: what "auto" will spend on enumerating, and the most that is allowed.
BRIEF, LONGEST = 1.2e9, 3.6e12
DEFAULT_MODELS, DEFAULT_UPDATE = 2**16, 500
MOST_NODES = 100_000_000


@dataclass(frozen=True)
class SearchPlan:
    method: str
    n_models: int | None
    start: str | Floats | None  # a chance for each unit
    update_every: int | None
    chains: int
    find_modes: Callable[[], Flags]  # only a Markov chain needs them


def search(
    space: ModelSpace,
    plan: SearchPlan,
    n_draws: int,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> tuple[Average, str]:
    """The average, and the name of the search that gave it."""
    each, units = _nanoseconds(space), len(space.log_odds)
    if plan.method in ("auto", "enumerate"):
        most = plan.n_models or (BRIEF if plan.method == "auto" else LONGEST) / each
        if count_models(space, most) <= max(most, 1):
            return enumerate_models(space, n_draws, rng, mapper, report), "enumerate"
        if plan.method == "auto":
            shape = plan.chains, n_draws // plan.chains
            return walk(space, plan.find_modes(), shape, rng, mapper, report, plan.n_models), "mcmc"
        raise ValueError(
            f"Enumerating the models of {units} indicators would take over an hour. Set max_size, "
            'or use method="auto".'
        )

    wanted = plan.n_models or min(DEFAULT_MODELS, MOST_NODES // (10 * units + 1))
    n_models = int(min(wanted, count_models(space, wanted)))
    every = plan.update_every or DEFAULT_UPDATE
    if max(n_models, every * (plan.method == "hybrid")) * units > MOST_NODES:
        raise ValueError(f"With {units} indicators, n_models can be at most {MOST_NODES // units}.")
    sample = adaptive.sample_adaptively if plan.method == "bas" else adaptive.sample_hybrid
    chances = _start(space, plan, rng, mapper, report)
    average = sample(space, chances, n_models, every, n_draws, rng, report)
    is_all = average.n_models >= count_models(space, average.n_models)
    return replace(average, mass_found=1.0 if is_all else np.nan), plan.method


def _nanoseconds(space: ModelSpace) -> float:
    """Roughly, for one model of an enumeration."""
    if can_sweep(space):
        return 70.0
    size = space.starts[0] + min(len(space.costs) / 2, space.most_units) + 2
    steps = 5 if len(space.rows.counts) else 1 + bool(space.reference.columns.size)
    return 1000 + steps * space.design.columns.shape[1] * (size**2 / 4 + 8 * (steps == 5))


def _start(
    space: ModelSpace,
    plan: SearchPlan,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> Floats:
    units, start = len(space.log_odds), plan.start
    if start is not None and not isinstance(start, str):
        return start
    if start in (None, "uniform") or not units:
        return np.full(units, 0.5)
    if start == "p-values":
        return adaptive.calibrated_p_values(space)
    pilot = walk(space, plan.find_modes(), (1, 0), rng, mapper, report, budget=500 * units)
    inclusion = pilot.sums[0, space.starts[:-1]]
    return np.clip(inclusion, adaptive.LEAST_CHANCE, 1 - adaptive.LEAST_CHANCE)
