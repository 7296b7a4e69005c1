"""Solve with the precision matrix of some effects, through its Cholesky factor."""

import numpy as np
from scipy.linalg import lapack

from pymc_sparsevb.arrays import Floats

FLATTEST = 1e-10  # the least ratio of a prior's precision to the data's that rounding allows


class CollinearError(ValueError):
    """A precision matrix that rounding has left without a Cholesky factor."""


def inverse_root(precision: Floats) -> Floats:
    """The upper-triangular R with R R' = precision^-1."""
    if precision.size == 0:
        return precision
    factor, failed = lapack.dpotrf(precision)
    if failed:
        raise CollinearError(
            "Some columns are collinear to machine precision, and their prior is too wide "
            "to tell them apart. Centre and scale the columns, or narrow the prior."
        )
    return lapack.dtrtri(factor, overwrite_c=True)[0]


def log_determinant(root: Floats) -> float:
    """log det(R R') for a triangular R."""
    return 2 * float(np.log(root.diagonal()).sum())


def solve(diagonal: Floats, factor: Floats, vector: Floats) -> Floats:
    """(diag(diagonal) + factor factor')^-1 vector."""
    if len(factor) <= factor.shape[1]:
        root = inverse_root(factor @ factor.T + np.diag(diagonal))
        return root @ (vector @ root)
    diagonal, whitened, root = woodbury(diagonal, factor)
    scaled = vector / np.sqrt(diagonal)
    return (scaled - whitened @ (root @ (scaled @ whitened @ root))) / np.sqrt(diagonal)


def woodbury(diagonal: Floats, factor: Floats) -> tuple[Floats, Floats, Floats]:
    """For Woodbury's identity: the diagonal, the factor over its root, and the inner matrix's root.

    The identity divides by the diagonal, so a flat prior's is raised to what rounding allows.
    """
    diagonal = np.maximum(diagonal, FLATTEST * np.vecdot(factor, factor))
    whitened = factor / np.sqrt(diagonal)[:, None]
    return diagonal, whitened, inverse_root(whitened.T @ whitened + np.eye(factor.shape[1]))


def compress_rows(matrix: Floats) -> Floats:
    """As few rows as give the same Gram matrix."""
    return np.linalg.qr(matrix).R if len(matrix) > matrix.shape[1] > 0 else matrix
