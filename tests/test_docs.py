"""The manual's snippets and the examples run as they stand."""

import re
from pathlib import Path

import arviz as az
import pytest
from scipy.special import ndtr

import pymc_sparsevb as svb
from examples import (
    absences,
    alzheimer,
    averaging,
    hybrid_study,
    lsvt,
    possibilistic,
    simulation_study,
    survival,
    tobacco,
    validity,
    wages,
)
from tests.cases import DATA

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.long] * (page.name == "step.md"))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def finds_the_three(names):
    pip = svb.effects(names["idata"])["pip"]
    return (pip.iloc[:3] > 0.9).all() and pip.iloc[5:15].max() < 0.5


def is_the_trials_answer(names):
    """The slope's profile-likelihood interval is (1.55, 4.32), and about half die at dose 0."""
    table = svb.confidence_interval(names["im"], ["b", "ld50"])
    slope, dose = table[["lower", "upper"]].to_numpy()
    return slope == pytest.approx([1.55, 4.32], abs=0.4) and dose[0] < 0 < dose[1]


def predicts_by_the_true_effects(names):
    expected = ndtr(names["X_new"][:, :3] @ [1.5, -1.0, 0.5])
    return names["predicted"]["mean"].values == pytest.approx(expected, abs=0.1)


# For each page, a check of what each of its Python blocks made.
CHECKS = {
    "README.md": [finds_the_three],
    "checking.md": [lambda names: not names["comparison"].summary["disagreeing"]["default"]],
    "fit_bas.md": [lambda names: names["idata"].attrs["search"] and finds_the_three(names)],
    "fit_im.md": [
        is_the_trials_answer,
        lambda names: svb.possibility(names["im"], {"a": (0, None), "b": (None, 2)}) > 0.3,
    ],
    "fit_mfvb.md": [lambda names: names["idata"].attrs["largest_pip_mcse"] < 0.024],
    "large.md": [lambda names: len(svb.effects(names["idata"])) == 5000 and finds_the_three(names)],
    "models.md": [
        lambda names: "tau" in names["idata"]["posterior"] and finds_the_three(names),
        lambda names: "y_unobserved" in names["idata"]["posterior"] and finds_the_three(names),
        lambda names: names["idata"].attrs["method"] == "gibbs" and finds_the_three(names),
    ],
    "prediction.md": [
        predicts_by_the_true_effects,
        lambda names: names["table"]["accuracy"][0] > 0.8 and finds_the_three(names),
    ],
    "results.md": [
        lambda names: svb.effects(az.from_netcdf("fit.nc")).equals(svb.effects(names["idata"]))
    ],
    "step.md": [lambda names: names["table"]["pip"].round().tolist() == [1] * 3 + [0] * 97],
}


@pytest.mark.parametrize("page", PAGES)
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    if page.name != "README.md":
        # A page may go on from the README's model.
        exec(BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))[0], names)
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    for block, check in zip(blocks, CHECKS[page.name], strict=True):
        exec(block, names)
        assert check(names), block


def test_the_alzheimer_example(capsys, tmp_path):
    alzheimer.main(tmp_path / "figure.png")
    selected = capsys.readouterr().out.split("Selected")[1].split("Next in line")[0]
    names = {line.split()[0] for line in selected.strip().splitlines()[3:]}
    assert names == {"intercept", "tau", "VEGF", "Cystatin_C"}


@pytest.mark.parametrize("path", [None, DATA / "lsvt.csv"], ids=["stand-in", "lsvt"])
@pytest.mark.numerics
def test_the_lsvt_example(path, tmp_path):
    if path and not path.exists():
        pytest.skip("no package ships the LSVT data: put lsvt.csv in $PYMC_SPARSEVB_DATA")
    disagreeing = lsvt.main(path, tmp_path / "figure.png", draws=20).summary["disagreeing"]
    assert disagreeing["fit_mfvb"] == 0 < disagreeing["mean-field"]


@pytest.mark.numerics
def test_the_simulation_study(tmp_path):
    scores = simulation_study.main(2, tmp_path / "figure.png", scenarios=[(200, 100)], jobs=1)
    assert list(scores["method"]) == ["paper", "default", "sample_gibbs"] * 2
    assert (scores["true positive %"] == 100).all()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.numerics
@pytest.mark.long
def test_the_possibilistic_examples(capsys, tmp_path):
    possibilistic.main(None, tmp_path / "figure.png", draws=100)
    printed = capsys.readouterr().out
    assert printed.count("uses like data") == 4
    assert printed.count("possibility_of_zero") == 10


@pytest.mark.numerics
@pytest.mark.long
def test_the_validity_study(tmp_path):
    contours, rates = validity.main(2, tmp_path / "figure.png", jobs=1, quick=200)
    assert all(((values > 0) & (values <= 1)).all() for values in contours.values())
    assert rates.shape == (6, 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.numerics
def test_the_averaging_example(tmp_path):
    comparison, growth = averaging.main(None, tmp_path / "figure.png", draws=50)
    assert comparison.table["fit_bas", "pip"]["Ineq"] > 0.99
    assert growth.attrs["search"] == "mcmc"


@pytest.mark.numerics
def test_the_absences_example():
    pip = absences.main()["pip"]
    assert pip["Aboriginal"] > 0.9
    assert pip["boy x slow learner"] <= min(pip["boy"], pip["slow learner"])


@pytest.mark.numerics
def test_the_survival_example():
    """R's survreg gives Karnofsky's score a slope of 0.03."""
    table = survival.main()
    assert table.loc["karno", "mean"] == pytest.approx(0.03, abs=0.004)
    assert set(table.index[table["pip"] > 0.5].str[:4]) == {"karn", "cell", "inte"}


@pytest.mark.numerics
def test_the_wages_example():
    """Wooldridge's random-effects fit gives a year of schooling 0.09, and a union 0.11."""
    assert wages.main().loc[["educ", "union"], "mean"].tolist() == pytest.approx(
        [0.09, 0.11], abs=0.025
    )


@pytest.mark.long
def test_the_tobacco_example():
    change = tobacco.main(draws=500, tune=300, chains=1)["change"]
    assert change.tolist() == pytest.approx([-9.8, -6.4, -13.9, -12.7], abs=4)


def test_the_hybrid_study():
    table = hybrid_study.main(1)
    assert (table["mass found"] > 0.9).all()
    assert (table.xs("auto", level="method")["pip error"] == 0).all()
