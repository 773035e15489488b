"""Helpers for arrays whose first axis counts the inputs."""

from collections.abc import Iterator

import numpy as np

from lrx.core.tensors import Array

_PIECE = 2**19  # numbers scored at a time


def pieces(values: Array) -> Iterator[slice]:
    """Slices of the inputs that are small enough to be scored in float64."""
    step = max(_PIECE // values[0].size, 1)
    return (slice(start, start + step) for start in range(0, len(values), step))


def per_input(values: Array) -> Array:
    """One number for each input: the mean over its pixels, labels or outputs."""
    return np.asarray(values.reshape(len(values), -1).mean(axis=1))


def mean_by_input(values: Array, labels: Array) -> Array:
    """The mean over each input's labelled positions, or NaN if it has none. There is a value for each of `labels`."""
    known = labels.reshape(len(labels), -1) >= 0
    counts = known.sum(axis=1)
    return np.where(counts > 0, (values.reshape(known.shape) * known).sum(axis=1) / np.maximum(counts, 1), np.nan)
