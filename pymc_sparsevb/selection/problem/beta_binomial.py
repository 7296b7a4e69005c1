"""The prior on indicators that share one unknown inclusion probability."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, betaincc, betainccinv, betaincinv, betaln

from pymc_sparsevb.arrays import Array, Flags, Floats


@dataclass(frozen=True)
class BetaBinomial:
    """`size` indicators share a Beta(a, b) probability, truncated to lie from `lower` to `upper`.

    `columns` flags the columns that they switch. The probability is integrated out.
    """

    columns: Flags
    size: int
    a: float
    b: float
    lower: float
    upper: float

    @cached_property
    def log_prior(self) -> Floats:
        """For each k, the log probability of any one model in which k of the indicators are 1."""
        included = np.arange(self.size + 1)
        return self.log_probability(included, self.size - included)

    def log_probability(self, ones: Array, zeros: Array) -> Floats:
        """That some given indicators are 1, and some others 0."""
        a, b = self.a + ones, self.b + zeros
        within = beta_mass(a, b, self.lower, self.upper)
        whole = beta_mass(self.a, self.b, self.lower, self.upper)
        return betaln(a, b) - betaln(self.a, self.b) + np.log(within / whole)


def beta_mass(
    a: Array | float, b: Array | float, lower: Floats | float, upper: Floats | float
) -> Floats:
    """The probability of an interval under Beta(a, b), from whichever tail keeps the precision."""
    from_below = betainc(a, b, upper) - betainc(a, b, lower)
    from_above = betaincc(a, b, lower) - betaincc(a, b, upper)
    return np.maximum(np.maximum(from_below, from_above), 1e-300)


def draw_rates(parameters: Floats, ones: Array, zeros: Array, rng: np.random.Generator) -> Floats:
    """Inclusion probabilities, given how many of each one's indicators are 1 and 0."""
    a, b, lower, upper = parameters
    a, b = a + ones, b + zeros
    if not (lower > 0).any() and not (upper < 1).any():
        return rng.beta(a, b)
    # By inversion, in whichever tail keeps the precision.
    share = rng.random(a.shape)
    below = betaincinv(a, b, (1 - share) * betainc(a, b, lower) + share * betainc(a, b, upper))
    above = betainccinv(a, b, (1 - share) * betaincc(a, b, lower) + share * betaincc(a, b, upper))
    return np.clip(np.where(betainc(a, b, lower) < 0.5, below, above), lower, upper)
