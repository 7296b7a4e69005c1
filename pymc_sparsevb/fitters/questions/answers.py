"""Answers from a possibilistic fit, in the user's terms."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from pymc_sparsevb.arrays import Floats, in_pieces
from pymc_sparsevb.errors import ConvergenceWarning, quoted
from pymc_sparsevb.fitters.questions.hypotheses import read_hypothesis, read_points
from pymc_sparsevb.fitters.questions.inference import Inference
from pymc_sparsevb.possibilistic.contours.simulation import Simulator, exact_contour
from pymc_sparsevb.reading.parametric.space import Selection

POINTS_AT_ONCE = 5000  # keeps the searches' arrays small
HAIR = 1e-5  # in standard errors


def contour_at(
    inference: Inference, values: Any, exact: tuple[int, Simulator] | None = None
) -> Floats:
    """The contour, or a marginal one, at the values that the user gave.

    `exact` has the number of data sets to simulate at each point, and where.
    """
    quantity, targets, batch = read_points(inference.subject, values)
    possibilities, inside = np.zeros(len(targets)), np.flatnonzero(np.isfinite(targets).all(axis=1))
    for rows in in_pieces(inside, POINTS_AT_ONCE):
        possibilities[rows], points = inference.suprema.marginal(quantity, targets[rows])
        if exact is not None:
            possibilities[rows] = exact_contour(inference.contour.statistic, points, *exact)
    return possibilities.reshape(batch)[()]


def possibility_of(inference: Inference, hypothesis: Any) -> float:
    box = read_hypothesis(inference.subject, hypothesis, inference.suprema.centre)
    return inference.suprema.possibility(box.quantity, box.lower, box.upper)


def necessity_of(inference: Inference, hypothesis: Any) -> float:
    """Outside a box, some one bound is broken."""
    box, rival = read_hypothesis(inference.subject, hypothesis, inference.suprema.centre), 0.0
    for entry in range(len(box.lower)):
        quantity = box.quantity.part(np.array([entry]))
        # A hair beyond the bound, since the bound may be the edge of the support.
        hair = HAIR * inference.suprema.spread(quantity.function)[0]
        for side in ([-np.inf, box.lower[entry] - hair], [box.upper[entry] + hair, np.inf]):
            if np.isfinite(side).any():
                rival = max(rival, inference.suprema.possibility(quantity, *np.array([side]).T))
    return 1 - rival


def interval_table(
    inference: Inference, var_name: Any, level: float, simultaneous: bool, simulator: Simulator
) -> pd.DataFrame:
    """The table of `confidence_interval`. A row that isn't simultaneous fits its own profile."""
    kind = "simultaneous" if simultaneous else "profile"
    rows: dict[str, dict[str, Any]] = {}
    rough: list[str] = []
    share = inference.contour.statistic.maximum.problem.dimension
    for label, entry in inference.subject.entries(var_name).items():
        if (value := inference.subject.space.constant(entry)) is not None:
            rows[label] = dict.fromkeys(["estimate", "lower", "upper"], value)
            rows[label] |= {"possibility_of_zero": float(value == 0), "kind": kind}
            continue
        fit = inference if simultaneous else inference.profile(entry, simulator, share)
        rows[label] = _row(fit, entry, 1 - level) | {"kind": kind}
        rough += [] if fit.converged else [label]
    if rough:
        warnings.warn(
            f"The simulations for {quoted(rough)} were interrupted, or their distribution changes "
            "too fast to interpolate, so those rows are rough. Fit with more simulations, or with "
            "interest=, and check the ends with contour(..., exact=True).",
            ConvergenceWarning,
            stacklevel=3,
        )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("parameter")


def _row(inference: Inference, selection: Selection, alpha: float) -> dict[str, Any]:
    suprema, subject = inference.suprema, inference.subject

    def value(points: Floats) -> Floats:
        return subject.flat(selection, points)[:, 0]

    quantity, chart = subject.quantity(selection)
    zero, levels = chart.locate(np.zeros((1, 1))), np.array([alpha])
    if len(suprema.centre) == 1 and quantity.coordinates is not None:
        lower, upper = np.sort(suprema.at_ends(value, levels)[:, 0])
    else:
        lower = -suprema.largest(lambda points: -value(points), levels)[0]
        upper = suprema.largest(value, levels)[0]
    estimate = subject.space.estimates(selection, inference.contour.statistic.maximum.estimate)[0]
    if (
        subject.space.transform_name(selection.name) == "Circular"
        and not lower <= estimate <= upper
    ):
        # The arc passes through pi.
        lower, upper = (
            (upper, lower + 2 * np.pi) if estimate > upper else (upper - 2 * np.pi, lower)
        )
    elif np.isinf(estimate):  # the way there may overflow, but the contour is 1 at its end
        lower, upper = min(lower, estimate), max(upper, estimate)
    return {
        "estimate": estimate,
        "lower": lower,
        "upper": upper,
        "possibility_of_zero": suprema.marginal(quantity, zero)[0][0]
        if np.isfinite(zero).all()
        else 0.0,
    }
