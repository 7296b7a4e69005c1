"""The `possibility` group, and the way back from it to a fit that can answer questions."""

import json
import weakref
from collections import deque
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pymc as pm
import xarray as xr

from pymc_sparsevb.compat import Result
from pymc_sparsevb.fitters.questions.inference import Inference, Subject
from pymc_sparsevb.possibilistic.contours.discrete import Outcomes
from pymc_sparsevb.possibilistic.contours.parametric import (
    DirichletContour,
    GaussianContour,
    ParametricContour,
)
from pymc_sparsevb.possibilistic.contours.quantile_gp import QuantileGP
from pymc_sparsevb.possibilistic.contours.stitched import StitchedContour
from pymc_sparsevb.possibilistic.optimise.maximum import Estimate, Maximum
from pymc_sparsevb.possibilistic.optimise.rays import random_directions
from pymc_sparsevb.possibilistic.optimise.rivals import with_rivals
from pymc_sparsevb.possibilistic.settings import Settings
from pymc_sparsevb.reading.parametric.read import read_parametric
from pymc_sparsevb.results.access import own_group
from pymc_sparsevb.results.possibility import (
    ESTIMATE,
    OUTCOMES,
    QUANTILES,
    VARIANTS,
    is_stored,
    stored_array,
    to_fields,
    to_variables,
)

RECENT_FITS = 16
# A result keeps the deviance at a few points, to recognise its model on any machine and version.
PROBES, PROBE_TOLERANCE = 6, 1e-4


@dataclass(frozen=True, eq=False)
class _Fit:
    """The fit behind a result, with its model's graph compiled."""

    model: pm.Model
    inference: Inference
    users: set[int] = field(default_factory=set)  # the ids of the results that keep it alive


# A fit lives as long as any result that has used it. The latest live on regardless, because a copy
# such as fit_im().sel(draw=...) outlives its original before it has asked anything.
_remembered: weakref.WeakValueDictionary[tuple[str, int], _Fit] = weakref.WeakValueDictionary()
_recent: deque[_Fit] = deque(maxlen=RECENT_FITS)


def possibility_dataset(inference: Inference) -> xr.Dataset:
    """The `possibility` group: all that is needed, beside the model, to rebuild the contour."""
    contour, space = inference.contour, inference.subject.space
    statistic = contour.statistic
    estimate, everything = statistic.maximum.estimate, Subject(space, None)
    selections = list(dict.fromkeys([*everything.selections, *inference.subject.selections]))
    values = np.concatenate([space.estimates(each, estimate) for each in selections])
    table = dict(zip((label for s in selections for label in space.labels(s)), values, strict=True))
    offsets = (
        random_directions(PROBES, len(estimate.point), np.random.default_rng(0)) @ estimate.root.T
    )
    probes = estimate.point + offsets / 2
    variables = {
        "estimate": ("parameter", list(table.values())),
        **to_variables(ESTIMATE, estimate),
        "probe_points": (("probe", "coordinate"), probes),
        "probe_deviances": ("probe", statistic.maximum.deviance(probes)),
        "restarts": ((), statistic.restarts),
    }
    if statistic.shift is not None:
        variables["shift"] = "coordinate", statistic.shift
    if isinstance(contour, StitchedContour):
        if contour.atoms is not None:
            variables |= to_variables(OUTCOMES, contour.atoms)
        for suffix, interpolant in zip(VARIANTS, contour.interpolants, strict=False):
            variables |= to_variables(QUANTILES, interpolant, suffix)
    else:
        variables["xi"] = ("axis",) * contour.xi.ndim, contour.xi
    if isinstance(contour, GaussianContour):
        variables["axes"] = ("value", "axis"), contour.axes
    if isinstance(contour, DirichletContour):
        variables["counts"] = "value", contour.counts
    names = list(dict.fromkeys(selection.name for selection in selections))
    attrs = {"settings": json.dumps(asdict(inference.settings)), "variables": json.dumps(names)}
    return xr.Dataset(variables, {"parameter": list(table)}, attrs)


def remember(idata: Result, model: pm.Model, inference: Inference) -> None:
    fit = _remembered[_key(_group(idata))] = _Fit(model, inference)
    _recent.append(fit)
    _keep_while(idata, fit)


def _keep_while(idata: Result, fit: _Fit) -> None:
    if id(idata) not in fit.users:
        fit.users.add(id(idata))
        weakref.finalize(idata, lambda key: fit.users.discard(key), id(idata))


def recall(idata: Result, model: pm.Model | None) -> Inference:
    """The fit behind a result: the one in memory, or one rebuilt from the group and the model."""
    group = _group(idata)
    if (known := _remembered.get(_key(group))) and model in (None, known.model):
        _keep_while(idata, known)
        return known.inference
    if (model := model or pm.Model.get_context(error_if_none=False)) is None:
        raise ValueError("A result that was loaded or copied needs its model: pass model=model.")
    inference = _rebuild(group, model)
    remember(idata, model, inference)
    return inference


def _group(idata: Result) -> xr.Dataset:
    if (group := own_group(idata, "possibility")) is None:
        raise ValueError("This needs a result of fit_im: no other has a possibility contour.")
    return group


def _key(group: xr.Dataset) -> tuple[str, int]:
    return str(group.attrs["created_at"]), int(group.attrs["random_seed"])


def _rebuild(group: xr.Dataset, model: pm.Model) -> Inference:
    settings = Settings(**json.loads(group.attrs["settings"]))
    parametric, estimate = read_parametric(model, settings), Estimate(**to_fields(ESTIMATE, group))
    everything, labels = Subject(parametric.space, None), group["parameter"].to_numpy().tolist()
    found = [label for each in everything.selections for label in parametric.space.labels(each)]
    if found != labels[: len(found)] or parametric.problem.dimension != len(estimate.point):
        raise ValueError("This result is from a model with other parameters. Pass its own model.")
    maximum = Maximum.of(parametric.problem, estimate)
    deviances = maximum.deviance(stored_array(group, "probe_points"))
    if not np.allclose(
        deviances,
        stored_array(group, "probe_deviances"),
        rtol=PROBE_TOLERANCE,
        atol=PROBE_TOLERANCE,
    ):
        raise ValueError(
            "This result is from a model with another likelihood or other data. Pass its own "
            "model, with any pm.Data set back to the values in observed_data and constant_data."
        )
    interest = None if settings.interest is None else parametric.space.select(settings.interest)
    subject = Subject(parametric.space, interest)
    shift = stored_array(group, "shift") if "shift" in group else None
    statistic = replace(
        subject.statistic(with_rivals(maximum)), restarts=int(group["restarts"]), shift=shift
    )
    chart = subject.family_chart(settings)
    contour: StitchedContour | ParametricContour
    if settings.method == "stitched":
        atoms = Outcomes(**to_fields(OUTCOMES, group)) if is_stored(OUTCOMES, group) else None
        suffixes = [suffix for suffix in VARIANTS if is_stored(QUANTILES, group, suffix)]
        interpolants = tuple(
            QuantileGP(**to_fields(QUANTILES, group, suffix)) for suffix in suffixes
        )
        contour = StitchedContour(statistic, interpolants, atoms)
    elif settings.family == "dirichlet":
        contour = DirichletContour(
            statistic, chart, stored_array(group, "counts"), stored_array(group, "xi")
        )
    else:
        contour = GaussianContour(
            statistic, chart, stored_array(group, "axes"), stored_array(group, "xi")
        )
    return Inference(subject, settings, contour, int(group.attrs["random_seed"]))
