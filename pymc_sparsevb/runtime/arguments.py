"""Check the seeds and counts that users pass."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

Seed = int | Sequence[int] | np.random.Generator | np.random.RandomState | None


def whole_number(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")
    return int(value)


def as_integer(seed: Seed) -> int:
    """A seed that netCDF can store, and that repeats the fit."""
    if isinstance(seed, Integral) and 0 <= int(seed) < 2**63:
        return int(seed)
    try:
        return int(np.random.default_rng(seed).integers(2**63))
    except (TypeError, ValueError):
        raise ValueError(
            f"random_seed must be a non-negative integer or a NumPy Generator, not {seed!r}."
        ) from None
