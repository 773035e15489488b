"""Splitting many lines of a text table at once, as far as they hold nothing that needs a closer look.

Most long tables are written by a program: no quotes, comments, empty rows or totals, and every row complete.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice, repeat
from typing import NamedTuple

from lrx.data.tabular.csv_layout import Layout
from lrx.data.tabular.grid import text_lines
from lrx.data.tabular.totals import names_a_summary
from lrx.data.tabular.typed_files import has_typed_cells


class Block(NamedTuple):
    """Rows of a table."""

    lines: Sequence[int]
    cells: list[str]  # row after row

    def column(self, place: int) -> list[str]:
        return self.cells[place :: len(self.cells) // len(self.lines)]


def plain_blocks(layout: Layout, rows: int, categories: Collection[str]) -> Iterator[Block | None]:
    """The data, `rows` at a time. If they end in None, the lines from there on must be read one by one."""
    separator = layout.grid.separator
    if separator is None or separator == " " or has_typed_cells(layout.grid.path):
        yield None
        return
    line = layout.first_line
    remaining = islice(text_lines(layout.grid.path), line - 1, None)
    while lines := list(islice(remaining, rows)):
        cells = _plain_cells(lines, separator, len(layout.names), categories)
        if cells is None:
            yield None
            return
        yield Block(range(line, line + len(lines)), cells)
        line += len(lines)


def _plain_cells(lines: list[str], separator: str, width: int, categories: Collection[str]) -> list[str] | None:
    text = "".join(lines).removesuffix("\n").replace("\n", separator)
    if '"' in text or "#" in text or set(map(str.count, lines, repeat(separator))) != {width - 1}:
        return None
    cells = text.split(separator)
    if text.split(maxsplit=1) != [text]:
        cells = list(map(str.strip, cells))
    words = {cell for cell in cells[::width] if not cell[-1:].isdigit()}.difference(categories)
    return None if "" in words or any(map(names_a_summary, words)) else cells
