"""Any log density of the whole predictor, as the likelihood of a block inside a larger model.

It need not be a sum over rows, nor concave. The kernel calls back into Python for its value and its
gradient, so every move is accepted on the model's own density. Its curvature is only estimated,
since that serves nothing but proposals.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import call_python, helper
from pymc_sparsevb.families.family import Derivatives, Family
from pymc_sparsevb.families.links import IdentityLink
from pymc_sparsevb.families.tables import Rows, no_rows

LogDensity = Callable[[Floats], tuple[Floats, Floats]]  # gives the value and the gradient

N_PROBES = 8  # where rows are coupled; the errors then average out over a column's rows
# A difference spans this share of the noise, so that it bridges a kink such as a Laplace's. Where
# no row has a slope to show the noise, it spans as much of a unit, plus a share of the predictor.
SPAN, SPAN_OF_PREDICTOR = 0.3, 0.03
COUPLED = 0.02  # two probes whose curvatures differ by this share show that the rows are coupled


class Callback(NamedTuple):
    """A Python function that reads `predictor`, writes `slopes` and returns the log density."""

    address: int
    predictor: Floats
    slopes: Floats

    @classmethod
    def none(cls) -> "Callback":
        return cls(0, np.empty(0), np.empty(0))


@dataclass(frozen=True)
class JointLikelihood(IdentityLink, Family):
    """The data are inside `log_density`, so `y` only counts the rows.

    `power` tempers it for a search. The kernel always takes it whole.
    """

    log_density: LogDensity
    is_coupled: bool = True
    power: float = 1.0
    # An exception can't pass through compiled code, so it waits here.
    errors: list[BaseException] = field(default_factory=list)

    name = "model's own"

    @classmethod
    def over(cls, log_density: LogDensity, n_rows: int) -> "JointLikelihood":
        return cls(np.zeros(n_rows), np.ones(n_rows), log_density)

    @property
    def rows(self) -> Rows:
        return no_rows()

    def derivatives(self, predictor: Floats) -> Derivatives:
        """The rows share the log density equally. Where it is zero, they have no slope."""
        value, slopes = self.log_density(predictor)
        if not np.isfinite(value + slopes.sum()):
            return np.full(len(slopes), -np.inf), np.zeros(len(slopes)), np.zeros(len(slopes))
        bends = self._bends(predictor, slopes, N_PROBES if self.is_coupled else 1)
        curvatures = np.maximum(bends.mean(axis=0), 0.0)
        values = np.full(len(slopes), value / len(slopes))
        return self.power * values, self.power * slopes, self.power * curvatures

    def couples_rows(self, predictor: Floats) -> bool:
        first, second = self._bends(predictor, self.log_density(predictor)[1], 2)
        return bool(np.abs(first - second).sum() > COUPLED * np.abs(first).sum())

    def _bends(self, predictor: Floats, slopes: Floats, count: int) -> Floats:
        """Hutchinson's estimates of the negated Hessian's diagonal: -v * (H v), for random signs v.

        Each is exact, but for the width of the difference, if the density is a sum over rows.
        """
        with np.errstate(all="ignore"):
            widest = SPAN + SPAN_OF_PREDICTOR * np.abs(predictor).max()
            span = min(SPAN / np.sqrt(np.mean(slopes**2)), widest)
            bends = [
                (self.log_density(predictor - step)[1] - self.log_density(predictor + step)[1])
                / (2 * step)
                for step in span * _signs(len(predictor))[:count]
            ]
        return np.where(np.isfinite(bends), bends, 0.0)

    def simulate(self, predictor: Floats, count: int, rng: np.random.Generator) -> Floats:
        raise NotImplementedError("A log density has no data to simulate.")

    @cached_property
    def callback(self) -> Callback:
        """It can be called for as long as this record lives."""
        predictor, slopes = np.empty((2, len(self.y)))
        log_density, errors = self.log_density, self.errors

        def evaluate() -> float:
            try:
                value, slopes[:] = log_density(predictor)
                return float(value)
            except BaseException as error:
                errors.append(error)
                return np.nan

        vars(self)["function"] = function = ctypes.CFUNCTYPE(ctypes.c_double)(evaluate)
        return Callback(ctypes.cast(function, ctypes.c_void_p).value or 0, predictor, slopes)


@cache
def _signs(n_rows: int) -> Floats:
    return np.sign(np.random.default_rng(0).normal(size=(N_PROBES, n_rows)))


@helper
def joint_log_likelihood(callback: Callback, predictor: Floats, slopes: Floats) -> float:
    """0 if there is none. Its gradient is added to `slopes`, unless that is empty."""
    if not callback.address:
        return 0.0
    for i in range(len(predictor)):
        callback.predictor[i] = predictor[i]
    value = call_python(callback.address)
    for i in range(len(slopes)):
        slopes[i] += callback.slopes[i]
    return value
