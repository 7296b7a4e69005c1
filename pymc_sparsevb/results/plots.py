"""Plots. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import pymc as pm

from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.results.access import get_selection, own_selection
from pymc_sparsevb.results.compare import Comparison, compare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LONGEST_LABEL = 36


def plot_inclusion(
    idata: Result, *, model: pm.Model | None = None, n_labels: int = 20, ax: "Axes | None" = None
) -> "Axes":
    """Every column's inclusion probability, in declared order.

    Of the columns above 0.1, the ``n_labels`` likeliest are named. ``model`` is needed only for a
    result of ``pm.sample``.
    """
    selection = get_selection(idata, model)
    pip, labels = selection["pip"].to_numpy(), selection["coefficient"].to_numpy()
    ax, positions = get_axes(ax, (8, 4)), np.arange(len(pip))
    ax.vlines(positions, 0, pip, linewidth=1.5 if len(pip) < 500 else 0.8)
    ax.plot(positions[pip > 0.1], pip[pip > 0.1], "o", markersize=4, clip_on=False)
    ax.axhline(0.5, color="0.6", linestyle=":", linewidth=1)
    ax.set(ylim=(0, 1.02), ylabel="Inclusion probability")
    if len(pip) <= 25:
        ax.set_xticks(positions, shorten(labels), rotation=45, ha="right", parse_math=False)
        return ax

    # The names stand in a column beside the plot, where they can't collide however dense it is.
    ax.set_xlabel("Column")
    likeliest = np.argsort(-pip, kind="stable")[:n_labels]
    named = sorted((j for j in likeliest if pip[j] > 0.1), key=lambda j: (-pip[j].round(2), -j))
    height = 1.0 + 0.075
    for rank, (j, label) in enumerate(zip(named, shorten(labels[named]), strict=True)):
        step = min(0.075, 1 / len(named))
        height = max(min(pip[j], height - step), (len(named) - 1 - rank) * step)
        ax.annotate(
            label,
            (j, pip[j]),
            xytext=(1.02, height),
            textcoords=("axes fraction", "data"),
            va="center",
            fontsize="small",
            parse_math=False,
            arrowprops={"arrowstyle": "-", "color": "0.8", "linewidth": 0.6, "relpos": (0, 0.5)},
            zorder=1,
        )
    return ax


def plot_compare(
    fits: Mapping[str, Result] | Comparison,
    *,
    kind: Literal["inclusion", "effects"] | None = None,
    model: pm.Model | None = None,
    n_rows: int = 15,
    ax: "Axes | None" = None,
) -> "Axes":
    """The leading coefficients in each fit.

    ``fits`` is what ``compare`` takes, or what it returns. With ``kind="inclusion"``, the marks are
    inclusion probabilities, give or take two Monte Carlo errors. With ``"effects"``, they are
    posterior means, give or take two posterior sds. That is the default for ``fit_im`` only.
    """
    kinds = {
        "inclusion": ("pip", "pip_mcse", "Inclusion probability, ± 2 Monte Carlo errors"),
        "effects": ("mean", "sd", "Mean of the draws ± 2 sds"),
    }
    if kind not in (None, *kinds):
        raise ValueError(f'kind must be "inclusion" or "effects", not {kind!r}.')
    comparison = fits if isinstance(fits, Comparison) else compare(fits, model=model)
    kind = kind or ("inclusion" if comparison.has_selection else "effects")
    centre, spread, title = kinds[kind]
    table, names = comparison.leading(n_rows), list(comparison.summary.index)
    ax, rows = get_axes(ax, (7, 1.4 + 0.33 * len(table))), np.arange(len(table))
    offsets = (np.arange(len(names)) - (len(names) - 1) / 2) * 0.7 / len(names)
    marks = [
        ax.errorbar(
            table[name, centre],
            rows + offset,
            xerr=2 * table[name, spread],
            fmt=marker,
            markersize=4,
        )
        for name, offset, marker in zip(names, offsets, cycle("osD^v"))
    ]
    for row in rows[::2]:
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0, linewidth=0)
    ax.set_yticks(rows, shorten(table.index), parse_math=False)
    ax.set(xlabel=title, ylim=(len(table) - 0.5, -0.5))
    if kind == "inclusion":
        ax.set_xlim(-0.03, 1.03)
    else:
        ax.axvline(0, color="0.6", linewidth=1, zorder=1)
    seconds = comparison.summary["seconds"]
    add_legend(ax, marks, [f"{n} ({seconds[n]:.3g} s)" if seconds[n] >= 0 else n for n in names])
    return ax


def plot_elbo(idata: Result, *, ax: "Axes | None" = None) -> "Axes":
    """The variational bound after each step of ``fit_mfvb``, before any correction."""
    own_selection(idata)
    if (variational := get_group(idata, "variational")) is None:
        raise ValueError("Only a result of fit_mfvb has a bound to plot.")
    bounds, ax = variational["elbo"].to_numpy(), get_axes(ax, (6, 3.5))
    ax.plot(
        np.arange(1, len(bounds) + 1), bounds, marker="o" if len(bounds) < 40 else "", markersize=4
    )
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Step", ylabel="Evidence lower bound")
    return ax


def plot_cross_validation(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Held-out deviance, give or take a standard error, from ``cross_validate``'s table.

    The hyperparameter with most values runs along the axis, and the others make one line for each
    of their combinations. A star marks the best.
    """
    if not isinstance(table, pd.DataFrame) or "deviance_se" not in table:
        raise ValueError("plot_cross_validation takes the table that cross_validate returns.")
    tuned = list(table.columns[: list(table.columns).index("deviance")])
    if not tuned or not all(map(pd.api.types.is_numeric_dtype, table.dtypes[tuned])):
        raise ValueError("The plot needs a grid of one or more scalar hyperparameters.")
    along = max(tuned, key=lambda name: table[name].nunique())
    others, ordered = [name for name in tuned if name != along], table.sort_values(along)
    ax, marks, labels = get_axes(ax, (6, 3.5)), [], []
    for values, line in ordered.groupby(others) if others else [((), ordered)]:
        marks.append(
            ax.errorbar(
                line[along],
                line["deviance"],
                line["deviance_se"],
                fmt="o-",
                markersize=4,
                elinewidth=0.7,
            )
        )
        labels.append(", ".join(f"{name} = {v:g}" for name, v in zip(others, values, strict=True)))
    best = table.loc[table["deviance"].idxmin()]
    ax.plot(best[along], best["deviance"], "k*", markersize=13, zorder=5)
    if table[along].min() > 0 and table[along].max() > 30 * table[along].min():
        ax.set_xscale("log")
    ax.set_xlabel(along, parse_math=False)
    ax.set_ylabel("Held-out deviance per fold")
    if others:
        add_legend(ax, marks, labels)
    return ax


def get_axes(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # slow to import, and only plots need it

    return plt.subplots(figsize=size, layout="constrained")[1]


def shorten(labels: Sequence[object] | np.ndarray | pd.Index) -> list[str]:
    """Long labels lose their middle, since a product's name differs from others at both ends."""
    half = LONGEST_LABEL // 2
    texts = map(str, labels)
    return [t if len(t) <= LONGEST_LABEL else f"{t[: half - 1]}…{t[-half:]}" for t in texts]


def add_legend(ax: "Axes", marks: list, labels: list[str]) -> None:
    legend = ax.legend(
        marks,
        labels,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2 + (len(marks) == 3),
        frameon=False,
        fontsize="small",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
