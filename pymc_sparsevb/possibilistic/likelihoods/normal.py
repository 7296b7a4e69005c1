"""Normal models through their sufficient statistics, so that a refit's cost is free of n."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from pymc_sparsevb import batched_linalg
from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.possibilistic.likelihoods.problem import Data, Map, Traits

SPARSE_SHARE = 1 / 20  # of a triangle's entries; with fewer, a sparse product is quicker
# Measured roughly, in nanoseconds: an evaluation's overhead in the two models, and its cost for
# each entry of a vector and of a matrix.
LINEAR_COST, MULTIVARIATE_COST, VECTOR_COST, MATRIX_COST = 30, 40, 3.0, 0.05


@dataclass(frozen=True)
class LinearRegression:
    """y ~ N(design @ coefficients, sigma^2), where `parameters` gives the coefficients and sigma.

    With design = Q R, a data set is t = Q'y and the residual sum of squares:

        l = -n log sigma - (|t - R coefficients|^2 + rss) / (2 sigma^2)
    """

    parameters: Map
    triangle: Any  # sparse where the design nearly is, as for many means
    rows: int
    observed: Floats

    @classmethod
    def of(cls, parameters: Map, design: Floats, response: Floats) -> "LinearRegression":
        basis, triangle = np.linalg.qr(design)
        projection = basis.T @ response
        observed = np.append(projection, np.sum((response - basis @ projection) ** 2))
        if np.count_nonzero(triangle) < triangle.size * SPARSE_SHARE:
            triangle = scipy.sparse.csr_array(triangle)
        return cls(parameters, triangle, len(design), observed[:, None])

    @property
    def traits(self) -> Traits:
        cost = LINEAR_COST + VECTOR_COST * len(self.observed) + MATRIX_COST * self.triangle.size
        return Traits(len(self.observed), cost, unimodal=True)

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        parameters = self.parameters(points)
        means = np.repeat(self.triangle @ parameters[:-1], count, axis=1)
        sigma = np.repeat(parameters[-1], count)
        squares = 2 * rng.standard_gamma((self.rows - len(means)) / 2, len(sigma))
        return np.vstack([means + sigma * rng.standard_normal(means.shape), sigma**2 * squares])

    def summarise(self, samples: Floats) -> Data:
        return (samples,)

    def value(self, points: Floats, data: Data) -> Floats:
        return self._fit(points, data)[0]

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        values, residuals, squares, sigma = self._fit(points, data)
        slopes = np.vstack([self.triangle.T @ residuals / sigma**2, (squares - self.rows) / sigma])
        return values, self.parameters.pull_back(points, slopes)

    def _fit(self, points: Floats, data: Data) -> tuple[Floats, Floats, Floats, Floats]:
        parameters = self.parameters(points)
        sigma, residuals = parameters[-1], data[0][:-1] - self.triangle @ parameters[:-1]
        squares = (np.einsum("ib,ib->b", residuals, residuals) + data[0][-1]) / sigma**2
        return -self.rows * np.log(sigma) - squares / 2, residuals, squares, sigma


@dataclass(frozen=True)
class MultivariateNormal:
    """n rows from N(mu, Sigma), where `parameters` gives mu and then Sigma's entries.

    A data set is its mean m and its scatter matrix W. With A = W + n (m - mu)(m - mu)':

        l = -(n log |Sigma| + trace(Sigma^-1 A)) / 2
    """

    parameters: Map
    rows: int
    size: int
    observed: Floats

    @classmethod
    def of(cls, parameters: Map, sample: Floats) -> "MultivariateNormal":
        centred = sample - sample.mean(axis=0)
        observed = np.append(sample.mean(axis=0), centred.T @ centred)
        return cls(parameters, len(sample), sample.shape[1], observed[:, None])

    @property
    def traits(self) -> Traits:
        return Traits(len(self.observed), MULTIVARIATE_COST + VECTOR_COST * self.size**3)

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        """The scatter matrix is Wishart's, by Bartlett's decomposition."""
        mean, covariance = self._split(np.repeat(self.parameters(points), count, axis=1))
        lower, places = batched_linalg.cholesky(covariance), np.arange(self.size)
        factor = rng.standard_normal(lower.shape) * (places[:, None] > places)[..., None]
        factor[places, places] = np.sqrt(rng.chisquare(self.rows - 1 - places[:, None], mean.shape))
        factor = batched_linalg.multiply(lower, factor)
        noise = batched_linalg.multiply(lower, rng.standard_normal(mean.shape)[:, None])[:, 0]
        scatter = batched_linalg.multiply(factor, factor.transpose(1, 0, 2))
        return np.vstack([mean + noise / np.sqrt(self.rows), scatter.reshape(self.size**2, -1)])

    def summarise(self, samples: Floats) -> Data:
        return self._split(samples)

    def value(self, points: Floats, data: Data) -> Floats:
        return self._fit(points, data)[0]

    def expand(self, points: Floats, data: Data) -> tuple[Floats, Floats]:
        values, precision, gap, product = self._fit(points, data)
        in_mean = self.rows * (precision * gap).sum(axis=1)
        in_covariance = (batched_linalg.multiply(product, precision) - self.rows * precision) / 2
        slopes = np.vstack([in_mean, in_covariance.reshape(self.size**2, -1)])
        return values, self.parameters.pull_back(points, slopes)

    def _fit(self, points: Floats, data: Data) -> tuple[Floats, Floats, Floats, Floats]:
        mean, covariance = self._split(self.parameters(points))
        lower, gap = batched_linalg.cholesky(covariance), data[0] - mean
        inverse = batched_linalg.solve_lower(lower, np.eye(self.size)[..., None])
        precision = batched_linalg.multiply(inverse.transpose(1, 0, 2), inverse)
        product = batched_linalg.multiply(precision, data[1] + self.rows * gap[:, None] * gap)
        half_log_determinant = np.log(np.einsum("iib->ib", lower)).sum(axis=0)
        values = -self.rows * half_log_determinant - np.trace(product) / 2
        return values, precision, gap, product

    def _split(self, columns: Floats) -> tuple[Floats, Floats]:
        return columns[: self.size], columns[self.size :].reshape(self.size, self.size, -1)
