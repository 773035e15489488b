"""Reading the cells of a categorical column as the numbers of their categories."""

import math
from collections import Counter
from collections.abc import Sequence

from lrx.data.names import folded
from lrx.data.tabular.numbers import number


class CategoryIndex:
    """A cell matches its category exactly, or else as the same number, or in another letter case."""

    def __init__(self, names: Sequence[str], decimal_mark: str) -> None:
        self.names = names
        self._decimal_mark = decimal_mark
        self._exact = {name: place for place, name in enumerate(names)}
        keys = [_loosely(name, ".") for name in names]
        counts = Counter(keys)
        self._loose = {key: place for place, key in enumerate(keys) if counts[key] == 1}

    def numbers(self, cells: list[str]) -> list[float]:
        """NaN for a cell that is no category."""
        inexact = set(cells).difference(self._exact)
        found = {cell: self._loose.get(_loosely(cell, self._decimal_mark), math.nan) for cell in inexact}
        return list(map((self._exact | found).__getitem__, cells))


def _loosely(cell: str, decimal_mark: str) -> str | float:
    value = number(cell, decimal_mark)
    return folded(cell) if math.isnan(value) else value
