"""Reading a long text table with Arrow, as far as it holds nothing that needs a closer look.

Most long tables are written by a program: no stray quotes, comments, empty rows or totals, and every row complete.
Arrow is told nothing of quotes, so each line is one row. A quote anywhere but around a whole cell ends the plain part.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from lrx.core.tensors import Array
from lrx.data.tabular.columns import Block, Column
from lrx.data.tabular.csv_layout import Layout
from lrx.data.tabular.grid import Row
from lrx.data.tabular.numbers import looks_numeric
from lrx.data.tabular.totals import names_a_summary
from lrx.data.tabular.typed_files import has_typed_cells
from lrx.data.threads import prefetched

FEWEST_BYTES = 1 << 17  # a shorter file is read sooner than Arrow is imported
BLOCK_CHARACTERS = 1 << 18
_COLUMN_CHARACTERS = 1 << 12  # wide tables get longer blocks, because each column of a block costs a little
_QUOTED = re.compile(r' *"([^"]*)"\s*')


def plain_blocks(
    layout: Layout, decimal_mark: str, texts: Collection[int | None], categories: Collection[str]
) -> Iterator[Block | None]:
    """The data. If it ends in None, the lines from there on must be read one by one.

    The columns at the places `texts` stay text, even if they hold numbers.
    """
    grid = layout.grid
    if grid.separator in (None, " ") or has_typed_cells(grid.path) or grid.path.stat().st_size < FEWEST_BYTES:
        yield None
        return
    cells = next(layout.rows()).cells
    numeric = {place for place, cell in enumerate(cells) if looks_numeric(cell) and place not in texts}

    def parse(text: str) -> list[Column] | None:
        return _columns(text, layout, decimal_mark, numeric) or _columns(text, layout, decimal_mark, set())

    line = layout.first_line
    for columns in prefetched(parse, grid.pieces(line, max(BLOCK_CHARACTERS, _COLUMN_CHARACTERS * len(layout.names)))):
        if columns is None or not _starts_inputs(columns[0], categories):
            yield None
            return
        rows = len(columns[0].places)
        yield Block(np.arange(line, line + rows), columns)
        line += rows


def _columns(text: str, layout: Layout, decimal_mark: str, numeric: set[int]) -> list[Column] | None:
    """None unless every line has a plain cell for each column, with finite numbers in the `numeric` ones."""
    import pyarrow as pa
    from pyarrow import csv

    if text.startswith("\ufeff"):  # Arrow would drop it
        return None
    words = pa.dictionary(pa.int32(), pa.string())
    types = {str(place): pa.float64() if place in numeric else words for place in range(len(layout.names))}
    data = text.encode()
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=layout.grid.separator, quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=types, null_values=[], decimal_point=decimal_mark, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    rows = np.arange(len(table))
    columns = []
    for place, chunks in enumerate(table.combine_chunks().columns):
        column = _numbers(chunks.chunk(0), rows) if place in numeric else _words(chunks.chunk(0))
        if column is None:
            return None
        columns.append(column)
    return columns


def _numbers(array: Any, rows: Array) -> Column | None:
    values = np.from_dlpack(array)  # Arrow's to_numpy would import pandas
    return Column(values, rows) if np.isfinite(values).all() else None


def _words(array: Any) -> Column | None:
    cells = array.dictionary.to_pylist()
    if '"' in "".join(cells):
        if not all(_QUOTED.fullmatch(cell) for cell in cells if '"' in cell):
            return None
        cells = [cell.replace('"', "") for cell in cells]
    return Column(np.array(list(map(str.strip, cells)), object), np.from_dlpack(array.indices))


def _starts_inputs(first: Column, categories: Collection[str]) -> bool:
    """Whether no row can be empty, a comment or a row of totals, to judge by its first cell."""
    return not first.is_text or all(
        cell and not Row(0, [cell]).is_comment and (cell in categories or not names_a_summary(cell))
        for cell in first.values
    )
