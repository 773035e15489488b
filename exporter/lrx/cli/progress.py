"""Progress on stderr: bars on a terminal, and a line now and then in a pipe or a log."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from lrx.cli import terminal
from lrx.core.progress import Advance, watching

FIRST_LINE_SECONDS = 10.0  # a shorter run logs nothing
NEXT_LINE_SECONDS = 20.0


@contextmanager
def showing_progress() -> Iterator[None]:
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=terminal.stderr,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )

    @contextmanager
    def stage(title: str, total: int | None) -> Iterator[Advance]:
        task = progress.add_task(title, total=total)
        try:
            yield lambda steps: progress.advance(task, steps)
        finally:
            progress.remove_task(task)

    with progress if terminal.stderr.is_interactive else _logging(progress), watching(stage):
        yield


@contextmanager
def _logging(progress: Progress) -> Iterator[None]:
    """Log from a thread of its own, since a single step may take minutes."""
    finished = threading.Event()

    def log() -> None:
        pause = FIRST_LINE_SECONDS
        while not finished.wait(pause):
            terminal.say(" ".join(map(_status, progress.tasks)) or "Still working.")
            pause = NEXT_LINE_SECONDS

    thread = threading.Thread(target=log, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _status(task: Task) -> str:
    elapsed = task.elapsed or 0.0
    if not task.total or not task.completed:
        return f"{task.description}: running for {_clock(elapsed)}."
    left = elapsed * max(task.total - task.completed, 0) / task.completed
    return f"{task.description}: {task.percentage:.0f}% done after {_clock(elapsed)}, about {_clock(left)} left."


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
