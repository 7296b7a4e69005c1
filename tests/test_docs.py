"""The manual's snippets and the examples run as they stand."""

import re
from pathlib import Path

import pytest

from examples import (
    alzheimer,
    averaging,
    hybrid_study,
    lsvt,
    possibilistic,
    simulation_study,
    validity,
)
from tests.cases import DATA

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    # A page may go on from the README's model.
    first = BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))[:1]
    for block in first + BLOCK.findall(page.read_text(encoding="utf-8")):
        exec(block, namespace)
    assert (namespace["svb"].effects(namespace["idata"])["pip"].iloc[:3] > 0.9).all()


def test_the_alzheimer_example(capsys, tmp_path):
    alzheimer.main(tmp_path / "figure.png")
    selected = capsys.readouterr().out.split("Selected")[1].split("Next in line")[0]
    names = {line.split()[0] for line in selected.strip().splitlines()[3:]}
    assert names == {"intercept", "tau", "VEGF", "Cystatin_C"}


@pytest.mark.parametrize("path", [None, DATA / "lsvt.csv"], ids=["stand-in", "lsvt"])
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
def test_the_possibilistic_examples(capsys, tmp_path):
    possibilistic.main(None, tmp_path / "figure.png", draws=100)
    printed = capsys.readouterr().out
    assert printed.count("uses like data") == 4
    assert printed.count("possibility_of_zero") == 10


@pytest.mark.numerics
def test_the_validity_study(tmp_path):
    contours, rates = validity.main(2, tmp_path / "figure.png", jobs=1, quick=200)
    assert all(((values > 0) & (values <= 1)).all() for values in contours.values())
    assert rates.shape == (6, 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_averaging_example(tmp_path):
    comparison, growth = averaging.main(None, tmp_path / "figure.png", draws=50)
    assert comparison.table["fit_bas", "pip"]["Ineq"] > 0.99
    assert growth.attrs["search"] == "mcmc"


def test_the_hybrid_study():
    table = hybrid_study.main(1)
    assert (table["mass found"] > 0.9).all()
    assert (table.xs("auto", level="method")["pip error"] == 0).all()
