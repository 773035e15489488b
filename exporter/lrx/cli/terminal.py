"""Results on stdout; notes and errors on stderr. No text is ever read as markup."""

import dataclasses
import json
import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lrx.cli.blocks import Table, printable
from lrx.cli.command import Invocation
from lrx.cli.views import views_of

stderr = Console(stderr=True, soft_wrap=True)


def say(message: str) -> None:
    stderr.print(_text(message))


def show_json(result: object) -> None:
    print(json.dumps(_plain(result), indent=1))


def show(result: object, invocation: Invocation) -> None:
    console = Console(width=None if sys.stdout.isatty() else 10_000)  # a pipe gets whole lines
    views = views_of(invocation.command.name)
    blocks = [block for block in views.view(result) if not (isinstance(block, Table) and block.report_only)]
    blocks += views.next_steps(result, invocation)
    for before, block in zip([None, *blocks], blocks, strict=False):
        if before is not None and Table in (type(before), type(block)):
            console.line()
        if isinstance(block, Table):
            console.print(_table(block))
        else:
            console.print(_text(block), soft_wrap=True)


@contextmanager
def showing_notes() -> Iterator[None]:
    """Print what the library logs about its assumptions and choices."""
    logger = logging.getLogger("lrx")
    handler = _Notes()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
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
    return Text(printable(value))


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
