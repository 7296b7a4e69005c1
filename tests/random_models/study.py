"""Fit a random case, and judge many such fits against their truths."""

import hashlib
import time
import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tests.random_models.truth import Truth, truth
from tests.random_models.wider import WiderCase
from tests.random_models.wider_truth import wider_truth

LARGEST_ERROR = 0.08
TOLERATED_SHARE = 0.02
BANDS = tuple(pairwise([0.001, 0.01, 0.05, 0.2, 0.8, 0.99, 0.999]))
FITTERS = {"mfvb": "fit_mfvb", "gibbs": "sample_gibbs"}


@dataclass(frozen=True)
class Outcome:
    """One fit, with an entry of `pip` and `mcse` for each indicator, or else with its `failure`."""

    seed: int
    family: str
    kind: str
    features: tuple[str, ...]
    description: str
    truth: Truth
    pip: np.ndarray
    mcse: np.ndarray
    warned: bool
    seconds: float
    iterations: int
    failure: str = ""

    @property
    def errors(self):
        return np.abs(self.pip - self.truth.pip)

    @property
    def worst_error(self):
        return float(self.errors.max())

    @property
    def is_silently_wrong(self):
        return not (self.failure or self.warned or self.worst_error <= LARGEST_ERROR)

    @property
    def beyond_three_errors(self):
        """For each indicator; the fit's stated error is combined with the truth's own."""
        return ~(self.errors <= 3 * np.hypot(self.mcse, self.truth.error))

    def within(self, low, high):
        return (low <= self.truth.pip) & (self.truth.pip < high) & (not self.failure)


@dataclass(frozen=True)
class Band:
    """The errors of all indicators whose true probability is from `low` to `high`."""

    low: float
    high: float
    count: int
    share_beyond: float
    root_mean_square: float
    median_stated: float
    median_truth_error: float


def cached_truth(case, folder=None):
    """`truth(case)`, kept in `folder` if one is given, for as long as the case stays the same."""
    solve = wider_truth if isinstance(case, WiderCase) else truth
    if folder is None:
        return solve(case)
    priors = case.rho, case.spike, case.sigma, case.tau, case.intercept_sd
    arrays = np.r_[case.X.ravel(), case.y, case.trials, case.offset, case.slab, case.groups]
    text = f"{case.description} {priors}".encode()
    digest = hashlib.sha256(text + arrays.astype(np.float32).tobytes()).hexdigest()
    path = folder / f"{case.seed}-{digest[:12]}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished.npz")
        np.savez(unfinished, **vars(solve(case)))
        unfinished.replace(path)
    with np.load(path) as saved:
        return Truth(saved["pip"], saved["error"], bool(saved["is_hidden"]))


def fit_case(case, fitter="mfvb", cache=None):
    """Fit `case` with default settings. An exception of the fitter's is recorded, not raised."""
    import pymc_sparsevb as svb

    exact, model, fit = cached_truth(case, cache), case.model(), getattr(svb, FITTERS[fitter])
    pip = mcse = np.full(len(exact.pip), np.nan)
    iterations, failure, started = 0, "", time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", svb.ConvergenceWarning)
        try:
            idata = fit(model=model, random_seed=case.seed, cores=1, progressbar=False)
            selection = idata["selection"]
            pip, mcse = (selection[name].values[case.first_columns] for name in ("pip", "pip_mcse"))
            iterations = int(idata.attrs["iterations"])
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
    seconds = time.perf_counter() - started
    warned = any(issubclass(warning.category, svb.ConvergenceWarning) for warning in caught)
    labels = case.seed, case.family, case.kind, case.features, case.description
    return Outcome(*labels, exact, pip, mcse, warned, seconds, iterations, failure)


def bands(outcomes):
    """The bands that hold any indicator. Fits that warned count too."""
    result = []
    for low, high in BANDS:
        parts = [
            np.c_[o.beyond_three_errors, o.errors, o.mcse, o.truth.error][o.within(low, high)]
            for o in outcomes
        ]
        beyond, errors, stated, own = np.vstack(parts).T
        if len(errors):
            summaries = beyond.mean(), np.sqrt(np.mean(errors**2)), *np.median([stated, own], 1)
            result.append(Band(low, high, len(errors), *summaries))
    return result


def judge(outcomes, tolerated=TOLERATED_SHARE):
    """A sentence for each way in which the outcomes fall short, so none if they pass.

    `tolerated` is the share of warnings, and of a band's errors beyond three stated errors, that
    fails. A short study needs a larger one, because one indicator can be 2% of a band.
    """
    faults = []
    for outcome in outcomes:
        name = f"Seed {outcome.seed} ({outcome.description})"
        if outcome.failure:
            faults.append(f"{name} raised {outcome.failure}")
        elif outcome.is_silently_wrong:
            faults.append(f"{name} is off by {outcome.worst_error:.3f} without a warning.")
    warned = [outcome.seed for outcome in outcomes if outcome.warned]
    if len(warned) >= tolerated * len(outcomes):
        faults.append(f"{len(warned)} of {len(outcomes)} fits warned: seeds {warned}.")
    faults += [
        f"{band.share_beyond:.1%} of the {band.count} errors at probabilities from {band.low} to "
        f"{band.high} exceed three stated errors."
        for band in bands(outcomes)
        if band.share_beyond >= tolerated
    ]
    return faults
