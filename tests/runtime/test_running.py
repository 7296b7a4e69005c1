"""Seeds, threads, progress, Ctrl-C and convergence."""

import signal
import threading
import tracemalloc
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import pymc_sparsevb as svb
from pymc_sparsevb.compat import get_group
from pymc_sparsevb.fitters import run
from pymc_sparsevb.runtime import progress
from pymc_sparsevb.runtime.workers import _libraries, open_workers
from pymc_sparsevb.selection.mcmc import chain, precision, until_precise
from pymc_sparsevb.selection.mcmc.kernel.loop import iterate
from pymc_sparsevb.selection.mcmc.kernel.state import TRIED
from pymc_sparsevb.selection.variational import cavi
from pymc_sparsevb.simulate import sparse_probit
from tests.cases import load_case
from tests.problems import make_model, random_problem

METHODS = pytest.mark.parametrize("method", ["calibrated", "mean-field", "paper"])


@pytest.fixture(scope="module")
def model():
    return make_model(**random_problem(0, 60, 12))


def same(first, second):
    groups = ("posterior", "selection", "variational")
    return all(get_group(first, name).equals(get_group(second, name)) for name in groups)


@METHODS
def test_a_seed_repeats_the_fit_on_any_number_of_cores(model, method):
    unseeded = svb.fit_mfvb(method, model=model, cores=1)
    seed = unseeded.attrs["random_seed"]
    assert same(unseeded, svb.fit_mfvb(method, model=model, random_seed=seed, cores=3))
    assert not same(unseeded, svb.fit_mfvb(method, model=model, random_seed=seed + 1))


@pytest.mark.parametrize("seed", [lambda: np.random.default_rng(1), lambda: [1, 2, 3, 4]])
def test_other_kinds_of_seed(model, seed):
    assert same(*(svb.fit_mfvb(model=model, draws=3, random_seed=seed()) for _ in range(2)))


@METHODS
@pytest.mark.parametrize(("chains", "draws"), [(1, 1), (3, 7), (2, 3001)])
def test_any_number_of_chains_and_draws(model, method, chains, draws):
    idata = svb.fit_mfvb(method, model=model, chains=chains, draws=draws, random_seed=0)
    assert idata["posterior"]["beta"].shape == (chains, draws, 12)
    assert (idata["posterior"]["gamma"][..., 1] == 1).all()
    assert (idata["posterior"]["gamma"][..., -1] == 0).all()


@METHODS
def test_the_model_is_left_as_it_was(method):
    model = load_case("weak").model()
    data, variables = model["X"].get_value(), dict(model.named_vars)
    idata = svb.fit_mfvb(method, model=model)
    idata["constant_data"]["X"].values[:] = 0
    idata["observed_data"]["y"].values[:] = 0
    assert (model["X"].get_value() == data).all()
    assert (model.rvs_to_values[model["y"]].data == load_case("weak").y).all()
    assert model.named_vars == variables


@METHODS
def test_progress_shows_on_long_fits_only(model, method, monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", np.inf)
    svb.fit_mfvb(method, model=model)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    svb.fit_mfvb(method, model=model, progressbar=False)
    assert capsys.readouterr().out == ""
    svb.fit_mfvb(method, model=model)
    assert (
        "Correcting" if method == "calibrated" else "Coordinate ascent"
    ) in capsys.readouterr().out


def interrupt_during(stage, monkeypatch, after=0):
    @contextmanager
    def interrupting_bar(enabled):
        def report(name, done, expected):
            if name == stage and done >= after:
                signal.raise_signal(signal.SIGINT)

        yield report

    monkeypatch.setattr(run, "progress_bar", interrupting_bar)


@METHODS
def test_ctrl_c_returns_what_is_finished(model, method, monkeypatch):
    interrupt_during("Correcting" if method == "calibrated" else "Coordinate ascent", monkeypatch)
    with pytest.warns(svb.ConvergenceWarning):
        idata = svb.fit_mfvb(method, model=model)
    assert not idata.attrs["converged"]
    assert np.isfinite(svb.effects(idata).to_numpy()).all()


@pytest.mark.parametrize("stage", ["Coordinate ascent", "Matching moments"])
def test_ctrl_c_before_any_correction_stops_the_default(model, stage, monkeypatch):
    interrupt_during(stage, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        svb.fit_mfvb(model=model)


def test_ctrl_c_reaches_the_compiled_loop(model, monkeypatch):
    svb.fit_mfvb(model=model, draws=0)
    started, iterations_done = threading.Event(), []

    def long_batch(target, extras, schedule, state, *rest):
        started.set()
        iterate(target, extras, schedule, state, *rest)
        iterations_done.append(state.acceptance[TRIED])

    def press_ctrl_c(thread=threading.get_ident()):  # noqa: B008
        started.wait()
        threading.Timer(0.2, signal.pthread_kill, [thread, signal.SIGINT]).start()

    monkeypatch.setattr(until_precise, "WARM_UP", (5_000_000,))
    monkeypatch.setattr(chain, "iterate", long_batch)
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        svb.fit_mfvb(model=model)
    assert max(iterations_done) < 5_000_000


@METHODS
def test_convergence_is_reported(model, method):
    idata = svb.fit_mfvb(method, model=model, draws=0)
    assert idata.attrs["converged"] == 1
    assert idata["variational"]["converged"]
    assert (idata.attrs["corrections"] == "none") == (method != "calibrated")


def test_running_out_of_iterations_warns(model, monkeypatch):
    monkeypatch.setattr(cavi, "MAX_SWEEPS", 2)
    with pytest.warns(svb.ConvergenceWarning, match="after 2 iterations"):
        assert not svb.fit_mfvb("paper", model=model)["variational"]["converged"]

    monkeypatch.setattr(precision, "TOLERANCE", 1e-9)
    monkeypatch.setattr(until_precise, "LONGEST_ROUND", 256)
    with pytest.warns(svb.ConvergenceWarning, match="Monte Carlo errors reach 0.0"):
        idata = svb.fit_mfvb(model=model, random_seed=0)
    assert not idata.attrs["converged"]
    assert (idata["posterior"]["gamma"][..., 1] == 1).all()


@METHODS
def test_many_columns_need_no_square_matrix(method):
    simulation = sparse_probit(40, 12_000, 0, n_active=2)
    model = make_model(simulation.X, simulation.y, rho=0.0002, sd=1)
    tracemalloc.start()
    svb.fit_mfvb(method, model=model, draws=0, random_seed=0, progressbar=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000**2  # an eighth of one such matrix


def test_overlapping_fits_restore_the_blas_threads():
    def threads():
        return {lib["num_threads"] for lib in _libraries().info() if lib["user_api"] == "blas"}

    with threadpool_limits(2):
        first, second = open_workers(1), open_workers(1)
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}


@pytest.mark.filterwarnings("ignore:This process.*fork")
def test_the_multiprocessing_backend_gives_the_same_numbers(model):
    options = {"method": "mean-field", "model": model, "random_seed": 0, "cores": 2}
    expected = svb.cross_validate(**options)
    with joblib.parallel_config(backend="multiprocessing"):
        assert svb.cross_validate(**options).equals(expected)
