"""Draw a possibility contour."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compat import Result, get_group
from pymc_sparsevb.errors import quoted
from pymc_sparsevb.fitters.questions.ask import asking, contour
from pymc_sparsevb.fitters.questions.inference import Inference
from pymc_sparsevb.reading.parametric.space import Selection
from pymc_sparsevb.results.draws import flat_draws
from pymc_sparsevb.results.plots import add_legend, get_axes, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes


LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75]
# By the number of dimensions: the points along an axis, and those of the exact contour.
POINTS, EXACT_POINTS = {1: 301, 2: 61}, {1: 31, 2: 17}
EXACT_SIMULATIONS = {1: 4000, 2: 1000}
SHOWN_LEVEL, CORE_LEVEL = 0.005, 0.2  # see `_limits`
KERNEL_DRAWS = 4000  # a density estimate costs their square


def plot_contour(
    idata: Result,
    var_names: str | Sequence[str] | None = None,
    *,
    exact: bool = False,
    posterior: Result | None = None,
    model: pm.Model | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The contour of one quantity as a curve, or of two as its cuts.

    Parameters
    ----------
    var_names
        Variables, entries or Deterministics with one or two entries in all. The plot is of their
        marginal contour. By default the fit's own parameters, or its ``interest``.
    exact
        Overlay the contour as simulated at each point of a coarse grid.
    posterior
        A result of ``pm.sample`` to overlay. It is drawn as a contour too, whose cut at level a is
        the region of highest posterior density with probability 1 - a.
    """
    with asking(idata, model) as (inference, _):
        entries = _entries(inference, var_names)
        limits = [_limits(inference, selection) for selection in entries.values()]
    labels, ax = list(entries), get_axes(ax, (6, 3.8) if len(entries) == 1 else (5.5, 5))

    def grid(points: dict[int, int]) -> list[Floats]:
        return list(np.meshgrid(*(np.linspace(*ends, points[len(labels)]) for ends in limits)))

    def possibilities(places: list[Floats], **options: Any) -> Floats:
        return contour(idata, dict(zip(labels, places, strict=True)), model=model, **options)

    fine, coarse = grid(POINTS), grid(EXACT_POINTS)
    marks = {inference.settings.method: _draw(ax, fine, possibilities(fine), "C0", "-", label=True)}
    if exact:
        values = possibilities(coarse, exact=True, simulations=EXACT_SIMULATIONS[len(labels)])
        marks["exact"] = _draw(ax, coarse, values, "k", "." if len(labels) == 1 else ":")
    if posterior is not None:
        values = _posterior_contour(posterior, list(entries.values()), fine)
        marks["posterior"] = _draw(ax, fine, values, "C1", "--")
    ax.set_xlabel(shorten(labels)[0], parse_math=False)
    ax.set_ylabel("Possibility" if len(labels) == 1 else shorten(labels)[1], parse_math=False)
    if len(labels) == 1:
        ax.set_ylim(0, 1.03)
    if len(marks) > 1:
        add_legend(ax, list(marks.values()), list(marks))
    return ax


def _entries(
    inference: "Inference", var_names: str | Sequence[str] | None
) -> dict[str, "Selection"]:
    entries = inference.subject.entries(var_names)
    if not 1 <= len(entries) <= 2:
        raise ValueError(f"A plot shows one or two of {quoted(entries)}. Name them in var_names.")
    return entries


def _limits(inference: "Inference", selection: "Selection") -> tuple[float, float]:
    """The cut at the shown level, but no further from the core than twice its width."""
    suprema = inference.suprema
    values = inference.subject.flat(selection, suprema.cloud)[:, 0]
    wide, core = (
        values[(suprema.possibilities > level) & np.isfinite(values)]
        for level in (SHOWN_LEVEL, CORE_LEVEL)
    )
    low, high = np.clip(
        [wide.min(), wide.max()], core.min() - 2 * np.ptp(core), core.max() + 2 * np.ptp(core)
    )
    return low - (high - low) / 20, high + (high - low) / 20


def _draw(
    ax: "Axes",
    places: list[Floats],
    possibilities: Floats,
    colour: str,
    style: str,
    label: bool = False,
) -> Any:
    if len(places) == 1:
        return ax.plot(places[0], possibilities, style, color=colour)[0]
    lines = ax.contour(
        *places, possibilities, LEVELS, colors=colour, linestyles=style, linewidths=1.2
    )
    if label:
        ax.clabel(lines, fontsize="x-small", fmt="%g")
    return lines.legend_elements()[0][0]


def _posterior_contour(idata: Result, entries: list["Selection"], places: list[Floats]) -> Floats:
    from scipy.stats import gaussian_kde

    posterior, names = get_group(idata, "posterior"), [selection.name for selection in entries]
    if posterior is None or any(name not in posterior for name in names):
        raise ValueError(f"posterior must be a result of pm.sample with draws of {quoted(names)}.")
    draws = np.vstack([flat_draws(posterior, each.name)[:, each.entries[0]] for each in entries])
    draws = draws[:, :: -(-draws.shape[1] // KERNEL_DRAWS)]
    density = gaussian_kde(draws)
    at_draws, on_grid = np.sort(density(draws)), density(np.reshape(places, (len(places), -1)))
    return (np.searchsorted(at_draws, on_grid) / len(at_draws)).reshape(places[0].shape)
