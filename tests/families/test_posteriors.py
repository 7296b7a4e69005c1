"""Every supported piece, alone and in combination, against importance sampling."""

import numpy as np
import pytest
from scipy import stats

import pymc_sparsevb as svb
from tests.families.tiny import DATA, GROUP, SCALES, Tiny

pytestmark = pytest.mark.filterwarnings(
    "ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value encountered in cast"
)
CASES = [
    *(Tiny(family) for family in DATA),
    *(Tiny("gaussian", noise=kind) for kind in SCALES),
    *(Tiny(slab=kind) for kind in SCALES if kind != "flat log"),
    *(Tiny(inclusion=kind) for kind in ("shared", "uniform", "separate")),
    Tiny("gaussian", noise="flat log", slab="tied", flat=True),
    Tiny("gaussian", noise="half cauchy", slab="tied", non_centred=True, inclusion="shared"),
    Tiny(
        "gaussian",
        noise="half normal",
        slab="inverse gamma",
        inclusion="shared",
        groups=True,
        missing=True,
    ),
    Tiny("gaussian", noise="gamma", spike="centred"),
    Tiny(
        "gaussian", noise="exponential", slab="half normal", spike="multiplied", inclusion="uniform"
    ),
    Tiny("probit", spike="centred", slab="gamma", inclusion="separate"),
    Tiny("probit", groups=True),
    Tiny("probit", flat=True),
    Tiny("probit counts", slab="half cauchy", non_centred=True, flat=True, missing=True),
    Tiny("logit", spike="multiplied", groups=True, inclusion="shared"),
    Tiny("logit counts", slab="exponential", groups=True, inclusion="separate", non_centred=True),
    Tiny("poisson", slab="half normal", inclusion="shared", flat=True, missing=True),
    Tiny("poisson", spike="centred"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.numerics
def test_against_importance_sampling(case):
    model, exact = case.model(), case.exact()
    pip = exact.pop("gamma").mean(axis=0)[GROUP if case.groups else slice(None)]
    means = exact.pop("mean")
    for fitter in (svb.fit_mfvb, svb.sample_gibbs):
        idata = fitter(model=model, random_seed=0)
        table = svb.effects(idata).drop("alpha")
        assert table["pip"].to_numpy() == pytest.approx(pip, abs=0.05)
        sd = exact["effects"].std(axis=0)
        assert table["mean"].to_numpy() / sd == pytest.approx(
            exact["effects"].mean(axis=0) / sd, abs=0.15
        )
        assert table["sd"].to_numpy() == pytest.approx(sd, rel=0.2)
        # With an atom at zero, an effect's quartiles jump about.
        for name in exact.keys() - (set() if case.spike else {"effects"}):
            ours = idata["posterior"][name].to_numpy().reshape(-1, exact[name].shape[1])
            found, truth = (
                np.quantile(each, [0.25, 0.5, 0.75], axis=0) for each in (ours, exact[name])
            )
            assert (np.abs(found - truth) <= 0.2 * (truth[2] - truth[0])).all(), name
        predicted, spread = svb.predict(idata, model=model), means.std(axis=0)
        # Under an unknown slab scale, an unobserved Poisson row's expectation can be infinite.
        settled = stats.kurtosis(means) < 1000
        assert settled.sum() >= len(settled) - 2
        assert (abs(predicted["mean"].to_numpy() - means.mean(axis=0)) < 0.2 * spread)[
            settled
        ].all()
        assert table["upper"].to_numpy() / sd == pytest.approx(
            np.quantile(idata["posterior"]["effects"], 0.975, axis=(0, 1)) / sd
        )
    if case.missing:
        imputed = idata["posterior"]["y"].to_numpy().reshape(-1, 12)
        assert (imputed[:, 2:] == DATA[case.family][2:]).all()
        trials = np.array([1, 2]) if "counts" in case.family else 1
        found, truth = imputed[:, :2], trials * means[:, :2]
        if case.family == "poisson":  # its mean has a very long tail
            found, truth = found == 0, np.exp(-truth)
        assert found.mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.07, rel=0.07)

    field = svb.fit_mfvb("mean-field", model=model, random_seed=0)
    assert set(field["posterior"].data_vars) == set(idata["posterior"].data_vars)
    assert all(np.isfinite(each).all() for each in field["posterior"].data_vars.values())
    assert (np.diff(field["variational"]["elbo"]) > -1e-9).all()
