"""Many rows of a table, held by column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lrx.core.tensors import Array


class Column(NamedTuple):
    """Row i holds `values[places[i]]`, so a cell that is repeated need be converted only once."""

    values: Array  # str objects, or float64 if they are finite numbers already; in the order of their first rows
    places: Array

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Column":
        return cls(np.array(cells, object), np.arange(len(cells)))

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object


class Block(NamedTuple):
    lines: Array
    columns: list[Column]


def joined_column(parts: Sequence[Column]) -> Column:
    starts = np.cumsum([0, *(len(part.values) for part in parts[:-1])])
    places = [part.places + start for part, start in zip(parts, starts, strict=True)]
    return Column(np.concatenate([part.values for part in parts]), np.concatenate(places))
