"""Models with known parameters, for the coverage of fit_im's intervals.

A case draws one data set with NumPy alone, and declares its model in the context. It returns the
true value of each row that is checked.
"""

import numpy as np
import pymc as pm
from scipy.special import expit, ndtr

import pymc_sparsevb as svb

CASES = {}


def case(kind, **keywords):
    """The docstring is the case's name. `keywords` go to fit_im."""

    def register(function):
        CASES[function.__doc__] = function, kind, keywords
        return function

    return register


@case("plain")
def normal_sample(rng):
    """Normal sample, n = 5"""
    pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=rng.normal(10, 2, 5))
    return {"mu": 10, "sigma": 2}


@case("plain")
def line(rng):
    """Straight line, n = 8"""
    x = np.arange(8.0)
    mean = pm.Flat("a") + pm.Flat("b") * x
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rng.normal(1 + 0.5 * x))
    return {"b": 0.5}


@case("plain")
def exponential(rng):
    """Exponential, n = 4"""
    pm.Exponential("y", pm.HalfFlat("rate"), observed=rng.exponential(5, 4))
    return {"rate": 0.2}


@case("plain")
def correlation(rng):
    """Correlation, n = 10"""
    rho, other = pm.Uniform("rho", -1, 1), 1 - np.eye(2)
    data = rng.multivariate_normal([0, 0], np.eye(2) + 0.5 * other, 10)
    pm.MvNormal("y", np.zeros(2), np.eye(2) + rho * other, observed=data)
    return {"rho": 0.5}


@case("plain")
def poisson_regression(rng):
    """Poisson regression, n = 25"""
    x = np.linspace(-1, 1, 25)
    mean = pm.math.exp(pm.Flat("a") + pm.Flat("b") * x)
    pm.Poisson("y", mean, observed=rng.poisson(np.exp(1 + 0.3 * x)))
    return {"a": 1, "b": 0.3}


@case("plain")
def logistic(rng):
    """Logistic regression, n = 40"""
    x = np.linspace(-2, 2, 40)
    pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("b") * x, observed=rng.random(40) < expit(x))
    return {"b": 1}


@case("plain")
def gamma_shape(rng):
    """Gamma, n = 12"""
    pm.Gamma("y", pm.HalfFlat("shape"), pm.HalfFlat("rate"), observed=rng.gamma(0.7, 150, 12))
    return {"shape": 0.7}


@case("plain")
def weibull(rng):
    """Weibull, n = 10"""
    pm.Weibull("y", pm.HalfFlat("shape"), pm.HalfFlat("scale"), observed=3 * rng.weibull(2, 10))
    return {"shape": 2}


@case("plain")
def lognormal_mean(rng):
    """Mean of a lognormal, n = 12"""
    mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma")
    pm.Deterministic("log_mean", mu + sigma**2 / 2)
    pm.Normal("log_y", mu, sigma, observed=rng.normal(0, 1, 12))
    return {"log_mean": 0.5}


@case("plain")
def behrens_fisher(rng):
    """Two means with their own variances, n = 4 and 7"""
    group = np.repeat([0, 1], [4, 7])
    mean, sigma = pm.Flat("mu") + pm.Flat("gap") * group, pm.HalfFlat("sigma", shape=2)
    pm.Normal("y", mean, sigma[group], observed=rng.normal(group, 3 - 2 * group))
    return {"gap": 1}


@case("plain")
def proportion(rng):
    """Proportion, n = 15"""
    pm.Binomial("y", 15, pm.Uniform("p"), observed=rng.binomial(15, 0.3))
    return {"p": 0.3}


@case("plain")
def logistic_location(rng):
    """Logistic location and scale, n = 9"""
    pm.Logistic("y", pm.Flat("mu"), pm.HalfFlat("s"), observed=rng.logistic(3, 2, 9))
    return {"mu": 3}


@case("on a bound")
def positive_mean(rng):
    """A mean that can't be negative, at 0"""
    pm.Normal("y", pm.HalfFlat("mu"), 1, observed=rng.normal())
    return {"mu": 0}


@case("on a bound")
def positive_slope(rng):
    """A slope that can't be negative, near 0"""
    x = np.arange(8.0)
    mean = pm.Flat("a") + pm.HalfFlat("b") * x
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rng.normal(0.05 * x))
    return {"b": 0.05}


@case("on a bound")
def heterogeneity(rng):
    """Meta-analysis of 8 studies, with no heterogeneity"""
    variances = np.geomspace(0.02, 0.3, 8)
    sd = pm.math.sqrt(pm.HalfFlat("tau") ** 2 + variances)
    pm.Normal("y", pm.Flat("mu"), sd, observed=rng.normal(0.2, np.sqrt(variances)))
    return {"tau": 0, "mu": 0.2}


@case("on a bound")
def mixture_weight(rng):
    """A mixture's weight, at 0"""
    w = pm.Uniform("w")
    pm.NormalMixture("y", pm.math.stack([1 - w, w]), [0, 2], 1, observed=rng.normal(size=15))
    return {"w": 0}


@case("nonlinear")
def michaelis_menten(rng):
    """Michaelis-Menten curve, n = 12"""
    x = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
    mean = pm.HalfFlat("V") * x / (pm.HalfFlat("K") + x)
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rng.normal(210 * x / (0.06 + x), 11))
    return {"V": 210}


@case("nonlinear")
def decay(rng):
    """Exponential decay, n = 8"""
    x = np.arange(8.0)
    mean = pm.Flat("a") * pm.math.exp(-pm.HalfFlat("k") * x)
    pm.Normal("y", mean, 1, observed=rng.normal(6 * np.exp(-0.4 * x)))
    return {"k": 0.4}


@case("uncentred")
def years_line(rng):
    """Straight line in calendar years, n = 12"""
    year = np.repeat([2007.0, 2008, 2009], 4)
    mean = pm.Flat("a") + pm.Flat("b") * year
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rng.normal(20 * year - 36_000, 800))
    return {"a": -36_000, "b": 20}


@case("uncentred")
def years_poisson(rng):
    """Poisson regression in calendar years, n = 10"""
    year = np.arange(2010.0, 2020)
    mean = pm.math.exp(pm.Flat("a") + pm.Flat("b") * year)
    pm.Poisson("y", mean, observed=rng.poisson(np.exp(0.1 * year - 199)))
    return {"b": 0.1}


@case("uncentred")
def years_probit(rng):
    """Probit regression in calendar years, 6 x 10 trials"""
    year = np.arange(2018.0, 2024)
    chance = svb.invprobit(pm.Flat("a") + pm.Flat("b") * year)
    pm.Binomial("y", 10, chance, observed=rng.binomial(10, ndtr(0.25 * year - 505)))
    return {"b": 0.25}


@case("censored")
def few_failures(rng):
    """Exponential, 20 units of which 92% survive"""
    times = np.minimum(rng.exponential(1200, 20), 100)
    pm.Censored("t", pm.Exponential.dist(pm.HalfFlat("rate")), None, 100.0, observed=times)
    return {"rate": 1 / 1200}


@case("censored")
def detection_limit(rng):
    """Normal, n = 20, half below a detection limit"""
    values = np.maximum(rng.normal(size=20), 0)
    normal = pm.Normal.dist(pm.Flat("mu"), pm.HalfFlat("sigma"))
    pm.Censored("y", normal, 0.0, None, observed=values)
    return {"mu": 0}


@case("sparse table")
def odds_ratio(rng):
    """Log odds ratio, 12 in each arm"""
    treated = np.array([0, 1])
    eta = pm.Flat("a") + pm.Flat("b") * treated
    pm.Binomial("y", 12, logit_p=eta, observed=rng.binomial(12, expit(2 * treated - 2)))
    return {"b": 2}


@case("sparse table")
def rate_ratio(rng):
    """Log rate ratio, with means of 1.5 and 4"""
    mean = pm.math.exp(pm.Flat("a") + pm.Flat("b") * np.array([0, 1]))
    pm.Poisson("y", mean, observed=rng.poisson([1.5, 4]))
    return {"b": np.log(4 / 1.5)}


@case("sparse table")
def bioassay(rng):
    """Bioassay, 4 doses x 5 animals, often separated"""
    dose = np.array([-0.86, -0.3, -0.05, 0.73])
    eta = pm.Flat("a") + pm.Flat("b") * dose
    pm.Binomial("y", 5, logit_p=eta, observed=rng.binomial(5, expit(0.8 + 6 * dose)))
    return {"b": 6}


@case("truncated")
def no_zeros(rng):
    """Poisson counts above zero, n = 12"""
    counts = rng.poisson(0.8, 200)
    poisson = pm.Poisson.dist(pm.HalfFlat("mu"))
    pm.Truncated("y", poisson, lower=1, observed=counts[counts > 0][:12])
    return {"mu": 0.8}


@case("truncated")
def truncated_normal(rng):
    """Normal above a threshold, n = 15"""
    values = rng.normal(size=200)
    pm.TruncatedNormal("y", pm.Flat("mu"), 1, lower=0.5, observed=values[values > 0.5][:15])
    return {"mu": 0}
