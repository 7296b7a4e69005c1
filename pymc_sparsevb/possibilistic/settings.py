"""The choices that define a possibilistic fit. A result stores them, to answer later questions."""

from dataclasses import dataclass
from numbers import Real

from pymc_sparsevb.errors import quoted

CHOICES: dict[str, tuple[str | None, ...]] = {
    "method": ("stitched", "mass", "boundary"),
    "penalty": (None, "prior"),
    "resample": ("model", "bootstrap", "smoothed"),
    "censoring": (None, "fixed", "random"),
    "scale": ("unconstrained", "declared"),
    "family": ("gaussian", "dirichlet"),
    "stopping": ("root", "published"),
}


@dataclass(frozen=True)
class Settings:
    """The keywords of `fit_im`. They are stored under these names, so no field may be renamed."""

    method: str = "stitched"
    interest: str | None = None
    alpha: float = 0.1
    simulations: int | None = None
    penalty: str | None = None
    resample: str = "model"
    censoring: str | None = None
    scale: str = "unconstrained"
    family: str = "gaussian"
    stopping: str = "root"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if not isinstance(value := getattr(self, name), str | None) or value not in choices:
                raise ValueError(f"{name} must be one of {quoted(choices)}, not {value!r}.")
        if not isinstance(self.alpha, Real) or not 0 < self.alpha < 1:
            raise ValueError(f"alpha must be between 0 and 1, but it is {self.alpha!r}.")
        tuning = ("alpha", "scale", "family", "stopping")
        changed = [name for name in tuning if getattr(self, name) != getattr(Settings, name)]
        if changed and self.method == "stitched":
            raise ValueError(
                f'method="stitched" gives every level and needs no family, so it would ignore '
                f'{quoted(changed)}. Leave that out, or use method="mass" or "boundary".'
            )
        if self.family == "dirichlet" and self.method != "mass":
            raise ValueError('family="dirichlet" has no axes, so it needs method="mass".')
        if self.censoring is not None and self.resample != "model":
            raise ValueError("The bootstrap keeps each row's own limit, so leave censoring out.")
