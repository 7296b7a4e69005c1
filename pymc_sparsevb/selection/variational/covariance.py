"""The Gaussian covariance (diag(diagonal) + B B')^-1, for an a by n matrix B.

It is held whole when a <= n, and through Woodbury's identity otherwise, so that no
matrix is larger than B.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.selection.linear.cholesky import inverse_root, log_determinant, woodbury

BLOCK = 128  # columns whose coupling is formed at once, within the cache


@dataclass(frozen=True)
class Dense:
    """Sigma = root root'. `coupling` is Sigma o G with a zero diagonal, for G = X'X."""

    root: Floats
    variances: Floats
    log_determinant: float
    coupling: Floats

    def multiply(self, vector: Floats) -> Floats:
        return self.root @ (vector @ self.root)

    def variances_along(self, directions: Floats) -> Floats:
        """d' Sigma d for each column d."""
        return ((self.root.T @ directions) ** 2).sum(axis=0)

    def coupling_blocks(self, inclusion: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Blocks of columns, each with its part of the coupling and of coupling @ inclusion.

        The caller updates `inclusion` within a block before asking for the next.
        """
        yield slice(None), self.coupling, self.coupling @ inclusion

    def total_coupling(self, inclusion: Floats) -> float:
        return float(inclusion @ self.coupling @ inclusion)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((size, len(self.root))) @ self.root.T


@dataclass(frozen=True)
class LowRank:
    """Sigma = diag(1 / diagonal) - U U', with U = `update`. Same methods as `Dense`."""

    diagonal: Floats
    update: Floats
    variances: Floats
    log_determinant: float
    columns: Floats
    self_coupling: Floats
    inner_root: Floats

    def multiply(self, vector: Floats) -> Floats:
        return vector / self.diagonal - self.update @ (vector @ self.update)

    def variances_along(self, directions: Floats) -> Floats:
        return 1 / self.diagonal @ directions**2 - ((self.update.T @ directions) ** 2).sum(axis=0)

    def coupling_blocks(self, inclusion: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        # sum_l w_l (u_j.u_l) (x_j.x_l) = u_j' (sum_l w_l u_l x_l') x_j needs only n by n.
        moment = self._moment(inclusion)
        for start in range(0, len(inclusion), BLOCK):
            block = slice(start, start + BLOCK)
            update, columns, before = (
                self.update[block],
                self.columns[block],
                inclusion[block].copy(),
            )
            coupling = -(update @ update.T) * (columns @ columns.T)
            np.fill_diagonal(coupling, 0.0)
            coupled = before * self.self_coupling[block] - np.vecdot(update @ moment, columns)
            yield block, coupling, coupled
            moment += (update.T * (inclusion[block] - before)) @ columns

    def total_coupling(self, inclusion: Floats) -> float:
        return float(inclusion**2 @ self.self_coupling - (self._moment(inclusion) ** 2).sum())

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        # Draw from the diagonal part, then condition on noisy observations of B' x.
        free = rng.standard_normal((size, len(self.diagonal))) / np.sqrt(self.diagonal)
        noise = rng.standard_normal((size, len(self.inner_root))) @ self.inner_root
        return free - ((free * self.diagonal) @ self.update + noise) @ self.update.T

    def _moment(self, inclusion: Floats) -> Floats:
        return (self.update.T * inclusion) @ self.columns


Covariance = Dense | LowRank


def dense_covariance(diagonal: Floats, scales: Floats, gram: Floats) -> Dense:
    """The covariance for B = diag(scales) X', given gram = X'X."""
    root = inverse_root(gram * np.outer(scales, scales) + np.diag(diagonal))
    covariance = root @ root.T
    coupling = covariance * gram
    np.fill_diagonal(coupling, 0.0)
    return Dense(root, covariance.diagonal(), log_determinant(root), coupling)


def low_rank_covariance(diagonal: Floats, scales: Floats, columns: Floats) -> LowRank:
    """The covariance for B = diag(scales) columns."""
    diagonal, whitened, inner_root = woodbury(diagonal, columns * scales[:, None])
    update = blas.dtrmm(1.0, inner_root, whitened.T, trans_a=True, overwrite_b=True).T
    update /= np.sqrt(diagonal)[:, None]
    shrinkage = np.vecdot(update, update)
    return LowRank(
        diagonal=diagonal,
        update=update,
        variances=1 / diagonal - shrinkage,
        log_determinant=log_determinant(inner_root) - float(np.log(diagonal).sum()),
        columns=columns,
        self_coupling=shrinkage * np.vecdot(columns, columns),
        inner_root=inner_root,
    )
