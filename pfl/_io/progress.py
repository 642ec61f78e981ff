"""The progress bar of a long job."""

from collections.abc import Iterable
from typing import Any, TypeVar

from rich import progress as rich
from rich.console import Console

T = TypeVar("T")


class ProgressBar(rich.Progress):
    """A context manager that draws on stderr. Call it with the count done.

    A `transient` bar leaves no trace. Any other stays, and off a terminal prints every tenth.
    """

    def __init__(
        self, label: str, total: int | None = None, shown: bool = True, transient: bool = False
    ) -> None:
        console = Console(stderr=True, markup=False, highlight=False)
        super().__init__(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.MofNCompleteColumn(),
            rich.TimeRemainingColumn(elapsed_when_finished=not transient),
            rich.TextColumn("{task.fields[note]}", markup=False),
            console=console,
            transient=transient,
            disable=not (shown and console.is_terminal),
        )
        self.add_task(label, total=total, note="")
        self._job, self._tenths = self.tasks[0], 0
        self._prints = shown and not (transient or console.is_terminal)

    def __call__(self, done: int, note: str = "", **changes: Any) -> None:
        """`changes` may give a new `total` or `description`."""
        total: Any = changes.get("total", self._job.total)
        done = min(done, total or done)
        self.update(self._job.id, completed=done, note=note, **changes)
        if self._prints and total and 10 * done // total > self._tenths:
            self._tenths = 10 * done // total
            self.console.print(f"{self._job.description} {done}/{total} {note}".rstrip())

    def each(self, items: Iterable[T]) -> Iterable[T]:
        return self.track(items, task_id=self._job.id)
