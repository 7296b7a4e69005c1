"""Each refusal names its cause, and what it advises is then read."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_sparsevb as svb
from pymc_sparsevb.fitters.requirements import check_for_method
from pymc_sparsevb.reading.regression.read import read_regression
from tests.variety import (
    COUNTS,
    GRADES,
    GROUP,
    TIMES,
    WEIGHTS,
    X,
    Y,
    cutpoints,
    eta,
    gamma,
    interactions,
    linear,
    normal,
    scale,
    slab,
)


def bernoulli_form():
    normal(X @ (pm.Bernoulli("gamma", 0.1, shape=3) * pm.Normal("beta", 0, 1, shape=3)))


def ordered(cuts, kind=pm.OrderedLogistic, **options):
    kind("y", linear(), cuts, **options, observed=GRADES)


def wide(beta):
    normal(np.tile(X, 10) @ (pm.Bernoulli("gamma", 0.1, shape=30) * beta))


def hazards(intercept):
    pm.Weibull("y", (k := scale()), pt.exp(-(intercept + linear()) / k), observed=TIMES)


SUITS_PYMC = "pm.sample suits it.*pm.Bernoulli"
# A model, what its refusal must say, and the model that follows that advice.
CASES = {
    "horseshoe": (
        lambda: normal(X @ slab(scale() * pm.HalfCauchy("local", 1, shape=3))),
        f"'local' gives.*{SUITS_PYMC}",
        bernoulli_form,
    ),
    "relaxed by a Beta": (
        lambda: normal(X @ (pm.Beta("soft", 0.5, 0.5, shape=3) * slab())),
        f"'soft' gives.*{SUITS_PYMC}",
        bernoulli_form,
    ),
    "weighted Potential": (
        lambda: pm.Potential("weighted", WEIGHTS * pm.logp(pm.Normal.dist(eta(), scale()), Y)),
        r"Potential 'weighted'.*sigma / sqrt\(weights\)",
        lambda: pm.Normal("y", eta(), scale() / np.sqrt(WEIGHTS), observed=Y),
    ),
    "a Gamma with one sd": (
        lambda: pm.Gamma("y", mu=pt.exp(eta()), sigma=scale(), observed=TIMES),
        "alpha of 'y' depends on the regression's coefficients.*alpha / mu",
        lambda: pm.Gamma("y", (k := scale()), k / pt.exp(eta()), observed=TIMES),
    ),
    "a dispersion that follows the mean": (
        lambda: pm.NegativeBinomial("y", (mu := pt.exp(eta())), mu / scale(), observed=COUNTS),
        "alpha of 'y' depends on 'a', 'beta'.*apart from the mean",
        lambda: pm.NegativeBinomial("y", pt.exp(eta()), scale(), observed=COUNTS),
    ),
    "a Uniform intercept under proportional hazards": (
        lambda: hazards(pm.Uniform("a", -9, 9)),
        "'a' has a Uniform prior.*divides it by 's'.*pm.Normal",
        lambda: hazards(pm.Normal("a", 0, 9)),
    ),
    "a baseline rate": (
        lambda: pm.Exponential("y", scale() * pt.exp(linear()), observed=TIMES),
        "baseline rate goes inside the link",
        lambda: pm.Exponential("y", pt.exp(eta()), observed=TIMES),
    ),
    "sorted cutpoints": (
        lambda: ordered(pt.sort(pm.Normal("c", shape=3))),
        "cutpoints of 'y' combines 'c'.*transforms.ordered",
        lambda: ordered(cutpoints()),
    ),
    "flat cutpoints": (
        lambda: ordered(cutpoints(pm.Flat)),
        "improper prior.*pm.Normal for a cutpoint",
        lambda: ordered(cutpoints(sigma=100)),
    ),
    "an ordered probit's unknown sigma": (
        lambda: ordered(cutpoints(), pm.OrderedProbit, sigma=scale()),
        "known scalar sigma",
        lambda: ordered(cutpoints(), pm.OrderedProbit, sigma=2),
    ),
    "a flat alpha": (
        lambda: pm.NegativeBinomial("y", pt.exp(eta()), pm.HalfFlat("s"), observed=COUNTS),
        "'s' has an improper prior.*pm.HalfNormal",
        lambda: pm.NegativeBinomial("y", pt.exp(eta()), scale(), observed=COUNTS),
    ),
    "a Uniform slab": (
        lambda: normal(eta(pm.Uniform("beta", -1, 1, shape=3))),
        "'beta' has a Uniform prior.*pm.Laplace",
        lambda: normal(eta(pm.Laplace("beta", 0, 1, shape=3))),
    ),
    "a scale for each coefficient": (
        lambda: wide(pm.Normal("beta", 0, pm.HalfNormal("local", shape=30))),
        "'local' is a hyperparameter of shape.*pm.StudentT",
        lambda: wide(pm.StudentT("beta", 3, sigma=scale(), shape=30)),
    ),
    "an unknown nu": (
        lambda: normal(eta(pm.StudentT("beta", scale("nu"), shape=3))),
        "'nu' is neither.*make it a number",
        lambda: normal(eta(pm.StudentT("beta", 3, shape=3))),
    ),
    "three components": (
        lambda: normal(X @ pm.NormalMixture("beta", [0.3, 0.3, 0.4], 0, [0.1, 1, 3], shape=3)),
        "3 components.*Keep two",
        lambda: normal(X @ pm.NormalMixture("beta", [0.6, 0.4], 0, [0.1, 3], shape=3)),
    ),
    "a hierarchy of noises": (
        lambda: pm.Normal("y", eta(), pm.HalfNormal("own", scale(), shape=3)[GROUP], observed=Y),
        "'own' depends on 's'. Give it known parameters",
        lambda: pm.Normal("y", eta(), pm.HalfNormal("own", 2, shape=3)[GROUP], observed=Y),
    ),
    "a parent without a coefficient": (
        lambda: normal(X @ (pm.Bernoulli("gate", 0.5) * gamma() * slab())),
        "no heredity.*also switch a coefficient alone",
        lambda: normal(pm.Bernoulli("gate", 0.5) * (pm.Normal("a") + X @ (gamma() * slab()))),
    ),
    "half of a shared probability": (
        lambda: interactions(
            lambda a, b: pm.Bernoulli("delta", pm.Beta("rho", 1, 1) * (a + b) / 2)
        ),
        r"must be a number or that variable itself, as in rho \* gamma",
        lambda: interactions(lambda a, b: pm.Bernoulli("delta", pm.Beta("rho", 1, 1) * a * b)),
    ),
}


def read(build):
    with pm.Model() as model:
        build()
    regression = read_regression(model)
    check_for_method(regression, "calibrated")
    return regression


@pytest.mark.parametrize(("refused", "message", "advised"), CASES.values(), ids=CASES)
def test_the_advice_works(refused, message, advised):
    with pytest.raises(svb.UnsupportedModelError, match=message):
        read(refused)
    assert read(advised).problem.groups.selectable.any()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Gamma("y", 2, pt.exp(eta()), observed=1.0 * COUNTS), "positive, but row 2"),
        (
            lambda: pm.Censored("y", pm.Normal.dist(eta()), 0, None, observed=Y),
            "Row 6.*limits are 0",
        ),
        (
            lambda: pm.OrderedLogistic("y", eta(), cutpoints(), observed=GRADES + 1),
            "must be 0 to 3",
        ),
    ],
)
def test_impossible_data_are_located(build, message):
    with pytest.raises(ValueError, match=message):
        read(build)
