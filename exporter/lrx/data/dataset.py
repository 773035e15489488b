"""A data set as the commands see it: batches in order, or drawn at random."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.batch import Batch, Rows, Stream, joined, regrouped, regrouped_by_length
from lrx.data.preprocessing.augment import augmenter
from lrx.data.preprocessing.input_adapter import InputAdapter
from lrx.data.threads import DEPTH, prefetched, read_ahead


class Dataset:
    """Made by `lrx.data.sources.open_data`. `picture` is the model's only input, if that is an image."""

    def __init__(self, title: str, source: Rows | Stream, picture: InputAdapter | None) -> None:
        self.title = title
        self.size = source.size
        self.labelled = source.labelled
        self.padded = isinstance(source, Rows) and source.padded
        self.images = picture is not None
        self.channels_last = picture is not None and picture.channels_last
        self._source = source
        self.picture = picture
        self._first_checksum: int | None = None

    def batches(self, size: int, ahead: int = DEPTH) -> Iterator[Batch]:
        """Every row in order, `size` at a time. Only the last batch, or one before a change of shape, is short."""
        _require_positive(size)
        source = self._source
        if isinstance(source, Stream):
            return self._repeatable(read_ahead(source.start()), size)
        chunks = (np.arange(first, min(first + size, source.size)) for first in range(0, source.size, size))
        return regrouped(chain.from_iterable(_read(source, chunks, ahead)), size)

    def batches_by_length(self, size: int, ahead: int = DEPTH) -> Iterator[Batch]:
        """Like `batches`, but `padded` texts come with others of their length. Their names are their row numbers."""
        batches = self.batches(size, ahead)
        return regrouped_by_length(batches, size) if self.padded else batches

    def random_batches(
        self, count: int, size: int, rng: np.random.Generator, augment: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """`count` batches, each of `size` distinct rows of the whole set. No row repeats until all have been used."""
        _require_positive(size)
        change = augmenter(augment, self.picture, self.title)
        order_rng, augment_rng = rng.spawn(2)  # so that reading ahead cannot change which numbers go where
        rows = self._at_most(count * size, order_rng)
        if rows.size < size:
            raise LrxError(
                f"{self.title}: has {rows.size} inputs, fewer than one batch of {size}. "
                "Give more data, or lower --batch-size."
            )
        chunks = islice(_walk(rows.size, size, order_rng), count)
        return (change(self._whole(pieces), augment_rng) for pieces in _read(rows, chunks))

    def shuffled(self, most: int, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Up to `most` distinct rows of the whole set, in random order, `size` at a time."""
        _require_positive(size)
        rows = self._at_most(most, rng)
        order = rng.choice(rows.size, min(most, rows.size), replace=False)
        chunks = (order[first : first + size] for first in range(0, len(order), size))
        return regrouped(chain.from_iterable(_read(rows, chunks)), size)

    def rereadable(self, most: int, rng: np.random.Generator) -> "Dataset":
        """The same data, with random access. Of a stream, which may be readable only once, `most` rows are kept."""
        return Dataset(self.title, self._at_most(most, rng), self.picture)

    def _at_most(self, most: int, rng: np.random.Generator) -> Rows:
        """Random access: to everything, or to a uniform sample of `most` rows of a stream (Vitter's algorithm R)."""
        if isinstance(self._source, Rows):
            return self._source
        kept: list[Batch] = []
        rows = (piece[i : i + 1] for piece in read_ahead(self._source.start()) for i in range(len(piece)))
        for seen, row in enumerate(rows):
            place = seen if seen < most else int(rng.integers(seen + 1))
            if place < most:
                kept[place : place + 1] = [joined([row])]  # a view would keep its whole piece alive
        return Rows(len(kept), self.labelled, lambda numbers: [kept[number] for number in numbers])

    def _whole(self, pieces: list[Batch]) -> Batch:
        if len({piece.row_shapes for piece in pieces}) > 1:
            raise LrxError(
                f"{self.title}: its inputs differ in shape, so they cannot share a batch. Give them all one size."
            )
        return pieces[0] if len(pieces) == 1 else joined(pieces)

    def _repeatable(self, pieces: Iterator[Batch], size: int) -> Iterator[Batch]:
        """A stream's batches. Results of several passes are matched by position, so the order must not change."""
        first = next(pieces)
        checksum = zlib.crc32(b"".join(values.tobytes() for values in first.inputs.values()))
        if self._first_checksum not in (None, checksum):
            raise LrxError(
                f"{self.title}: gave other inputs when it was read again. Turn off shuffling and random transforms."
            )
        yield from regrouped(chain([first], pieces), size)
        self._first_checksum = checksum


def _require_positive(size: int) -> None:
    if size < 1:
        raise LrxError(f"--batch-size {size}: expected 1 or more.")


def _read(rows: Rows, chunks: Iterable[Array], ahead: int = DEPTH) -> Iterator[list[Batch]]:
    return prefetched(rows.read, chunks, DEPTH if rows.thread_safe else 1, ahead)


def _walk(total: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Endless sets of `size` distinct numbers below `total`, cut from one permutation after another."""
    left = np.empty(0, np.int64)
    while True:
        if len(left) < size:
            fresh = rng.permutation(total)
            filling = np.flatnonzero(~np.isin(fresh, left))[: size - len(left)]
            left = np.concatenate([left, fresh[filling], rng.permutation(np.delete(fresh, filling))])
        yield left[:size]
        left = left[size:]
