"""A grid as a table of numbers: its header, its decimal mark, and its cells as float64."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.features import Categories
from lrx.core.progress import note
from lrx.core.tensors import Array
from lrx.data.names import folded, listed
from lrx.data.tabular.categories import CategoryIndex
from lrx.data.tabular.columns import Block, Column
from lrx.data.tabular.csv_layout import Layout, find_layout
from lrx.data.tabular.grid import SAMPLE_ROWS, Row, open_grid
from lrx.data.tabular.numbers import decimal_mark, is_truth_value, looks_numeric, number, numbers
from lrx.data.tabular.plain_blocks import plain_blocks
from lrx.data.tabular.totals import without_totals
from lrx.data.tabular.typed_files import has_typed_cells, is_parquet

BLOCK_CELLS = 1 << 16
_FEWEST_ROWS = 64  # in a block, whose columns are converted one by one
_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?", "inf", "-inf")


@dataclass(frozen=True)
class NumericTable:
    path: Path
    layout: Layout
    decimal_mark: str
    categories: Categories

    @cached_property
    def _indexes(self) -> dict[int | None, CategoryIndex]:
        """By the place of each categorical column."""
        named = self.categories.items()
        return {self.layout.find(name): CategoryIndex(values, self.decimal_mark) for name, values in named}

    def rows(self, totals: list[int] | None = None) -> Iterator[Row]:
        """The rows of data, each with a cell for every column. `totals` gets the lines of totals that are left out."""
        width = len(self.layout.names)
        for row in without_totals(self.layout.rows(), self.path, totals, chain(*self.categories.values())):
            missing = width - len(row.cells)
            if missing < 0 or (missing and self.layout.grid.separator == " "):
                raise LrxError(
                    f"{self.path}: line {row.line} has {len(row.cells)} cells, but the table has {width} columns. "
                    "Check the header and that line's separators."
                )
            yield Row(row.line, row.cells + [""] * missing) if missing else row

    def blocks(
        self, limit: int | None = None, totals: list[int] | None = None, texts: Collection[int | None] = ()
    ) -> Iterator[Block]:
        """The first `limit` of `rows`, many at a time. Categories, and the columns at the places `texts`, stay text."""
        layout = self.layout
        if limit is None:
            known = set(chain(*self.categories.values()))
            for block in plain_blocks(self.layout, self.decimal_mark, {*self._indexes, *texts}, known):
                if block is None:
                    break
                layout = replace(layout, grid=replace(layout.grid, first_line=int(block.lines[-1]) + 1))
                yield block
            else:
                return
        rest = islice(replace(self, layout=layout).rows(totals), limit)
        while rows := list(islice(rest, max(_FEWEST_ROWS, BLOCK_CELLS // len(layout.names)))):
            lines, cells = zip(*rows, strict=True)
            yield Block(np.array(lines), [Column.of(column) for column in zip(*cells, strict=True)])

    def numbers(self, block: Block, columns: Sequence[int]) -> Array:
        """Those cells as float64 [rows, columns]. A category is given as its number."""
        values = np.array([self._numbers_in(block.columns[place], place) for place in columns]).T
        if not np.isfinite(values).all():
            row, place = np.argwhere(~np.isfinite(values))[0]
            column = block.columns[columns[place]]
            cell = column.values[column.places[row]]
            if cell and (index := self._indexes.get(columns[place])):
                raise LrxError(
                    f"{self.path}: line {block.lines[row]}, column {self.layout.names[columns[place]]!r} has "
                    f"{cell[:80]!r}, which is none of the model's categories ({listed(index.names)}). "
                    "Correct the cell, or remove its line."
                )
            found = f"has {cell[:80]!r}, not a finite number" if cell else "is empty"
            style = f" with the file's decimal mark, {self.decimal_mark!r}" if looks_numeric(cell) else ""
            raise LrxError(
                f"{self.path}: line {block.lines[row]}, column {self.layout.names[columns[place]]!r} {found}{style}. "
                "Correct the cell, remove its line or column, or name a column of labels with --target."
            )
        return values

    def _numbers_in(self, column: Column, place: int) -> Array:
        if not column.is_text:
            return column.values
        cells = column.values.tolist()
        index = self._indexes.get(place)
        return np.take(index.numbers(cells) if index else numbers(cells, self.decimal_mark), column.places)


def open_table(path: Path, expected: Sequence[str], categories: Categories | None = None) -> NumericTable:
    """The `expected` names of columns help to tell the header from titles, comments and data."""
    categories = categories or {}
    known = set(chain(*categories.values()))
    words = known - set(expected)

    @cache
    def is_data(cell: str) -> bool:
        return is_value(cell) or cell in words

    layout = find_layout(open_grid(path, is_data), is_data, expected, partial(_is_header, path, expected))
    data = list(without_totals(islice(layout.rows(), SAMPLE_ROWS), path, categories=known))
    if not any(is_data(cell) for row in data for cell in row.cells):
        raise LrxError(
            f"{path}: holds neither rows of numbers nor image file names. Expected a table, a label list, "
            "an .npz, an .npy, an image or a folder of images."
        )
    if any(map(is_value, layout.header)) and not is_parquet(path) and not _names_any(layout.header, expected):
        note(f"{path}: the row {listed(layout.header, 5)} is taken as the header. If it is data, add one above it.")
    return NumericTable(path, layout, _decimal_mark(layout, data), categories)


def _decimal_mark(layout: Layout, sample: list[Row]) -> str:
    grid = layout.grid
    if has_typed_cells(grid.path):
        # In a workbook, 1.234 is never a thousand. Only numbers that are stored as text can have decimal commas.
        settled = any("." in cell and looks_numeric(cell) for row in sample for cell in row.cells)
    else:
        # A table of whole numbers has no mark, which takes long to find out cell by cell.
        signs = '."' if grid.separator == "," else ".,"
        settled = not any(sign in text for text in grid.pieces(layout.first_line, BLOCK_CELLS) for sign in signs)
    return "." if settled else decimal_mark(layout.rows(), grid.path)


def is_value(cell: str) -> bool:
    """Missing values count, so that a first row with gaps is reported instead of passing for a header."""
    return looks_numeric(cell) or cell in _MISSING or is_truth_value(cell)


def _names_any(cells: list[str], expected: Sequence[str]) -> bool:
    """Whether the cells name an expected column. Numbers up to their count may be places in a table without header."""
    words = {folded(name) for name in expected if not looks_numeric(name)}
    numeric = {name for name in expected if looks_numeric(name)}
    places = {str(column + 1) for column in range(len(cells))}
    return not words.isdisjoint(map(folded, cells)) or (bool(numeric - places) and numeric <= set(cells))


def _is_header(path: Path, expected: Sequence[str], row: Row, below: list[Row]) -> bool:
    """Whether a first row of numbers is a header: pandas' 0, 1, 2, or years or wavelengths."""
    numeric = [cell for cell in row.cells if looks_numeric(cell)]
    from_pandas = len(numeric) + (not row.cells[0]) > 2 and numeric == [str(i) for i in range(len(numeric))]
    in_parquet = is_parquet(path) and row.line == 1
    return in_parquet or from_pandas or _names_any(row.cells, expected) or _is_scale(row, below)


def _is_scale(row: Row, below: list[Row]) -> bool:
    """Whether a row's numbers rise or fall throughout, and are unlike those below them."""

    def numbers_in(each: Row) -> list[float]:
        return [number(cell.replace(",", "."), ".") for cell in each.cells]

    first = np.array(numbers_in(row))
    numeric = np.isfinite(first)
    first = first[numeric]
    steps = np.diff(first)
    if len(first) < 2 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    values = np.array([numbers_in(each) for each in (row, *below) if len(each.cells) == len(row.cells)])[:, numeric]
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < 4:
        return False
    rest = values[1:]
    far_off = np.abs(first - rest.mean(axis=0)) > 3 * np.ptp(rest, axis=0)
    evenly_spaced = (np.diff(values, 2) == 0).all(axis=1)
    counts = evenly_spaced[0] and (first % 1 == 0).all()
    among_fractions = (rest % 1 != 0).any(axis=1).all() and (len(first) > 2 or first.tolist() == [0, 1])
    return bool(far_off.all() or (counts and (among_fractions or (len(first) > 4 and not evenly_spaced[1:].any()))))
