"""Columns that only number or name the rows, as pandas and R add them."""

import re
from collections.abc import Sequence
from itertools import pairwise

from lrx.data.names import folded
from lrx.data.tabular.grid import Row

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*|\.\.\.\d+")  # what pandas and readr call a column without a name
_INDEX_NAMES = ("index", "level 0", "idx", "id", "row", "row id", "rowid", "row.names", "#", "no", "no.", "nr")
_FEWEST_SHUFFLED = 8  # fewer distinct numbers than this are as likely to be labels


def column_names(header: list[str], rows: Sequence[Row]) -> list[str]:
    """The header's name for each column of `rows`, or "" where it has none. R leaves its row names out of it."""
    names = ["" if _UNNAMED.fullmatch(cell) else cell for cell in header]
    if names and rows and all(len(row.cells) == len(names) + 1 for row in rows):
        first = [row.cells[0] for row in rows]
        if len(set(first)) == len(first) and not any(re.fullmatch(r"-\d+|-?\d*[.,]\d+", cell) for cell in first):
            return ["", *names]
    return names


def numbers_rows(name: str | None, cells: Sequence[str]) -> bool:
    """Whether a column of that name (None without a header) holds row numbers, which are distinct whole numbers."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    if len(set(numbers)) < len(numbers):
        return False
    if name == "X":  # R's name for row names that were written and read again
        return numbers == list(range(1, len(numbers) + 1))
    if name is not None:
        return folded(name) in _INDEX_NAMES
    return len(numbers) >= _FEWEST_SHUFFLED or all(above < below for above, below in pairwise(numbers))
