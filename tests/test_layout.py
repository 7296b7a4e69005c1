"""The package's imports run one way, and its names mean one thing each."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pymc_sparsevb

ROOT = Path(pymc_sparsevb.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in ROOT.rglob("*.py")
}
# A module may import from its own entry, and from those before it.
ORDER = [
    "arrays",
    "errors",
    "version",
    "compat",
    "compiled",
    "columns",
    "batched_linalg",
    "diagnostics",
    "simulate",
    "runtime",
    "families",
    "graph",
    "modeling",
    "selection.problem",
    "selection.linear",
    "selection.variational",
    "selection.modes",
    "selection.mcmc.kernel",
    "selection.mcmc",
    "selection.averaging",
    "selection",
    "possibilistic.likelihoods",
    "possibilistic.optimise",
    "possibilistic.contours",
    "possibilistic",
    "reading.model_graph",
    "reading.support",
    "reading.distributions",
    "reading.affine",
    "reading.regression",
    "reading.blocks",
    "reading.parametric",
    "reading",
    "results",
    "fitters",
    "__init__",
]


def rank(module):
    return next(k for k, entry in enumerate(ORDER) if f"{module}.".startswith(f"{entry}."))


def own_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                assert not getattr(node, "level", 0), "imports are absolute"
                package, *parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(
                    "."
                )
                if package == "pymc_sparsevb":
                    yield node, ".".join(parts if ".".join(parts) in MODULES else parts[:-1])


def test_imports_run_one_way():
    graph = {name: {used for _, used in own_imports(tree)} for name, tree in MODULES.items()}
    assert len(graph["fitters.mfvb"]) > 5
    assert not [(name, used) for name in graph for used in graph[name] if rank(used) > rank(name)]
    TopologicalSorter(graph).prepare()  # raises on a cycle within a folder


def test_our_own_modules_are_imported_at_the_top_of_each_file():
    pairs = ((name, tree, node) for name, tree in MODULES.items() for node, _ in own_imports(tree))
    assert not [name for name, tree, node in pairs if node not in tree.body]


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in tree.body)
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in counts.items() if count > 1]


def test_importing_the_package_loads_no_slow_library():
    script = """
import sys, pymc
before = set(sys.modules)
import pymc_sparsevb
slow = {"numba", "joblib", "matplotlib", "narwhals"}
slow |= {"scipy.stats", "scipy.optimize", "scipy.spatial"}
sys.exit(", ".join(slow & set(sys.modules) - before) or 0)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_the_numerics_import_neither_pymc_nor_arviz():
    script = """
import pkgutil, sys, types, importlib, importlib.util
package = types.ModuleType("pymc_sparsevb")
package.__path__ = importlib.util.find_spec("pymc_sparsevb").submodule_search_locations
sys.modules["pymc_sparsevb"] = package  # skips __init__, which imports the fitters
for name in ("families", "possibilistic", "selection"):
    folder = importlib.import_module(f"pymc_sparsevb.{name}")
    for module in pkgutil.walk_packages(folder.__path__, f"{folder.__name__}."):
        importlib.import_module(module.name)
sys.exit(bool({"pymc", "pytensor", "arviz", "xarray"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
