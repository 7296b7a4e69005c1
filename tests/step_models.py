"""Tiny models that only `SpikeSlabStep` takes. tests/variety.py keeps `pm.sample`'s answers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

N, P, GROUPS = 48, 3, 6
random = np.random.RandomState(1)
X, Z = random.normal(size=(2, N, P))
X[:, 1] += 0.6 * X[:, 0]
ETA, GROUP, TIME = X @ [0.6, 0.2, 0], np.arange(N) % GROUPS, np.linspace(0, 1, N)
Y = ETA + random.normal(size=N)
SECOND = Z @ [0.4, 0, 0] + 0.5 * (Y - ETA) + random.normal(size=N)
INFLATED = random.poisson(np.exp(0.8 + 0.6 * ETA)) * (random.uniform(size=N) < 0.7)
CLASSES = (np.c_[0 * ETA, 1.5 * ETA, -X[:, 1]] + random.gumbel(size=(N, 3))).argmax(axis=1)
GROUPED = Y + random.normal(size=GROUPS)[GROUP] + random.normal(size=GROUPS)[GROUP] * Z[:, 0]
SERIES = 0.6 * ETA + np.convolve(random.normal(size=N), 0.6 ** np.arange(N))[:N]
SMOOTH = ETA + np.sin(6 * TIME) + 0.8 * random.normal(size=N)
GAPS = np.where(np.arange(N)[:, None] % 16 == np.arange(P), np.nan, X)


def effects(rho=0.4, sd=1.0, mean=0.0, suffix="", shape=P):
    gamma = pm.Bernoulli(f"gamma{suffix}", rho, shape=shape)
    return gamma * pm.Normal(f"beta{suffix}", mean, sd, shape=shape)


def eta(**prior):
    return pm.Normal("a", 0, 2) + pm.Data("X", X) @ effects(**prior)


def noise(name="s"):
    return pm.Gamma(name, 4, 4)


def zero_inflation():
    mean = pt.exp(eta(rho=pm.Beta("rho", 2, 2), sd=pm.Gamma("tau", 4, 6)))
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), mean, observed=INFLATED)


def several_classes():
    logits = pm.Normal("a", shape=2) + pm.Data("X", X) @ effects(shape=(P, 2))
    logits = pt.concatenate([pt.zeros_like(logits[:, :1]), logits], axis=1)
    pm.Categorical("y", logit_p=logits, observed=CLASSES)


def correlated_slopes():
    sds = pm.Gamma.dist(4, 4, shape=2)
    root, *_ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=sds, store_in_trace=False)
    u = pm.Normal("z", shape=(GROUPS, 2)) @ root.T
    pm.Normal("y", eta() + u[GROUP, 0] + u[GROUP, 1] * Z[:, 0], noise(), observed=GROUPED)


def autoregressive_errors():
    phi, start = pm.Uniform("phi", -1, 1), pm.Normal.dist(0, 2)
    errors = pm.AR.dist(phi[None], noise(), init_dist=start, ar_order=1, shape=N)
    pm.Potential("y", pm.logp(errors, SERIES - eta()))


def gaussian_process():
    kernel = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 4, 16))(TIME[:, None])
    pm.MvNormal("y", eta(), kernel + noise() ** 2 * np.eye(N), observed=SMOOTH)


def two_equations():
    first = eta(rho=pm.Beta("rho", 2, 2))
    second = Z @ effects(pm.Beta("rho_2", 1, 3), suffix="_2")
    pm.Normal("y", first, noise(), observed=Y)
    pm.StudentT("y_2", 5, mu=second + pm.Normal("c") * (Y - first), observed=SECOND)


def missing_covariates():
    design = pm.Normal("X", pm.Normal("m", shape=P), 1, observed=GAPS)
    pm.Normal("y", design @ effects(), noise(), observed=Y)


def annotations():
    weights = pm.Normal("w", shape=2)
    pm.Normal("y", eta(rho=pt.sigmoid(weights[0] + weights[1] * np.array([1, -1, 0]))), observed=Y)


def potentials():
    b = effects()
    pm.Potential("weighted", TIME * pm.logp(pm.Laplace.dist(X @ b, 0.5), Y))
    pm.Potential("fusion", -2 * (b[1] - b[2]) ** 2)


def uncentred():
    mean = pm.Normal("a", 0, 5) + (X + 3) @ (pm.Gamma("tau", 4, 6) * effects())
    pm.Logistic("y", mean, noise(), observed=Y)


def unknown_mean():
    sigma = noise()
    pm.Gumbel("y", X @ effects(mean=pm.Normal("m", 0, 0.5), sd=sigma), sigma, observed=Y)


def mixture_with_a_gate():
    gamma = pm.Bernoulli("gamma", 0.4, shape=P)
    beta = pm.Normal("beta", 0, pt.switch(gamma, 0.6, 0.15), shape=P)
    is_heavy = pm.Bernoulli("is_heavy", 0.5)
    pm.StudentT("y", pt.switch(is_heavy, *np.array([2.0, 30.0])), mu=X @ beta, observed=Y)


STEP_MODELS = {
    each.__name__.replace("_", " "): each
    for each in (
        zero_inflation,
        several_classes,
        correlated_slopes,
        autoregressive_errors,
        gaussian_process,
        two_equations,
        missing_covariates,
        annotations,
        potentials,
        uncentred,
        unknown_mean,
        mixture_with_a_gate,
    )
}
