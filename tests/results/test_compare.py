"""compare tells real disagreements from Monte Carlo error, and the plots show what they say."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pymc_sparsevb as svb
from tests.cases import load_case
from tests.problems import FITTERS, X, Y, labelled_model, make_model


@pytest.fixture(scope="module")
def fits(mcmc):
    ours = {name: fit(model=labelled_model(), random_seed=0) for name, fit in FITTERS.items()}
    return ours | {"_$pymc$<": mcmc}


def test_exact_fits_agree_and_approximate_ones_do_not(fits):
    comparison = svb.compare(fits)
    assert comparison.reference == "_$pymc$<"
    assert set(comparison.disagreements["fit"]) == {"mean-field", "paper"}
    assert (comparison.summary["seconds"] > 0).all()
    for name, idata in fits.items():
        expected = svb.effects(idata, model=labelled_model())[["pip", "mean", "sd"]]
        assert_allclose(comparison.table[name][["pip", "mean", "sd"]], expected)


def test_a_short_run_is_noisy_but_does_not_disagree(fits, mcmc):
    pieces = {str(k): mcmc.sel(draw=slice(k, k + 29)) for k in range(0, 3000, 300)}
    comparison = svb.compare(pieces | {"long": fits["gibbs"]})
    assert comparison.summary["pip_gap"].max() > 0.05
    assert comparison.disagreements.empty


def test_monte_carlo_errors_of_a_foreign_result_are_its_scatter(mcmc):
    pieces = {k: mcmc.sel(draw=slice(k, k + 149)) for k in range(0, 3000, 150)}
    table = svb.compare(pieces, model=labelled_model()).table.loc[["$a[1]$", "年齢"]]
    for name in ("pip", "mean", "sd"):
        scatter = table.xs(name, axis=1, level=1).std(axis=1)
        stated = table.xs(f"{name}_mcse", axis=1, level=1).mean(axis=1)
        assert_allclose(scatter / stated, 1, atol=0.45)


def test_another_prior_disagrees_in_its_probabilities(fits):
    model = labelled_model()
    model.set_data("rho", 0.6)
    comparison = svb.compare(
        {"other": svb.fit_mfvb(model=model, random_seed=0), "exact": fits["gibbs"]}
    )
    assert set(comparison.disagreements.query("statistic == 'pip'")["coefficient"]) >= {"年齢"}


def test_many_columns_raise_no_false_alarm():
    model = load_case("wide").model()
    fits = {seed: svb.fit_mfvb(model=model, draws=0, random_seed=seed) for seed in range(5)}
    assert svb.compare(fits).disagreements.empty


def test_it_prints_labels_as_they_are(fits):
    comparison = svb.compare({name: fits[name] for name in ("calibrated", "paper", "_$pymc$<")})
    assert all(label in str(comparison) for label in [*X.columns, "_$pymc$<", "Real disagreements"])
    assert max(map(len, str(comparison).splitlines())) <= 100
    assert "_$pymc$&lt;" in comparison._repr_html_()
    assert "within Monte Carlo error" in str(
        svb.compare({k: fits[k] for k in ("calibrated", "gibbs")})
    )


def test_bad_arguments(fits):
    with pytest.raises(ValueError, match="two or more"):
        svb.compare(list(fits.values()))
    with pytest.raises(ValueError, match="reference must be"):
        svb.compare(fits, reference="nuts")
    with pytest.raises(ValueError, match="different models"):
        svb.compare(fits | {"other": svb.fit_mfvb(model=make_model(X.values, Y, 0.5, 1))})


def rendered_texts(ax):
    ax.figure.canvas.draw()
    legend = ax.get_legend().get_texts() if ax.get_legend() else []
    texts = [*ax.get_xticklabels(), *ax.get_yticklabels(), *ax.texts, *legend, ax.xaxis.label]
    assert not any(
        text.get_parse_math()
        for text in texts
        if text.get_text().count("$") == 2 and "mathdefault" not in text.get_text()
    )
    plt.close(ax.figure)
    return [text.get_text() for text in texts]


no_glyph_warnings = pytest.mark.filterwarnings("ignore:Glyph")


@no_glyph_warnings
def test_plot_inclusion(fits):
    _, given = plt.subplots()
    ax = svb.plot_inclusion(fits["calibrated"], ax=given)
    assert ax is given
    heights = [segment[1, 1] for segment in ax.collections[0].get_segments()]
    assert_allclose(heights, fits["calibrated"]["selection"]["pip"])
    assert set(X.columns) <= set(rendered_texts(ax))


def test_plot_inclusion_keeps_names_apart():
    ax = svb.plot_inclusion(svb.fit_mfvb("mean-field", model=load_case("wide").model(), draws=0))
    assert sorted(text.get_text() for text in ax.texts) == sorted(f"x{j}" for j in range(20))
    assert np.diff(sorted(text.xyann[1] for text in ax.texts)).min() > 0.049
    rendered_texts(ax)


@no_glyph_warnings
@pytest.mark.parametrize(("kind", "column"), [("inclusion", "pip"), ("effects", "mean")])
def test_plot_compare(fits, kind, column):
    ax = svb.plot_compare(fits, kind=kind)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert_allclose(
        ax.containers[0][0].get_xdata().astype(float),
        svb.effects(fits["calibrated"])[column][labels],
    )
    assert any(text.startswith("_$pymc$< (") for text in rendered_texts(ax))


def test_plot_elbo(fits):
    ax = svb.plot_elbo(fits["paper"])
    assert_allclose(ax.lines[0].get_ydata(), fits["paper"]["variational"]["elbo"])
    rendered_texts(ax)
    with pytest.raises(ValueError, match="Only a result of fit_mfvb"):
        svb.plot_elbo(fits["gibbs"])


def test_plot_cross_validation():
    table = pd.DataFrame(
        {"$v$": [1, 2] * 3, "rho": np.repeat([0.3, 0.1, 0.2], 2), "deviance": range(6)}
    )
    ax = svb.plot_cross_validation(table.assign(deviance_se=0.5, accuracy=0.9))
    assert_allclose(ax.containers[1][0].get_xydata(), [[0.1, 3], [0.2, 5], [0.3, 1]])
    assert {"rho", "$v$ = 1", "$v$ = 2"} <= set(rendered_texts(ax))
