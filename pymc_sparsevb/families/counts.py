"""Check counts, and make many draws of the same Poisson or binomial ones.

NumPy sets its sampler up afresh for every draw, which would take longer than refitting the data. So
the draws invert a table of each row's distribution function.
"""

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compiled import kernel

# A table of this length holds all but a negligible tail of counts up to this mean.
TABLE, LARGEST_MEAN = 400, 150.0
GUIDE = 128  # evenly spaced probabilities, for each of which the place in the table is kept
LEAST_COUNT = 30  # draws that repay a table
NEGLIGIBLE_TAIL = 1e-13  # about the rounding of the running sum


def check_counts(name: str, y: Floats, most: Floats | float = np.inf) -> None:
    if (wrong := (y < 0) | (y > most) | (y % 1 != 0)).any():
        limit = ", none above n" if np.isfinite(most).any() else ""
        raise ValueError(
            f"The data of {name!r} must be counts{limit}, but row {wrong.argmax()} is "
            f"{y[wrong.argmax()]:g}."
        )


def draw_poisson(means: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` columns for each column of means."""
    if count < LEAST_COUNT or not means.max() < LARGEST_MEAN:
        return rng.poisson(np.repeat(means, count, axis=1)).astype(float)
    return _draw(np.exp(-means), means, np.zeros(means.shape), count, rng)


def draw_binomial(
    trials: Floats, probabilities: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """`count` columns for each column of probabilities."""
    rarer = np.minimum(probabilities, 1 - probabilities)
    if count < LEAST_COUNT or not (trials * rarer).max() < LARGEST_MEAN:
        return rng.binomial(trials.astype(int), np.repeat(probabilities, count, axis=1)).astype(
            float
        )
    odds = rarer / (1 - rarer)
    draws = _draw(np.exp(trials * np.log1p(-rarer)), trials * odds, -odds, count, rng)
    blocks = draws.reshape(*probabilities.shape, count)
    np.subtract(trials[..., None], blocks, out=blocks, where=(probabilities > 0.5)[..., None])
    return draws


def _draw(
    zero: Floats, first: Floats, then: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """P(0) = zero and P(k + 1) = P(k) (first + k then) / (k + 1)."""
    draws = rng.random((zero.size, count))
    _invert(zero.ravel(), first.ravel(), then.ravel(), draws, np.empty(TABLE), np.empty(GUIDE, int))
    return draws.reshape(len(zero), -1)


@kernel
def _invert(
    zero: Floats, first: Floats, then: Floats, draws: Floats, table: Floats, guide: Floats
) -> None:
    for row in range(len(draws)):
        probability, last = zero[row], 0
        table[0] = probability
        while table[last] < 1 - NEGLIGIBLE_TAIL and last < TABLE - 1:
            probability *= (first[row] + last * then[row]) / (last + 1)
            table[last + 1] = table[last] + probability
            last += 1
        table[last], value = 1.0, 0
        for cell in range(GUIDE):
            while table[value] <= cell / GUIDE:
                value += 1
            guide[cell] = value
        for column in range(draws.shape[1]):
            uniform = draws[row, column]
            value = guide[int(uniform * GUIDE)]
            while table[value] <= uniform:
                value += 1
            draws[row, column] = value
