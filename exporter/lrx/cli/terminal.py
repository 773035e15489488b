"""Results on stdout; notes, progress and errors on stderr. No text is ever read as markup."""

import dataclasses
import json
import logging
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table as RichTable
from rich.text import Text

from lrx.cli.blocks import Table
from lrx.cli.views import view
from lrx.core.progress import Advance, watching

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_stderr = Console(stderr=True, soft_wrap=True)


def say(message: str) -> None:
    _stderr.print(_text(message))


def show(result: object, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_plain(result), indent=1))
        return
    console = Console(width=None if sys.stdout.isatty() else 10_000)  # a pipe gets whole lines
    blocks = view(result)
    for before, block in zip([None, *blocks], blocks, strict=False):
        if before is not None and Table in (type(before), type(block)):
            console.line()
        if isinstance(block, Table):
            console.print(_table(block))
        else:
            console.print(_text(block), soft_wrap=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notes and, on a terminal, its progress."""
    logger, handler = logging.getLogger("lrx"), _Notes()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    bars = Progress(
        *columns,
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=_stderr,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )

    @contextmanager
    def bar(title: str, total: int | None) -> Iterator[Advance]:
        task = bars.add_task(title, total=total)
        try:
            yield lambda steps: bars.advance(task, steps)
        finally:
            bars.remove_task(task)

    try:
        with bars if _stderr.is_terminal else nullcontext(), watching(bar):
            yield
    finally:
        logger.removeHandler(handler)


class _Notes(logging.Handler):
    """Says each note once."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            say(message)


def _table(table: Table) -> RichTable:
    rendered = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header, numeric in zip(table.headers, table.numeric, strict=True):
        rendered.add_column(_text(header), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        rendered.add_row(*map(_text, row))
    return rendered


def _text(value: str) -> Text:
    """Control characters, which could drive the terminal, are spelled out."""
    return Text(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], value))


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no NaN
    return str(value) if isinstance(value, Path) else value
