"""The likelihood of any model, compiled from its own graph."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.basic import conditional_logp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.graph.batch_rules import LOOPED
from pymc_sparsevb.graph.draw_by_draw import BATCHING_FAILURES, evaluate_each
from pymc_sparsevb.graph.program import Program, compile_program
from pymc_sparsevb.graph.variables import is_random, substitute
from pymc_sparsevb.possibilistic.likelihoods.problem import Data, Traits
from pymc_sparsevb.reading.parametric.censoring import RandomLimits
from pymc_sparsevb.reading.parametric.derivatives import gradients, simplify
from pymc_sparsevb.reading.parametric.structure import Observed, Structure
from pymc_sparsevb.reading.parametric.truncation import with_sure_truncation

TRIAL_DRAWS = 32  # on which the batched simulator is tried before it is used

# The arrays of data sets from points, each of which gives one.
Sampler = Callable[[Floats, np.random.Generator], list[Array]]

RELATIVE_STEP, LEAST_SIZE = 1e-6, 1e-2  # for differences, and the size of a coordinate near zero
EVALUATIONS_PER_SAMPLE = 6  # about so many share the cost of drawing and preparing a data set
LOOPED_CALLS = 10  # that one node of a graph is worth, when it runs for one data set at a time


@dataclass(frozen=True)
class GraphLikelihood:
    """A sample holds the flattened entries of some arrays: responses and limits, or weights."""

    structure: Structure
    examples: list[Array]
    sampler: Sampler
    prepare: Program  # from those arrays to what the others need
    forward: Program
    backward: Program | None
    traits: Traits

    @property
    def observed(self) -> Floats:
        return np.concatenate([array.ravel() for array in self.examples]).astype(float)[:, None]

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        arrays = self.sampler(np.repeat(points, count, axis=0), rng)
        return np.concatenate([a.reshape(-1, len(points) * count) for a in arrays], dtype=float)

    def summarise(self, samples: Floats) -> Data:
        pieces = np.split(samples, np.cumsum([array.size for array in self.examples])[:-1])
        arrays = [
            piece.reshape(*like.shape, samples.shape[1]).astype(like.dtype, copy=False)
            for piece, like in zip(pieces, self.examples, strict=True)
        ]
        return tuple(self.prepare(*arrays))

    def value(self, points: Floats, data: Data) -> Floats:
        return np.broadcast_to(self.forward(*self.structure.split(points), *data)[0], len(points))

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        if self.backward is None:
            values, slopes = self.value(points, data), np.full(points.shape, np.nan)
        else:
            values, *arrays = self.backward(*self.structure.split(points), *data)
            slopes = self.structure.join(arrays, len(points))
        # A switch can give NaN from its unused branch, where differences give the slope.
        rows = np.flatnonzero(np.isfinite(values) & ~np.isfinite(slopes.sum(axis=1)))
        if len(rows):
            chosen = tuple(a if a.shape[-1] == 1 else a[..., rows] for a in data)
            slopes[rows] = self._differences(points[rows], chosen)
        return values, slopes

    def _differences(self, points: Floats, data: Data) -> Floats:
        slopes, steps = np.empty(points.shape), RELATIVE_STEP * (np.abs(points) + LEAST_SIZE)
        for column, axis in enumerate(np.eye(points.shape[1])):
            up, down = (self.value(points + sign * steps * axis, data) for sign in (1, -1))
            slopes[:, column] = (up - down) / (2 * steps[:, column])
        return slopes


def model_likelihood(structure: Structure, limits: list[RandomLimits]) -> GraphLikelihood:
    """Data sets come from the model, with any random limits of censoring drawn first."""
    responses = structure.responses
    variables = substitute(
        [r.variable for r in responses], {e.declared: e.variable for e in limits}
    )
    variables = structure.of_coordinates(variables)
    values = [variable.type() for variable in variables]
    terms = log_densities(responses, variables, values)
    examples = {v: _widened(r.observations, v) for v, r in zip(values, responses, strict=True)}
    drawn = {each.stand_in: each.observed for each in limits}
    try:
        simulator, width, cost = _simulator({**structure.examples, **drawn}, variables)
    except NotImplementedError as error:
        raise UnsupportedModelError(
            f"PyMC can't simulate {quoted(r.name for r in responses)} ({error}). Give a CustomDist "
            'its `random` or `dist` function, or use resample="bootstrap".'
        ) from None

    def sampler(points: Floats, rng: np.random.Generator) -> list[Array]:
        bounds = [each.draw(len(points), rng) for each in limits]
        return [*simulator(*structure.split(points), *bounds, rng=rng), *bounds]

    discrete = all(v.dtype.startswith(("int", "uint", "bool")) or _has_atom(v) for v in variables)
    total = pt.add(0.0, *(term.sum() for term in terms))
    traits = Traits(width, cost, discrete=discrete)
    return compile_likelihood(structure, total, examples | drawn, sampler, traits)


def compile_likelihood(
    structure: Structure,
    total: Variable,
    examples: dict[Variable, Array],
    sampler: Sampler,
    sampling: Traits,
) -> GraphLikelihood:
    """A likelihood whose value and gradient run in NumPy on a whole batch of data sets."""
    (total,) = simplify([total])
    slopes = gradients(total, structure)
    outputs = simplify([total, *(slopes or [])], "specialize", "ShapeOpt")
    program = compile_program(structure.examples | examples, outputs)
    prepare, rest = program.hoist(len(structure.parameters))
    cost = rest.cost * (1 if slopes else 1 + 2 * len(structure.start))
    traits = replace(
        sampling,
        width=program.width,
        cost=cost + (sampling.cost + prepare.cost) / EVALUATIONS_PER_SAMPLE,
    )
    forward, backward = rest.select(slice(1)), rest if slopes else None
    return GraphLikelihood(
        structure, list(examples.values()), sampler, prepare, forward, backward, traits
    )


def _simulator(
    examples: dict[Variable, Array], responses: list[Variable]
) -> tuple[Callable[..., list[Array]], int, float]:
    """As a `Program` with its width and cost. A graph that can't be batched is run draw by draw."""
    responses, rng = with_sure_truncation(responses), np.random.default_rng(0)
    trial = [np.repeat(np.asarray(a)[..., None], TRIAL_DRAWS, axis=-1) for a in examples.values()]
    with suppress(*BATCHING_FAILURES):
        program = compile_program(examples, responses, check_shapes=True)
        program(*trial, rng=rng)
        return program.select(slice(None)), program.width, program.cost

    def one_by_one(*arrays: Array, rng: np.random.Generator) -> list[Array]:
        draws = {v: np.moveaxis(a, -1, 0) for v, a in zip(examples, arrays, strict=True)}
        named = {f"response {number}": v for number, v in enumerate(responses)}
        return [np.moveaxis(a, 0, -1) for a in evaluate_each(named, draws, {}, rng).values()]

    width = max(array.size for array in one_by_one(*(a[..., :1] for a in trial), rng=rng))
    return one_by_one, width, LOOPED * LOOPED_CALLS * len(list(ancestors(responses)))


def _has_atom(response: Variable) -> bool:
    names = (type(v.owner.op).__name__ for v in ancestors([response]) if v.owner)
    return any(kind in name for name in names for kind in ("Censored", "DiracDelta", "Hurdle"))


def _widened(observations: Array, value: Variable) -> Array:
    return observations.astype(float if value.dtype.startswith("float") else np.int64)


def log_densities(
    responses: list[Observed], variables: list[Variable], values: list[Variable]
) -> list[Variable]:
    """The graph of each response's log density at these values."""
    pairs = dict(zip(variables, values, strict=True))
    partial = {v for v in variables if type(v.owner.op).__name__ == "PartialObservedRV"}
    whole = {variable: value for variable, value in pairs.items() if variable not in partial}
    densities = conditional_logp(whole, warn_rvs=False) if whole else {}
    terms = []
    for response, (variable, value) in zip(responses, pairs.items(), strict=True):
        term = densities[value] if variable in whole else _marginal(response.name, variable, value)
        (term,) = simplify(
            substitute([term], {v: x for v, x in pairs.items() if v is not variable}), "ShapeOpt"
        )
        if is_random([term]):
            raise UnsupportedModelError(
                f"The likelihood of {response.name!r} is itself random, from a Simulator or a "
                ".dist() among its parameters. fit_im needs one that can be evaluated."
            )
        terms.append(term)
    return terms


def _marginal(name: str, variable: Variable, value: Variable) -> Variable:
    """The density of the observed entries, where PyMC only has one for all of them together."""
    whole, missing = variable.owner.inputs
    filled = pt.set_subtensor(pt.zeros(missing.shape, whole.dtype)[~missing], value)
    if variable.owner.op.ndim_supp == 0:
        return pm.logp(whole, pt.switch(missing, support_point(whole), filled))[~missing]
    if not isinstance(whole.owner.op, pm.MvNormal):
        raise UnsupportedModelError(
            f"Some rows of {name.removesuffix('_observed')!r} are only partly missing, and fit_im "
            "can integrate such entries out of an MvNormal alone. Mark those rows as all missing."
        )
    # An entry that is independent of the rest, and at its mean, adds only a constant.
    mean, covariance = whole.owner.op.dist_params(whole.owner)
    hidden = missing[..., :, None] | missing[..., None, :]
    covariance = pt.switch(hidden, pt.eye(missing.shape[-1]), covariance)
    return pm.logp(pm.MvNormal.dist(mean, covariance), pt.switch(missing, mean, filled))
