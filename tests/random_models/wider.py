"""Random cases with the responses that have parameters of their own, and priors that aren't Normal.

Each takes the design and the response of a small Gaussian case, hidden sets and raw units included,
and turns that response into times, counts or grades. So most are somewhat misspecified.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit, gammaln, log_ndtr, ndtr

from tests.random_models.case import Case, ScalePrior
from tests.random_models.designs import log_uniform
from tests.random_models.generator import random_case
from tests.random_models.plans import random_plan

FAMILIES = [
    "Student t",
    "censored Normal",
    "censored lognormal",
    "censored exponential",
    "censored Weibull",
    "Gamma",
    "negative binomial",
    "ordered logit",
    "ordered probit",
    "two noises",
    "logit",
]
SLABS = {"Normal": stats.norm, "Laplace": stats.laplace, "t": stats.t(3), "Cauchy": stats.cauchy}
LEFT_OUT = {"crowd", "mixture", "unknown slab", "tied slab"}
MOST_INDICATORS, MOST_ROWS = 7, 300
N_PARAMETERS = {"Student t": 2, "two noises": 2, "censored exponential": 0, "logit": 0}


@dataclass(frozen=True, eq=False)
class WiderCase(Case):
    """`trials` is 1 for a row that is censored, or that has the second noise.

    Every positive parameter is Gamma(2, 1) a priori, but for nu. The cutpoints are Normal with the
    intercept's sd, and there is then no intercept. A Uniform intercept is within that sd of zero.
    """

    tails: str = "Normal"

    @property
    def is_ordered(self):
        return self.family.startswith("ordered")

    @property
    def n_parameters(self):
        """Beside the intercept, which stands for minus the first cutpoint."""
        return self.y.max() - 1 if self.is_ordered else N_PARAMETERS.get(self.family, 1)

    def log_joint(self, members, points):
        """Each point has the members' effects, the intercept, and the parameters' logs."""
        effects, intercept, logs = np.split(points, len(members) + np.arange(2), axis=1)
        slab, values = self.slab[members], np.exp(logs)
        total = (SLABS[self.tails].logpdf(effects / slab) - np.log(slab)).sum(1) + logs.sum(1)
        if self.is_ordered:
            values = np.c_[np.zeros(len(points)), values.cumsum(1)]
            total += stats.norm.logpdf(values - intercept, 0, self.intercept_sd).sum(1)
        else:
            rates = [0.1, 1] if self.family == "Student t" else 1
            total += (logs - rates * values).sum(1)
            if "Uniform intercept" in self.features:
                total += np.log(np.abs(intercept[:, 0]) < self.intercept_sd)
            else:
                total -= (intercept[:, 0] / self.intercept_sd) ** 2 / 2
        eta = intercept + effects @ self.X[:, members].T
        return total + self.log_likelihoods(eta, values).sum(1)

    def log_likelihoods(self, eta, values):
        y, is_censored, first = self.y, self.trials == 1, values[:, :1]
        match self.family.removeprefix("censored "):
            case "Student t":
                return stats.t.logpdf(y, first, eta, values[:, 1:])
            case "two noises":
                return stats.norm.logpdf(y, eta, values[:, self.trials])
            case "Normal" | "lognormal" as kind:
                z = ((y if kind == "Normal" else np.log(y)) - eta) / first
                return np.where(is_censored, log_ndtr(-z), -(z**2) / 2 - np.log(first))
            case "exponential" | "Weibull" as kind:
                shape = first if kind == "Weibull" else 1.0
                z = shape * (np.log(y) - eta)
                return ~is_censored * (np.log(shape) + z) - np.exp(z)
            case "Gamma":
                ratio = first * y * np.exp(-eta)
                return first * np.log(ratio) - ratio - gammaln(first)
            case "negative binomial":
                odds = eta - np.log(first)
                ways = gammaln(y + first) - gammaln(first)
                return ways + y * odds - (y + first) * np.logaddexp(0, odds)
            case "logit":
                return y * eta - np.logaddexp(0, eta)
        edges = np.pad(values, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        low, high = edges[:, y] - eta, edges[:, y + 1] - eta
        cdf = expit if self.family == "ordered logit" else ndtr
        return np.log(np.where(low > 0, cdf(-low) - cdf(-high), cdf(high) - cdf(low)))

    def model(self):
        import pymc as pm

        y, sd, shape = self.y, self.intercept_sd, len(self.slab)
        with pm.Model() as model:
            rho = pm.Beta("rho", *self.rho) if isinstance(self.rho, tuple) else self.rho
            gamma = pm.Bernoulli("gamma", rho, shape=len(self.crowd))[self.groups]
            if self.tails == "t":
                beta = pm.StudentT("beta", 3, sigma=self.slab, shape=shape)
            else:
                beta = getattr(pm, self.tails)("beta", 0, self.slab, shape=shape)
            eta = self.X @ (gamma * beta)
            if self.is_ordered:
                ordered = pm.distributions.transforms.ordered
                cutpoints = pm.Normal("c", 0, sd, shape=int(y.max()), transform=ordered)
                kind = pm.OrderedLogistic if self.family == "ordered logit" else pm.OrderedProbit
                kind("y", eta, cutpoints, observed=y, compute_p=False)
                return model
            is_uniform = "Uniform intercept" in self.features
            eta += pm.Uniform("alpha", -sd, sd) if is_uniform else pm.Normal("alpha", 0, sd)
            mean = pm.math.exp(eta)
            own = pm.Gamma("own", 2, 1) if self.n_parameters else None
            match self.family.removeprefix("censored "):
                case "Student t":
                    pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu=eta, sigma=own, observed=y)
                case "two noises":
                    sigma = pm.math.where(self.trials, pm.Gamma("second", 2, 1), own)
                    pm.Normal("y", eta, sigma, observed=y)
                case "Gamma":
                    pm.Gamma("y", own, own / mean, observed=y)
                case "negative binomial":
                    pm.NegativeBinomial("y", mean, own, observed=y)
                case "logit":
                    pm.Bernoulli("y", logit_p=eta, observed=y)
                case kind:
                    times = {
                        "Normal": lambda: pm.Normal.dist(eta, own),
                        "lognormal": lambda: pm.LogNormal.dist(eta, own),
                        "exponential": lambda: pm.Exponential.dist(scale=mean),
                        "Weibull": lambda: pm.Weibull.dist(own, mean),
                    }[kind]()
                    pm.Censored("y", times, None, np.where(self.trials, y, np.inf), observed=y)
        return model


def _small_gaussian_case(rng):
    while True:
        seed = int(rng.integers(10**6, 10**9))
        plan = random_plan(np.random.default_rng(seed))
        if plan.family == "Gaussian" and LEFT_OUT.isdisjoint(plan.features):
            case = random_case(seed)
            if len(case.crowd) <= MOST_INDICATORS and len(case.y) <= MOST_ROWS:
                return case


def _respond(family, z, rng):
    """The response and the rows' marks, from a latent one whose noise is about 1."""
    marks = np.zeros(len(z), int)
    if family.startswith("censored"):
        limits = np.quantile(z, rng.uniform(0.25, 0.9)) + rng.normal(size=len(z))
        z, marks = np.minimum(z, limits), 1 * (z > limits)
    match family:
        case "Student t":
            return z + 8 * rng.normal(size=len(z)) * (rng.random(len(z)) < 0.06), marks
        case "two noises":
            marks = rng.integers(2, size=len(z))
            return z + 2 * marks * rng.normal(size=len(z)), marks
        case "censored Normal":
            return z, marks
        case "negative binomial":
            return rng.poisson(np.exp(np.minimum(z + rng.uniform(0, 3), 12))), marks
        case "logit":
            return 1 * (z > np.quantile(z, rng.uniform(0.3, 0.7))), marks
        case "ordered logit" | "ordered probit":
            shares = rng.dirichlet(np.full(rng.integers(3, 7), 5)).cumsum()[:-1]
            return np.unique(np.digitize(z, np.quantile(z, shares)), return_inverse=True)[1], marks
    return np.exp(z) * log_uniform(rng, 0.01, 1000), marks


def wider_case(seed):
    rng = np.random.default_rng([17, seed])
    base, family = _small_gaussian_case(rng), FAMILIES[seed % len(FAMILIES)]
    tails = str(rng.choice(list(SLABS)[family == "logit" :]))
    unit = base.sigma.size if isinstance(base.sigma, ScalePrior) else base.sigma
    unit = max(unit, base.y.std() / 3)
    y, marks = _respond(family, (base.y - np.median(base.y)) / unit, rng)
    features = [f for f in base.features if f not in ("unknown noise", "raw response")]
    features.append(f"{tails} slab")
    slab = base.slab / unit
    if tails in ("t", "Cauchy") and rng.random() < 0.3:
        slab, features = slab / 20, [*features, "far tails"]
    if not family.startswith("ordered") and rng.random() < 0.25:
        features.append("Uniform intercept")
    changes = {"seed": seed, "family": family, "features": tuple(features), "y": y, "slab": slab}
    changes |= {"trials": marks, "intercept_sd": 1e4 if "raw columns" in features else 20.0}
    return WiderCase(**vars(base) | changes, tails=tails)
