"""The likeliest models of a result, as a table and as a picture."""

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_sparsevb.arrays import Flags, Floats
from pymc_sparsevb.compat import Result
from pymc_sparsevb.results.access import (
    all_coefficients,
    draws_for,
    get_selection,
    inclusion_draws,
    missing_variables,
    own_group,
    own_selection,
)
from pymc_sparsevb.results.groups import coefficient_index
from pymc_sparsevb.results.plots import get_axes, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ROWS = 40


def top_models(idata: Result, n: int = 10, *, model: pm.Model | None = None) -> pd.DataFrame:
    """The ``n`` likeliest models, best first.

    ``variables`` is a tuple of the masked columns that a model holds, and ``probability`` its
    posterior probability. From ``fit_bas``, ``log_bayes_factor`` compares it with the smallest
    model. Other results give the models' shares of the draws, and no Bayes factor. ``model`` is
    needed only for a result of ``pm.sample``.
    """
    labels, included, probability, factors = _likeliest(idata, n, model)
    table = {
        "variables": [tuple(labels[row].tolist()) for row in included],
        "probability": probability,
        "log_bayes_factor": factors,
    }
    return pd.DataFrame(table)


def plot_models(
    idata: Result, n: int = 20, *, model: pm.Model | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Which variables the ``n`` likeliest models hold. A model is as wide as it is probable."""
    labels, included, probability, _ = _likeliest(idata, n, model)
    shown = np.argsort(-(probability @ included), kind="stable")[:MOST_ROWS]
    shown = shown[included[:, shown].any(axis=0) | (len(labels) <= MOST_ROWS)]
    ax, edges = get_axes(ax, (7, 1.2 + 0.22 * len(shown))), np.append(0, probability.cumsum())
    cells, rows = included[:, shown].T.astype(float), np.arange(len(shown) + 1) - 0.5
    ax.pcolormesh(
        edges, rows, cells, cmap="Blues", vmin=-0.08, vmax=1.3, edgecolors="white", linewidth=0.5
    )
    ax.set_yticks(np.arange(len(shown)), shorten(labels[shown]), parse_math=False)
    ax.set(xlabel="Cumulative posterior probability", ylim=(max(len(shown), 1) - 0.5, -0.5))
    return ax


def single_model_effects(idata: Result, which: str) -> Floats:
    """Draws of all the effects within the best or the median-probability model."""
    if which not in ("best", "median"):
        raise ValueError(f'using must be "average", "best" or "median", not {which!r}.')
    models = _own_models(idata)
    if models is None or f"{which}_effects" not in models:
        raise ValueError(
            f'using="{which}" needs a result of fit_bas with its own draws, in which that '
            "model's columns are linearly independent."
        )
    effects = np.zeros((models.sizes["sample"], models.sizes["coefficient"]))
    effects[:, models[f"{which}_columns"].to_numpy()] = models[f"{which}_effects"].to_numpy()
    return effects


def _own_models(idata: Result) -> xr.Dataset | None:
    models = own_group(idata, "models")
    return None if models is None or own_selection(idata) is None else all_coefficients(models)


def _likeliest(
    idata: Result, n: int, model: pm.Model | None
) -> tuple[pd.Index, Flags, Floats, Floats]:
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        raise ValueError(f"n must be a whole number of at least 1, but it is {n!r}.")
    selection, models = all_coefficients(get_selection(idata, model)), _own_models(idata)
    masked = selection["indicator_variable"].to_numpy() != ""
    labels, posterior = coefficient_index(selection)[masked], draws_for(idata, selection, model)
    if models is not None:
        arrays = (models[name].to_numpy()[:n] for name in ("probability", "log_bayes_factor"))
        return (
            labels,
            models["included"].to_numpy()[:n, masked].astype(bool),
            next(arrays),
            next(arrays),
        )
    needed = set(selection["indicator_variable"].to_numpy())
    if posterior is None or needed.intersection(missing_variables(selection, posterior)):
        raise ValueError("This needs a result of fit_bas, or draws of the indicators.")
    included = inclusion_draws(selection, posterior, masked)
    _, first, counts = np.unique(
        np.packbits(included, axis=1), axis=0, return_index=True, return_counts=True
    )
    # A screened fit's stand-ins are in the draws for many faint columns, each as likely as itself.
    if "sampling_share" in selection:
        draw, column = np.nonzero(included[first])
        log_shares = np.log(selection["sampling_share"].to_numpy()[masked])
        counts = counts * np.exp(np.bincount(draw, log_shares[column], len(first)))
    order = np.argsort(-counts, kind="stable")[:n]
    return (
        labels,
        included[first[order]],
        counts[order] / len(included),
        np.full(len(order), np.nan),
    )
