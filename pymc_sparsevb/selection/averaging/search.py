"""Choose among the ways to search the models, and run one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.runtime.progress import Report
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.averaging import adaptive
from pymc_sparsevb.selection.averaging.enumeration import can_sweep, enumerate_models
from pymc_sparsevb.selection.averaging.group_prior import count_models
from pymc_sparsevb.selection.averaging.mc3 import sample_models
from pymc_sparsevb.selection.averaging.scoring import Average
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.sums import INCLUSION

# In nanoseconds: what "auto" will spend on enumerating, and the most that is allowed.
BRIEF, LONGEST = 1.2e9, 3.6e12
DEFAULT_MODELS, DEFAULT_UPDATE = 2**16, 500  # as the docstring of fit_bas gives them
# Of the tree for sampling without replacement, at 20 bytes each. By default it takes a tenth.
MOST_NODES, DEFAULT_THRIFT = 100_000_000, 10
PILOT_STEPS = 500  # for each group, of the chains that give a first guess at the probabilities
# Measured roughly, in nanoseconds: a swept model, a listed one's overhead, and one row's table.
SWEPT_MODEL, LISTED_MODEL, TABLE_ROW = 70.0, 1000, 8
USUAL_NEWTON_STEPS = 5


@dataclass(frozen=True)
class SearchPlan:
    method: str
    n_models: int | None
    start: str | Floats | None  # a probability for each group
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
    each, n_groups = _nanoseconds(space), space.n_groups
    if plan.method in ("auto", "enumerate"):
        most = plan.n_models or (BRIEF if plan.method == "auto" else LONGEST) / each
        if count_models(space.prior, most) <= max(most, 1):
            return enumerate_models(space, n_draws, rng, mapper, report), "enumerate"
        if plan.method == "auto":
            shape = plan.chains, n_draws // plan.chains
            return sample_models(
                space, plan.find_modes(), shape, rng, mapper, report, plan.n_models
            ), "mcmc"
        raise ValueError(
            f"Enumerating the models of {n_groups} indicators would take over an hour. Set "
            'max_size, or use method="auto".'
        )

    if space.prior.dependence.heredity is not None:
        raise UnsupportedModelError(
            f'method="{plan.method}" samples the indicators independently, and heredity would '
            'forbid nearly every model that it drew. Use method="auto".'
        )
    wanted = plan.n_models or min(DEFAULT_MODELS, MOST_NODES // (DEFAULT_THRIFT * n_groups + 1))
    n_models = int(min(wanted, count_models(space.prior, wanted)))
    every = plan.update_every or DEFAULT_UPDATE
    if max(n_models, every * (plan.method == "hybrid")) * n_groups > MOST_NODES:
        raise ValueError(
            f"With {n_groups} indicators, n_models can be at most {MOST_NODES // n_groups}."
        )
    sample = adaptive.sample_adaptively if plan.method == "bas" else adaptive.sample_hybrid
    probabilities = _start(space, plan, rng, mapper, report)
    average = sample(space, probabilities, n_models, every, n_draws, rng, report)
    is_all = average.n_models >= count_models(space.prior, average.n_models)
    return replace(average, mass_found=1.0 if is_all else np.nan), plan.method


def _nanoseconds(space: ModelSpace) -> float:
    """Roughly, for one model of an enumeration."""
    if can_sweep(space):
        return SWEPT_MODEL
    size = space.starts[0] + min(len(space.costs) / 2, space.prior.max_size) + 2
    is_iterated = len(space.rows.counts) > 0
    steps = USUAL_NEWTON_STEPS if is_iterated else 1 + bool(space.reference.columns.size)
    each_row = size**2 / 4 + TABLE_ROW * is_iterated
    return LISTED_MODEL + steps * space.design.columns.shape[1] * each_row


def _start(
    space: ModelSpace,
    plan: SearchPlan,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> Floats:
    """The first probability of sampling each group, for the adaptive methods."""
    n_groups, start = space.n_groups, plan.start
    if start is not None and not isinstance(start, str):
        return start
    if start in (None, "uniform") or not n_groups:
        return np.full(n_groups, 0.5)
    if start == "p-values":
        return adaptive.calibrated_p_values(space)
    pilot = sample_models(
        space, plan.find_modes(), (1, 0), rng, mapper, report, budget=PILOT_STEPS * n_groups
    )
    inclusion = pilot.sums[INCLUSION, space.starts[:-1]]
    return np.clip(inclusion, adaptive.LEAST_PROBABILITY, 1 - adaptive.LEAST_PROBABILITY)
