"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.tabular.grid import Row

_NUMBER = re.compile(r"[-+−]?(\d+|(?=[.,]\d))([.,'’\s]\d+)*[.,]?([eE][-+−]?\d+)?")
_EITHER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand, or one and a bit
_WRITTEN = {
    mark: re.compile(rf"[-+−]?([1-9]\d{{0,2}}([{group}'’\s]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+−]?\d+)?")
    for mark, group in (".,", ",.")
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(f"{group}'’ \u00a0\u202f\u2009"))
    for mark, group in (".,", ",.")
}
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


def is_truth_value(cell: str) -> bool:
    return cell.lower() in _TRUTH_VALUES


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def decimal_mark(rows: Iterable[Row], path: Path) -> str:
    """The mark of the first number that can be read in only one way. `number` then holds the others to it."""
    doubt = None
    for line, cells in rows:
        for cell in cells:
            if "," in cell or "." in cell:
                marks = [mark for mark, pattern in _WRITTEN.items() if pattern.fullmatch(cell)]
                if len(marks) == 1 and looks_numeric(cell):
                    return marks[0]
                if "," in cell and _EITHER.fullmatch(cell):
                    doubt = doubt or f"line {line} has {cell!r}"
    if doubt:
        raise LrxError(
            f"{path}: {doubt}, whose comma may mark decimals or thousands. Save it with decimal points and no grouping."
        )
    return "."


def number(cell: str, mark: str) -> float:
    """The cell's value, or NaN if it has none. True is 1 and False is 0."""
    if is_truth_value(cell):
        return _TRUTH_VALUES[cell.lower()]
    try:
        return float(cell.translate(_PLAIN[mark])) if _WRITTEN[mark].fullmatch(cell) else math.nan
    except ValueError:
        return math.nan


def numbers(cells: list[str], mark: str) -> Array:
    """`number` of each cell. NumPy converts them all at once, unless one has grouped digits or is no number."""
    text = "".join(cells)
    if "_" not in text and (mark == "." or "." not in text):
        with suppress(ValueError):
            return np.array(cells if mark == "." else [cell.replace(",", ".") for cell in cells], np.float64)
    return np.array([number(cell, mark) for cell in cells])


def all_plain(cells: list[str], mark: str) -> list[str]:
    """`plain` of each cell."""
    text = "".join(cells)
    return cells if text.translate(_PLAIN[mark]) == text else [plain(cell, mark) for cell in cells]


def plain(cell: str, mark: str) -> str:
    """A label as Python would write it, if it is a number; otherwise as it is."""
    return cell if is_truth_value(cell) or math.isnan(number(cell, mark)) else cell.translate(_PLAIN[mark])
