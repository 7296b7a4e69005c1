"""See what each scale multiplies, by reading the regression again at other values of it."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.columns import squared_norms
from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.reading.regression.conditional import Conditional
from pymc_sparsevb.reading.regression.design import Design

PROBES = (0.7, -4.3)  # the log scales at which each scale is tried
ROUNDING = 1e-9  # as a share of a value that no scale should move
POWER_DECIMALS = 6  # a power is measured to these, which makes 1/2 and -1 exact


class IrregularNoiseError(UnsupportedModelError):
    """A scale does more to the noise than multiply it all by one power."""


@dataclass(frozen=True)
class Powers:
    """What a scale variable does: it multiplies each of these by exp(power * log scale).

    The first axis is for an indicator of 1, and then of 0.
    """

    prior: Floats  # each slab entry's sd
    design: Floats  # each coefficient's scale
    noise: float


def read_powers(
    name: str, base: Conditional, probes: list[Conditional], *, may_shift: bool
) -> Powers:
    """`probes` are the readings at `PROBES`. With `may_shift`, their offsets may differ."""

    def powers(probe: Conditional, log_scale: float) -> Floats:
        pairs = [(probe.priors.sd, base.priors.sd), (probe.design.scale, base.design.scale)]
        pairs.append((base.weights**0.5, probe.weights**0.5))
        with np.errstate(all="ignore"):
            logs = [np.where(new == old, 0.0, np.log(new / old)).ravel() for new, old in pairs]
        return np.concatenate(logs) / log_scale

    def summarise(design: Design) -> list[Floats]:
        weights = np.linspace(1, 2, len(design.offset))
        offset = design.offset[:0] if may_shift else design.offset
        return [design.shift, offset, squared_norms(design.columns, weights)]

    def keeps_the_rest(probe: Conditional) -> bool:
        pairs = [
            (probe.priors.mean, base.priors.mean),
            (probe.priors.tails, base.priors.tails),
            (probe.priors.probability, base.priors.probability),
        ]
        if probe.design is not base.design:
            pairs += zip(summarise(probe.design), summarise(base.design), strict=True)
        return all(
            a is b or (a.shape == b.shape and np.allclose(a, b, ROUNDING, 0)) for a, b in pairs
        )

    if all(map(keeps_the_rest, probes)):
        first, second = map(powers, probes, PROBES)
        edges = np.cumsum([base.priors.sd.size, base.design.scale.size])
        prior, design, noise = np.split(first.round(POWER_DECIMALS), edges)
        agrees = np.isclose(first, second, atol=10.0**-POWER_DECIMALS)
        if agrees[: edges[1]].all():
            if (np.abs(first - second)[edges[1] :] > ROUNDING).any() or np.ptp(noise):
                raise IrregularNoiseError(f"{name!r} doesn't multiply all of the noise alike.")
            return Powers(prior.reshape(2, -1), design.reshape(2, -1), noise[0])
    raise not_a_scale(name)


def not_a_scale(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{name!r} is neither a term of the predictor nor a scale. Beside setting the response's "
        "own parameters, a hyperparameter may only multiply the standard deviations of some "
        "coefficients, as a power or through exp. It can't be a slab's nu, nor change an offset, "
        "and a baseline rate goes inside the link as an intercept. Write it so, make it a number, "
        "or use pm.sample."
    )
