"""Running sums, from which metrics are read at the end. Memory therefore does not grow with the data."""

from collections import defaultdict

import numpy as np

from lrx.core.tensors import Array


class RunningSums:
    def __init__(self) -> None:
        self.totals: defaultdict[str, float] = defaultdict(float)
        self.by_class: dict[str, Array] = {}
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._kept: defaultdict[str, list[Array]] = defaultdict(list)

    def add(self, name: str, values: Array) -> None:
        self.totals[name] += float(values.sum())
        self._counts[name] += values.size

    def add_total(self, name: str, total: float, count: int) -> None:
        """Add `count` values that were summed already."""
        self.totals[name] += total
        self._counts[name] += count

    def add_by_class(self, name: str, counts: Array) -> None:
        """Add counts that stay apart for each class."""
        self.by_class[name] = self.by_class.get(name, 0) + counts

    def keep(self, name: str, rows: Array, most: int) -> None:
        """Hold on to the first `most` rows, for a metric that is no sum."""
        if self._counts[name] < most:
            self._kept[name].append(rows[: most - self._counts[name]])
        self._counts[name] += len(rows)

    def kept(self, name: str) -> Array | None:
        return np.concatenate(self._kept[name]) if self._kept[name] else None

    def mean(self, name: str) -> float | None:
        """The mean of everything added under `name`, or None if nothing was."""
        return self.totals[name] / self._counts[name] if self._counts[name] else None
