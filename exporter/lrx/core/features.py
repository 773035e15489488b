"""How a table's columns become a model's features.

A categorical cell is read as its category's number, from 0. The feature `colour` is that number, and the feature
`colour=red` is 1 where the category is red and 0 elsewhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array

Categories = Mapping[str, Sequence[str]]  # by column, in the order of their numbers


@dataclass(frozen=True, eq=False)
class Features:
    columns: tuple[str, ...]  # of the table, in the order of their first use
    sources: Array  # [features]: each one's place in `columns`
    indicated: Array  # [features]: the number of the category that each indicates, or −1

    def of(self, cells: Array) -> Array:
        """[N, features] from [N, columns]."""
        if (self.indicated < 0).all() and len(self.sources) == len(self.columns):
            return cells
        values = cells[:, self.sources]
        return np.where(self.indicated < 0, values, values == self.indicated)


def features_named(names: Sequence[str], categories: Categories | None) -> Features:
    origins = [_origin(name, categories or {}) for name in names]
    places = {column: place for place, column in enumerate(dict.fromkeys(column for column, _ in origins))}
    sources = np.array([places[column] for column, _ in origins], np.int64)
    return Features(tuple(places), sources, np.array([number for _, number in origins], np.int64))


def indicator(column: str, category: str) -> str:
    return f"{column}={category}"


def _origin(name: str, categories: Categories) -> tuple[str, int]:
    column, separator, category = name.partition("=")
    if not separator or column not in categories:
        return name, -1
    if category not in categories[column]:
        raise LrxError(
            f"--columns {name}: {column} has no such category. It has {', '.join(categories[column][:12])}. "
            "Correct the name, or list all its categories with --categories."
        )
    return column, categories[column].index(category)
