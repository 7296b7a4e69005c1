"""Check that a GPrior describes the predictor that it is used in."""

import numpy as np

from pymc_sparsevb.errors import UnsupportedModelError
from pymc_sparsevb.modeling.g_prior import standardise
from pymc_sparsevb.reading.affine.forms import ABSENT
from pymc_sparsevb.reading.regression.priors import ON
from pymc_sparsevb.reading.regression.read import Regression
from pymc_sparsevb.selection.averaging.conjugacy import GPriorRows

NO_VARIANCE = 1e-13  # an eigenvalue of a correlation matrix that is zero but for rounding
SAME_DESIGN = 1e-6  # in correlations and relative lengths; it allows for single precision


def read_zellner(regression: Regression) -> GPriorRows | None:
    """The rows of the model's g-prior, if it has one, once they are seen to match its design."""
    design, prior = regression.design, regression.priors.zellner
    if prior is None:
        return None
    name, entries = prior.variable.name, design.slab - prior.variable.start
    members = (entries >= 0) & (entries < len(prior.lengths))
    entries = entries[members]
    switched = (prior.indicator[entries] != ABSENT) | (
        prior.always[entries] != design.silenced[members]
    )
    complete = len(entries) == (prior.always | (prior.indicator != ABSENT)).sum() or len(
        entries
    ) == len(prior.lengths)
    if (
        not (
            complete
            and switched.all()
            and np.array_equal(design.indicator[members], prior.indicator[entries])
        )
        or design.shift[ON, members].any()
    ):
        raise UnsupportedModelError(
            f"The GPrior {name!r} must enter the predictor as X @ (gamma * {name}), with the same "
            "gamma that it was given."
        )
    scale = design.scale[ON, members]
    correlations = prior.correlations[np.ix_(entries, entries)]
    unit, lengths = standardise(design.columns[members].T * scale)
    # With missing responses, the prior has seen rows that the likelihood doesn't.
    if any(map(regression.graph.has_missing, regression.graph.observed)):
        spectrum, basis = np.linalg.eigh(correlations)
        unit = (basis * np.sqrt(np.where(spectrum > NO_VARIANCE, spectrum, 0))).T
    elif not np.allclose(unit.T @ unit, correlations, atol=SAME_DESIGN) or not np.allclose(
        lengths, prior.lengths[entries], SAME_DESIGN, 0
    ):
        raise UnsupportedModelError(
            f"The GPrior {name!r} was given another X than the one that it multiplies. If that "
            "changed with pm.set_data, set it back or build the model again."
        )
    sds = regression.priors.sd[ON, design.slab[members]] * scale
    return GPriorRows(members, unit.T / sds[:, None])
