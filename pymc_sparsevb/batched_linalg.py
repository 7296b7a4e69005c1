"""Small matrices in bulk: arrays of shape (..., rows, columns, batch).

LAPACK would take the matrices one at a time, and raise for the whole batch if one is singular.
Here such a matrix gives NaN.
"""

import numpy as np

from pymc_sparsevb.arrays import Floats


def cholesky(matrix: Floats) -> Floats:
    """The lower factor."""
    lower = np.zeros(matrix.shape)
    for j in range(matrix.shape[-2]):
        known = (lower[..., j:, :j, :] * lower[..., j, None, :j, :]).sum(axis=-2)
        column = matrix[..., j:, j, :] - known
        lower[..., j:, j, :] = column / np.sqrt(column[..., :1, :])
    return lower


def solve_lower(lower: Floats, right: Floats) -> Floats:
    """X with lower @ X = right."""
    solution = np.empty(np.broadcast_shapes(lower[..., :1, :].shape, right.shape))
    for i in range(lower.shape[-2]):
        known = (lower[..., i, :i, None, :] * solution[..., :i, :, :]).sum(axis=-3)
        solution[..., i, :, :] = (right[..., i, :, :] - known) / lower[..., i, i, None, :]
    return solution


def solve_upper(upper: Floats, right: Floats) -> Floats:
    return solve_lower(upper[..., ::-1, ::-1, :], right[..., ::-1, :, :])[..., ::-1, :, :]


def multiply(left: Floats, right: Floats) -> Floats:
    return np.einsum("...ijb,...jkb->...ikb", left, right)
