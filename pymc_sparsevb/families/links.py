"""The links that several families share."""

import numpy as np

from pymc_sparsevb.arrays import Floats


class IdentityLink:
    @staticmethod
    def inverse_link(predictor: Floats) -> Floats:
        return predictor

    @staticmethod
    def link(linked: Floats) -> Floats:
        return linked


class LogLink:
    @staticmethod
    def inverse_link(predictor: Floats) -> Floats:
        return np.exp(predictor)

    @staticmethod
    def link(linked: Floats) -> Floats:
        return np.log(linked)
