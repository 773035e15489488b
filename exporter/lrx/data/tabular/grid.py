"""Lines and cells of the text files that people save: class lists, label lists and tables."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

from lrx.core.errors import LrxError
from lrx.core.files import existing_file
from lrx.data.tabular.typed_files import has_typed_cells, typed_lines

MAX_TEXT_BYTES = 4 << 30
SEPARATORS = ("\t", ";", "|", ",")  # commas last: they also occur inside numbers and names
SAMPLE_LINES = 200  # how much of a file decides its layout
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BLOCK_BYTES = 1 << 16


class Record(NamedTuple):
    line: int
    cells: list[str]


def lines(path: Path) -> Iterator[str]:
    """The lines of a text file, or the rows of a workbook or Parquet file with tabs between their cells."""
    size = existing_file(path).stat().st_size
    if size > MAX_TEXT_BYTES:
        raise LrxError(
            f"{path}: is {size / 2**30:.1f} GiB, and the limit is {MAX_TEXT_BYTES / 2**30:g} GiB. "
            "Split it, or save it as an .npz."
        )
    if has_typed_cells(path):
        yield from typed_lines(path)
        return
    try:
        with path.open(encoding=_encoding(path)) as file:
            yield from file
    except UnicodeError:
        raise LrxError(
            f"{path}: is not text in UTF-8, UTF-16 or Windows-1252 throughout. "
            "Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        ) from None


def _encoding(path: Path) -> str:
    """chardet's verdict. A file may be too large to load, so it is shown the part where plain ASCII ends."""
    import chardet

    with path.open("rb") as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            if not block.isascii():
                break
        sample = block + file.read(_BLOCK_BYTES)
    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def sample_lines(path: Path) -> list[str]:
    return list(islice(lines(path), SAMPLE_LINES))


def is_comment(text: str) -> bool:
    """Whether a line, or a row's first cell, opens a comment. `#3` may be a name."""
    return text == "#" or text.startswith("# ")


def split(line: str, separator: str) -> list[str]:
    """One line's cells, for trying a separator out. With the wrong one, a long line is too much for one cell."""
    try:
        return _trimmed(next(csv.reader([_blanked(line, separator)], delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return []


def records(path: Path, separator: str) -> Iterator[Record]:
    """The rows that hold anything, without padding or empty cells at their end. A space stands for any blanks."""
    text, again = tee(_blanked(line, separator) for line in lines(path))
    reader = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    rows, line = reader(text), 1
    try:
        for row in rows:
            spanned = list(islice(again, rows.line_num - line + 1))
            if len(spanned) > 1:  # a stray quote would swallow the rows below it
                next(reader(spanned, strict=True))
            if cells := _trimmed(row):
                yield Record(line, cells)
            line += len(spanned)
    except csv.Error as error:
        raise LrxError(f"{path}: line {line} cannot be split into cells ({error}). Check its quotes.") from None


def _blanked(line: str, separator: str) -> str:
    return line.replace("\t", " ").strip() if separator == " " else line


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
