"""What a result of fit_im can be asked.

A result remembers its model while it is in memory. One that was loaded from a file needs `model=`,
or the model's context.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.compat import Result
from pymc_sparsevb.fitters.questions.answers import (
    contour_at,
    interval_table,
    necessity_of,
    possibility_of,
)
from pymc_sparsevb.fitters.questions.hypotheses import read_function
from pymc_sparsevb.fitters.questions.inference import Inference
from pymc_sparsevb.fitters.questions.storage import recall
from pymc_sparsevb.fitters.run import start_workers
from pymc_sparsevb.possibilistic.contours.simulation import Simulator
from pymc_sparsevb.results.access import interval_tails
from pymc_sparsevb.runtime.arguments import Seed, as_integer, whole_number

EXACT_SIMULATIONS = 10_000  # for a standard error of at most 0.005
Hypothesis = Mapping[Any, Any] | tuple[Any, ...]


def contour(
    idata: Result,
    values: Mapping[str, Any],
    exact: bool = False,
    *,
    model: pm.Model | None = None,
    simulations: int | None = None,
    random_seed: Seed = None,
) -> Floats:
    """The possibility contour: the p-value of the likelihood-ratio test of each point.

    Parameters
    ----------
    values
        A value for each variable, or a batch of them along the first axis. A key can also be an
        entry such as ``"beta[1]"``, or a Deterministic. With only some of the parameters, this is
        their marginal contour: the supremum over the others. Outside the support it is 0.
    exact
        Simulate data sets at each point, in place of using the fit's approximation. For a marginal
        contour, that point is where the approximation has its supremum.
    simulations, random_seed
        With ``exact``: the data sets for each point (10,000), and their seed (the fit's).

    Returns
    -------
    A number for one point, or an array with one for each.
    """

    if not exact and (simulations is not None or random_seed is not None):
        raise ValueError("Only exact=True simulates, so leave out simulations and random_seed.")
    count = whole_number(
        "simulations", EXACT_SIMULATIONS if simulations is None else simulations, least=1
    )
    with asking(idata, model, random_seed) as (inference, simulator):
        return contour_at(inference, values, (count, simulator) if exact else None)


def confidence_interval(
    idata: Result,
    var_name: str | Sequence[str] | None = None,
    level: float = 0.9,
    simultaneous: bool = False,
    *,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """A table with ``estimate``, ``lower``, ``upper``, ``possibility_of_zero`` and ``kind``.

    Parameters
    ----------
    var_name
        Variables, entries or Deterministics. By default every parameter, or the fit's ``interest``.
    level
        The coverage. A fit that was tuned to one ``alpha`` has only the level ``1 - alpha``.
    simultaneous
        By default each row is its own profile interval, which takes simulations of its own the
        first time. ``True`` projects the joint contour: wider, and valid for all rows at once.
    """

    interval_tails(level)
    with asking(idata, model) as (inference, simulator):
        settings = inference.settings
        if settings.method != "stitched" and not np.isclose(level, 1 - settings.alpha):
            raise ValueError(
                f"This fit was tuned to alpha={settings.alpha:g}, so its only level is "
                f'{1 - settings.alpha:g}. Fit with alpha={1 - level:g}, or with method="stitched".'
            )
        return interval_table(inference, var_name, level, bool(simultaneous), simulator)


def possibility(idata: Result, hypothesis: Hypothesis, *, model: pm.Model | None = None) -> float:
    """The supremum of the contour over a hypothesis. A small one refutes the hypothesis.

    A hypothesis is a dict of values and ranges that all hold: ``{"b": 0}``, ``{"b": (0.1, None)}``.
    A key can be a variable, an entry, a Deterministic, or a continuous function of a dict of
    values: ``{lambda p: p["a"] - p["b"]: (0, None)}``.
    """

    with asking(idata, model) as (inference, _):
        return possibility_of(inference, hypothesis)


def necessity(idata: Result, hypothesis: Hypothesis, *, model: pm.Model | None = None) -> float:
    """One minus the possibility that a hypothesis is false. A large one supports the hypothesis."""

    with asking(idata, model) as (inference, _):
        return necessity_of(inference, hypothesis)


def upper_expectation(
    idata: Result, loss: Callable[[Mapping[str, Any]], float], *, model: pm.Model | None = None
) -> float:
    """The largest expected loss among the distributions that agree with the contour.

        integral over s from 0 to 1 of sup {loss(theta) : contour(theta) >= s}

    ``loss`` takes a dict of one point's values, and returns a number.
    """

    with asking(idata, model) as (inference, _):
        function = read_function(inference.subject, loss, inference.suprema.centre)
        return inference.suprema.upper_expectation(function)


@contextmanager
def asking(
    idata: Result, model: pm.Model | None, random_seed: Seed = None
) -> Iterator[tuple["Inference", Simulator]]:

    with start_workers(None, progressbar=False) as (threads, report), np.errstate(all="ignore"):
        inference = recall(idata, model)
        seed = [inference.seed, 1] if random_seed is None else as_integer(random_seed)
        yield inference, Simulator(np.random.default_rng(seed), threads.scatter, report)
