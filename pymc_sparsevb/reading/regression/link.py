"""Recognise a link by its values, however it was written."""

from collections.abc import Callable
from itertools import product
from math import prod

import numpy as np
import pytensor
from pytensor.graph.traversal import ancestors

from pymc_sparsevb.arrays import Array, Floats
from pymc_sparsevb.errors import UnsupportedModelError, quoted
from pymc_sparsevb.families.family import Family
from pymc_sparsevb.graph.evaluate import run_elementwise
from pymc_sparsevb.reading.affine import forms
from pymc_sparsevb.reading.affine.forms import Form
from pymc_sparsevb.reading.affine.interpret import Curve, Known, Value, first_nonlinear_node
from pymc_sparsevb.reading.model_graph import ModelGraph
from pymc_sparsevb.reading.regression.priors import FLAT_SD, ON, Priors
from pymc_sparsevb.reading.regression.response import Response

ADVICE = (
    "Write alpha + X @ (gamma * beta), with no clipping, inside any link: svb.invprobit, "
    "pm.math.sigmoid or pm.math.exp. Or use pm.sample."
)
SAMPLES = 8  # random values of the coefficients, to see whether two forms lie on a line
# As shares of a form's size: a spread that is only rounding, a miss from the line, and an
# intercept.
NO_SPREAD, ON_LINE, NO_INTERCEPT = 1e-13, 1e-10, 1e-12
DECIMALS = 13  # of a link's slope and intercept, so that a 1 and a 0 come out exact
ROUNDING_ERRORS = 4.5  # that a spelling of a link may add up
# The link is compared at about so many predictors, and at least the second number for each entry.
TEST_POINTS, LEAST_TEST_POINTS = 2000, 6
BODY, TAILS = 9, (-1000, -30, 30, 1000)  # the grid's reach, and the far predictors that show a clip
FAR_INTERCEPT = 5.0
MAY_BE_UNDEFINED = 8  # the size of a predictor beyond which a spelling may give NaN


class NonlinearError(UnsupportedModelError):
    """The mean is no link of a predictor that is linear in each indicator and each slab."""


def read_predictor(
    mean: Value, response: Response, graph: ModelGraph, priors: Priors
) -> tuple[Form, type[Family]]:
    """The form eta, and the one of the families, for which the mean is family.inverse_link(eta)."""
    families = response.roles.families
    subject, names = f"The mean of {response.name!r}", " or ".join(f.name for f in families)
    if isinstance(mean, Known):
        raise UnsupportedModelError(f"{subject} depends on no coefficient. {ADVICE}")
    if isinstance(mean, Form):
        for family in families:
            if family.has_identity_link():
                return mean, family
        raise UnsupportedModelError(f"{subject} has no {names} link. {ADVICE}")
    if isinstance(mean, Curve):
        for (base, function), family in product(_as_function_of_one_form(mean, priors), families):
            if line := _match(function, mean.shape, family.inverse_link, family.link):
                slope, intercept = line
                scaled = forms.multiply(base, forms.constant(slope))
                return Form(mean.shape, scaled.parts + forms.constant(intercept).parts), family
    for role, parameter in response.roles.others.items():
        behind = set(ancestors([parameter]))
        if used := [slab.name for slab in priors.slabs if slab.draw in behind]:
            raise NonlinearError(
                f"The {role} of {response.name!r} depends on {quoted(used)}, which is read "
                "as a coefficient. Keep that parameter apart from the mean, with a positive prior "
                "such as pm.HalfNormal. Or use pm.sample."
            )
    node = first_nonlinear_node(mean)
    raise NonlinearError(
        f"{subject} is not the {names} mean of a predictor that is linear in the "
        f"coefficients. The first step that isn't linear is {node.op} of "
        f"{graph.names_behind(node.inputs) or 'a draw that is no variable of the model'}. {ADVICE}"
    )


def _as_function_of_one_form(
    curve: Curve, priors: Priors
) -> list[tuple[Form, Callable[[Floats], Floats]]]:
    """Each form under the curve on which all the others depend, with the curve as its function."""
    leaves = list({id(leaf): leaf for leaf in _leaves(curve)}.values())
    if len(leaves) == 1:
        return [(leaves[0], lambda t: _curve_values(curve, {id(leaves[0]): t}))]
    rng = np.random.default_rng(0)
    indicators = rng.random((SAMPLES, len(priors.probability))) < 0.5
    indicators[:2] = [[False], [True]]
    slabs = np.minimum(priors.sd[ON], FLAT_SD) * rng.standard_normal((SAMPLES, len(priors.switch)))
    samples = [forms.values_at(leaf, indicators, slabs) for leaf in leaves]
    candidates: list[tuple[Form, Callable[[Floats], Floats]]] = []
    for base, sample in zip(leaves, samples, strict=True):
        lines = [_line_through(sample, other) for other in samples]
        if all(lines):

            def function(t: Floats, lines: list = lines) -> Floats:
                given = {id(leaf): a * t + c for leaf, (a, c) in zip(leaves, lines, strict=True)}
                return _curve_values(curve, given)

            candidates.append((base, function))
    return candidates


def _leaves(curve: Curve) -> list[Form]:
    nested = (_leaves(a) if isinstance(a, Curve) else [a] for a in curve.arguments)
    return [leaf for leaves in nested for leaf in leaves if isinstance(leaf, Form)]


def _curve_values(value: Known | Form | Curve, given: dict[int, Floats]) -> Array:
    """Evaluate a curve at given values of the forms under it.

    `given` maps each form's id to its values, and gains those of the curves in between.
    """
    if isinstance(value, Known):
        return value.array
    if isinstance(value, Curve) and id(value) not in given:
        given[id(value)] = run_elementwise(
            value.node, [_curve_values(a, given) for a in value.arguments]
        )
    return given[id(value)]


def _line_through(x: Floats, y: Floats) -> tuple[Floats, Floats] | None:
    """For each entry, the slope and intercept of y against x along axis 0, if y is on a line."""
    spread, rise = x - x.mean(axis=0), y - y.mean(axis=0)
    varies = np.abs(spread).max(axis=0) > NO_SPREAD * np.abs(x).max(axis=0)
    slope = (spread * rise).sum(axis=0) / np.where(varies, (spread**2).sum(axis=0), np.inf)
    # Any slope fits an entry that never moves, such as a row of zeros; it takes the others'.
    slope = np.where(
        varies,
        slope,
        np.median(slope[np.broadcast_to(varies, slope.shape)]) if varies.any() else 0.0,
    )
    intercept = y.mean(axis=0) - slope * x.mean(axis=0)
    size = np.abs(y).max(axis=0)
    if not (np.abs(slope * x + intercept - y) <= ON_LINE * size).all():
        return None
    return slope, np.where(np.abs(intercept) > NO_INTERCEPT * size, intercept, 0.0)


def _match(
    function: Callable[[Floats], Floats],
    shape: tuple[int, ...],
    mean: Callable[[Floats], Floats],
    link: Callable[[Floats], Floats],
) -> tuple[Floats, Floats] | None:
    """The slope and intercept for which function(t) = mean(slope * t + intercept) everywhere."""
    with np.errstate(all="ignore"):
        ends = link(function(np.multiply.outer([0.0, 1.0], np.ones(shape))))
        # A row with no exposure has an infinite intercept, and any slope. It takes the others'.
        is_fixed = np.isinf(ends[0]) & (ends[0] == ends[1])
        slope, intercept = ends[1] - ends[0], ends[0]
        if is_fixed.all():
            return None
        slope = np.where(is_fixed, np.median(slope[~is_fixed]), slope)
        if not (np.isfinite(slope).all() and slope.all()):
            return None
        if (is_far := ~is_fixed & (np.abs(intercept) > FAR_INTERCEPT)).any():
            # Out there the link has lost digits, so the line is measured again near its zero.
            zero = np.where(is_far, -intercept / slope, 0.0)
            near = link(function(np.array([zero, zero + 1 / slope])))
            slope = np.where(is_far, (near[1] - near[0]) * slope, slope)
            intercept = np.where(is_far, near[0] - slope * zero, intercept)
        scores = _test_scores(shape)
        found = function((scores - np.where(is_fixed, 0.0, intercept)) / slope)
        expected = mean(np.where(is_fixed, intercept, scores))
    # Rounding is forgiven, and so is a clip that is no wider, as Bambi's are.
    precision = np.finfo(pytensor.config.floatX).eps
    with np.errstate(invalid="ignore"):
        room = np.minimum(np.abs(expected), np.abs(1 - expected))
        tolerance = (
            ROUNDING_ERRORS * precision * np.maximum(np.abs(expected), 1)
            + np.sqrt(precision) * room
        )
        close = (np.abs(found - expected) <= tolerance) | (found == expected)
    undefined_tail = np.isnan(found) & (np.abs(scores) > MAY_BE_UNDEFINED)
    if not (close | undefined_tail).all():
        return None
    return forms.compress(slope.round(DECIMALS)), forms.compress(intercept.round(DECIMALS))


def _test_scores(shape: tuple[int, ...]) -> Floats:
    """For every entry, a jittered grid over the link's body, and points far out in both tails."""
    count = max(LEAST_TEST_POINTS, TEST_POINTS // max(prod(shape), 1))
    jitter = np.random.default_rng(0).random((count, *shape))
    body = 2 * BODY * (np.multiply.outer(np.arange(count), np.ones(shape)) + jitter) / count - BODY
    return np.concatenate([body, np.multiply.outer(TAILS, np.ones(shape))])
