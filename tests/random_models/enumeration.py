"""Every model of a case's core, at every node of a grid over the unknown scales."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from tests.random_models import gaussian, glm
from tests.random_models.case import ScalePrior

TAIL = 1e-5


@dataclass(frozen=True)
class Axis:
    """Equally spaced values of the log of a scale."""

    low: float
    high: float
    step: float

    @property
    def nodes(self):
        return np.exp(np.arange(self.low, self.high + self.step, self.step))


@dataclass(frozen=True)
class Table:
    """Log evidence plus log priors, for each core model (rows) and node (columns).

    It is exact for a Gaussian response, and Laplace's otherwise. `log_weight` is the nodes' part
    of it. `edge_mass`, the posterior on the grid's outermost nodes, stands for what lies beyond.
    """

    scores: np.ndarray
    sigma: np.ndarray
    tau: np.ndarray
    log_weight: np.ndarray
    edge_mass: float = 0.0


def family_module(case):
    return gaussian if case.family == "Gaussian" else glm


def model_bits(count):
    """All models of `count` indicators, in the order of a table's rows."""
    return (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)


def first_axes(case):
    """Axes for sigma and tau, or None where known, that span every reading of the data.

    The noise may be what least squares leaves, or the whole response. The slab's scale may be
    anywhere in its prior, or as large as the least-squares effects ask, even of the spikes.
    """
    noise = slab = None
    n, columns, y = len(case.y), ~case.crowd[case.groups], case.y - case.offset
    centred = (case.X - case.X.mean(0))[:, columns] * case.slab[columns]
    effects, _, rank, _ = np.linalg.lstsq(centred, y - y.mean(), rcond=1e-9)
    least = np.sqrt(np.sum((y - y.mean() - centred @ effects) ** 2) / n)
    if isinstance(case.sigma, ScalePrior):
        most = np.sqrt(np.mean(y**2)) if abs(y.mean()) > 2 * case.intercept_sd else y.std()
        margin = 4 / np.sqrt(n - rank - 1)
        noise = Axis(np.log(least) - margin, np.log(most) + margin, 0.8 / np.sqrt(n))
    if isinstance(case.tau, ScalePrior):
        low, high = case.tau.distribution().ppf([TAIL, 1 - TAIL])
        if case.family == "Gaussian":
            widest = np.abs(effects).max() / (least if case.is_tied else 1) / (case.spike or 1)
            high = max(high, widest)
        slab = Axis(np.log(low), np.log(high), min(0.4, 0.8 / np.sqrt(columns.sum())))
    return noise, slab


def tabulate(case, axes):
    """The table on the grid of `axes`, weighted by the trapezoid rule in the logs of the scales."""
    values, logs = [], []
    for scale, axis in zip((case.sigma, case.tau), axes, strict=True):
        nodes = axis.nodes if axis else np.array([float(scale)])
        values.append(nodes)
        logs.append(scale.distribution().logpdf(nodes) + np.log(nodes * axis.step) if axis else [0])
    sigma, tau = (grid.ravel() for grid in np.meshgrid(*values, indexing="ij"))
    log_weight = np.add.outer(*logs).ravel()
    scores = family_module(case).score_core(case, sigma, tau)
    scores += log_weight
    scores += case.log_prior(model_bits(len(case.core)).sum(1))[:, None]
    return Table(scores, sigma, tau, log_weight)


def _improve(axis, mass):
    """A wider or finer axis, if `mass` (model, node) asks for one.

    For a Normal peak with sd s, the second difference of the log is -(step / s)^2, and the rule's
    relative error is 2 exp(-2 pi^2 (s / step)^2). The limit of 2.5 keeps that below 0.001.
    """
    total = mass.sum(0)
    leading = np.log(mass[mass.sum(1) > 1e-4] + 1e-300)
    peaks = np.clip(leading.argmax(1), 1, len(total) - 2)
    bend = -np.diff(leading, 2)[np.arange(len(peaks)), peaks - 1].min(initial=0)
    return Axis(
        axis.low - 8 * axis.step * (total[0] > TAIL),
        axis.high + 8 * axis.step * (total[-1] > TAIL),
        axis.step * (np.sqrt(2 / bend) if bend > 2.5 else 1),
    )


def enumerate_core(case):
    """The table on a grid that has been widened and refined until the posterior fits it."""
    axes = first_axes(case)
    for _ in range(30):
        table = tabulate(case, axes)
        mass = np.exp(table.scores - logsumexp(table.scores))
        mass = mass.reshape(len(mass), *(len(axis.nodes) if axis else 1 for axis in axes))
        margins = mass.sum(2), mass.sum(1)
        better = tuple(axis and _improve(axis, m) for axis, m in zip(axes, margins, strict=True))
        if better == axes:
            edges = [m[:, [0, -1]].sum() for axis, m in zip(axes, margins, strict=True) if axis]
            return replace(table, edge_mass=float(sum(edges)))
        axes = better
    raise ArithmeticError("No grid holds the scales' posterior.")


def forward_selection(table):
    """The core model reached from the empty one by adding the best indicator while that helps."""
    scores = logsumexp(table.scores, axis=1)
    bits, model = 1 << np.arange(len(scores).bit_length() - 1), 0
    while scores[best := max(model | bits, key=scores.__getitem__)] > scores[model]:
        model = best
    return (model & bits) > 0
