"""A probit link that is safe in the tails."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from pymc_sparsevb.compat import stabilise_sigmoid_gradient


def invprobit(eta: TensorLike) -> TensorVariable:
    """The standard normal distribution function, written so that its logarithms stay finite.

    With ``pm.math.invprobit``, a Bernoulli variable's log-probability is minus infinity once
    the predictor is 8.3 on the wrong side of a zero, which can stop ``pm.sample`` at its start.
    This is ``sigmoid(log Phi(eta) - log Phi(-eta))``: the same function, in a form from which
    PyMC takes the log-probability and its gradient without underflow.
    """
    if dims := getattr(getattr(eta, "type", None), "dims", None):  # a tensor of pymc.dims
        from pytensor.xtensor import as_xtensor

        return as_xtensor(invprobit(eta.values), dims=dims)
    eta = pt.as_tensor(eta)
    # Not abs(eta), whose gradient at zero is zero.
    sign = pt.switch(eta < 0, -1.0, 1.0)
    distance = sign * eta
    log_tail = pt.log(pt.erfcx(distance / np.sqrt(2)) / 2) - distance**2 / 2
    probability = pt.sigmoid(sign * (pt.log1p(-pt.exp(log_tail)) - log_tail))
    probability.tag.stabilised = stabilise_sigmoid_gradient()
    return probability
