"""Numba's cache follows every file that a kernel is built from."""

import shutil
from pathlib import Path

from pymc_sparsevb import compiled


def test_an_edit_to_a_helper_renames_the_kernel(tmp_path, monkeypatch):
    package = tmp_path / "pymc_sparsevb"
    shutil.copytree(Path(compiled.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(compiled, "__file__", str(package / "compiled.py"))
    digests = []
    for name in (
        "version.py",
        "fitters/run.py",
        "selection/linear/updates.py",
        "families/spline.py",
    ):
        with (package / name).open("a") as file:
            file.write("# edited\n")
        digests.append(compiled._digest("pymc_sparsevb.selection.mcmc.kernel.loop"))
    assert digests[0] == digests[1] != digests[2] != digests[3]
