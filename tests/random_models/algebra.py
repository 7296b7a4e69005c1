"""What the Gaussian and the other families' evidence have in common."""

import numpy as np


def batches(sd, limit):
    """Yield rows of `sd` with equally many positive entries, those entries' places, and values.

    A batch has about `limit` such entries.
    """
    sizes = (sd > 0).sum(1)
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for rows in np.array_split(alike, min(len(alike), 1 + len(alike) * size // limit)):
            columns = np.nonzero(sd[rows])[1].reshape(len(rows), size)
            yield rows, columns, sd[rows[:, None], columns]


def log_determinant(triangle):
    return np.log(np.diagonal(triangle, axis1=-2, axis2=-1)).sum(-1)


def log_bayes_factor(score, information, variance):
    """log E exp(score b - information b^2 / 2), for b ~ N(0, variance)."""
    ratio = 1 + variance * np.maximum(information, 0)
    return (variance * score**2 / ratio - np.log(ratio)) / 2
