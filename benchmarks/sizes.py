"""Every call on a small problem, large designs, growth with size, and a second core."""

import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.sparse as ps
from scipy import sparse
from threadpoolctl import threadpool_limits

import pymc_sparsevb as svb
from benchmarks.peers import print_table, timed

OPTIONS = {"random_seed": 0, "progressbar": False, "cores": 1}
FIGURE = Path(__file__).parents[1] / "docs/figures/growth.png"


def regression(X, *, strong=10, size=0.7):
    """A probit model of data with some true effects."""
    n, p = X.shape
    y = X[:, :strong] @ np.resize([size, -size], strong) > np.random.default_rng(0).normal(size=n)
    with pm.Model() as model:
        effects = pm.Bernoulli("gamma", strong / p, shape=p) * pm.Normal("beta", shape=p)
        # pm.Data would widen int8.
        design = pm.Data("X", X) if X.dtype == float else X
        product = (ps.dot if sparse.issparse(X) else pm.math.dot)(design, effects)
        eta = pm.Deterministic("eta", pm.Normal("alpha", 0, 2) + product)
        pm.Bernoulli("y", svb.invprobit(eta), observed=y)
    return model


def averaging(X):
    y = X[:, :3] @ [1, -1, 0.5] + np.random.default_rng(0).normal(size=len(X))
    with pm.Model() as model:
        gamma = pm.Bernoulli("gamma", 3 / X.shape[1], shape=X.shape[1])
        sigma = pm.math.exp(pm.Flat("log_sigma"))
        beta = svb.GPrior("beta", X, gamma, sigma, g=len(X))
        pm.Normal("y", pm.Flat("alpha") + (X - X.mean(axis=0)) @ (gamma * beta), sigma, observed=y)
    return model


def counts(X):
    with pm.Model() as model:
        rate = pm.math.exp(X @ pm.Flat("beta", shape=X.shape[1]))
        pm.Poisson("y", rate, observed=np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2)))
    return model


def normal(n, p):
    return np.random.default_rng(n + p).standard_normal((n, p))


def median_seconds(call, repeats=5):
    call()
    seconds = np.median([timed(call)[0] for _ in range(repeats)])
    plt.close("all")
    return seconds


def peak_mebibytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def small():
    X = normal(100, 10)
    model, linear = regression(X, strong=3), averaging(X)
    fits = {
        "fit_mfvb": partial(svb.fit_mfvb, model=model, **OPTIONS),
        "sample_gibbs": partial(svb.sample_gibbs, model=model, **OPTIONS),
        "fit_bas": partial(svb.fit_bas, model=linear, **OPTIONS),
        "fit_im": partial(svb.fit_im, model=counts(X), **OPTIONS),
    }
    fast, exact, averaged, im = (fit() for fit in fits.values())
    comparison, claim = svb.compare({"fast": fast, "exact": exact}), {"beta[0]": (0.4, None)}
    calls = fits | {
        "cross_validate": partial(svb.cross_validate, model=model, **OPTIONS),
        "effects": partial(svb.effects, fast),
        "top_models": partial(svb.top_models, fast),
        "predict": partial(svb.predict, fast, {"X": X}, model=model),
        "compare": partial(svb.compare, {"fast": fast, "exact": exact}),
        "contour": partial(svb.contour, im, {"beta[0]": np.linspace(0, 1, 50)}),
        "confidence_interval": lambda: svb.confidence_interval(fits["fit_im"]()),
        "necessity": partial(svb.necessity, im, claim),
        "plot_inclusion": partial(svb.plot_inclusion, fast),
        "plot_compare": partial(svb.plot_compare, comparison),
        "plot_models": partial(svb.plot_models, averaged),
        "plot_contour": partial(svb.plot_contour, im, "beta[0]"),
    }
    rows = [(f"`{name}`", f"{1000 * median_seconds(c, 3):.0f}") for name, c in calls.items()]
    script = "import pymc, time; t = time.time(); import pymc_sparsevb; print(time.time() - t)"
    seconds = min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(2))
    print_table(["call", "ms"], [*rows, ("import, after PyMC's", f"{1000 * seconds:.0f}")])


def large():
    rng, rows = np.random.default_rng(0), []
    designs = {
        "100,000 x 1,000": lambda: normal(100_000, 1000),
        "1,000 x 100,000": lambda: normal(1000, 100_000),
        "1,000 x 100,000, int8": lambda: rng.integers(0, 3, (1000, 100_000), np.int8),
        "20,000 x 50,000, 1% dense": lambda: sparse.csr_matrix(
            sparse.random_array((20_000, 50_000), density=0.01, rng=rng)
        ),
    }
    svb.fit_mfvb(model=regression(normal(100, 20)), **OPTIONS)
    for name, make in designs.items():
        X = make()
        is_sparse, y = sparse.issparse(X), np.ones(X.shape[0])
        model = regression(X, size=2.0 if is_sparse else 0.7)
        fit = partial(svb.fit_mfvb, model=model, draws=0, **OPTIONS)
        product = median_seconds(partial(X.T.dot, y), 3)
        seconds, idata = timed(fit)
        own = (X.data.nbytes + X.indices.nbytes if is_sparse else X.nbytes) / 2**20
        found = (idata["selection"]["pip"][:10] > 0.9).sum().item()
        figures = f"{seconds:.1f}", f"{seconds / product:.0f}", f"{own:.0f}"
        rows.append((name, *figures, f"{peak_mebibytes(fit):.0f}", found))
    print_table(["design", "seconds", "/ X'y", "X, MiB", "fit, MiB", "found of 10"], rows)


def growth(figure=FIGURE):
    sparse_model = partial(regression, strong=5)
    fitters = {
        "fit_mfvb": (sparse_model, 1000, 1000),
        "sample_gibbs": (sparse_model, 500, 200),
        "fit_bas": (averaging, 1000, 30),
        "fit_im": (counts, 100, 2),
    }
    rows, (_, ax) = [], plt.subplots(figsize=(5, 3.5), layout="constrained")
    for name, (build, n, p) in fitters.items():
        fitter, measured = partial(getattr(svb, name), draws=0, **OPTIONS), []
        fitter(model=build(normal(n, p)))
        for shape in [(n, p), (10 * n, p), (n, 10 * p)]:
            fit = partial(fitter, model=build(normal(*shape)))
            measured.append((timed(fit)[0], peak_mebibytes(fit)))
        ratios = np.divide(measured[1:], measured[0]).ravel()
        rows.append((f"`{name}`", f"{n} x {p}", f"{measured[0][0]:.2f}", *ratios.round(1)))
        (line,) = ax.loglog([n * p, 10 * n * p], np.array(measured)[:2, 0], "o-", label=name)
        ax.loglog([n * p, 10 * n * p], np.array(measured)[::2, 0], "s--", color=line.get_color())
    ax.set(xlabel="Entries of X (solid: more rows; dashed: more columns)", ylabel="Seconds")
    ax.legend()
    plt.savefig(figure, dpi=90)
    ratios = [f"{axis} x 10: {what}" for axis in ("rows", "columns") for what in ("time", "memory")]
    print_table(["fitter", "from", "seconds", *ratios], rows)


def cores():
    model, rows = regression(normal(2000, 200)), []
    calls = {
        "chains": partial(svb.sample_gibbs, model=model, var_names=["alpha"]),
        "folds": partial(svb.cross_validate, folds=20, model=model),
        "simulations": partial(svb.fit_im, model=counts(normal(1000, 10)), simulations=40_000),
    }
    for name, call in calls.items():
        runs = [timed(call, **OPTIONS | {"cores": count})[0] for count in (1, 2, 1, 2)]
        one, two = min(runs[::2]), min(runs[1::2])
        rows.append((name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"))
    print_table(["work", "one core", "two cores", "ratio"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        for section in sys.argv[1:] or ["small", "large", "growth", "cores"]:
            globals()[section]()
