"""A spike-and-slab regression as plain data, and as a PyMC model."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import betaln


@dataclass(frozen=True)
class ScalePrior:
    """The prior of a positive number: `size` times a standard variable of the named kind."""

    kind: str
    size: float

    def distribution(self):
        standard, shape = {
            "HalfNormal": (stats.halfnorm, ()),
            "HalfCauchy": (stats.halfcauchy, ()),
            "Exponential": (stats.expon, ()),
            "InverseGamma": (stats.invgamma, (3,)),
            "LogNormal": (stats.lognorm, (0.7,)),
        }[self.kind]
        return standard(*shape, scale=self.size)

    def variable(self, name):
        import pymc as pm

        parameters = {
            "HalfNormal": {"sigma": self.size},
            "HalfCauchy": {"beta": self.size},
            "Exponential": {"lam": 1 / self.size},
            "InverseGamma": {"alpha": 3, "beta": self.size},
            "LogNormal": {"mu": np.log(self.size), "sigma": 0.7},
        }[self.kind]
        return getattr(pm, self.kind)(name, **parameters)


@dataclass(frozen=True, eq=False)
class Case:
    """The data and the priors of

        y_i ~ family(offset_i + alpha + sum_j X_ij effect_j),    alpha ~ N(0, intercept_sd),
        effect_j ~ N(0, tau slab_j) if gamma[groups_j] else N(0, tau slab_j spike),
        gamma_k ~ Bernoulli(rho).

    `sigma` and `tau` are numbers or priors, and `rho` is a number or the (a, b) of a shared Beta.
    An infinite `intercept_sd` is a flat prior. With `is_tied`, sigma multiplies the slab too.

    `crowd` marks the indicators of the many single columns of noise, and the rest are the core.
    `hidden` lists the indicators of each set that was built to matter only together.
    """

    seed: int
    family: str
    kind: str
    features: tuple[str, ...]
    X: np.ndarray
    y: np.ndarray
    trials: np.ndarray
    offset: np.ndarray
    groups: np.ndarray
    crowd: np.ndarray
    hidden: tuple[np.ndarray, ...]
    slab: np.ndarray
    intercept_sd: float
    rho: float | tuple[float, float]
    spike: float = 0.0
    sigma: float | ScalePrior = 1.0
    tau: float | ScalePrior = 1.0
    is_tied: bool = False

    @property
    def description(self):
        n, p = self.X.shape
        sets = [f"set of {np.isin(self.groups, members).sum()}" for members in self.hidden]
        return ", ".join([self.family, self.kind, f"{n} x {p}", *sets, *self.features])

    @property
    def core(self):
        return np.flatnonzero(~self.crowd)

    @property
    def first_columns(self):
        """A column for each indicator."""
        return np.unique(self.groups, return_index=True)[1]

    @property
    def design(self):
        """X, with the intercept's column last."""
        return np.c_[self.X, np.ones(len(self.y))]

    def prior_sd(self, gamma, sigma, tau):
        """The sd of each column of `design`, for each row of `gamma` and entry of the scales."""
        factor = tau * sigma if self.is_tied else tau
        sd = np.where(gamma[:, self.groups], 1.0, self.spike) * self.slab * factor[:, None]
        nearly_flat = 1e7 * (1 + np.abs(self.y).max())
        return np.c_[sd, np.full(len(sd), min(self.intercept_sd, nearly_flat))]

    def log_prior(self, size):
        """The log prior probability of one model with `size` indicators on."""
        rest = len(self.crowd) - size
        if isinstance(self.rho, tuple):
            a, b = self.rho
            return betaln(a + size, b + rest) - betaln(a, b)
        return size * np.log(self.rho) + rest * np.log1p(-self.rho)

    def model(self):
        import pymc as pm

        from pymc_sparsevb import invprobit

        def declare(name, scale):
            return scale.variable(name) if isinstance(scale, ScalePrior) else scale

        with pm.Model() as model:
            rho = pm.Beta("rho", *self.rho) if isinstance(self.rho, tuple) else self.rho
            gamma = pm.Bernoulli("gamma", rho, shape=len(self.crowd))
            if len(self.crowd) < len(self.groups):
                gamma = gamma[self.groups]
            sigma, tau = declare("sigma", self.sigma), declare("tau", self.tau)
            factor = tau * sigma if self.is_tied else tau
            if self.spike:
                sd = pm.math.switch(gamma, self.slab, self.spike * self.slab)
                effects = pm.Normal("beta", 0, factor * sd)
            elif "non-centred" in self.features:
                effects = gamma * factor * pm.Normal("z", 0, self.slab)
            else:
                effects = gamma * pm.Normal("beta", 0, factor * self.slab)
            if np.isinf(self.intercept_sd):
                alpha = pm.Flat("alpha")
            else:
                alpha = pm.Normal("alpha", 0, self.intercept_sd)
            eta = self.offset + alpha + self.X @ effects

            if self.family == "Gaussian":
                pm.Normal("y", eta, sigma, observed=self.y)
            elif self.family == "Poisson":
                pm.Poisson("y", pm.math.exp(eta), observed=self.y)
            else:
                link = {"p": invprobit(eta)} if self.family == "probit" else {"logit_p": eta}
                if self.trials.max() > 1:
                    pm.Binomial("y", self.trials, **link, observed=self.y)
                else:
                    pm.Bernoulli("y", **link, observed=self.y)
        return model
