"""The layout of a text table: its separator, its header and where its numbers begin."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from statistics import median_high

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tensors import Array
from lrx.data.names import folded, listed
from lrx.data.tabular.grid import SAMPLE_LINES, SEPARATORS, Record, is_comment, records, sample_lines, split
from lrx.data.tabular.index_columns import column_names
from lrx.data.tabular.numbers import decimal_mark, is_truth_value, looks_numeric, number
from lrx.data.tabular.totals import without_totals
from lrx.data.tabular.typed_files import has_typed_cells, is_parquet

_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?", "inf", "-inf")


@dataclass(frozen=True)
class Sheet:
    path: Path
    separator: str
    first_line: int
    names: tuple[str, ...]  # "1", "2", … without a header; "" for a column that the header leaves unnamed
    headed: bool
    mark: str

    def rows(self, totals: list[int] | None = None) -> Iterator[Record]:
        """The rows of data, each with a cell for every column. `totals` gets the lines of totals that are left out."""
        for line, cells in without_totals(_body(self.path, self.separator, self.first_line), self.path, totals):
            if len(cells) > len(self.names) or (self.separator == " " and len(cells) < len(self.names)):
                raise LrxError(
                    f"{self.path}: line {line} has {len(cells)} cells, but the table has {len(self.names)} columns. "
                    "Check the header and that line's separators."
                )
            yield Record(line, cells + [""] * (len(self.names) - len(cells)))

    def find(self, name: str) -> int | None:
        """The column of that name, whatever its letter case."""
        found = [i for i, other in enumerate(self.names) if other == name]
        found = found or [i for i, other in enumerate(self.names) if folded(other) == folded(name)]
        if len(found) > 1:
            raise LrxError(f"{self.path}: has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None

    def numbers(self, rows: Sequence[Record], columns: Sequence[int]) -> Array:
        """Those cells as float64 [rows, columns]."""
        cells = [row.cells[column] for row in rows for column in columns]
        values = self._plain_numbers(cells)
        if values is None:
            values = np.array([number(cell, self.mark) for cell in cells])
        for place in np.flatnonzero(~np.isfinite(values))[:1]:
            line, name = rows[place // len(columns)].line, self.names[columns[place % len(columns)]]
            found = f"has {cells[place][:80]!r}, not a finite number" if cells[place] else "is empty"
            style = f" with the file's decimal mark, {self.mark!r}" if looks_numeric(cells[place]) else ""
            raise LrxError(
                f"{self.path}: line {line}, column {name!r} {found}{style}. "
                "Correct the cell, remove its line or column, or name a column of labels with --target."
            )
        return values.reshape(len(rows), len(columns))

    def _plain_numbers(self, cells: list[str]) -> Array | None:
        """The fast path, for cells that Python reads as they are."""
        try:
            return np.array(cells, np.float64) if self.mark == "." and "_" not in "".join(cells) else None
        except ValueError:
            return None


def open_sheet(path: Path, expected: Iterable[str | None]) -> Sheet:
    """The `expected` names of columns help to tell the header from titles, comments and data."""
    separator = "\t" if has_typed_cells(path) else _separator(sample_lines(path))
    rows = list(islice(records(path, separator), SAMPLE_LINES))
    named = None
    start = len(rows)
    if numeric := _numeric_rows(rows):
        named = 0 if is_parquet(path) else _naming_row(rows, numeric, [name for name in expected if name])
        start = _first_data_row(rows, numeric[0]) if named is None else named + 1
    if start >= len(rows):
        raise LrxError(
            f"{path}: holds neither rows of numbers nor image file names. Expected a table, a label list, "
            "an .npz, an .npy, an image or a folder of images."
        )
    width = median_high(len(row.cells) for row in rows[start:])
    header = _header_above(rows[:start], width) if named is None else _header(rows[named], width)
    if named is None and _numeric_cells(header):
        note(f"{path}: the row {listed(header, 5)} is taken as the header. If it is data, add a header above it.")
    data = list(without_totals((row for row in rows[start:] if not _is_comment(row)), path))
    if not data:
        raise LrxError(f"{path}: holds no rows of numbers but totals. Give a row for each input.")
    names = column_names(header, data) or [str(column + 1) for column in range(width)]
    # In a workbook, 1.234 is never a thousand. Only numbers that are stored as text can have decimal commas.
    points = has_typed_cells(path) and any("." in cell and looks_numeric(cell) for row in data for cell in row.cells)
    mark = "." if points else decimal_mark(_body(path, separator, rows[start].line), path)
    return Sheet(path, separator, rows[start].line, tuple(names), bool(header), mark)


def _separator(sample: list[str]) -> str:
    """The first separator that splits most lines and leaves a number in them."""
    with_digits = [line for line in sample if re.search(r"\d|true|false", line, re.IGNORECASE)]
    for separator in (*SEPARATORS, " "):
        if separator == "," and all(map(_has_blanks_between_numbers, with_digits[-3:])):
            continue  # in "1,5 2,5" the comma is a decimal mark
        rows = (split(line, separator) for line in with_digits)
        count = sum(len(cells) > 1 and _numeric_cells(cells) > 0 for cells in rows)
        if count and 2 * count >= len(with_digits):
            return separator
    return ";"  # a single column


def _has_blanks_between_numbers(line: str) -> bool:
    words = line.split()
    numbers = [word for word in words if looks_numeric(word) and word.count(",") < 2 and word[-1] != ","]
    return len(numbers) >= max(2, len(words) - 1) and line.count(",") == "".join(numbers).count(",")


def _numeric_rows(rows: list[Record]) -> list[int]:
    """The rows that hold more than half the typical count of numbers."""
    counts = [0 if _is_comment(row) else _numeric_cells(row.cells) for row in rows]
    typical = median_high([count for count in counts if count] or [0])
    return [i for i, count in enumerate(counts) if count > typical / 2]


def _naming_row(rows: list[Record], numeric: list[int], expected: list[str]) -> int | None:
    """The header with most `expected` names. It may be mostly numbers itself (years), or follow one title that is."""
    first, second = [*numeric, len(rows)][:2]
    width = median_high(len(rows[i].cells) for i in numeric)
    names = {folded(name) for name in expected if not looks_numeric(name)}
    # Numbers up to the width may stand for the columns of a table without a header.
    numbers = {name for name in expected if looks_numeric(name)}
    if numbers - {str(column + 1) for column in range(width)} and numbers <= set(rows[first].cells):
        return first
    ranks = []
    for i, row in enumerate(rows[:second]):
        header = _header(row, width)
        found = len(names.intersection(map(folded, header)))
        if found and (i <= first or not _numeric_cells(header)):
            ranks.append((found, len(header) == width, not _is_comment(row), not _numeric_cells(header), i <= first, i))
    return max(ranks)[-1] if ranks else None


def _first_data_row(rows: list[Record], start: int) -> int:
    """`start`, the first row that is mostly numbers, or a damaged one above it, which must not pass for a header."""
    width = len(rows[start].cells)
    numbered = _counts_columns(rows[start]) or _is_scale(rows[start], rows[start + 1 :])
    if numbered and not _header_above(rows[:start], width):
        return start + 1
    above = [i for i in range(start) if not _is_comment(rows[i])]
    headers = [i for i in above if len(rows[i].cells) >= width and not _numeric_cells(rows[i].cells)]
    for i in reversed(above):
        cells = rows[i].cells
        below_header = bool(headers) and i > headers[-1] and _numeric_cells(cells) > 0
        if not below_header and _numeric_cells(cells) < len(cells) - cells.count(""):
            break
        start = i
    return start


def _header_above(rows: list[Record], width: int) -> list[str]:
    """The last row, unless that is a comment which only stands between the header and the numbers."""
    last = _header(rows[-1], width) if rows else []
    plain = next((_header(row, width) for row in reversed(rows) if not _is_comment(row)), [])
    return plain if len(plain) == width > 1 or not last else last


def _header(row: Record, width: int) -> list[str]:
    """A row's names, unless it is only a title. numpy.savetxt writes them as a comment."""
    cells = row.cells
    if _is_comment(row) and (cells[0] != "#" or len(cells) > width):
        cells = [*filter(None, [cells[0][1:].strip()]), *cells[1:]]
        cells = cells if len(cells) == width else []
    return cells if len(cells) >= min(2, width) else []


def _body(path: Path, separator: str, first_line: int) -> Iterator[Record]:
    rows = dropwhile(lambda row: row.line < first_line, records(path, separator))
    return (row for row in rows if not _is_comment(row))


def _is_comment(row: Record) -> bool:
    return is_comment(row.cells[0])


def _numeric_cells(cells: list[str]) -> int:
    """Missing values count, so that a first row with gaps is reported instead of passing for a header."""
    return sum(looks_numeric(cell) or cell in _MISSING or is_truth_value(cell) for cell in cells)


def _counts_columns(row: Record) -> bool:
    """Whether a row is the header that pandas gives to unnamed columns: 0, 1, 2, …"""
    numbers = [cell for cell in row.cells if looks_numeric(cell)]
    return len(numbers) + (not row.cells[0]) > 2 and numbers == [str(i) for i in range(len(numbers))]


def _is_scale(row: Record, below: list[Record]) -> bool:
    """Whether a row is a header of years or wavelengths: numbers in order, which are unlike those below them."""
    alike = [row, *(other for other in below if len(other.cells) == len(row.cells))]
    values = np.array([[number(cell.replace(",", "."), ".") for cell in each.cells] for each in alike])
    values = values[:, np.isfinite(values[0])]
    values = values[np.isfinite(values).all(axis=1)]
    if values.shape[0] < 4 or values.shape[1] < 2:
        return False
    first, rest = values[0], values[1:]
    steps = np.diff(first)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    far_off = np.abs(first - rest.mean(axis=0)) > 3 * np.ptp(rest, axis=0)
    evenly_spaced = (np.diff(values, 2) == 0).all(axis=1)
    counts = evenly_spaced[0] and (first % 1 == 0).all()
    among_fractions = (rest % 1 != 0).any(axis=1).all() and (len(first) > 2 or first.tolist() == [0, 1])
    return bool(far_off.all() or (counts and (among_fractions or (len(first) > 4 and not evenly_spaced[1:].any()))))
