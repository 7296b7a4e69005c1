import signal

import matplotlib
import pymc as pm
import pytest

from tests.problems import labelled_model

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def mcmc():
    """PyMC's own fit of `labelled_model`."""
    model = labelled_model()
    return pm.sample(3000, tune=500, chains=2, cores=1, model=model, random_seed=0, quiet=True)
