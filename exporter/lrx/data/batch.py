"""Rows that are ready for a model, and the two ways in which readers offer them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import Array, Feeds


@dataclass(frozen=True)
class Batch:
    """`inputs` are preprocessed, C-contiguous and never overwritten. `names` are file names, or row numbers from 0."""

    inputs: Feeds
    labels: Array | None
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: slice) -> "Batch":
        labels = None if self.labels is None else self.labels[rows]
        return Batch({name: values[rows] for name, values in self.inputs.items()}, labels, self.names[rows])

    @property
    def row_shapes(self) -> tuple[tuple[int, ...], ...]:
        arrays = [*self.inputs.values(), *([] if self.labels is None else [self.labels])]
        return tuple(array.shape[1:] for array in arrays)


@dataclass(frozen=True)
class Rows:
    """Data with random access. `read` takes row numbers and gives those rows, in order, in one or more pieces."""

    size: int
    labelled: bool
    read: Callable[[Array], list[Batch]]
    thread_safe: bool = True


@dataclass(frozen=True)
class Stream:
    """Data that can only be read from its start, in pieces of any size."""

    labelled: bool
    start: Callable[[], Iterator[Batch]]
    size: int | None = None


def row_names(rows: Iterable[int]) -> tuple[str, ...]:
    return tuple(map(str, rows))


def joined(pieces: Sequence[Batch]) -> Batch:
    """A copy of `pieces`, end to end."""
    inputs = {name: np.concatenate([piece.inputs[name] for piece in pieces]) for name in pieces[0].inputs}
    labels = [piece.labels for piece in pieces if piece.labels is not None]
    names = tuple(name for piece in pieces for name in piece.names)
    return Batch(inputs, np.concatenate(labels) if labels else None, names)


def in_step(ours: Iterable[Batch], theirs: Iterable[Batch]) -> Iterator[tuple[Batch, Batch]]:
    """Two readings of the same rows, cut wherever a batch of either ends."""
    others = iter(theirs)
    other = None
    for batch in ours:
        while len(batch):
            other = other or next(others, None)
            if other is None:
                return
            count = min(len(batch), len(other))
            yield batch[:count], other[:count]
            batch = batch[count:]
            other = other[count:]


def regrouped(pieces: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same rows in batches of `size`; a batch ends early where the rows change shape."""
    held: list[Batch] = []
    count = 0
    for piece in pieces:
        while len(piece):
            if held and piece.row_shapes != held[0].row_shapes:
                yield joined(held)
                held = []
                count = 0
            head = piece[: size - count]
            piece = piece[size - count :]
            held.append(head)
            count += len(head)
            if count == size:
                yield head if len(held) == 1 else joined(held)
                held = []
                count = 0
    if held:
        yield joined(held)
