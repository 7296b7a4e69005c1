"""What the families of positive responses share. Each keeps the logs of its data."""

import numpy as np

from pymc_sparsevb.arrays import Floats


def check_positive(name: str, logs: Floats) -> None:
    if not (is_valid := np.isfinite(logs)).all():
        raise ValueError(
            f"The data of {name!r} must be positive, but row {is_valid.argmin()} isn't. Correct "
            "that row, or drop it."
        )
