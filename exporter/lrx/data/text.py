"""Lines and cells of the text files that people save: class lists, label lists and tables."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from lrx.core.errors import LrxError
from lrx.core.files import existing_file

MAX_TEXT_BYTES = 4 << 30
SEPARATORS = ("\t", ";", "|", ",")  # commas last: they also occur inside numbers and names
SAMPLE_LINES = 200  # how much of a file decides its layout


class Record(NamedTuple):
    line: int
    cells: list[str]


def lines(path: Path) -> Iterator[str]:
    size = existing_file(path).stat().st_size
    if size > MAX_TEXT_BYTES:
        raise LrxError(
            f"{path}: is {size / 2**30:.1f} GiB of text, and the limit is {MAX_TEXT_BYTES / 2**30:g} GiB. "
            "Split it, or save it as an .npz."
        )
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError:
        raise LrxError(f"{path}: is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').") from None


def records(text: Iterable[str], separator: str, path: Path) -> Iterator[Record]:
    """The rows that hold anything, without padding or empty cells at their end. A space stands for any blanks."""
    if separator == " ":
        text = (line.replace("\t", " ").strip() for line in text)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Record(reader.line_num, cells)
    except csv.Error as error:
        raise LrxError(
            f"{path}: line {reader.line_num} cannot be split into cells ({error}). Check its quotes."
        ) from None


def folded(name: str) -> str:
    """A column or class name, without the differences that people do not mean."""
    return " ".join(normalize("NFKC", name).casefold().replace("_", " ").split())


def listed(names: Iterable[object], most: int = 12) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
