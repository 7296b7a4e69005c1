"""What the package raises and warns about, and how it names things there."""

from collections.abc import Iterable, Sequence


class UnsupportedModelError(ValueError):
    """The model is valid PyMC, but can't be fitted here exactly as it was declared."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it met its own test of convergence."""


def quoted(names: Iterable[object], limit: int = 6) -> str:
    """Names for a message: 'a', 'b' and 3 more."""
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def entry_label(name: str, place: Sequence[object]) -> str:
    """The label of one entry of a variable, as ArviZ writes it: beta[weight]."""
    return f"{name}[{', '.join(map(str, place))}]" if len(place) else name
