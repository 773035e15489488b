"""How close embeddings [inputs, features] are to those of a reference."""

import numpy as np

from lrx.core.tensors import Array

NEIGHBOURS = 10
_QUERIES = 512  # whose similarities are held at once
_TIE = 1e-6


def cosines(ours: Array, theirs: Array) -> Array:
    """For each input. Two vectors of zeros count as equal."""
    products = (_unit(ours.astype(np.float64)) * _unit(theirs.astype(np.float64))).sum(axis=1)
    return np.where((ours == theirs).all(axis=1), 1.0, np.minimum(products, 1))


def neighbours_kept(ours: Array, theirs: Array) -> float | None:
    """The percentage of each input's nearest others, by cosine, that the reference also has among its nearest."""
    if len(ours) <= NEIGHBOURS + 1:
        return None
    ours = _unit(ours)
    theirs = _unit(theirs)
    kept = 0
    for first in range(0, len(ours), _QUERIES):
        nearest = np.argpartition(_similarities(ours, first), -NEIGHBOURS)[:, -NEIGHBOURS:]
        expected = _similarities(theirs, first)
        farthest = np.partition(expected, -NEIGHBOURS)[:, -NEIGHBOURS, None]
        kept += int((np.take_along_axis(expected, nearest, axis=1) >= farthest - _TIE).sum())
    return 100 * kept / (NEIGHBOURS * len(ours))


def _similarities(vectors: Array, first: int) -> Array:
    """[queries, inputs]. An input is not its own neighbour."""
    products = vectors[first : first + _QUERIES] @ vectors.T
    np.fill_diagonal(products[:, first:], -np.inf)
    return np.asarray(products)


def _unit(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))
