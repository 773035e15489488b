"""Decoding a list of image files into batches, for the readers of folders and label lists."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from lrx.core.tensors import Array
from lrx.data.batch import Batch, Rows
from lrx.data.readers.context import ReadContext
from lrx.data.threads import on_all_cores

# Includes kinds that Pillow cannot read, so that they are named instead of being passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def image_rows(names: Sequence[str], locate: Callable[[int], Path], labels: Array | None, context: ReadContext) -> Rows:
    """`locate` gives the file of a row; `labels` are already encoded, and --limit is already applied."""
    from lrx.data.preprocessing.images import decode

    adapter = context.only_input()
    channels = adapter.image_channels()

    def pixels(row: int) -> tuple[int, Array]:
        return row, adapter.pixels_of(decode(locate(row), channels), names[row])

    def batch(decoded: list[tuple[int, Array]]) -> Batch:
        rows = [row for row, _ in decoded]
        taken = tuple(names[row] for row in rows)
        feed = adapter.from_pixels(np.stack([image for _, image in decoded]), taken)
        return Batch({adapter.spec.name: feed}, None if labels is None else labels[rows], taken)

    def read(rows: Array) -> list[Batch]:
        decoded = on_all_cores(pixels, rows.tolist())
        return [batch(list(run)) for _, run in groupby(decoded, key=lambda pair: pair[1].shape)]

    return Rows(len(names), labels is not None, read)
