"""Learn which indicators each of many values depends on, from random settings of them all."""

import numpy as np

from pymc_sparsevb.arrays import Flags, Floats, Indices

# With so many settings, every state of the most parents turns up some 30 times.
N_SETTINGS, MOST_PARENTS, MOST_INDICATORS = 1024, 5, 2000


def random_settings(count: int) -> Flags:
    """A row for each setting of `count` indicators."""
    return np.random.default_rng(0).random((N_SETTINGS, count)) < 0.5


def truth_table(settings: Flags, values: Floats) -> tuple[Indices, Floats] | None:
    """The indicators on which the values depend, and the value for each state of those.

    State s has indicator k at bit k of s. None if `MOST_PARENTS` don't settle the values.
    """
    # Ranks weigh a small difference between two probabilities as much as a large one.
    ranks, parents = np.unique(values, return_inverse=True)[1].astype(float), np.empty(0, np.intp)
    while (residuals := _residuals(settings[:, parents], ranks)).any():
        if len(parents) > MOST_PARENTS:
            return None
        states, gains = _states(settings[:, parents]), np.zeros(settings.shape[1])
        for state in np.unique(states[residuals != 0]):
            rows = states == state
            gains += (residuals[rows] @ settings[rows]) ** 2
        gains[parents] = -1
        parents = np.append(parents, gains.argmax())
    for parent in parents:  # a greedy choice may have been needless
        if not _residuals(settings[:, parents[parents != parent]], ranks).any():
            parents = parents[parents != parent]
    parents = np.sort(parents)
    table = np.full(2 ** len(parents), np.nan)
    table[_states(settings[:, parents])] = values
    return None if len(parents) > MOST_PARENTS or np.isnan(table).any() else (parents, table)


def padded(
    parents: list[Indices], tables: list[Floats], fillers: Indices
) -> tuple[Indices, Floats]:
    """Rows of one length. Each is filled up with an indicator that its table takes no notice of."""
    width = max(1, *map(len, parents))
    rows = [
        np.append(own, [filler] * (width - len(own)))
        for own, filler in zip(parents, fillers, strict=True)
    ]
    return np.array(rows, np.intp), np.array([np.resize(table, 2**width) for table in tables])


def _states(settings: Flags) -> Indices:
    return settings @ (1 << np.arange(settings.shape[1]))


def _residuals(settings: Flags, ranks: Floats) -> Floats:
    states = _states(settings)
    return ranks - np.bincount(states, ranks)[states] / np.bincount(states)[states]
