"""Which inputs --limit keeps."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from lrx.core.tensors import Array


def kept_rows(size: int, limit: int, groupings: Iterable[ArrayLike]) -> Array:
    """The numbers of `limit` rows out of `size`, in rising order: the first, unless that would lose the classes' mix.

    A grouping has a value for each row that may stand for its class. If the rows are sorted by one, each of its
    classes gets its share, to within one row. The choice is the same in every run.
    """
    if limit >= size:
        return np.arange(size)
    for grouping in groupings:
        _, classes, counts = np.unique(grouping, return_inverse=True, return_counts=True)
        if not _is_grouped(classes, counts):
            continue
        first = np.bincount(classes[:limit], minlength=len(counts))
        if (np.abs(first - counts * limit / size) < 1).all():
            break
        shuffled = np.random.default_rng(0).permutation(size)
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        return np.sort(by_class[(2 * np.arange(limit) + 1) * size // (2 * limit)])
    return np.arange(limit)


def is_mixed(labels: ArrayLike) -> bool:
    """Whether the first labels of a long file show that it is not sorted by class."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(counts) > 1 and not _is_grouped(classes, counts)


def _is_grouped(classes: Array, counts: Array) -> bool:
    """Whether each class is in one run of rows, or the class changes under half as often as it would by chance."""
    changes = np.count_nonzero(np.diff(classes))
    by_chance = len(classes) - (counts**2).sum() / len(classes)
    return bool(0 < changes == len(counts) - 1 < len(classes) - 1 or changes < by_chance / 2)
