"""Small models that each show a response, a prior or a spelling, with `pm.sample`'s answers.

`python -m tests.variety NAME ...` samples the named models, or all that lack a clean answer, and
writes reference/variety.json. Their data come from a generator whose stream NumPy has frozen.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import ordered

from tests.step_models import STEP_MODELS

REFERENCE = Path(__file__).parent / "reference" / "variety.json"
# A quartile that falls between a slab's prior and its posterior needs more draws.
LONGER = {"a noise for each group": 5}
N, QUARTILES = 60, [0.25, 0.5, 0.75]
random = np.random.RandomState(0)
X = random.normal(size=(N, 3)) + 0.3
ETA = X @ [0.7, 0.25, 0]
GROUP, WEIGHTS = np.arange(N) % 3, random.uniform(0.5, 2, N)
Y = 0.5 + ETA + random.normal(size=N)
UNEVEN = 0.5 + ETA + random.normal(size=N) * np.array([0.5, 1, 2])[GROUP]
OUTLYING = 0.5 + ETA + 0.7 * random.standard_t(3, N)
COUNTS = random.negative_binomial(2, 2 / (2 + WEIGHTS * np.exp(1 + ETA)))
TIMES = np.exp(1 + ETA) * random.weibull(1.3, N)
LIMITS = random.uniform(1, 8, N)
GRADES = np.digitize(1.5 * ETA + random.logistic(size=N), [-0.8, 0.4, 1.6])
BINARY = GRADES > 1
FIRST, SECOND = np.triu_indices(3, 1)
PRODUCTS = X[:, FIRST] * X[:, SECOND]
SUBJECT, TIME = np.divmod(np.arange(3 * N), 3)
REPEATED = (ETA + 0.8 * random.normal(size=N))[SUBJECT] + random.normal(size=3 * N)


def gamma(rho=0.5):
    return pm.Bernoulli("gamma", rho, shape=3)


def slab(sd=1.0, name="beta"):
    return pm.Normal(name, 0, sd, shape=3)


def linear(beta=None, rho=0.5):
    return pm.Data("X", X) @ (gamma(rho) * (slab() if beta is None else beta))


def eta(beta=None, rho=0.5):
    return pm.Normal("a", 0, 3) + linear(beta, rho)


def cutpoints(prior=pm.Normal, count=3, **parameters):
    start = np.linspace(-1, 1, count)
    return prior("c", **parameters, shape=count, transform=ordered, initval=start)


def censored(dist, y, lower=-np.inf, upper=np.inf):
    pm.Censored("y", dist, lower, upper, observed=np.clip(y, lower, upper))


def scale(name="s"):
    return pm.HalfNormal(name, 2)


def two_noises():
    mean = eta()
    pm.Normal("first", mean[GROUP < 2], scale("s1"), observed=UNEVEN[GROUP < 2])
    pm.Normal("second", mean[GROUP == 2], scale("s2"), observed=UNEVEN[GROUP == 2])


def gamma_by_its_sd():
    mean, shape = pt.exp(eta()), pm.HalfCauchy("k", 1)
    pm.Gamma("y", mu=mean, sigma=mean / pt.sqrt(shape), observed=TIMES)


def proportional_hazards():
    shape = pm.Gamma("k", 2, 1)
    censored(pm.Weibull.dist(shape, pt.exp(-eta() / shape)), TIMES, upper=LIMITS)


def gaps():
    steps = pt.concatenate([pm.Normal("first", 0, 2)[None], pm.Exponential("gaps", 1, shape=2)])
    pm.OrderedProbit("y", linear(), pt.cumsum(steps), sigma=1.5, observed=GRADES, compute_p=False)


def tied_to_the_noise():
    s = scale()
    pm.StudentT("y", nu=4, mu=eta(slab(s)), sigma=s, observed=OUTLYING)


def everything():
    beta = pm.StudentT("beta", nu=3, sigma=pm.Gamma("tau", 4, 4), shape=3)
    mean = pm.Uniform("a", -5, 5) + linear(beta, pm.Beta("rho", 2, 2))
    alpha = pt.exp(pm.Normal("log_alpha", 0, 1, shape=3))[GROUP]
    pm.NegativeBinomial("y", mu=WEIGHTS * pt.exp(mean), alpha=alpha, observed=COUNTS)


def ordered_mixture():
    beta = pm.Laplace("beta", 0, pt.switch(gamma(), 1.0, 0.2))
    pm.OrderedLogistic("y", X @ beta, cutpoints(sigma=2), observed=GRADES, compute_p=False)


def normal(mean):
    pm.Normal("y", mean, 1, observed=Y)


def mixture_of_two():
    rho, components = pm.Beta("rho", 2, 2), [pm.StudentT.dist(4), pm.Normal.dist(0, 0.15)]
    normal(X @ pm.Mixture("beta", pt.stack([rho, 1 - rho]), components, shape=3))


def centred_intercepts():
    centre = pm.Normal("m", pm.Normal("top", 0, 1), 1)
    normal(pm.Normal("a", centre, pm.Gamma("tau", 6, 12), shape=3)[GROUP] + linear())


def random_walk():
    drift, start = pm.Normal("drift", 0, 0.2), pm.Normal.dist(0, 2)
    walk = pm.GaussianRandomWalk("w", drift, pm.Gamma("tau", 8, 24), init_dist=start, shape=6)
    normal(walk[np.arange(N) // 10] + linear())


def interactions(switches, rho=0.5):
    g = gamma(rho)
    products = PRODUCTS @ (slab(0.7, "pairs") * switches(g[FIRST], g[SECOND]))
    mean = pm.Normal("a", 0, 3) + X @ (g * slab()) + products
    pm.Normal("y", mean, scale(), observed=Y - 0.1 * X[:, 0] + 0.35 * PRODUCTS[:, 1])


def mixed():
    return (eta() + pm.Gamma("tau", 4, 4) * pm.Normal("z", shape=N))[SUBJECT]


RESPONSES = {
    "negative binomial": lambda: pm.NegativeBinomial(
        "y", mu=WEIGHTS * pt.exp(eta()), alpha=pm.Exponential("alpha", 0.3), observed=COUNTS
    ),
    "negative binomial, with large exposures": lambda: pm.NegativeBinomial(
        "y", mu=1e7 * pt.exp(pm.Normal("a", -15, 3) + linear()), alpha=scale(), observed=COUNTS
    ),
    "negative binomial by p": lambda: pm.NegativeBinomial(
        "y", n=1 / scale("phi"), p=pm.math.sigmoid(-eta()), observed=COUNTS
    ),
    "Student t": lambda: pm.StudentT(
        "y", nu=1 + pm.Gamma("nu", 2, 0.1), mu=eta(), sigma=scale(), observed=OUTLYING
    ),
    "Student t, tied to its slab": tied_to_the_noise,
    "Gamma": lambda: pm.Gamma("y", (k := scale("k")), k / pt.exp(eta()), observed=TIMES),
    "Gamma by its sd": gamma_by_its_sd,
    "lognormal": lambda: pm.LogNormal("y", eta(), scale(), observed=TIMES),
    "censored Normal": lambda: censored(pm.Normal.dist(eta(), scale()), Y, 0.0, 1.5),
    "censored lognormal": lambda: censored(pm.LogNormal.dist(eta(), scale()), TIMES, upper=LIMITS),
    "censored exponential": lambda: censored(
        pm.Exponential.dist(pt.exp(-eta())), TIMES, upper=LIMITS
    ),
    "censored Weibull": lambda: censored(
        pm.Weibull.dist(pt.exp(pm.Normal("log_k")), pt.exp(eta())), TIMES, 0.7, LIMITS
    ),
    "proportional hazards": proportional_hazards,
    "ordered logit": lambda: pm.OrderedLogistic(
        "y", linear(), cutpoints(mu=[-1, 0, 1], sigma=1), observed=GRADES
    ),
    "ordered probit": lambda: pm.OrderedProbit(
        "y", eta(), cutpoints(pm.StudentT, nu=4, sigma=2), observed=GRADES, compute_p=False
    ),
    "ordered, with an empty category": lambda: pm.OrderedLogistic(
        "y",
        linear(),
        cutpoints(pm.Uniform, 4, lower=-4, upper=4),
        observed=GRADES + BINARY,
        compute_p=False,
    ),
    "ordered, by gaps": gaps,
    "a noise for each group": lambda: pm.Normal(
        "y", eta(), pm.HalfNormal("s", 2, shape=3)[GROUP] / WEIGHTS, observed=UNEVEN
    ),
    "a regression for the noise": lambda: pm.Normal(
        "y", eta(), pt.exp(np.c_[np.ones(N), GROUP] @ pm.Normal("d", shape=2)), observed=UNEVEN
    ),
    "two observed variables": two_noises,
    "a floor under the noise": lambda: pm.Normal("y", eta(), scale() + 0.5, observed=Y),
}
PRIORS = {
    "Laplace slab": lambda: pm.Normal(
        "y", eta(pm.Laplace("beta", 0.1, pm.Gamma("b", 4, 8), shape=3)), scale(), observed=Y
    ),
    "Cauchy slab": lambda: pm.Bernoulli(
        "y", logit_p=eta(pm.Cauchy("beta", 0, 0.5, shape=3)), observed=BINARY
    ),
    "Uniform intercept, at its bound": lambda: pm.Normal(
        "y", pm.Uniform("a", -1, 0) + linear(), scale(), observed=Y
    ),
    "a slope that can't be negative": lambda: pm.Poisson(
        "y", pt.exp(eta() - pm.HalfNormal("b", 1) * WEIGHTS), observed=COUNTS // 2
    ),
    "a scale for each block": lambda: pm.Normal(
        "y", eta(pm.Gamma("tau", 3, 4, shape=2)[[0, 1, 1]] * slab()), 1, observed=Y
    ),
    "everything": everything,
    "ordered, with a Laplace mixture": ordered_mixture,
}
SPELLINGS = {
    "two variables": lambda: normal(
        X @ ((g := gamma()) * slab() + (1 - g) * pm.Laplace("spike", 0, 0.15, shape=3))
    ),
    "a mixture with unknown weights": lambda: normal(
        X @ pm.NormalMixture("beta", pm.Dirichlet("w", [2, 2]), 0, [1, 0.1], shape=3)
    ),
    "a mixture of two distributions": mixture_of_two,
    "Categorical indicator": lambda: normal(
        X @ (pm.Categorical("gamma", [0.7, 0.3], shape=3) * slab())
    ),
    "centred intercepts": centred_intercepts,
    "random walk with a drift": random_walk,
    "zero sum": lambda: normal(
        eta() + pm.ZeroSumNormal("z", sigma=pm.Gamma("tau", 6, 12), shape=3)[GROUP]
    ),
    "running sum": lambda: normal(linear() + pt.cumsum(slab(0.5, "steps"))[GROUP]),
    "triangular solve": lambda: normal(
        X @ pt.linalg.solve_triangular(np.eye(3) + np.eye(3, k=1) / 2, gamma() * slab())
    ),
}
HEREDITY = {
    "strong heredity": lambda: interactions(
        lambda a, b: a * b * pm.Bernoulli("delta", 0.6, shape=3)
    ),
    "forced interactions": lambda: interactions(lambda a, b: a * b),
    "weak heredity, with one shared probability": lambda: interactions(
        lambda a, b: (
            pt.maximum(a, b) * pm.Bernoulli("delta", pm.modelcontext(None)["rho"], shape=3)
        ),
        pm.Beta("rho", 2, 2),
    ),
    "a product of three": lambda: normal(
        X @ ((g := gamma()) * slab()) + X.prod(axis=1) * pm.Normal("theta", 0, 0.3) * pt.prod(g)
    ),
    "heredity by a table": lambda: interactions(
        lambda a, b: pm.Bernoulli("delta", pt.as_tensor([[0.02, 0.2], [0.1, 0.7]])[a, b])
    ),
    "heredity by a probability": lambda: interactions(
        lambda a, b: pm.Bernoulli("delta", pm.Beta("rho", 2, 2) * a * b)
    ),
}
MIXED = {
    "random intercepts": lambda: pm.Normal("y", mixed(), scale(), observed=REPEATED),
    "random slopes, logit": lambda: pm.Bernoulli(
        "y",
        logit_p=mixed() + pm.Normal("v", 0, 0.5, shape=N)[SUBJECT] * TIME,
        observed=REPEATED > 1,
    ),
    "random intercepts, ordered": lambda: pm.OrderedProbit(
        "y", mixed(), cutpoints(sigma=2), observed=np.digitize(REPEATED, [0, 1, 2]), compute_p=False
    ),
}
MODELS = RESPONSES | PRIORS | SPELLINGS | HEREDITY | MIXED


def build(name):
    with pm.Model() as model:
        (MODELS | STEP_MODELS)[name]()
    return model


def summarise(model, idata):
    """Each indicator's mean, and every other free variable's quartiles."""
    summary = {}
    for variable in model.free_RVs:
        draws = idata.posterior[variable.name].values
        draws = draws.reshape(draws.shape[0] * draws.shape[1], -1)
        is_indicator = variable.dtype.startswith("int")
        values = draws.mean(axis=0) if is_indicator else np.quantile(draws, QUARTILES, axis=0)
        summary[variable.name] = values.round(4).tolist()
    return summary


def references():
    return json.loads(REFERENCE.read_text()) if REFERENCE.exists() else {}


def sample(name):
    model = build(name)
    names = [variable.name for variable in model.free_RVs]
    idata = pm.sample(
        LONGER.get(name, 1) * 6000,
        chains=2,
        cores=1,
        model=model,
        random_seed=0,
        target_accept=0.98,
        progressbar=False,
        var_names=names,
        compute_convergence_checks=False,
    )
    return summarise(model, idata) | {"divergences": int(idata.sample_stats["diverging"].sum())}


if __name__ == "__main__":
    lacking = [
        name for name in MODELS | STEP_MODELS if references().get(name, {}).get("divergences") != 0
    ]
    for name in sys.argv[1:] or lacking:
        answer = sample(name)
        lines = [
            f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (references() | {name: answer}).items()
        ]
        REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
