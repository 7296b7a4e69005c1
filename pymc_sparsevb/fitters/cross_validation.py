"""Choose hyperparameters by held-out deviance."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from pymc_sparsevb.arrays import Indices
from pymc_sparsevb.errors import ConvergenceWarning, quoted
from pymc_sparsevb.fitters.mfvb import Method, check_method
from pymc_sparsevb.fitters.requirements import check_for_method
from pymc_sparsevb.fitters.run import start_run
from pymc_sparsevb.reading.regression.read import Regression, observed_rows, read_regression
from pymc_sparsevb.runtime.arguments import Seed, whole_number
from pymc_sparsevb.runtime.interrupts import keeping_finished_work
from pymc_sparsevb.selection.cross_validation import (
    Score,
    grouped_folds,
    score_fold,
    stratified_folds,
)

DEFAULT_DRAWS = 125  # of each chain; a deviance averages over rows, so it needs few
SMALL_DESIGN = 300_000  # entries
SCORES = ["deviance", "deviance_se", "accuracy"]


def cross_validate(
    over: Mapping[str, Iterable[Any]] | None = None,
    folds: int = 5,
    *,
    groups: ArrayLike | None = None,
    method: Method = "calibrated",
    diagonal: bool = False,
    model: pm.Model | None = None,
    draws: int | None = None,
    chains: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
) -> pd.DataFrame:
    """Score every combination of some hyperparameters on rows that the fit hasn't seen.

    Parameters
    ----------
    over
        The values to try for each hyperparameter, by the name of its ``pm.Data``. Without any,
        the model is scored as it stands. The model is left unchanged.
    folds
        The number of folds. They are stratified by the response, and the same for every value.
    groups
        A label for each row, such as its subject. Rows with the same label are held out together,
        in folds of about equal size that aren't stratified. Without it, related rows flatter a fit.
    method, diagonal
        As in ``fit_mfvb``.
    draws, chains
        Predictions are averaged over ``chains`` times ``draws`` posterior draws. With ``draws=0``
        they are the paper's plug-in, at the posterior mean of the effects. The default is 0 for
        ``method="paper"``, and otherwise 125.
    model, random_seed, progressbar, cores
        As in ``fit_mfvb``.

    Returns
    -------
    DataFrame
        Best first. A column for each hyperparameter; ``deviance``, minus twice the log predictive
        probability of a fold, averaged over the folds; its standard error ``deviance_se``; and
        ``accuracy``, for a binary response the share of held-out rows that had the likelier one.
        After Ctrl-C, it has the combinations that were finished.
    """
    check_method(method, diagonal)
    folds = whole_number("folds", folds, least=2)
    grid = _grid({} if over is None else over)
    if draws is None:
        draws = 0 if method == "paper" and chains is None else DEFAULT_DRAWS

    with start_run(model, draws, chains, random_seed, progressbar, None, cores) as run:
        # Reading every point first refuses a bad value before any work is done.
        for point in grid:
            regression = read_regression(run.model, point)
            check_for_method(regression, method)
        classes = np.concatenate([each.ravel() for each in regression.observations.values()])
        if folds > len(classes):
            raise ValueError(f"folds is {folds}, but the data have only {len(classes)} rows.")
        if groups is None:
            fold_of = stratified_folds(classes, folds, run.rng)
        else:
            fold_of = grouped_folds(_number_groups(groups, regression, folds), folds, run.rng)
        n_draws = run.chains * run.draws

        def tasks() -> Iterator[Any]:
            for point in grid:
                problem = read_regression(run.model, point).problem.dense()
                for fold in range(folds):
                    # A fold's random numbers don't depend on what else is in the grid.
                    rng = np.random.Generator(np.random.SFC64([run.seed, fold]))
                    yield partial(
                        score_fold, problem, fold_of == fold, method, diagonal, n_draws, rng
                    )

        # Small sweeps are mostly Python, so threads would only queue for the interpreter.
        small = method != "calibrated" and prod(regression.problem.columns.shape) < SMALL_DESIGN
        scores: list[Score] = []
        with keeping_finished_work(lambda: len(scores) >= folds) as interrupt:
            for score in run.workers.stream(tasks(), serial=small):
                scores.append(score)
                run.report("Cross-validating", len(scores), len(grid) * folds)

    if interrupt.happened:
        done = len(scores) // folds
        message = f"cross_validate was interrupted after {done} of {len(grid)} combinations."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
        grid, scores = grid[:done], scores[: done * folds]
    if failures := sum(not score.converged for score in scores):
        message = f"{failures} of the {len(scores)} fits of cross_validate didn't converge."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    deviances = np.reshape([score.deviance for score in scores], (-1, folds))
    correct = np.reshape([score.n_correct for score in scores], (-1, folds))
    table = pd.DataFrame(grid).assign(
        deviance=deviances.mean(axis=1),
        deviance_se=deviances.std(axis=1, ddof=1) / np.sqrt(folds),
        accuracy=correct.sum(axis=1) / len(classes),
    )
    return table.sort_values("deviance", kind="stable", ignore_index=True)


def _grid(over: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if not isinstance(over, Mapping):
        raise ValueError('over must be a dict of values to try, as in over={"rho": [0.1, 0.2]}.')
    if clashes := [name for name in over if name in SCORES]:
        raise ValueError(f"{quoted(clashes)} would clash with a score. Rename that pm.Data.")
    axes = {
        name: list(values) if np.iterable(values) else [values] for name, values in over.items()
    }
    if empty := [name for name, values in axes.items() if not values]:
        raise ValueError(f"over has no values to try for {quoted(empty)}.")
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def _number_groups(groups: ArrayLike, regression: Regression, folds: int) -> Indices:
    """Each observed row's group, as a number. Rows with a missing response may have labels too."""
    labels, observed = np.ravel(groups), observed_rows(regression)
    if len(labels) not in (len(observed), observed.sum()):
        raise ValueError(
            f"groups has {len(labels)} labels, but the data have {len(observed)} rows."
        )
    numbers, distinct = pd.factorize(labels[observed] if len(labels) == len(observed) else labels)
    if (numbers < 0).any():
        raise ValueError(f"groups has no label for row {numbers.argmin()}. Give every row one.")
    if len(distinct) < folds:
        raise ValueError(f"folds is {folds}, but groups has only {len(distinct)} distinct labels.")
    return numbers
