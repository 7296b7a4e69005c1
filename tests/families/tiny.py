"""Many tiny models, each also written in NumPy and solved by importance sampling."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import expit, ndtr, softmax

import pymc_sparsevb as svb

N, P = 12, 4
RNG = np.random.default_rng(3)
X = RNG.normal(size=(N, P)) * 0.7 + RNG.normal(size=(N, 1)) * 0.4
ETA, TRIALS = 0.3 + X @ [1.2, 0, -0.6, 0], 1 + np.arange(N) % 4
DATA = {
    "probit": (ETA + RNG.normal(size=N) > 0).astype(int),
    "logit": (ETA + RNG.logistic(size=N) > 0).astype(int),
    "probit counts": RNG.binomial(TRIALS, ndtr(ETA)),
    "logit counts": RNG.binomial(TRIALS, expit(ETA)),
    "poisson": RNG.poisson(np.exp(ETA / 3)),
    "gaussian": ETA + RNG.normal(size=N),
}
GROUP = np.array([0, 1, 0, 2])
# For each prior on a scale: the variable, its distribution, and the sd as a function of it.
SCALES = {
    "inverse gamma": (
        lambda n: pm.InverseGamma(n, 2, 2),
        stats.invgamma(2, scale=2),
        lambda v: v**0.5,
    ),
    "gamma": (lambda n: pm.Gamma(n, 2, 1.5), stats.gamma(2, scale=1 / 1.5), lambda v: v**-0.5),
    "half normal": (lambda n: pm.HalfNormal(n, 1.5), stats.halfnorm(scale=1.5), lambda v: v),
    "half cauchy": (lambda n: pm.HalfCauchy(n, 1), stats.halfcauchy(), lambda v: v),
    "exponential": (lambda n: pm.Exponential(n, 1), stats.expon(), lambda v: v),
    "uniform": (lambda n: pm.Uniform(n, 0.2, 1.1), stats.uniform(0.2, 0.9), lambda v: v),
    "log normal": (lambda n: pm.Normal(n, 0, 0.7), stats.norm(0, 0.7), np.exp),
    "flat log": (pm.Flat, stats.uniform(-2, 4), np.exp),
}


@dataclass(frozen=True)
class Tiny:
    family: str = "logit"
    noise: str | None = None
    slab: str | None = None  # a prior on its scale, or "tied"
    inclusion: str | None = None
    spike: str | None = None  # "centred" or "multiplied"
    non_centred: bool = False
    groups: bool = False
    flat: bool = False
    missing: bool = False

    def __str__(self):
        named = (k if v is True else f"{k}={v}" for k, v in vars(self).items() if v)
        return ",".join(named).removeprefix("family=")

    @property
    def units(self):
        return 3 if self.groups else P

    def model(self):
        y = (
            np.where(np.arange(N) < 2, np.nan, DATA[self.family])
            if self.missing
            else DATA[self.family]
        )
        with pm.Model() as model:
            rho = {
                None: lambda: 0.4,
                "shared": lambda: pm.Beta("rho", 0.8, 1.2),
                "uniform": lambda: pm.Uniform("rho", 0.05, 0.7),
                "separate": lambda: pm.Beta("rho", 0.8, 1.2, shape=self.units),
            }[self.inclusion]()
            gamma = pm.Bernoulli("gamma", rho, shape=self.units)
            gamma = gamma[GROUP] if self.groups else gamma
            sigma = SCALES[self.noise][2](SCALES[self.noise][0]("noise")) if self.noise else 1.0
            tau = SCALES[self.slab][2](SCALES[self.slab][0]("slab")) if self.slab in SCALES else 1.2
            tau = 1.2 * sigma if self.slab == "tied" else tau
            if self.spike == "centred":
                effects = pm.Normal("beta", 0, pm.math.switch(gamma, tau, 0.15), shape=P)
            elif self.spike:
                effects = (gamma * tau + (1 - gamma) * 0.15) * pm.Normal("beta", shape=P)
            elif self.non_centred:
                effects = gamma * tau * pm.Normal("beta", shape=P)
            else:
                effects = gamma * pm.Normal("beta", 0, tau, shape=P)
            alpha = pm.Flat("alpha") if self.flat else pm.Normal("alpha", 0, 1)
            eta = alpha + pm.Data("X", X) @ pm.Deterministic("effects", effects)
            if self.family == "gaussian":
                pm.Normal("y", eta, sigma, observed=y)
            elif self.family == "poisson":
                pm.Poisson("y", pm.math.exp(eta), observed=y)
            else:
                chance = (svb.invprobit if "probit" in self.family else pm.math.sigmoid)(eta)
                pm.Binomial("y", TRIALS if "counts" in self.family else 1, chance, observed=y)
        return model

    def mean(self, eta):
        return {"ga": lambda t: t, "po": np.exp, "pr": ndtr, "lo": expit}[self.family[:2]](eta)

    def exact(self, size=600_000):
        """Posterior draws by name, resampled from the prior's."""
        rng, draws = np.random.default_rng(0), {}
        rho = 0.4
        if self.inclusion:
            prior = (
                stats.uniform(0.05, 0.65) if self.inclusion == "uniform" else stats.beta(0.8, 1.2)
            )
            rho = draws["rho"] = prior.rvs(
                (size, self.units if self.inclusion == "separate" else 1), rng
            )
        draws["gamma"] = rng.random((size, self.units)) < rho
        gamma, sds = (
            draws["gamma"][:, GROUP] if self.groups else draws["gamma"],
            {"noise": 1.0, "slab": 1.2},
        )
        for name in sds:
            if (kind := getattr(self, name)) in SCALES:
                draws[name] = SCALES[kind][1].rvs((size, 1), rng)
                sds[name] = SCALES[kind][2](draws[name])
        tau, z = (
            1.2 * sds["noise"] if self.slab == "tied" else sds["slab"],
            rng.normal(size=(size, P)),
        )
        draws["effects"] = np.where(gamma, tau, 0.15 * bool(self.spike)) * z
        standard = self.non_centred or self.spike == "multiplied"
        draws["beta"] = z if standard else draws["effects"] if self.spike else tau * z
        draws["alpha"] = (
            rng.uniform(-2.5, 3.5, (size, 1)) if self.flat else rng.normal(size=(size, 1))
        )

        eta, y = draws["alpha"] + draws["effects"] @ X.T, DATA[self.family]
        with np.errstate(all="ignore"):
            draws["mean"] = mean = self.mean(eta)
            if self.family == "gaussian":
                logs = -(((y - eta) / sds["noise"]) ** 2) / 2 - np.log(sds["noise"])
            elif self.family == "poisson":
                logs = y * eta - mean
            else:
                trials = TRIALS if "counts" in self.family else 1
                logs = y * np.log(mean + 1e-300) + (trials - y) * np.log(self.mean(-eta) + 1e-300)
        weights = softmax(np.nan_to_num(logs[:, 2 * self.missing :].sum(axis=1), nan=-np.inf))
        assert 1 / (weights @ weights) > 1200
        chosen = rng.choice(size, 20_000, p=weights)
        return {name: values[chosen] for name, values in draws.items()}
