"""A large design, left as the user holds it: in any layout and number type, or sparse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from pymc_sparsevb.arrays import Array, Floats, Indices

# A NumPy array, a SciPy sparse array or `Columns`. Their common interface has no type.
Matrix = Any

LARGE_DESIGN = 4_000_000  # entries; a smaller design is simply copied
MOST_DENSE_BYTES = 4 * 2**30
TILE, TILE_WIDTH = 100_000, 1024  # entries that are widened at once, within the cache


def times(matrix: Matrix, vectors: Floats, *, squared: bool = False) -> Floats:
    """matrix @ vectors in double precision, or the same with the matrix's entries squared."""
    if issparse(matrix):
        return (matrix.astype(float).power(2) if squared else matrix) @ vectors
    if matrix.dtype == float and not squared:
        return matrix @ vectors
    result = np.zeros((len(matrix), *vectors.shape[1:]))
    for rows, columns in _tiles(matrix):
        tile = matrix[rows, columns]
        tile = np.square(tile, dtype=float) if squared else tile.astype(float)
        result[rows] += tile @ vectors[columns]
    return result


def _tiles(matrix: Array) -> Iterator[tuple[slice, ...]]:
    along = int(abs(matrix.strides[1]) <= abs(matrix.strides[0]))
    steps = [TILE // min(matrix.shape[along], TILE_WIDTH)] * 2
    steps[along] = TILE_WIDTH
    axes = zip(matrix.shape, steps, strict=True)
    return product(*([slice(k, k + step) for k in range(0, size, step)] for size, step in axes))


@dataclass(frozen=True)
class Columns:
    """The rows `picks` of the stacked blocks. Like a transposed design, it is p by n.

    Indexing gives plain doubles, so it should ask for few columns.
    """

    blocks: tuple[Matrix, ...]
    picks: Indices
    __array_ufunc__ = None  # leaves `array @ columns` to this class

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.picks), self.blocks[0].shape[1]

    def __getitem__(self, chosen: Array | slice | int) -> Floats:
        picks = self.picks[chosen]
        wanted = np.ravel(picks)
        _check_room(len(wanted), self.shape[1])
        result = np.empty((len(wanted), self.shape[1]))
        for block, start in self._placed_blocks():
            places = np.flatnonzero((wanted >= start) & (wanted < start + block.shape[0]))
            step = max(LARGE_DESIGN // self.shape[1], 16)
            for first in range(0, len(places), step):
                some = places[first : first + step]
                rows = block[wanted[some] - start]
                result[some] = rows.toarray() if issparse(rows) else rows
        return result.reshape(*np.shape(picks), self.shape[1])

    def __rmatmul__(self, effects: Floats) -> Floats:
        count = sum(block.shape[0] for block in self.blocks)
        weights = np.bincount(self.picks, effects, count).astype(float)
        parts = [times(b.T, weights[k : k + b.shape[0]]) for b, k in self._placed_blocks()]
        return np.sum(parts, axis=0)

    def times(self, vectors: Floats, *, squared: bool = False) -> Floats:
        return np.concatenate([times(b, vectors, squared=squared) for b in self.blocks])[self.picks]

    def _placed_blocks(self) -> Iterator[tuple[Matrix, int]]:
        starts = np.cumsum([0, *(block.shape[0] for block in self.blocks)])
        return zip(self.blocks, starts.tolist(), strict=False)


def _check_room(n_columns: int, n_rows: int) -> None:
    if (size := 8 * n_columns * n_rows) > MOST_DENSE_BYTES:
        raise ValueError(
            f"This fit needs {n_columns:,} columns of {n_rows:,} rows as dense doubles, which is "
            f"{size / 2**30:.1f} GiB, and the limit is {MOST_DENSE_BYTES / 2**30:g} GiB. Use fewer "
            "columns, or fit_mfvb's default method with a sparse prior and one indicator for each "
            "column, which works on those that matter."
        )


def stack(blocks: Sequence[Matrix]) -> Matrix:
    """The blocks one above another: as doubles if they are small, and otherwise uncopied."""
    shape = sum(block.shape[0] for block in blocks), blocks[0].shape[1]
    if shape[0] * shape[1] > LARGE_DESIGN:
        return Columns(tuple(blocks), np.arange(shape[0]))
    arrays = [block.toarray() if issparse(block) else block for block in blocks]
    return np.concatenate(arrays, out=np.empty(shape))


def insert_column(columns: Matrix, place: int, column: Floats) -> Matrix:
    if not isinstance(columns, Columns):
        return np.insert(columns, place, column, axis=0)
    number = sum(block.shape[0] for block in columns.blocks)
    return Columns((*columns.blocks, column[None]), np.insert(columns.picks, place, number))


def sparse_columns(columns: Matrix, chosen: Indices) -> csr_array:
    """Some of the columns, without making a sparse block dense."""
    if not isinstance(columns, Columns):
        return csr_array(columns[chosen])
    picks, parts, places = columns.picks[chosen], [], []
    for block, start in columns._placed_blocks():
        places.append(np.flatnonzero((picks >= start) & (picks < start + block.shape[0])))
        parts.append(csr_array(block[picks[places[-1]] - start], dtype=float))
    return csr_array(vstack(parts, format="csr"))[np.argsort(np.concatenate(places))]


def pick(columns: Matrix, chosen: Array | slice) -> Matrix:
    if isinstance(columns, Columns):
        return replace(columns, picks=columns.picks[chosen])
    return columns[chosen]


def at_rows(columns: Matrix, rows: Indices) -> Floats:
    """columns[:, rows], as doubles of their own."""
    if isinstance(columns, Columns):
        return replace(columns, blocks=tuple(block[:, rows] for block in columns.blocks))[:]
    return np.take(columns, rows, axis=1)


def inner_products(vectors: Floats, columns: Matrix) -> Floats:
    """vectors @ columns.T."""
    return columns.times(vectors.T).T if isinstance(columns, Columns) else vectors @ columns.T


def squared_norms(columns: Matrix, weights: Floats | None = None) -> Floats:
    if isinstance(columns, Columns):
        weights = np.ones(columns.shape[1]) if weights is None else weights
        with np.errstate(all="ignore"):  # NaN in the data is reported later, with its place
            return columns.times(weights, squared=True)
    if weights is None:
        return np.vecdot(columns, columns)
    return np.einsum("jn,jn,n->j", columns, columns, weights)
