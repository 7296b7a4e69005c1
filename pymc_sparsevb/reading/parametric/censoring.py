"""Limits of censoring that are known only where they bit, and so must be simulated too."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.graph.evaluate import evaluate
from pymc_sparsevb.reading.parametric.structure import Observed, Structure

# An uncensored row's limit that is this close to its value was made from that value.
SHADOW = 1e-9


@dataclass(frozen=True)
class RandomLimits:
    """The limits of a censored response, as a distribution from which to draw new ones.

    `variable` is the declared response with `stand_in` for the limits on one side.
    """

    declared: Variable
    variable: Variable
    stand_in: Variable
    observed: Floats
    limits: Floats
    chances: Floats

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.limits, (*self.observed.shape, count), p=self.chances)


def random_limits(structure: Structure, censoring: str | None) -> list[RandomLimits]:
    censored = [r for r in structure.responses if isinstance(r.variable.owner.op, pm.Censored)]
    if censoring is not None and not censored:
        raise ValueError("No observed variable is pm.Censored, so leave censoring out.")
    if censoring == "fixed":
        return []
    found = (_read_limits(structure, response, censoring == "random") for response in censored)
    return [limits for limits in found if limits is not None]


def _read_limits(structure: Structure, response: Observed, forced: bool) -> RandomLimits | None:
    distribution, *bounds = response.variable.owner.inputs
    values = response.observations.astype(float)
    declared = evaluate(structure.of_coordinates(bounds, observed=True), structure.examples)
    # Mirrored, censoring on the left is censoring on the right.
    sides = [
        (side, sign * values, sign * np.broadcast_to(declared[side], values.shape))
        for side, sign in enumerate((-1.0, 1.0))
    ]
    sides = [(s, z, c) for s, z, c in sides if (z == c).any() and (forced or _is_made_up(z, c))]
    if not sides:
        return None
    if len(sides) == 2:
        raise UnsupportedModelError(
            f"{response.name!r} is censored on both sides at limits that are known only where they "
            "bit, and fit_im can estimate one side only. Give every row its limits, and pass "
            'censoring="fixed".'
        )
    ((side, times, limits),) = sides
    sign, stand_in = 2.0 * side - 1, pt.tensor(dtype="float64", shape=values.shape)
    bounds[side] = stand_in
    variable = pm.Censored.dist(distribution, lower=bounds[0], upper=bounds[1], size=values.shape)
    support, chances = _kaplan_meier(times.ravel(), (times == limits).ravel())
    observed = sign * np.where(times == limits, limits, np.inf)
    return RandomLimits(response.variable, variable, stand_in, observed, sign * support, chances)


def _is_made_up(times: Floats, limits: Floats) -> bool:
    """Whether the uncensored rows' limits are beyond all the data, or shadow their own values."""
    free = times != limits
    gaps = (limits - times)[free]
    shadows = len(np.unique(times[free])) > 2 and np.ptp(gaps) <= SHADOW * np.abs(times).max()
    return bool(free.any() and ((limits[free] > times.max()).all() or shadows))


def _kaplan_meier(times: Floats, censored: np.ndarray) -> tuple[Floats, Floats]:
    """The limit's distribution: it is seen where it bit, and elsewhere it lies beyond the value."""
    from scipy.stats import CensoredData, ecdf  # slow to import, and only this needs it

    survival = ecdf(CensoredData.right_censored(times, ~censored)).sf
    chances = -np.diff(survival.probabilities, prepend=1.0, append=0.0)
    return np.append(survival.quantiles, np.inf), np.maximum(chances, 0.0)
