"""The layout of a text table: its separator, its header and where its numbers begin."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from statistics import median_high

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.decimals import decimal_mark, looks_numeric, number
from lrx.data.text import SAMPLE_LINES, SEPARATORS, Record, folded, lines, records


@dataclass(frozen=True)
class Sheet:
    path: Path
    separator: str
    first_line: int
    names: tuple[str, ...]  # "1", "2", … without a header; "" for a column that the header leaves unnamed
    headed: bool
    mark: str

    def rows(self) -> Iterator[Record]:
        """The rows of data, each with a cell for every column."""
        for line, cells in _body(self.path, self.separator, self.first_line):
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
                "Correct or remove that line; if the column holds the labels, name it with --target."
            )
        return values.reshape(len(rows), len(columns))

    def _plain_numbers(self, cells: list[str]) -> Array | None:
        """The fast path, for cells that Python reads as they are."""
        try:
            return np.array(cells, np.float64) if self.mark == "." and "_" not in "".join(cells) else None
        except ValueError:
            return None


def open_sheet(path: Path, target: str | None) -> Sheet:
    sample = list(islice(lines(path), SAMPLE_LINES))
    separator = _separator(sample, path)
    rows = [row for row in records(sample, separator, path) if not _is_comment(row) or _is_header(row, target)]
    typical = median_high([_numeric_cells(row) for row in rows if _numeric_cells(row)] or [math.inf])
    start = next(
        (i for i, row in enumerate(rows) if _numeric_cells(row) > typical / 2 and (i or not _is_header(row, target))),
        None,
    )
    if start is None:
        raise LrxError(
            f"{path}: holds neither rows of numbers nor image file names. Expected a table, a label list, "
            "an .npz, an .npy, an image or a folder of images."
        )
    width = median_high(len(row.cells) for row in rows[start:])
    header = _header(path, sample, separator, rows[:start], rows[start].line, width)
    names = header or [str(column + 1) for column in range(width)]
    mark = decimal_mark(_body(path, separator, rows[start].line), path)
    return Sheet(path, separator, rows[start].line, tuple(names), bool(header), mark)


def _separator(sample: list[str], path: Path) -> str:
    """The first separator that splits most lines and leaves a number in them."""
    for separator in (*SEPARATORS, " "):
        rows = [row for row in records(sample, separator, path) if any(map(str.isdigit, "".join(row.cells)))]
        split = [row for row in rows if len(row.cells) > 1 and _numeric_cells(row)]
        # In "1,5 2,5" the comma is a decimal mark, and in "1, 5" it is the separator.
        spaced = (
            separator == ","
            and any(" " in c and all(map(looks_numeric, c.split())) for r in split[:1] for c in r.cells[1:-1])
            and '"' not in "".join(sample)
        )
        if split and 2 * len(split) >= len(rows) and not spaced:
            return separator
    return ";"  # a single column


def _header(path: Path, sample: list[str], separator: str, above: list[Record], line: int, width: int) -> list[str]:
    """The line above the numbers, unless it is only a title. numpy.savetxt writes it as a comment."""
    comments = [row for row in records(sample[: line - 1], separator, path) if _is_comment(row)]
    cells = list((above or comments or [Record(0, [])])[-1].cells)
    if cells and cells[0].startswith("#") and (cells[0] != "#" or len(cells) > width):
        cells[:1] = cells[0].removeprefix("#").strip().split("\n") if cells[0] != "#" else []
    if len(cells) < min(2, width) or (not above and len(cells) != width):
        return []
    return ["" if cell.startswith("Unnamed: ") else cell for cell in cells]


def _body(path: Path, separator: str, first_line: int) -> Iterator[Record]:
    rows = dropwhile(lambda row: row.line < first_line, records(lines(path), separator, path))
    return (row for row in rows if not _is_comment(row))


def _is_comment(row: Record) -> bool:
    return row.cells[0].startswith("# ") or (row.cells[0] == "#" and not row.cells[1:2] == [""])


def _numeric_cells(row: Record) -> int:
    return sum(map(looks_numeric, row.cells))


def _is_header(row: Record, target: str | None) -> bool:
    """Whether a row is a header despite its numbers: it names the target, or counts 0, 1, 2 as pandas does."""
    numbers = [cell for cell in row.cells if looks_numeric(cell)]
    names = {folded(cell) for cell in row.cells if not looks_numeric(cell)}
    return (len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]) or (
        bool(target) and folded(target or "") in names
    )
