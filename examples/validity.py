"""Does fit_im keep its error rates? The contour at the truth should be uniform, or larger.

Each case fits many simulated data sets with the default method. The Poisson case also counts how
often the IM and a flat-prior posterior give high confidence to a false hypothesis.
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import pymc_sparsevb as svb
from examples import possibilistic as paper

COVARIATES = pd.DataFrame(stats.zscore(np.random.default_rng(0).normal(size=(25, 2))))
INTERCEPT, SLOPES = 1.0, np.array([0.3, 0.1])
# All are false. The last one leaves only a small set around the truth, which misleads a posterior.
FALSE_HYPOTHESES = {
    "first slope > 0.32": (lambda p: p["beta"][0], 0.32),
    "length of slopes > 0.33": (lambda p: np.hypot(p["beta"][0], p["beta"][1]), 0.33),
    "slopes further than 0.1 from (0.3, 0.1)": (
        lambda p: np.hypot(p["beta"][0] - 0.3, p["beta"][1] - 0.1),
        0.1,
    ),
}


def poisson(rng):
    counts = rng.poisson(np.exp(INTERCEPT + COVARIATES @ SLOPES))
    return paper.poisson_model(COVARIATES, counts), {"intercept": INTERCEPT, "beta": SLOPES}, {}


def quantile(n, resample):
    truth = {"quantile": stats.gamma(4).ppf(0.25)}
    return lambda rng: (paper.quantile_model(rng.gamma(4, 1, n)), truth, {"resample": resample})


def censored(rng):
    values = rng.lognormal(-4.2, 2.1**0.5, 24)
    limits = rng.choice([0.01, 0.05], 24, p=[0.8, 0.2])
    model = paper.censored_model(np.maximum(values, limits), values < limits)
    return model, {"log_mean": -4.2, "log_variance": 2.1}, {}


def lasso(rng):
    truth = paper.sparse_means(50)
    return paper.means_model(truth + rng.normal(size=50)), {"theta": truth}, {"penalty": "prior"}


# Each gives a model of simulated data, the truth, and keywords for fit_im.
CASES = {
    "Correlation, n = 10": lambda rng: (
        paper.correlation_model(paper.correlated_pairs(10, rng)),
        {"rho": 0.5},
        {},
    ),
    "Gamma, n = 25": lambda rng: (
        paper.gamma_model(rng.gamma(7, 3, 25)),
        {"shape": 7, "scale": 3},
        {},
    ),
    "Poisson regression, n = 25": poisson,
    "Gamma mean, n = 20": lambda rng: (
        paper.gamma_model(rng.gamma(8.8, 12.5, 20)),
        {"mean": 110},
        {"interest": "mean"},
    ),
    "Lasso, n = 50": lasso,
    "Censored lognormal, n = 24": censored,
    "Quantile, bootstrap, n = 100": quantile(100, "bootstrap"),
    "Quantile, smoothed, n = 100": quantile(100, "smoothed"),
    "Quantile, bootstrap, n = 1000": quantile(1000, "bootstrap"),
    "Quantile, smoothed, n = 1000": quantile(1000, "smoothed"),
}


def fit(model, seed, **keywords):
    with warnings.catch_warnings(action="ignore", category=svb.ConvergenceWarning):
        return svb.fit_im(
            model=model, draws=0, cores=1, progressbar=False, random_seed=seed, **keywords
        )


def contour_at_truth(case, seed, simulations):
    model, truth, keywords = CASES[case](np.random.default_rng(seed))
    return svb.contour(fit(model, seed, simulations=simulations, **keywords), truth)


def posterior_draws(counts, estimate, rng):
    """Under a flat prior, by resampling from a wide t distribution around the estimate."""
    X = np.c_[np.ones(25), COVARIATES]
    proposal = stats.multivariate_t(estimate, np.linalg.inv(X.T * np.exp(X @ estimate) @ X), df=6)
    draws = proposal.rvs(20_000, random_state=rng)
    weights = draws @ X.T @ counts - np.exp(draws @ X.T).sum(axis=1) - proposal.logpdf(draws)
    weights = np.exp(weights - weights.max())
    return {"beta": rng.choice(draws, 10_000, p=weights / weights.sum())[:, 1:].T}


def false_confidence(seed):
    rng = np.random.default_rng(seed)
    idata = fit(poisson(rng)[0], seed)
    counts, estimate = (
        idata["observed_data"]["counts"].values,
        idata["possibility"]["estimate"].values,
    )
    draws, confidence = posterior_draws(counts, estimate, rng), {}
    for name, (function, bound) in FALSE_HYPOTHESES.items():
        confidence[name, "IM"] = svb.necessity(idata, {function: (bound, None)})
        confidence[name, "posterior"] = np.mean(function(draws) > bound)
    return confidence


def plot(contours, figure):
    _, axes = plt.subplots(2, 5, figsize=(14, 6), sharex=True, sharey=True, layout="constrained")
    for ax, case in zip(axes.flat, contours, strict=False):
        ax.plot([0, 1], [0, 1], color="0.7")
        ax.ecdf(contours[case])
        ax.set_title(case, fontsize="medium")
    plt.gcf().supxlabel("Contour at the truth")
    plt.gcf().supylabel("Share of data sets at or below it")
    plt.savefig(figure, dpi=70)


def main(repeats=1000, figure=None, jobs=-1, quick=2000):
    parallel, contours = Parallel(jobs), {}
    for number, case in enumerate(CASES):
        simulations = None if number < 3 else quick
        contours[case] = np.array(
            parallel(delayed(contour_at_truth)(case, seed, simulations) for seed in range(repeats))
        )
        covered = [f"{np.mean(contours[case] > alpha):.1%}" for alpha in (0.1, 0.05)]
        print(f"{case}: covers {' and '.join(covered)}", flush=True)
    confidence = pd.DataFrame(
        parallel(delayed(false_confidence)(seed) for seed in range(repeats // 2))
    )
    rates = pd.DataFrame({level: (confidence >= level).mean() for level in (0.5, 0.9)})
    print(f"\nShare of data sets with this confidence in a false hypothesis\n{rates}")
    if figure:
        plot(contours, figure)
    return contours, rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--figure", type=Path, help="where to save the validity curves")
    parser.add_argument("--jobs", type=int, default=-1)
    main(**vars(parser.parse_args()))
