"""Fast Bayesian variable selection for PyMC models."""

from pymc_sparsevb.errors import ConvergenceWarning, UnsupportedModelError
from pymc_sparsevb.fitters.bas import fit_bas
from pymc_sparsevb.fitters.cross_validation import cross_validate
from pymc_sparsevb.fitters.gibbs import sample_gibbs
from pymc_sparsevb.fitters.im import fit_im
from pymc_sparsevb.fitters.mfvb import fit_mfvb
from pymc_sparsevb.fitters.questions.ask import (
    confidence_interval,
    contour,
    necessity,
    possibility,
    upper_expectation,
)
from pymc_sparsevb.fitters.questions.plot import plot_contour
from pymc_sparsevb.fitters.step import SpikeSlabStep
from pymc_sparsevb.modeling.g_prior import GPrior
from pymc_sparsevb.modeling.links import invprobit
from pymc_sparsevb.results.compare import Comparison, compare
from pymc_sparsevb.results.effects import effects
from pymc_sparsevb.results.models import plot_models, top_models
from pymc_sparsevb.results.plots import (
    plot_compare,
    plot_cross_validation,
    plot_elbo,
    plot_inclusion,
)
from pymc_sparsevb.results.predict import predict
from pymc_sparsevb.version import __version__

__all__ = [
    "Comparison",
    "ConvergenceWarning",
    "GPrior",
    "SpikeSlabStep",
    "UnsupportedModelError",
    "__version__",
    "compare",
    "confidence_interval",
    "contour",
    "cross_validate",
    "effects",
    "fit_bas",
    "fit_im",
    "fit_mfvb",
    "invprobit",
    "necessity",
    "plot_compare",
    "plot_contour",
    "plot_cross_validation",
    "plot_elbo",
    "plot_inclusion",
    "plot_models",
    "possibility",
    "predict",
    "sample_gibbs",
    "top_models",
    "upper_expectation",
]
