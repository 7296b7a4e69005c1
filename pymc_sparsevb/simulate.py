"""The simulated problems of the papers."""

from dataclasses import dataclass

import numpy as np

from pymc_sparsevb.arrays import Array, Floats


@dataclass(frozen=True)
class Simulation:
    X: Floats
    y: Array
    X_test: Floats
    y_test: Array
    effects: Floats


def sparse_probit(
    n_rows: int,
    n_columns: int,
    seed: int,
    *,
    n_active: int | None = None,
    scale: float = 1.0,
    correlation: float = 0.0,
) -> Simulation:
    """Fasano and Rebaudo's scenario, with 500 further rows for testing.

    The columns are standard normal, and 2% of them are active: half with effects evenly spaced on
    ``scale`` * [-3, -1], and half on ``scale`` * [1, 3]. With a ``correlation``, neighbouring
    columns form an autoregression, and the active ones are placed at random.
    """
    rng = np.random.default_rng(seed)
    count = round(0.02 * n_columns) if n_active is None else n_active
    effects = np.zeros(n_columns)
    effects[: count // 2] = scale * np.linspace(-3, -1, count // 2)
    effects[count // 2 : count] = scale * np.linspace(1, 3, count - count // 2)
    X = rng.standard_normal((n_rows + 500, n_columns))
    if correlation:
        for j in range(1, n_columns):
            X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
        effects = rng.permutation(effects)
    y = (X @ effects + rng.standard_normal(len(X)) > 0).astype(int)
    return Simulation(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], effects)
