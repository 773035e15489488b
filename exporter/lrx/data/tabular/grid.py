"""Any CSV, Excel or Parquet file as one kind of grid: rows of text cells, each with its line number."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from lrx.core.errors import LrxError
from lrx.core.files import existing_file
from lrx.data.tabular.typed_files import has_typed_cells, typed_rows

MAX_FILE_BYTES = 4 << 30
SAMPLE_ROWS = 200  # how much of a file decides its layout
_SEPARATORS = ("\t", ";", "|", ",", " ")  # commas and spaces come last, because they also occur inside cells
_SPACED_DECIMAL_COMMAS = re.compile(r"([^\s,]+ +)?[-+−\d.eE]+(,[-+\deE]+)?( +[-+−\d.eE]+(,[-+\deE]+)?)+")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BLOCK_BYTES = 1 << 16

CellTest = Callable[[str], bool]


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        """`# note` is a comment, but `#3` may be a name."""
        return self.cells[0] == "#" or self.cells[0].startswith("# ")

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Grid:
    path: Path
    separator: str | None = None  # a space stands for any blanks; with None, each line of a text file is one cell
    first_line: int = 1  # of a text file; the lines above it are passed over

    def rows(self) -> Iterator[Row]:
        """The rows that hold anything, without blanks around their cells or empty cells at their end."""
        if existing_file(self.path).stat().st_size > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES >> 30
            raise LrxError(f"{self.path}: is larger than the limit of {limit} GiB. Split it, or save it as an .npz.")
        for line, padded in enumerate(typed_rows(self.path), 1) if has_typed_cells(self.path) else self._split_lines():
            cells = [cell.strip() for cell in padded]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)

    def sample(self) -> list[Row]:
        return list(islice(self.rows(), SAMPLE_ROWS))

    def pieces(self, first_line: int, characters: int) -> Iterator[str]:
        """A text file from that line on, in pieces of whole lines."""
        with self._opened(first_line) as file:
            while text := file.read(characters):
                yield text + file.readline()

    @cached_property
    def _encoding(self) -> str:
        return _encoding_of(self.path)

    @contextmanager
    def _opened(self, first_line: int) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self._encoding) as file:
                deque(islice(file, first_line - 1), maxlen=0)
                yield file
        except UnicodeError:
            raise LrxError(
                f"{self.path}: is not text in UTF-8, UTF-16 or Windows-1252 throughout. "
                "Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
            ) from None

    def _lines(self) -> Iterator[str]:
        with self._opened(self.first_line) as file:
            yield from file

    def _split_lines(self) -> Iterator[tuple[int, list[str]]]:
        """Uses `csv`, because pandas and pyarrow let a stray quote swallow the rows below it without an error."""
        if self.separator is None:
            yield from enumerate(([line] for line in self._lines()), self.first_line)
            return
        lines, again = tee(self._lines())
        reader = _csv_reader(lines, self.separator)
        line = self.first_line
        try:
            for cells in reader:
                spanned = list(islice(again, reader.line_num - line + self.first_line))
                if len(spanned) > 1:
                    next(_csv_reader(spanned, self.separator, strict=True))
                yield line, cells
                line += len(spanned)
        except csv.Error as error:
            raise LrxError(
                f"{self.path}: line {line} cannot be split into cells ({error}). Check that its quotes are closed."
            ) from None


def open_grid(path: Path, is_value: CellTest) -> Grid:
    """The file, split by the first separator that gives most of its lines a cell that `is_value`."""
    if has_typed_cells(path):
        return Grid(path, "\t")
    lines = [row.cells[0] for row in Grid(path).sample() if not row.is_comment]
    splits = {separator: [_split(line, separator) for line in lines] for separator in _SEPARATORS}
    if all(map(_SPACED_DECIMAL_COMMAS.fullmatch, lines[1:][-3:] or lines)):
        del splits[","]  # as in "1,5 2,5"
    valued = {mark: [i for i, cells in enumerate(rows) if any(map(is_value, cells))] for mark, rows in splits.items()}
    data_lines = len(set().union(*valued.values()))
    for separator, rows in splits.items():
        if 0 < data_lines <= 2 * sum(len(rows[i]) > 1 for i in valued[separator]):
            return Grid(path, separator)
    return Grid(path)


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(_csv_reader([line], separator))]
    except csv.Error:  # with the wrong separator, a long line is too much for one cell
        return []


def _csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _encoding_of(path: Path) -> str:
    """chardet's verdict. A file may be too large to load, so it is shown the part where plain ASCII ends."""
    import chardet

    with path.open("rb") as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            if not block.isascii():
                break
        sample = block + file.read(_BLOCK_BYTES)
    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
