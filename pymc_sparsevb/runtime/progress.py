"""A progress bar that appears only once a fit has taken a while."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# Called between steps of a long fit with the stage's name, steps done and steps expected.
Report = Callable[[str, int, int | None], None]
PATIENCE = 1.0  # seconds


def silent(stage: str, done: int, expected: int | None) -> None:
    """A `Report` that shows nothing."""


@contextmanager
def progress_bar(enabled: bool) -> Iterator[Report]:
    """A `Report` that draws a bar, from the first call that comes after `PATIENCE`."""
    started, bar = time.perf_counter(), None

    def report(stage: str, done: int, expected: int | None) -> None:
        nonlocal bar
        if not enabled or time.perf_counter() - started < PATIENCE:
            return
        if bar is None:
            label = TextColumn("{task.description}", markup=False)
            bar = stack.enter_context(
                Progress(label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
            )
            bar.add_task(stage, total=None)
        bar.update(bar.task_ids[0], description=stage, completed=done, total=expected)

    with ExitStack() as stack:
        yield report
