"""From what users write about the parameters to functions of a contour's points."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_sparsevb.arrays import Floats
from pymc_sparsevb.fitters.questions.inference import Subject
from pymc_sparsevb.possibilistic.optimise.level_sets import Quantity

EXAMPLES = '{"b": 0}, {"b": (0.1, None)} or {lambda p: p["a"] - p["b"]: (0, None)}'


@dataclass(frozen=True)
class Box:
    """The points with lower <= quantity <= upper."""

    quantity: Quantity
    lower: Floats
    upper: Floats


def read_points(subject: Subject, values: Any) -> tuple[Quantity, Floats, tuple[int, ...]]:
    """The quantity that the names make up, its value in each row, and the batch's shape."""
    if not isinstance(values, Mapping) or not values:
        raise ValueError('Name the variables and their values, as in {"rho": [0.1, 0.2]}.')
    selections = [subject.space.select(name) for name in values]
    arrays, batches = [_numbers(name, value) for name, value in values.items()], []
    for name, selection, array in zip(values, selections, arrays, strict=True):
        batches.append(array.shape[: max(array.ndim - len(selection.shape), 0)])
        if array.shape[len(batches[-1]) :] != selection.shape:
            raise ValueError(
                f"{name!r} has shape {selection.shape}, but its values have shape {array.shape}. "
                "A batch of points goes along the first axis."
            )
    try:
        batch = np.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(f"The variables have different numbers of points: {batches}.") from None
    quantities, targets = [], []
    for selection, array in zip(selections, arrays, strict=True):
        quantity, chart = subject.quantity(selection)
        rows = np.broadcast_to(array, batch + selection.shape).reshape(-1, len(selection.entries))
        quantities.append(quantity)
        targets.append(chart.locate(rows))
    return _stack(quantities), np.hstack(targets), batch


def read_hypothesis(subject: Subject, hypothesis: Any, centre: Floats) -> Box:
    """Turn a user's hypothesis into bounds on some functions of the point.

    `centre` is a point at which to try any function.
    """
    if isinstance(hypothesis, tuple) and len(hypothesis) in (2, 3) and callable(hypothesis[0]):
        hypothesis = {hypothesis[0]: hypothesis[1] if len(hypothesis) == 2 else hypothesis[1:]}
    if callable(hypothesis):
        raise ValueError(
            "A function alone is no hypothesis, and a Boolean one can't be optimised. Give a "
            f"continuous function and its range, or name the variables: {EXAMPLES}."
        )
    if not isinstance(hypothesis, Mapping) or not hypothesis:
        raise ValueError(f"A hypothesis is a dict of values or ranges, such as {EXAMPLES}.")
    quantities, bounds = [], []
    shape: tuple[int, ...]
    for key, wanted in hypothesis.items():
        if callable(key):
            name, function, shape = "the function", read_function(subject, key, centre), ()
            quantities.append(Quantity(lambda points, f=function: f(points)[:, None]))  # type: ignore[misc]
        else:
            name, selection = key, subject.space.select(key)
            shape = selection.shape
            quantities.append(Quantity(lambda points, s=selection: subject.flat(s, points)))  # type: ignore[misc]
        bounds.append(_bounds(name, wanted, shape))
    return Box(_stack(quantities), *np.hstack(bounds))


def read_function(subject: Subject, function: Any, centre: Floats) -> Callable[[Floats], Floats]:
    """A user's function of a dict of values, as a function of many points."""
    if not callable(function):
        raise ValueError('Give a function of the parameters, such as lambda p: abs(p["b"]).')
    example = np.asarray(function(_Point(_Batch(subject, centre[None]), 0)))
    if example.dtype.kind not in "fiu" or example.size != 1:
        raise ValueError(
            f"The function must return one number, but it returned {example!r}. A Boolean one "
            f"can't be optimised: give a continuous function and its range, as in {EXAMPLES}."
        )

    def evaluate(points: Floats) -> Floats:
        batch = _Batch(subject, points)
        with np.errstate(all="ignore"):
            values = [function(_Point(batch, row)) for row in range(len(points))]
        return np.array(values, float).reshape(len(points))

    return evaluate


class _Batch(dict[str, Floats]):
    """Each variable at some points, worked out only if a function asks for it."""

    def __init__(self, subject: Subject, points: Floats) -> None:
        self.subject, self.points = subject, points

    def __missing__(self, name: str) -> Floats:
        selection = self.subject.space.select(name)
        self[name] = self.subject.flat(selection, self.points).reshape(-1, *selection.shape)
        return self[name]


@dataclass(frozen=True)
class _Point(Mapping[str, Any]):
    batch: _Batch
    row: int

    def __getitem__(self, name: str) -> Any:
        return self.batch[name][self.row]

    def __iter__(self) -> Iterator[str]:
        return (selection.name for selection in self.batch.subject.selections)

    def __len__(self) -> int:
        return len(self.batch.subject.selections)


def _numbers(name: str, value: Any) -> Floats:
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError):
        raise ValueError(f"The values for {name!r} must be numbers, not {value!r}.") from None
    if np.isnan(array).any():
        raise ValueError(f"The values for {name!r} include NaN or None.")
    return array


def _bounds(name: str, wanted: Any, shape: tuple[int, ...]) -> Floats:
    """A pair is a range, unless it is a list or an array that fits the variable."""
    is_pair = isinstance(wanted, tuple | list) and len(wanted) == 2
    if is_pair and (isinstance(wanted, tuple) or not shape or any(end is None for end in wanted)):
        ends = [
            open_end if end is None else end
            for end, open_end in zip(wanted, (-np.inf, np.inf), strict=True)
        ]
    else:
        ends = [wanted, wanted]
    arrays = [_numbers(name, end) for end in ends]
    if any(array.shape not in ((), shape) for array in arrays):
        raise ValueError(
            f"{name!r} has shape {shape}, so give it one such value or a pair (lower, upper), "
            f"and not {wanted!r}."
        )
    lower, upper = (np.broadcast_to(array, shape).ravel() for array in arrays)
    if (lower > upper).any():
        raise ValueError(
            f"The range for {name!r} is empty: {wanted!r}. A tuple is (lower, upper), and a "
            "vector's value goes in a list."
        )
    return np.array([lower, upper])


def _stack(quantities: list[Quantity]) -> Quantity:
    coordinates = [each.coordinates for each in quantities if each.coordinates is not None]
    columns = np.concatenate([np.empty(0, np.intp), *coordinates])
    if len(coordinates) == len(quantities) and len(np.unique(columns)) == len(columns):
        return Quantity.of_coordinates(columns)
    return Quantity(lambda points: np.hstack([each.function(points) for each in quantities]))
