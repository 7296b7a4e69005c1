"""A result of fit_im beside ArviZ, NUTS and the disk."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import pymc_sparsevb as svb
from pymc_sparsevb.fitters.questions import storage
from tests.cases import SAVED
from tests.possibilistic.cases import binomial, fit, line, multinomial

KINDS = {
    "joint": (lambda: line()[0], {}, {"b": [0.0, 2.0]}),
    "profile": (lambda: line()[0], {"interest": "b"}, {"b": [0.0, 2.0]}),
    "atoms": (binomial, {}, {"p": [0.3, 0.5]}),
    "gaussian": (lambda: line()[0], {"method": "boundary", "scale": "declared"}, {"s": [1.0, 2.0]}),
    "dirichlet": (
        multinomial,
        {"method": "mass", "family": "dirichlet"},
        {"p[0]": [0.2, 0.5]},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_result_answers_as_before(kind, tmp_path, monkeypatch):
    build, keywords, values = KINDS[kind]
    idata = fit(build(), draws=5, simulations=500, **keywords)
    contour, table = svb.contour(idata, values), svb.confidence_interval(idata)
    idata.to_netcdf(tmp_path / "fit.nc")
    monkeypatch.setattr(storage, "_remembered", {})
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="model=model"):
        svb.contour(loaded, values)
    with build():
        assert svb.contour(loaded, values) == pytest.approx(contour)
    assert svb.confidence_interval(loaded)["upper"].to_numpy() == pytest.approx(table["upper"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_examples_of_format_1_still_open(kind):
    build, _, values = KINDS[kind]
    loaded = az.from_netcdf(SAVED / f"format1_im_{kind}.nc")
    expected = loaded["possibility"].attrs["contour_when_saved"]
    assert svb.contour(loaded, values, model=build()) == pytest.approx(expected, abs=1e-3)


def test_arviz_and_nuts():
    model = line(n=60)[0]
    idata = fit(model, draws=500)
    assert "not a posterior" in idata["posterior"].attrs["draws_from"]
    assert list(az.summary(idata).index) == ["a", "b", "s"]
    az.plot_forest(idata)
    mcmc = pm.sample(500, tune=300, chains=2, cores=1, model=model, random_seed=0, quiet=True)
    comparison = svb.compare({"im": idata, "nuts": mcmc})
    assert comparison.reference == "nuts"
    assert set(comparison.disagreements["coefficient"]) <= {"s"}  # its flat prior pulls it up
    assert "no posterior" in repr(comparison)
    assert len(svb.plot_compare(comparison).get_yticks()) == 3
    other = svb.compare({"im": fit(line(n=60, seed=5)[0], draws=500), "nuts": mcmc})
    assert "b" in set(other.disagreements["coefficient"])

    ours, exact, posterior = svb.plot_contour(idata, "b", exact=True, posterior=mcmc).lines
    assert np.interp(exact.get_xdata(), *ours.get_data()) == pytest.approx(
        exact.get_ydata(), abs=0.04
    )
    assert np.trapezoid(posterior.get_ydata()) < np.trapezoid(ours.get_ydata())
    with pytest.raises(ValueError, match="one or two"):
        svb.plot_contour(idata)


def test_the_numbers_repeat_for_any_cores_and_outlive_the_data():
    model, x, _ = line()
    one, two = (fit(model, draws=20, cores=cores, var_names=["b"]) for cores in (1, 2))
    assert list(one["posterior"].data_vars) == ["b"]
    assert (one["posterior"]["b"] == two["posterior"]["b"]).all()
    before = svb.confidence_interval(one)
    pm.set_data({"x": 2 * x}, model=model)
    assert svb.confidence_interval(two).equals(before)
