"""Correct an average over models from Laplace's approximation to the exact posterior.

The best models, and a sample of the others, are weighed again by importance sampling. The change
that this makes among them is applied to the whole average: as a ratio to each column's odds and
variance, and as a shift to its mean. The draws are resampled from the same weighted draws.
"""

from dataclasses import dataclass, replace

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices, runs
from pymc_sparsevb.runtime.progress import Report, silent
from pymc_sparsevb.runtime.workers import Mapper
from pymc_sparsevb.selection.averaging.importance import Weighed, weigh_models
from pymc_sparsevb.selection.averaging.refit import new_model_fit
from pymc_sparsevb.selection.averaging.scoring import Average, distinct
from pymc_sparsevb.selection.averaging.space import ModelSpace
from pymc_sparsevb.selection.averaging.sums import (
    FIRST,
    INCLUSION,
    ROUNDING,
    SECOND,
    TOTAL_WEIGHT,
    empty_sums,
)
from pymc_sparsevb.selection.problem.posterior import Marginals

LEAST_SAMPLE = 2000  # of models from the search, which stand for those that aren't among the best
LEAST_DRAWS, DRAWS_PER_RESULT = 16, 4  # in any model, and for each draw that is kept
SINGLE_DRAWS = 2000  # in a model whose own evidence is needed
# The goals are for the error in an inclusion probability, and for the draws' effective size, as a
# multiple of those that are kept. Each pass has several times as many draws as the last.
ERROR_GOAL, SIZE_GOAL, MOST_PASSES, MOST_GROWTH = 0.005, 2.0, 3, 8.0
WORST_ERROR, LEAST_SIZE = 0.025, 200  # beyond these, the fit hasn't converged
MARGIN = 1.5  # a pass aims this far beyond its goal, so that another is seldom needed
CHUNKS, MODELS_PER_CHUNK = 16, 64  # the tasks don't depend on the threads, so nor do the results
UNSEEN = 1e-200  # the inclusion probability of a column that no weighed model holds


@dataclass(frozen=True)
class _Pass:
    """Weighted draws within some models."""

    models: Flags
    counts: Indices
    weighed: Weighed
    probabilities: Floats  # of the models, corrected

    @property
    def owners(self) -> Indices:
        return np.repeat(np.arange(len(self.models)), self.counts)

    @property
    def draw_weights(self) -> Floats:
        return self.weighed.shares * self.probabilities[self.owners]


def correct_average(
    space: ModelSpace,
    average: Average,
    n_draws: int,
    in_order: bool,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> Average:
    """The average under the exact evidences, with `n_draws` draws from the exact posterior.

    `in_order` says that the sampled models are from Markov chains, whose order must be kept.
    """
    n_best = len(average.best)
    models, places = distinct(np.vstack([average.best, average.sampled]))
    visits = np.bincount(places[n_best:], minlength=len(models))
    rest = max(1 - float(average.probabilities.sum()), 0.0) / max(int(visits[n_best:].sum()), 1)
    weights = np.append(average.probabilities, rest * visits[n_best:])
    weights /= weights.sum()

    wanted = max(n_draws, LEAST_SAMPLE)
    shares, total = weights, float(DRAWS_PER_RESULT * wanted)
    for _ in range(MOST_PASSES):
        found = _weigh(space, models, weights, total * shares, rng, mapper, report)
        errors = _inclusion_errors(found, found.weighed.variances)
        size = 1 / (found.draw_weights**2).sum()
        shortfall = max((errors.max(initial=0) / ERROR_GOAL) ** 2, SIZE_GOAL * wanted / size)
        if shortfall <= 1:
            break
        shares = found.probabilities
        total = min(MARGIN * shortfall, MOST_GROWTH) * max(total, found.counts.sum() / 2)

    # The sampled models add an error of their own, in so far as their weights changed.
    ratio = float(weights @ found.weighed.ratios)
    changes = np.append(np.zeros(n_best), 1 / visits[n_best:])
    changes *= (1 - ratio / np.maximum(found.weighed.ratios, 1e-100)) ** 2
    errors = _inclusion_errors(found, found.weighed.variances + changes)
    sums = _transfer(average.sums, found.weighed.laplace_sums, found.weighed.exact_sums / ratio)
    of_moments = 2 * float(found.probabilities**2 @ (found.weighed.variances + changes)) ** 0.5
    table = _error_table(space, sums, errors, of_moments)

    chosen = _resample(found.draw_weights, n_draws, rng)
    chosen = chosen[np.argsort(_times(found, places[n_best:], in_order, rng)[chosen], stable=True)]
    log_ratios = np.log(np.maximum(found.weighed.ratios, 1e-300))
    order = np.argsort(-found.probabilities[:n_best], stable=True)
    is_precise = errors.max(initial=0) < WORST_ERROR and size > LEAST_SIZE
    return replace(
        average,
        sums=sums,
        best=average.best[order],
        probabilities=(average.probabilities * found.weighed.ratios[:n_best] / ratio)[order],
        sampled=models[found.owners[chosen]],
        log_mass=average.log_mass + np.log(ratio),
        errors=table if average.errors is None else np.hypot(average.errors, table),
        finished=average.finished and bool(is_precise),
        effects=_effects(space, found, chosen),
        log_corrections=np.append(log_ratios[order], log_ratios[found.owners[chosen]]),
    )


def correct_one(space: ModelSpace, model: Flags, n_draws: int, rng: np.random.Generator) -> Average:
    """The exact posterior within one model. Its `log_mass` is the correction to its evidence."""
    counts = np.array([max(SINGLE_DRAWS, 2 * DRAWS_PER_RESULT * n_draws)])
    found = _weigh(space, model[None], np.ones(1), counts, rng, map, silent)
    chosen, (ratio,) = (
        rng.permutation(_resample(found.draw_weights, n_draws, rng)),
        found.weighed.ratios,
    )
    return Average(
        found.weighed.exact_sums / ratio,
        model[None],
        np.ones(1),
        np.tile(model, (n_draws, 1)),
        n_models=1,
        log_mass=np.log(ratio),
        effects=_effects(space, found, chosen),
    )


def _weigh(
    space: ModelSpace,
    models: Flags,
    weights: Floats,
    counts: Floats,
    rng: np.random.Generator,
    mapper: Mapper,
    report: Report,
) -> _Pass:
    even = 2 * np.ceil(np.maximum(counts, LEAST_DRAWS) / 2).astype(np.intp)
    entries = even * _sizes(space, models)

    def run(some: Indices, generator: np.random.Generator) -> Weighed:
        out = Weighed(
            ratios=np.empty(len(some)),
            variances=np.empty(len(some)),
            exact_sums=empty_sums(space),
            laplace_sums=empty_sums(space),
            shares=np.empty(even[some].sum()),
            effects=np.empty(entries[some].sum()),
        )
        weigh_models(
            space, new_model_fit(space), models[some], weights[some], even[some], out, generator
        )
        return out

    pieces = np.array_split(
        np.arange(len(models)), min(CHUNKS, 1 + len(models) // MODELS_PER_CHUNK)
    )
    parts: list[Weighed] = []
    for part in mapper(run, pieces, rng.spawn(len(pieces))):
        parts.append(part)
        report("Correcting the evidences", len(parts), len(pieces))
    weighed = Weighed(
        *(
            np.sum(arrays, axis=0) if name.endswith("_sums") else np.concatenate(arrays)
            for name, arrays in zip(Weighed._fields, zip(*parts, strict=True), strict=True)
        )
    )
    return _Pass(models, even, weighed, weights * weighed.ratios / (weights @ weighed.ratios))


def _sizes(space: ModelSpace, models: Flags) -> Indices:
    return space.starts[0] + models @ np.diff(space.starts)


def _inclusion_errors(found: _Pass, variances: Floats) -> Floats:
    """The error in each group's probability, given the variances of the models' log weights."""
    gaps = found.models - found.probabilities @ found.models
    return np.sqrt((found.probabilities**2 * variances) @ gaps**2)


def _transfer(whole: Floats, before: Floats, after: Floats) -> Floats:
    """Change the whole average's sums as those of the weighed models changed."""

    def marginals(sums: Floats) -> Marginals:
        weight, first, second = sums[:, :-1]
        mean, square = first / (weight + 1e-300), second / (weight + 1e-300)
        inclusion = np.clip(weight / sums[TOTAL_WEIGHT], 0, 1)
        return Marginals(inclusion, mean, np.maximum(square - mean**2, 1e-300))

    own, old, new = marginals(whole), marginals(before), marginals(after)
    is_seen = (old.inclusion > UNSEEN) & (new.inclusion > UNSEEN)
    inside = own.inclusion * np.where(is_seen, new.inclusion / (old.inclusion + 1e-300), 1.0)
    own_out, old_out, new_out = (1 - each.inclusion + ROUNDING for each in (own, old, new))
    outside = np.maximum(own_out * new_out / old_out - ROUNDING, 0.0)
    inclusion = inside / (inside + outside + 1e-300)
    shift = np.where(is_seen, new.mean_if_included - old.mean_if_included, 0.0)
    ratio = new.variance_if_included / np.where(is_seen, old.variance_if_included, 1.0)
    mean = own.mean_if_included + shift
    variance = own.variance_if_included * np.where(is_seen, ratio, 1.0)
    table = inclusion * np.array([np.ones_like(mean), mean, mean**2 + variance])
    return np.column_stack([table, whole[:, -1] / whole[TOTAL_WEIGHT]])


def _error_table(space: ModelSpace, sums: Floats, of_groups: Floats, in_sds: float) -> Floats:
    """Errors laid out as the sums are."""
    table = np.zeros_like(sums)
    table[INCLUSION, space.starts[0] : space.starts[-1]] = np.repeat(
        of_groups, np.diff(space.starts)
    )
    table[FIRST] = in_sds * np.sqrt(np.maximum(sums[SECOND] - sums[FIRST] ** 2, 0.0))
    return table


def _resample(weights: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Systematically, so that no draw is taken twice unless it weighs more than one's share.

    The order is random, because a regular step would pick the same side of every opposite pair.
    """
    order = rng.permutation(len(weights))
    points = (np.arange(count) + rng.random()) / max(count, 1)
    return order[np.searchsorted(weights[order].cumsum(), points).clip(max=len(weights) - 1)]


def _times(found: _Pass, sequence: Indices, in_order: bool, rng: np.random.Generator) -> Floats:
    """When each draw comes: at one of the chains' visits to its model, or else at random.

    Copies of a draw share a time, so that they show as autocorrelation and not as precision.
    """
    owners = found.owners
    times = rng.random(len(owners))
    if not in_order:
        return times
    visits, order = np.bincount(sequence, minlength=len(found.models)), np.argsort(sequence)
    place = (visits.cumsum() - visits)[owners] + (times * visits[owners]).astype(np.intp)
    of_visit = (order[place.clip(max=len(order) - 1)] + rng.random(len(owners))) / len(order)
    return np.where(visits[owners] > 0, of_visit, times)


def _effects(space: ModelSpace, found: _Pass, chosen: Indices) -> Floats:
    """The chosen draws, with an entry for each of the space's columns."""
    owners, sizes = found.owners, _sizes(space, found.models)
    starts, lengths = sizes[owners].cumsum() - sizes[owners], sizes[owners[chosen]]
    flags = np.ones((len(chosen), len(space.costs)), bool)
    flags[:, space.starts[0] :] = found.models[owners[chosen]].repeat(np.diff(space.starts), axis=1)
    effects = np.zeros(flags.shape)
    effects[flags] = found.weighed.effects[runs(starts[chosen], lengths)]
    return effects
