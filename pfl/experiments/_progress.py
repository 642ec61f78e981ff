"""The progress bar of a long job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, total: int, shown: bool) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(done, note)`. Where there is no terminal, it prints a line every tenth."""
    from rich import progress as rich
    from rich.console import Console

    console, tenths = Console(stderr=True, markup=False, highlight=False), 0
    columns = (
        rich.TextColumn(label),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        rich.TextColumn("{task.description}", markup=False),
    )
    with rich.Progress(
        *columns, console=console, disable=not (shown and console.is_terminal)
    ) as bar:
        task = bar.add_task("", total=total)

        def update(done: int, note: str) -> None:
            nonlocal tenths
            done = min(done, total)
            bar.update(task, completed=done, description=note)
            if shown and not console.is_terminal and 10 * done // total > tenths:
                tenths = 10 * done // total
                console.print(f"{label} {done}/{total} {note}".rstrip())

        yield update
