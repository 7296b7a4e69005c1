"""The families that the fitters know. A new one needs only its own file and a place here."""

from pymc_sparsevb.families.family import Family
from pymc_sparsevb.families.gaussian import Gaussian
from pymc_sparsevb.families.logit import Logit
from pymc_sparsevb.families.poisson import Poisson
from pymc_sparsevb.families.probit import Probit

# Where several read the same distribution, the first whose link matches the model's is taken.
FAMILIES: tuple[type[Family], ...] = (Gaussian, Probit, Logit, Poisson)
