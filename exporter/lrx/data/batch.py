"""Rows that are ready for a model, and the two ways in which readers offer them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from lrx.core.tensors import MASK_INPUT, Array, Feeds
from lrx.data.padding import Padding

_SORTED_TEXTS = 4096  # that are put in order of length together
_MOST_TOKENS = 2048  # in one run on a CPU; more outgrow its caches
_RUN_TOKENS = 32  # that take about as long as starting another run


@dataclass(frozen=True)
class Batch:
    """`inputs` are preprocessed, C-contiguous and never overwritten. `names` are file names, or row numbers from 0."""

    inputs: Feeds
    labels: Array | None
    names: tuple[str, ...]
    padding: Padding | None = None  # for texts, which are padded to the longest in their batch

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: slice) -> "Batch":
        labels = None if self.labels is None else self.labels[rows]
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Batch(self.padding.trimmed(inputs) if self.padding else inputs, labels, self.names[rows], self.padding)

    @property
    def length(self) -> int:
        """Of the longest text, in tokens."""
        return int(self.inputs[MASK_INPUT].shape[1])

    @property
    def row_shapes(self) -> tuple[object, ...]:
        """What rows must have in common to share a batch. Unscaled pixels never share one with scaled values."""
        arrays = [*([] if self.padding else self.inputs.values()), *([] if self.labels is None else [self.labels])]
        are_pixels = [values.dtype == np.uint8 for values in self.inputs.values()]
        return (*(array.shape[1:] for array in arrays), *are_pixels)


@dataclass(frozen=True)
class Rows:
    """Data with random access. `read` takes row numbers and gives those rows, in order, in one or more pieces."""

    size: int
    labelled: bool
    read: Callable[[Array], list[Batch]]
    thread_safe: bool = True
    padded: bool = False  # whether its batches have a `padding`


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
    feeds = [piece.inputs for piece in pieces]
    if padding := pieces[0].padding:
        length = max(piece.length for piece in pieces)
        feeds = [padding.padded(each, length) for each in feeds]
    inputs = {name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]}
    labels = [piece.labels for piece in pieces if piece.labels is not None]
    names = tuple(name for piece in pieces for name in piece.names)
    return Batch(inputs, np.concatenate(labels) if labels else None, names, padding)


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


def regrouped_by_length(pieces: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Like `regrouped`, but texts change their order so that each batch needs little padding."""
    remaining = iter(pieces)
    first = list(islice(remaining, 1))
    if not first or not first[0].padding:
        yield from regrouped(chain(first, remaining), size)
        return
    rows = regrouped(chain(first, remaining), 1)
    while window := list(islice(rows, _SORTED_TEXTS)):
        yield from regrouped(sorted(window, key=lambda row: row.length), size)


def in_cpu_pieces(batch: Batch) -> Iterator[Batch]:
    """The same rows in order. Texts are cut into smaller batches where that saves padding, or where they are long."""
    if not batch.padding:
        yield batch
        return
    longest_so_far = np.maximum.accumulate(batch.inputs[MASK_INPUT].sum(axis=1))
    saved = np.arange(1, len(batch) + 1) * (longest_so_far[-1] - longest_so_far)
    if saved.max() > _RUN_TOKENS:
        cut = int(saved.argmax()) + 1
        yield from chain(in_cpu_pieces(batch[:cut]), in_cpu_pieces(batch[cut:]))
    else:
        yield from regrouped([batch], max(_MOST_TOKENS // batch.length, 1))
