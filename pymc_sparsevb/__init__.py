"""Fast Bayesian variable selection for PyMC models."""

from pymc_sparsevb.errors import ConvergenceWarning, UnsupportedModelError
from pymc_sparsevb.fitters.mfvb import fit_mfvb
from pymc_sparsevb.modeling.links import invprobit
from pymc_sparsevb.results.effects import effects
from pymc_sparsevb.version import __version__

__all__ = [
    "ConvergenceWarning",
    "UnsupportedModelError",
    "__version__",
    "effects",
    "fit_mfvb",
    "invprobit",
]
