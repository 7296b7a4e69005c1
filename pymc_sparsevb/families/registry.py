"""The families that the fitters know. A new one needs only its own file and a place here."""

from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.formulas import FormulaFamily
from pymc_sparsevb.families.gamma import Gamma
from pymc_sparsevb.families.gaussian import Gaussian, LogGaussian
from pymc_sparsevb.families.logit import Logit
from pymc_sparsevb.families.negative_binomial import NegativeBinomial
from pymc_sparsevb.families.normal import LogNormal, Normal
from pymc_sparsevb.families.ordered import Ordered, OrderedLogit, OrderedProbit
from pymc_sparsevb.families.poisson import Poisson
from pymc_sparsevb.families.probit import Probit
from pymc_sparsevb.families.student import StudentT
from pymc_sparsevb.families.weibull import Exponential, Weibull

# Where several read the same distribution, the first whose link matches the model's is taken.
# Every fitter takes these, and `fit_im` in closed form.
FAMILIES: tuple[type[Family], ...] = (Gaussian, Probit, Logit, Poisson)
# The methods of selection also take these, whose data aren't on the user's scale.
TABLE_FAMILIES: tuple[type[Family], ...] = (*FAMILIES, LogGaussian)
# The sampler also takes these.
FORMULA_FAMILIES: tuple[type[FormulaFamily], ...] = (
    Normal,
    LogNormal,
    StudentT,
    NegativeBinomial,
    Gamma,
    Exponential,
    Weibull,
)
ORDERED_FAMILIES: tuple[type[Ordered], ...] = (OrderedLogit, OrderedProbit)
