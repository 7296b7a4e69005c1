"""What a response family owns. The readers and the numerics ask nothing else of a new one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pymc_sparsevb.arrays import Floats, Indices
from pymc_sparsevb.families.tables import Rows

# exp(-this) is far below any effect on a sum, and yet no denormal number, which would be slow.
LARGEST_EXPONENT = 200.0

Derivatives = tuple[Floats, Floats, Floats]  # values, slopes and negated curvatures


@dataclass(frozen=True)
class Family(ABC):
    """The data of a regression, and each row's log-likelihood as a function of its predictor.

    A distribution may have one known parameter beside the linked one, such as a Binomial's n, and
    `weights` holds what `weights_from` makes of that. Without one the weights are 1. A row with a
    weight of 0 must add nothing to the log-likelihood. Unknown parameters, other than a Gaussian's
    one noise, need the subclass in formulas.py.
    """

    y: Floats
    weights: Floats

    name: ClassVar[str]  # as messages show it
    # The classes of PyMC that this family reads, each with a role for every parameter of its
    # `rv_op`, in order. Those may not be the constructor's: pm.Exponential(lam) has the scale,
    # 1 / lam. One role is "linked": the parameter that the inverse link gives.
    distributions: ClassVar[Mapping[str, tuple[str, ...]]]
    has_linear_mean: ClassVar[bool] = False  # whether the predictor is the expectation
    is_quadratic: ClassVar[bool] = False  # if so, Gaussian sites are the likelihood itself
    is_discrete: ClassVar[bool] = False  # if so, `fit_im` allows for ties and for jumps
    # Whether the other parameter is a noise scale that the moves of the scales can take care of.
    # They take the log-likelihood to be a sum of squares.
    has_noise: ClassVar[bool] = False
    # Whether the log-likelihood flattens far from y, so that an effect can have several peaks.
    has_outliers: ClassVar[bool] = False
    # The size of a predictor up to which the mean keeps enough digits to tell what the link is.
    predictor_range: ClassVar[float] = 25.0

    @staticmethod
    @abstractmethod
    def inverse_link(predictor: Floats) -> Floats:
        """The linked parameter. For a family with a table, that is the mean of one trial."""

    @staticmethod
    @abstractmethod
    def link(linked: Floats) -> Floats: ...

    @abstractmethod
    def derivatives(self, predictor: Floats) -> Derivatives:
        """Each row's log-likelihood, less `constants`, with its slope and negated curvature.

        The predictor, `y` and `weights` may have a further axis, so use what broadcasts. Where the
        log-likelihood isn't concave, the third value is a positive weight with the same mean.
        """

    @property
    @abstractmethod
    def rows(self) -> Rows:
        """The same log-likelihood as a table, for compiled code."""

    @abstractmethod
    def simulate(self, predictor: Floats, count: int, rng: np.random.Generator) -> Floats:
        """`count` columns of new responses for each column of an n by k predictor."""

    @classmethod
    def of(cls, observations: Floats, weights: Floats) -> Self:
        """The family for the data as the user gave them. Its `y` may be on another scale."""
        return cls(observations, weights)

    def at(self, log_scales: Floats) -> Self:
        """The family with its own parameters at these values of the hyperparameters."""
        return self

    @property
    def is_possible(self) -> bool:
        """Whether its parameters are allowed, as cutpoints are only in order."""
        return True

    @property
    def has_walls(self) -> bool:
        """Whether a model can separate the rows: some likelihoods are flat on one side."""
        return self.is_discrete

    @property
    def walls(self) -> tuple[Floats, float]:
        """Near which predictor each row's log-likelihood bends, and over what range they all do."""
        return np.zeros(len(self.y)), 1.0

    @property
    def constants(self) -> Floats:
        """The terms of each row's log density that are free of the predictor."""
        return np.zeros(len(self.y))

    @staticmethod
    def weights_from(parameter: Floats, name: str) -> Floats:
        """The weights, from the other parameter of the response that has this name."""
        return parameter

    def check_data(self, name: str) -> None:  # noqa: B027  Any finite data suit some families.
        """Raise a ValueError if no predictor could have given these data."""

    def with_noise(self, variance_factor: Floats | float) -> Self:
        """The family with the variance of its noise multiplied, if it has any."""
        return self

    @property
    def free_sides(self) -> Floats:
        """For each row, the sign of a direction in which its likelihood rises for ever, or 0."""
        return np.zeros(len(self.y))

    @property
    def n_observations(self) -> float:
        """The sample size, as BIC counts it. By default the weights are numbers of trials."""
        return float(self.weights.sum())

    @property
    def is_binary(self) -> bool:
        """Whether every response is one trial, so that cross-validation can report an accuracy."""
        return False

    @property
    def nanoseconds(self) -> float:
        """Roughly, the time for one row's derivatives. `fit_im` budgets its simulations by it."""
        return 20.0

    def augmented_weights(self, predictor: Floats) -> Floats:
        """Each row's precision given its latent variable, which the variational bound uses.

        Where no augmentation makes the rows Gaussian, the bound is only a second-order one.
        """
        return self.derivatives(predictor)[2]

    @classmethod
    def has_identity_link(cls) -> bool:
        points = np.array([-1.0, 0.0, 2.0])
        return np.array_equal(cls.inverse_link(points), points)

    def expand(self, predictor: Floats) -> tuple[float, Floats, Floats]:
        """The total log-likelihood, and each row's slope and negated curvature."""
        values, slopes, curvatures = self.derivatives(predictor)
        return float(values.sum()), slopes, curvatures

    def take(self, rows: Indices) -> Self:
        return replace(self, y=self.y[rows], weights=self.weights[rows])


class CanonicalFamily(Family):
    """A family whose log-likelihood is y * predictor - cumulant(predictor).

    Then X'y is all that a fit needs of the data, which makes the refits of `fit_im` cheaper.
    """

    @abstractmethod
    def cumulant(self, predictor: Floats) -> tuple[Floats, Floats]:
        """For an n by k predictor, which may be overwritten: the k totals, and E y."""
